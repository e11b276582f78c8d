"""The command that drafts a spec."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from shardline.cli.command import Report, command
from shardline.cli.terminal import say, show_table
from shardline.errors import UsageError
from shardline.progress import counted

if TYPE_CHECKING:
    from shardline.pipeline.work import Caller

_SHOWN_COLUMNS = 30
_LISTS = ("null_values", "currency", "names")


def _drafted(console: Console, report: Report) -> None:
    files = " and ".join(filter(None, (report["spec"], report["suite"])))
    say(console, f"Drafted {files} from {counted(report['rows'], 'row')}.", style="bold")
    rows = [
        (name, keys["type"], keys.get("role", "feature"), keys.get("transform", ""))
        for name, keys in report["columns"].items()
    ]
    show_table(console, ["column", "type", "role", "transform"], rows[:_SHOWN_COLUMNS])
    if len(rows) > _SHOWN_COLUMNS:
        say(console, f"and {len(rows) - _SHOWN_COLUMNS:,} more")
    if partition := report["partition"]:
        say(console, f"Each {partition['grain']} of {partition['column']} is a partition.")
    for note in report["notes"]:
        say(console, note, label="-", style="yellow")
    say(console, f"shardline run {shlex.quote(report['spec'])}", label="Next:", style="bold green")


@command(_drafted)
def init(
    caller: "Caller",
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
) -> Report:
    """Draft a spec and a suite from a sample of the data."""
    from shardline.pipeline.init import init

    options: dict[str, Any] = {key: value for key, value in (("table", table), ("query", query)) if value}
    for setting in settings or []:
        key, equals, value = setting.partition("=")
        if not equals:
            raise UsageError(f"--set {setting}: write it as KEY=VALUE.")
        options[key] = value.split(",") if key in _LISTS else int(value) if value.isdecimal() else value
    return init(source, name=name, output=output, label=label, options=options, force=force)


COMMANDS = [init]
