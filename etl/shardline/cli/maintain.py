"""The commands that look after a store."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.filesize import decimal

from shardline.cli.command import Reference, command
from shardline.cli.erase import erase
from shardline.cli.spec_file import SpecFile, load
from shardline.cli.summary import show_ingest
from shardline.cli.terminal import say, say_each
from shardline.wording import counted, listed, spans

if TYPE_CHECKING:
    from shardline import api

Name = Annotated[str, typer.Argument(metavar="NAME", help="A dataset.")]


def _show_verify(console: Console, result: "api.VerifyResult") -> None:
    for path in result.repaired:
        say(console, f"Repaired {path}")
    release = f"{result.dataset}@{result.version}"
    if not result.ok:
        say(console, f"{release} has {counted(len(result.damaged), 'damaged file')}.", style="bold red")
        return
    contents = f"{counted(result.shards, 'shard')}, {counted(result.records, 'row')}"
    say(console, f"{release} is whole: {contents}.", style="bold green")
    if result.sampled:
        say(console, f"{counted(result.sampled, 'staged row')} gave the shards' values through the saved graph.")
    if result.derived:
        say(console, f"So did computing {listed(result.derived, 8)} from source columns.")
    say_each(console, result.notes, 12, label="-", style="yellow")


@command(_show_verify)
def verify(
    caller: "api.Caller",
    name: Reference,
    deep: Annotated[bool, typer.Option("--deep", help="Also serve sampled rows, and compare the values.")] = False,
    repair: Annotated[bool, typer.Option("--repair", help="Rebuild damaged files to the same bytes.")] = False,
) -> "api.VerifyResult":
    """Check a release's sizes, hashes and counts."""
    from shardline import api

    return api.verify(name, caller, deep=deep, repair=repair)


def _show_tag(console: Console, result: "api.TagResult") -> None:
    tag, was = f"{result.dataset}@{result.tag}", f" It was {result.previous}." if result.previous else ""
    say(console, (f"{tag} is now release {result.version}." if result.version else f"Removed {tag}.") + was)


@command(_show_tag)
def tag(
    caller: "api.Caller",
    name: Reference,
    tag: Annotated[str, typer.Argument(metavar="TAG", help="Such as prod.")],
    delete: Annotated[bool, typer.Option("--delete", help="Remove the tag.")] = False,
) -> "api.TagResult":
    """Name a release. To roll back, move the tag."""
    from shardline import api

    return api.tag(name, tag, caller.location, delete=delete)


def _show_gc(console: Console, result: "api.GcResult") -> None:
    reasons: dict[str, list[int]] = {}
    for kept in result.kept:
        reasons.setdefault(kept.reason, []).append(kept.version)
    for reason, versions in reasons.items():
        say(console, f"Keeping {spans(versions)}: {reason}.")
    removed = f"{counted(result.files, 'file')}, {decimal(result.bytes)}"
    if result.removed:
        removed = f"{counted(len(result.removed), 'release')} ({spans(result.removed)}), {removed}"
    say(console, f"{'Would remove' if result.dry_run else 'Removed'} {removed}.", style="bold")


@command(_show_gc)
def gc(
    caller: "api.Caller",
    name: Name,
    keep: Annotated[
        int | None, typer.Option(min=1, help="Newest releases to keep. Default: `retention`, or 10.")
    ] = None,
    grace_days: Annotated[
        float | None,
        typer.Option(min=0, max=1e5, help="Keep those superseded this lately. Default: `retention`, or 7."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> "api.GcResult":
    """Remove old releases, and the files that nothing needs."""
    from shardline import api

    return api.gc(name, caller.location, keep=keep, grace_days=grace_days, dry_run=dry_run)


def _show_recover(console: Console, result: "api.RecoverResult") -> None:
    found = ", ".join(
        [counted(result.releases, "release"), counted(result.partitions, "partition"), counted(result.drops, "drop")]
    )
    say(console, f"Rebuilt the catalog of {result.dataset} from its store: {found}.")
    if result.trials:
        say(console, f"If the whole catalog was lost, recover each of its trials too: {', '.join(result.trials)}.")


@command(_show_recover)
def recover(caller: "api.Caller", name: Name) -> "api.RecoverResult":
    """Rebuild a dataset's catalog from its store."""
    from shardline import api

    return api.recover(name, caller.location)


def _show_discard(console: Console, result: "api.DiscardResult") -> None:
    contents = f"{counted(len(result.removed), 'release')}, {counted(result.files, 'file')}"
    say(console, f"Removed the trial {result.dataset}: {contents}. {result.original} is as it was.")


@command(_show_discard)
def discard(
    caller: "api.Caller", name: Annotated[str, typer.Argument(metavar="NAME", help="A trial.")]
) -> "api.DiscardResult":
    """Remove a trial that `run --as` made."""
    from shardline import api

    return api.discard(name, caller.location)


@command(show_ingest)
def forget(
    caller: "api.Caller",
    spec: SpecFile,
    file: Annotated[str, typer.Argument(help="The path or name of a drop, or of one image.")],
) -> "api.IngestResult":
    """Withdraw a source file's rows from later releases."""
    from shardline import api

    return api.forget(load(spec), caller, file)


COMMANDS = [verify, tag, gc, forget, erase, discard, recover]
