"""The commands that write features and rows as Parquet."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from shardline.cli.command import Reference, command
from shardline.cli.terminal import say
from shardline.wording import counted

if TYPE_CHECKING:
    from shardline import api

Output = Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="The Parquet file to write.")]


def _show_written(console: Console, result: "api.WrittenResult") -> None:
    size = f"{counted(result.rows, 'row')} and {counted(len(result.columns), 'column')}"
    say(console, f"Wrote {result.output}, with {size}, by {result.dataset}@{result.version}.")
    for note in result.notes:
        say(console, note, label="-")


@command(_show_written)
def apply(
    caller: "api.Caller",
    name: Reference,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="New rows, with the source's columns.")],
    output: Output,
) -> "api.WrittenResult":
    """Give new rows the features and ids that a release would give them."""
    from shardline import api

    return api.apply(name, files, caller, output)


@command(_show_written)
def snapshot(
    caller: "api.Caller",
    name: Reference,
    lookup: Annotated[str, typer.Option(metavar="NAME", help="A lookup with as_of.")],
    output: Output,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="In ISO 8601. Default: now.")] = None,
) -> "api.WrittenResult":
    """Write the raw values that a row of each key would get from a lookup."""
    from shardline import api

    return api.snapshot(name, caller, lookup, at, output)


@command(_show_written)
def dump(
    caller: "api.Caller",
    name: Reference,
    output: Output,
    raw: Annotated[bool, typer.Option("--raw", help="Every declared column before its transform.")] = False,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Only this split.")] = None,
) -> "api.WrittenResult":
    """Write a release's rows, with their partition and split."""
    from shardline import api

    return api.dump(name, caller.location, output, raw=raw, split=split)


COMMANDS = [apply, snapshot, dump]
