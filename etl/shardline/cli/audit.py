"""The commands that look at releases."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer
from rich.console import Console
from rich.filesize import decimal

from shardline.cli.command import Reference, command
from shardline.cli.terminal import cell_text, minute, say, show_table
from shardline.wording import counted, listed, spans

if TYPE_CHECKING:
    from shardline import api


_MOST_ROWS = 15


def _pair(values: tuple[float, float] | None, pattern: str = ".4g") -> str:
    if not values:
        return ""
    old, new = (format(value, pattern) for value in values)
    return old if old == new else f"{old} -> {new}"


def _changes(result: "api.DiffResult") -> Iterator[tuple[str, str]]:
    """The summary's lines, each as a label and a text."""
    partitions = result.partitions
    fates = {fate: pair for fate, pair in result.rows.items() if any(pair) and fate != "read"}
    yield "rows", ", ".join(f"{fate} {_pair(pair, ',')}" for fate, pair in fates.items())
    for label, names in (("added", partitions.added), ("removed", partitions.removed), ("blocked", partitions.blocked)):
        if names:
            yield label, listed(names)
    changed = {name: one for name, one in partitions.changed.items() if one.drops or len(set(one.written)) > 1}
    if restaged := [name for name in partitions.changed if name not in changed]:
        yield "changed", f"{listed(restaged)}: as many rows, from the same drops"
    for name, change in list(changed.items())[:_MOST_ROWS]:
        cause = f", by {listed(change.drops, 2)}" if change.drops else ""
        yield "changed", f"{name}: {_pair(change.written, ',')} {'row' if change.written[1] == 1 else 'rows'}{cause}"
    if len(changed) > _MOST_ROWS:
        yield "changed", f"and {len(changed) - _MOST_ROWS:,} more"
    for name, drops in (result.lookups or {}).items():
        if drops:
            yield "lookup", f"{name}: changed by {listed(drops, 2)}"
    for anomaly in result.anomalies[:_MOST_ROWS]:
        yield "anomaly", anomaly.summary
    if len(result.anomalies) > _MOST_ROWS:
        yield "anomaly", f"and {len(result.anomalies) - _MOST_ROWS:,} more; --json lists all"
    for move in [move for move in result.moves if move.stands_out][:_MOST_ROWS]:
        yield "moved", move.message
    for split, (old, new) in result.boundaries.items():
        yield "split", f"the start of {split} moved: {old or 'no rows'} -> {new or 'no rows'}"
    yield "unchanged", counted(partitions.unchanged, "partition")
    if partitions.rewritten:
        yield "rewritten", f"{listed(partitions.rewritten)}: the same rows, in other shards"
    if result.spec:
        yield "spec", listed(result.spec, 8)
    yield "transform", f"refitted because {listed(result.refit)}" if result.refit else "the same"
    for name, ids in result.vocabularies.items():
        tokens = {"gained": ids.added, "lost": ids.removed}
        details = [f"{fate} tokens such as {', '.join(map(str, some[:4]))}" for fate, some in tokens.items() if some]
        same = "the same tokens under other ids" if result.model.ids_change else "the new ids are retired"
        yield "ids", f"{name}: {_pair(ids.size, ',')}; {'; '.join(details) or same}"


def _show_diff(console: Console, result: "api.DiffResult") -> None:
    say(console, f"{result.from_} -> {result.to}", style="bold")
    for label, text in _changes(result):
        say(console, f"  {label:<10} {text}")
    moved = [
        (
            name,
            f"{drift.distance:.1%}",
            _pair(drift.mean),
            _pair(drift.std),
            _pair(drift.tokens, ","),
            _pair(drift.nulls, ".1%"),
        )
        for name, drift in result.drift.items()
        if drift.distance
    ]
    if moved:
        console.print()
        show_table(console, ["training column", "moved", "mean", "deviation", "tokens", "null"], moved[:_MOST_ROWS])
    answer = result.model.can_read.capitalize()
    say(console, f"\nCan a model trained on {result.from_} read {result.to}? {answer}.", style="bold")
    for change in result.model.changes:
        say(console, change, label="-", style="yellow")


@command(_show_diff)
def diff(
    caller: "api.Caller",
    first: Annotated[str, typer.Argument(metavar="NAME@VERSION", help="The earlier release.")],
    second: Annotated[
        str, typer.Argument(metavar="NAME[@VERSION]", help="The later one, its number or tag alone, or a trial.")
    ],
) -> "api.DiffResult":
    """Compare two releases: partitions, rows, drift and ids."""
    from shardline import api

    return api.diff(first, second, caller.location)


