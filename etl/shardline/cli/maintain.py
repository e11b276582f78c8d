"""The commands that look after a store."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.filesize import decimal

from shardline.cli.build import forget
from shardline.cli.command import Reference, Report, command
from shardline.cli.terminal import say
from shardline.progress import counted, spans

if TYPE_CHECKING:
    from shardline.pipeline.work import Caller

Name = Annotated[str, typer.Argument(metavar="NAME", help="A dataset.")]


def _verified(console: Console, report: Report) -> None:
    for path in report["repaired"]:
        say(console, f"Repaired {path}")
    release = f"{report['dataset']}@{report['version']}"
    if not report["ok"]:
        say(console, f"{release} has {counted(len(report['damaged']), 'damaged file')}.", style="bold red")
        return
    contents = f"{counted(report['shards'], 'shard')}, {counted(report['records'], 'row')}"
    say(console, f"{release} is whole: {contents}.", style="bold green")
    if report["sampled"]:
        say(console, f"{counted(report['sampled'], 'staged row')} gave the shards' values through the saved graph.")


@command(_verified)
def verify(
    caller: "Caller",
    name: Reference,
    deep: Annotated[bool, typer.Option("--deep", help="Also run sampled staged rows through the graph.")] = False,
    repair: Annotated[bool, typer.Option("--repair", help="Rebuild damaged files to the same bytes.")] = False,
) -> Report:
    """Check a release's sizes, hashes and counts."""
    from shardline.pipeline.verify import verify

    return verify(name, caller, deep=deep, repair=repair)


def _tagged(console: Console, report: Report) -> None:
    tag, was = f"{report['dataset']}@{report['tag']}", f" It was {report['previous']}." if report["previous"] else ""
    say(console, (f"{tag} is now release {report['version']}." if report["version"] else f"Removed {tag}.") + was)


@command(_tagged)
def tag(
    caller: "Caller",
    name: Reference,
    tag: Annotated[str, typer.Argument(metavar="TAG", help="Such as prod.")],
    delete: Annotated[bool, typer.Option("--delete", help="Remove the tag.")] = False,
) -> Report:
    """Name a release. To roll back, move the tag."""
    from shardline.pipeline import tag as tagging

    return tagging.tag(name, tag, caller.location, delete=delete)


def _collected(console: Console, report: Report) -> None:
    reasons: dict[str, list[int]] = {}
    for kept in report["kept"]:
        reasons.setdefault(kept["reason"], []).append(kept["version"])
    for reason, versions in reasons.items():
        say(console, f"Keeping {spans(versions)}: {reason}.")
    releases = f"{counted(len(report['removed']), 'release')} ({spans(report['removed'])}), " * bool(report["removed"])
    removed = f"{releases}{counted(report['files'], 'file')}, {decimal(report['bytes'])}"
    say(console, f"{'Would remove' if report['dry_run'] else 'Removed'} {removed}.", style="bold")


@command(_collected)
def gc(
    caller: "Caller",
    name: Name,
    keep: Annotated[
        int | None, typer.Option(min=1, help="Newest releases to keep. Default: `retention`, or 10.")
    ] = None,
    grace_days: Annotated[
        float | None,
        typer.Option(min=0, max=1e5, help="Keep those superseded this lately. Default: `retention`, or 7."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> Report:
    """Remove old releases, and the files that nothing needs."""
    from shardline.pipeline.gc import collect

    return collect(name, caller.location, keep=keep, grace_days=grace_days, dry_run=dry_run)


def _recovered(console: Console, report: Report) -> None:
    found = ", ".join(counted(report[f"{noun}s"], noun) for noun in ("release", "partition", "drop"))
    say(console, f"Rebuilt the catalog of {report['dataset']} from its store: {found}.")


@command(_recovered)
def recover(caller: "Caller", name: Name) -> Report:
    """Rebuild a dataset's catalog from its store."""
    from shardline.pipeline.recover import recover

    return recover(name, caller.location)


COMMANDS = [verify, tag, gc, forget, recover]
