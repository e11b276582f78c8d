"""The commands that look at releases."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.filesize import decimal

from shardline.cli.command import Reference, command
from shardline.cli.diff import diff
from shardline.cli.lineage import lineage
from shardline.cli.terminal import cell_text, minute, say, show_table
from shardline.wording import counted, listed, spans

if TYPE_CHECKING:
    from shardline import api

_CELL_WIDTH = 48

Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Where to write.")]


def _show_releases(console: Console, result: "api.ReleasesResult") -> None:
    if not result.releases:
        say(console, f"{result.dataset} has no release yet.")
    rows = [
        (
            release.version,
            minute(release.created_at),
            release.partitions,
            release.rows.written,
            decimal(release.bytes),
            release.transform[:8],
            ", ".join(release.tags),
        )
        for release in result.releases
    ]
    if rows:
        show_table(console, ["version", "created (UTC)", "partitions", "rows", "size", "transform", "tags"], rows)
    if result.trial_of or result.trials:
        say(
            console, f"\nA trial of {result.trial_of}." if result.trial_of else f"\nTrials: {listed(result.trials, 20)}"
        )
    if result.erasures:
        console.print()
        erasures = [
            (
                minute(one.erased_at),
                ", ".join(one.columns),
                one.rows,
                sum(one.lookups.values()),
                minute(one.purged_at or "no"),
            )
            for one in result.erasures
        ]
        show_table(console, ["erased (UTC)", "by", "rows", "rows of lookups", "purged"], erasures)
    if result.holding_erased:
        say(
            console,
            f"Erased rows or values are still in {result.dataset}@{spans(result.holding_erased)}.",
            style="yellow",
        )


@command(_show_releases)
def releases(caller: "api.Caller", name: Reference) -> "api.ReleasesResult":
    """List a dataset's releases."""
    from shardline import api

    return api.releases(name, caller.location)


def _show_quarantine(console: Console, result: "api.QuarantineResult") -> None:
    name = result.dataset + (f"@{result.version}" if result.version else "")
    say(console, f"{name} has {counted(result.total, 'row')} in quarantine.", style="bold")
    if result.total:
        show_table(console, ["rows", "reason"], [(count, reason) for reason, count in result.reasons.items()])
    if result.output:
        say(console, f"Wrote {result.output}.")
    elif result.rows:
        console.print()
        header = ["partition", "file:row", "reason", "value"]
        rows = [
            [row.partition, f"{row.file}:{row.row}", row.reason.split(" (")[0], _ends(row.value or "")]
            for row in result.rows
        ]
        if any(row.key for row in result.rows):
            header.insert(2, "key")
            for cells, row in zip(rows, result.rows, strict=True):
                cells.insert(2, row.place if row.key else "")
        show_table(console, header, rows)
        if result.total > len(rows):
            say(console, f"and {result.total - len(rows):,} more. Write all with --output FILE.csv.")


def _ends(value: str) -> str:
    """Shortens a value in its middle, since the end of a path says most."""
    return value if len(value) <= 60 else f"{value[:24]}…{value[-35:]}"


@command(_show_quarantine)
def quarantine(
    caller: "api.Caller",
    name: Reference,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Only reasons that hold this text.")] = None,
    partition: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this partition, `unassigned` or `lookup:NAME`.")
    ] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many rows to show.")] = 10,
    output: Output = None,
) -> "api.QuarantineResult":
    """List rejected rows by reason, or export them as CSV."""
    from shardline import api

    return api.quarantine(name, caller.location, partition=partition, reason=reason, limit=limit, output=output)


def _show_records(console: Console, result: "api.InspectResult") -> None:
    release, records = f"{result.dataset}@{result.version}", result.records
    shown = f"{result.count:,} of the {counted(result.total, 'record')} in {result.split}"
    say(console, f"{release}: {shown}.", style="bold")
    if result.output:
        say(console, f"Wrote {result.output}.")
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


@command(_show_records)
def inspect(
    caller: "api.Caller",
    name: Reference,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Default: train.")] = None,
    partition: Annotated[str | None, typer.Option(metavar="NAME", help="Only this partition, or pattern.")] = None,
    column: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this feature. Repeatable.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many records. With --output, 0 is all.")] = 10,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FOLDER", help="Write records.csv and the images here.")
    ] = None,
) -> "api.InspectResult":
    """Show records with tokens for ids, or write them as CSV and image files."""
    from shardline import api

    return api.inspect(
        name, caller.location, split=split, partition=partition, columns=column or (), limit=limit, output=output
    )


def _show_report(console: Console, result: "api.ReportResult") -> None:
    for file in filter(None, (result.report, result.data_docs)):
        say(console, f"Wrote {file}")


@command(_show_report)
def report(
    caller: "api.Caller",
    name: Reference,
    output: Output = None,
    data_docs: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Also build GX's Data Docs here.")] = None,
) -> "api.ReportResult":
    """Write a release's report as one HTML file."""
    from shardline import api

    return api.report(name, caller.location, output, data_docs)


COMMANDS = [releases, lineage, quarantine, diff, inspect, report]
