"""The commands that look after a store."""

import getpass
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.filesize import decimal

from shardline.cli.build import accounting, show_ingest, show_notes
from shardline.cli.command import Reference, SpecFile, command, load
from shardline.cli.terminal import minute, say, say_each
from shardline.wording import counted, listed, spans

if TYPE_CHECKING:
    from shardline import api

# The command that erases a person.


def _lines(one: "api.DatasetErasure", whole: "api.EraseResult") -> Iterator[tuple[str, str]]:
    """Each as a label and a text."""
    if one is whole:
        yield "values", f"{whole.found:,} of {whole.values:,} found in {listed(whole.columns)}"
    if one is whole and (not whole.dry_run or whole.recorded > whole.erased):
        yield "on record", f"{counted(whole.recorded, 'row')}, at {minute(whole.erased_at)} UTC"
    for lookup, rows in one.lookups.items():
        yield "lookup", f"{lookup}: {counted(rows, 'row')}"
    if one.drops:
        yield "drops", f"{one.drops:,} {'to store' if whole.dry_run else 'stored'} again without them"
    if one.partitions:
        yield "partitions", listed(one.partitions)
    if one.retired:
        ids = ", ".join(f"{count:,} of {name}" for name, count in one.retired.items())
        yield "ids", f"{'to retire' if whole.dry_run else 'retired'} {ids}"
    if one.published:
        yield "published", f"{one.dataset}@{one.version}"
        yield "shards", f"{one.shards.written:,} written, {one.shards.reused:,} reused"
        yield "rows", accounting(one.rows)
    if one.removed:
        yield "removed", _releases(one.removed)
    if one.holding:
        yield "to remove" if whole.dry_run and whole.purge else "held by", _releases(one.holding)


def _releases(versions: list[int]) -> str:
    return f"{'release' if len(versions) == 1 else 'releases'} {spans(versions)}"


def _show_erase(console: Console, result: "api.EraseResult") -> None:
    verb, noun = "Would erase" if result.dry_run else "Erased", "more row" if result.recorded > result.erased else "row"
    for one in (result, *result.trials):
        name = one.dataset if one is result else f"its trial {one.dataset}"
        say(console, f"{verb} {counted(one.erased, noun)} of {name}", style="bold")
        for label, text in _lines(one, result):
            say(console, f"  {label:<11} {text}")
        notes = [note for note in one.findings.notes if one is result or note not in result.findings.notes]
        show_notes(console, replace(one, findings=replace(one.findings, notes=notes)))
    if result.dry_run:
        say(console, "Nothing was changed.", style="bold")
    elif not result.purge:
        later = (
            "Older releases and files hold the rows until you run this with --purge, or `gc` after its grace period."
        )
        say(console, later, style="bold yellow")
    elif result.purged:
        say(console, "Purged: a search of the store and the catalog has found the values nowhere.", style="bold green")


@command(_show_erase)
def erase(
    caller: "api.Caller",
    spec: SpecFile,
    column: Annotated[
        list[str], typer.Option(metavar="NAME", help="The column that tells whose row it is. Repeatable.")
    ],
    value: Annotated[list[str] | None, typer.Option(metavar="V", help="A value to erase. Repeatable.")] = None,
    values: Annotated[Path | None, typer.Option(metavar="FILE", help="A file with one value on each line.")] = None,
    purge: Annotated[
        bool, typer.Option("--purge", help="Also remove the releases and files that hold the rows.")
    ] = False,
    blank: Annotated[bool, typer.Option("--blank", help="Also take the values out of other rows' cells.")] = False,
    exact: Annotated[
        bool, typer.Option("--exact", help="Other spellings, and short values in other columns, are not the person.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> "api.EraseResult":
    """Take a person's rows out for good, later drops included."""
    from shardline import api

    return api.erase(
        load(spec), caller, column, value or [], values, purge=purge, dry_run=dry_run, blank=blank, exact=exact
    )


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
    repair: Annotated[bool, typer.Option("--repair", help="Rebuild damaged files.")] = False,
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


def _show_rollback(console: Console, result: "api.RollbackResult") -> None:
    say_each(console, result.notes, 12, label="-", style="yellow")
    release = f"{result.dataset}@{result.version}"
    if not result.published:
        say(console, f"Nothing to publish: {release} has those rows already.", style="bold")
    else:
        say(console, f"Published {release}, rolled back to release {result.to}", style="bold green")
        say(console, f"  changed     {listed(result.changed) or 'no rows'}")
        say(console, f"  rows        {accounting(result.rows)}")
        say(console, f"  manifest    {result.manifest}")
    if blocked := result.partitions.blocked:
        say(console, f"Blocked until the source changes, or you run with --accept: {listed(blocked)}")


@command(_show_rollback)
def rollback(
    caller: "api.Caller",
    reference: Annotated[str, typer.Argument(metavar="NAME@VERSION", help="The good release, by number or tag.")],
    partition: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this partition. Repeatable. Default: all.")
    ] = None,
) -> "api.RollbackResult":
    """Publish partitions as an earlier release had them."""
    from shardline import api

    return api.rollback(reference, caller, partition or [], by=_user())


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"


COMMANDS = [verify, tag, rollback, gc, forget, erase, discard, recover]
