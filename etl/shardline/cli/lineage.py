"""The command that says where a release came from, or where a source file went."""

from typing import TYPE_CHECKING, Annotated, cast

import typer
from rich.console import Console

from shardline.cli.command import Reference, command
from shardline.cli.terminal import minute, say, show_table
from shardline.wording import counted, listed, spans

if TYPE_CHECKING:
    from shardline import api

_MOST_ROWS = 15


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