# The command that says where a release came from, or where a source file went.


def _run(result: "api.LineageResult", run_id: str | None) -> str:
    run = result.runs.get(run_id or "")
    if run is None:
        return f"run {(run_id or '')[:8]}"
    airflow = f" in {run.dag_id}, {run.dag_run_id}" if run.dag_id else ""
    return f"`{run.command}` at {minute(run.started_at)} UTC{airflow}"


def _show_file(console: Console, result: "api.FileLineageResult") -> None:
    held = f"is in {counted(len(result.releases), 'release')} of {result.dataset}"
    say(console, f"{result.file} {held}.", style="bold")
    rows = [
        (
            minute(v.read_at),
            v.sha256[:8],
            f"{v.state}, in {v.lookup}" if v.lookup else v.state,
            v.rows,
            listed(v.partitions, 2),
            spans(v.releases),
        )
        for v in result.versions
    ]
    show_table(console, ["read (UTC)", "sha256", "state", "rows", "partitions", "releases"], rows)


def _show_lineage(console: Console, result: "api.LineageResult | api.FileLineageResult") -> None:
    if hasattr(result, "file"):
        _show_file(console, cast("api.FileLineageResult", result))
    else:
        _show_release(console, result)


def _show_release(console: Console, result: "api.LineageResult") -> None:
    transform, suite = result.transform, result.spec.suite
    say(console, f"{result.dataset}@{result.version}", style="bold")
    say(console, f"  published  by {_run(result, result.run)}")
    say(console, f"  spec       {(result.spec.id or '')[:8]}" + (f", with suite {suite['name']}" if suite else ""))
    say(console, f"  transform  {transform.id[:8]}, fitted by {_run(result, transform.run)}")
    say(console, f"             because {listed(transform.reasons)}")
    read = sum(partition.rows.read for partition in result.partitions.values())
    for name, lookup in (result.lookups or {}).items():
        about = f"{counted(len(lookup.drops), 'drop')}{', embedded' if lookup.table else ''}"
        say(console, f"  lookup     {name}: {about}; {lookup.unmatched:,} of {counted(read, 'row')} found no match")
    if result.blocked:
        say(console, f"  blocked    {listed(sorted(result.blocked))}")
    console.print()
    # What came last is what a person is looking for.
    partitions = sorted(result.partitions.items(), key=lambda item: (item[1].since or 0, item[0]), reverse=True)
    rows = [
        (
            name,
            f"@{p.since}",
            p.rows.written,
            p.rows.quarantined,
            f"{sum(check.success for check in p.checks)}/{len(p.checks)}" if p.checks else "",
            listed([drop.name for drop in p.drops if not drop.lookup], 2),
        )
        for name, p in partitions[:_MOST_ROWS]
    ]
    show_table(console, ["partition", "since", "rows", "quarantined", "suite", "from"], rows)
    if len(partitions) > _MOST_ROWS:
        say(console, f"and {len(partitions) - _MOST_ROWS:,} more. See one with --partition, or all with --json.")
    if len(partitions) == 1:
        _show_partition(console, result, partitions[0][0])


def _show_partition(console: Console, result: "api.LineageResult", name: str) -> None:
    partition = result.partitions[name]
    say(console, f"\nStaged by {_run(result, partition.run)}")
    for drop in partition.drops:
        what = f"lookup {drop.lookup}: {drop.name}" if drop.lookup else f"drop   {drop.query or drop.name}"
        say(console, f"  {what}, sha256 {drop.sha256[:8]}, read {minute(drop.read_at)}")
    for check in partition.checks:
        detail = f": {check.detail}" if check.detail else ""
        say(console, f"  {'pass' if check.success else 'FAIL'}   {check.expectation}{detail}")
    for path in partition.shards:
        say(console, f"  shard  {path}")


@command(_show_lineage)
def lineage(
    caller: "api.Caller",
    name: Reference,
    partition: Annotated[str | None, typer.Option(metavar="NAME", help="Show one partition in full.")] = None,
    file: Annotated[
        str | None, typer.Option(metavar="PATH", help="List the releases that hold this source file.")
    ] = None,
) -> "api.LineageResult | api.FileLineageResult":
    """Trace a release back to its sources, or a source file forward."""
    from shardline import api

    if file:
        return api.file_lineage(name, file, caller.location)
    return api.lineage(name, caller.location, partition=partition)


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
    for release in result.releases:
        if undone := release.rollback:
            say(
                console,
                f"In {release.version}, {undone['by']} rolled back to {undone['to']}: {listed(undone['partitions'])}",
            )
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
