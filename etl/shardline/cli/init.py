"""The command that drafts a spec."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from shardline.cli.command import command
from shardline.cli.terminal import say, show_table
from shardline.errors import UsageError
from shardline.wording import counted

if TYPE_CHECKING:
    from shardline import api

_SHOWN_COLUMNS = 30
_LISTS = ("null_values", "currency", "names")


def _show_draft(console: Console, result: "api.InitResult") -> None:
    files = " and ".join(filter(None, (result.spec, result.suite)))
    say(console, f"Drafted {files} from {counted(result.rows, 'row')}.", style="bold")
    rows = [
        (name, keys["type"], keys.get("role", "feature"), keys.get("transform", ""))
        for name, keys in result.columns.items()
    ]
    shown = [row for at, row in enumerate(rows) if at < _SHOWN_COLUMNS or row[2] == "label"]
    show_table(console, ["column", "type", "role", "transform"], shown)
    if len(rows) > len(shown):
        say(console, f"and {len(rows) - len(shown):,} more")
    if partition := result.partition:
        say(console, f"Each {partition['grain']} of {partition['column']} is a partition.")
    for note in result.notes:
        say(console, note, label="-", style="yellow")
    say(console, f"shardline run {shlex.quote(result.spec)}", label="Next:", style="bold green")


@command(_show_draft)
def init(
    caller: "api.Caller",
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A file, folder or quoted glob, or a database URL.")],
    table: Annotated[str | None, typer.Option(metavar="NAME", help="The database's table.")] = None,
    query: Annotated[str | None, typer.Option(metavar="SQL", help="A SELECT, in place of a table.")] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Default: the source's name.")] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="What a model will predict.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="SPEC", help="Default: schemas/NAME.yaml.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A key of `source`, such as encoding=cp1252. Repeatable."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing spec and suite.")] = False,
) -> "api.InitResult":
    """Draft a spec and a suite from a sample of the data."""
    from shardline import api

    options: dict[str, Any] = {key: value for key, value in (("table", table), ("query", query)) if value}
    for setting in settings or []:
        key, equals, value = setting.partition("=")
        if not equals:
            raise UsageError(f"--set {setting}: write it as KEY=VALUE.")
        if key in _LISTS:
            options[key] = value.split(",")
        else:
            options[key] = int(value) if value.isdecimal() else value
    return api.init(source, name=name, output=output, label=label, options=options, force=force)


COMMANDS = [init]
