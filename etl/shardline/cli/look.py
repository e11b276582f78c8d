"""The commands that look at releases."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.filesize import decimal

from shardline.cli.command import Reference, Report, command
from shardline.cli.explain import diff, lineage
from shardline.cli.terminal import cell_text, say, show_table
from shardline.progress import counted

if TYPE_CHECKING:
    from shardline.pipeline.work import Caller

_CELL_WIDTH = 48

Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Where to write.")]


def _releases(console: Console, report: Report) -> None:
    if not report["releases"]:
        say(console, f"{report['dataset']} has no release yet.")
        return
    rows = [
        (
            release["version"],
            release["created_at"][:16].replace("T", " "),
            release["partitions"],
            release["rows"]["written"],
            decimal(release["bytes"]),
            release["transform"][:8],
            ", ".join(release["tags"]),
        )
        for release in report["releases"]
    ]
    show_table(console, ["version", "created (UTC)", "partitions", "rows", "size", "transform", "tags"], rows)


@command(_releases)
def releases(caller: "Caller", name: Reference) -> Report:
    """List a dataset's releases."""
    from shardline.pipeline import look

    return look.releases(name, caller.location)


def _quarantine(console: Console, report: Report) -> None:
    name = report["dataset"] + (f"@{report['version']}" if report["version"] else "")
    say(console, f"{name} has {counted(report['total'], 'row')} in quarantine.", style="bold")
    if report["total"]:
        show_table(console, ["rows", "reason"], [(count, reason) for reason, count in report["reasons"].items()])
    if report["output"]:
        say(console, f"Wrote {report['output']}.")
    elif report["rows"]:
        console.print()
        rows = [
            (row["partition"], f"{row['file']}:{row['row']}", row["reason"].split(" (")[0], _ends(row["value"] or ""))
            for row in report["rows"]
        ]
        show_table(console, ["partition", "file:row", "reason", "value"], rows)
        if report["total"] > len(rows):
            say(console, f"and {report['total'] - len(rows):,} more. Write all with --output FILE.csv.")


def _ends(value: str) -> str:
    """A path's end says most."""
    return value if len(value) <= 60 else f"{value[:24]}…{value[-35:]}"


@command(_quarantine)
def quarantine(
    caller: "Caller",
    name: Reference,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Only reasons that hold this text.")] = None,
    partition: Annotated[str | None, typer.Option(metavar="NAME", help="Only this partition, or `unassigned`.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many rows to show.")] = 10,
    output: Output = None,
) -> Report:
    """List rejected rows by reason, or export them as CSV."""
    from shardline.pipeline.quarantine import quarantine

    return quarantine(name, caller.location, partition=partition, reason=reason, limit=limit, output=output)


def _records(console: Console, report: Report) -> None:
    release, records = f"{report['dataset']}@{report['version']}", report["records"]
    shown = f"{report['count']:,} of the {counted(report['total'], 'record')} in {report['split']}"
    say(console, f"{release}: {shown}.", style="bold")
    if report["output"]:
        say(console, f"Wrote {report['output']}.")
        return
    cells = {name: [_brief(record[name]) for record in records] for name in records[0]}
    widths = {name: max(map(len, [name, *map(cell_text, column)])) + 2 for name, column in cells.items()}
    # Columns that do not fit the terminal go in a table below.
    groups: list[list[str]] = [[]]
    for name in cells:
        if groups[-1] and sum(widths[other] for other in [*groups[-1], name]) > console.width - 6:
            groups.append([])
        groups[-1].append(name)
    for group in groups:
        console.print()
        show_table(console, ["#", *group], zip(range(1, len(records) + 1), *map(cells.__getitem__, group), strict=True))


def _brief(value: object) -> object:
    if isinstance(value, list):
        value = f"[{', '.join(cell_text(_brief(item)) for item in value[:_CELL_WIDTH])}]"
    return value[: _CELL_WIDTH - 1] + "…" if isinstance(value, str) and len(value) > _CELL_WIDTH else value


@command(_records)
def inspect(
    caller: "Caller",
    name: Reference,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Default: train.")] = None,
    partition: Annotated[str | None, typer.Option(metavar="NAME", help="Only this partition, or pattern.")] = None,
    column: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this feature. Repeatable.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many records. With --output, 0 is all.")] = 10,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FOLDER", help="Write records.csv and the images here.")
    ] = None,
) -> Report:
    """Show records with tokens for ids, or write them as CSV and image files."""
    from shardline.pipeline.inspect import inspect

    return inspect(
        name, caller.location, split=split, partition=partition, columns=column or (), limit=limit, output=output
    )


def _written(console: Console, report: Report) -> None:
    for file in filter(None, (report["report"], report["data_docs"])):
        say(console, f"Wrote {file}")


@command(_written)
def report(
    caller: "Caller",
    name: Reference,
    output: Output = None,
    data_docs: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Also build GX's Data Docs here.")] = None,
) -> Report:
    """Write a release's report as one HTML file."""
    from shardline.pipeline.report import write_report

    return write_report(name, caller.location, output, data_docs)


COMMANDS = [releases, lineage, quarantine, diff, inspect, report]
