"""The command that erases a person."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from shardline.cli.build import SpecFile, accounting, load, show_notes
from shardline.cli.command import command
from shardline.cli.terminal import minute, say
from shardline.wording import counted, listed, spans

if TYPE_CHECKING:
    from shardline import api


def _lines(one: "api.DatasetErasure", whole: "api.EraseResult") -> Iterator[tuple[str, str]]:
    """Each as a label and a text."""
    for lookup, rows in one.lookups.items():
        yield "lookup", f"{lookup}: {counted(rows, 'row')}"
    if one.drops:
        yield "drops", f"{one.drops:,} {'to store' if whole.dry_run else 'stored'} again without them"
    if one.partitions:
        yield "partitions", listed(one.partitions)
    if one.retired:
        ids = ", ".join(f"{name} {count:,}" for name, count in one.retired.items())
        yield "ids", f"{'to retire' if whole.dry_run else 'retired'}: {ids}"
    if one.published:
        yield "published", f"{one.dataset}@{one.version}"
        yield "shards", f"{one.shards.written:,} written, {one.shards.reused:,} reused"
        yield "rows", accounting(one.rows)
    for label, versions in (
        ("removed", one.removed),
        ("to remove" if whole.dry_run and whole.purge else "held by", one.holding),
    ):
        if versions:
            yield label, f"{'release' if len(versions) == 1 else 'releases'} {spans(versions)}"


def _show_erase(console: Console, result: "api.EraseResult") -> None:
    for one in (result, *result.trials):
        name = one.dataset if one is result else f"its trial {one.dataset}"
        say(
            console,
            f"{'Would erase' if result.dry_run else 'Erased'} {counted(one.erased, 'row')} of {name}",
            style="bold",
        )
        if one is result:
            found = f"{result.found:,} of {result.values:,} found in {listed(result.columns)}"
            say(console, f"  {'values':<11} {found}")
            if not result.dry_run:
                say(console, f"  {'on record':<11} since {minute(result.erased_at)} UTC, for later drops too")
        for label, text in _lines(one, result):
            say(console, f"  {label:<11} {text}")
        show_notes(console, one)
    holding = any(one.holding for one in (result, *result.trials))
    if result.dry_run:
        say(console, "Nothing was changed.", style="bold")
    elif not result.purge:
        older = "Those releases, and older files" if holding else "Older files"
        say(
            console,
            f"{older} of the store, may still hold the rows. Run this with --purge to remove them.",
            style="bold yellow",
        )
    elif not holding:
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
