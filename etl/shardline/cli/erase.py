"""The command that erases a person."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from shardline.cli.command import command
from shardline.cli.spec_file import SpecFile, load
from shardline.cli.summary import accounting, show_notes
from shardline.cli.terminal import minute, say
from shardline.wording import counted, listed, spans

if TYPE_CHECKING:
    from shardline import api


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
        say(console, "Older releases and files may hold the rows until you run this with --purge.", style="bold yellow")
    elif not any(one.holding for one in (result, *result.trials)):
        if any(note.startswith("Warning") for one in (result, *result.trials) for note in one.findings.notes):
            say(console, "Purged, apart from what the warnings name.", style="bold yellow")
        else:
            say(console, "Purged: the store and the catalog no longer hold the rows.", style="bold green")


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
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> "api.EraseResult":
    """Take a person's rows out for good, later drops included."""
    from shardline import api

    return api.erase(load(spec), caller, column, value or [], values, purge=purge, dry_run=dry_run)
