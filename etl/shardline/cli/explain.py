"""The commands that say where a release came from, and what changed."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from shardline.cli.command import Reference, Report, command
from shardline.cli.terminal import say, show_table
from shardline.progress import counted, listed, spans

if TYPE_CHECKING:
    from shardline.pipeline.work import Caller

_MOST_ROWS = 15


def _moment(text: str) -> str:
    return text[:16].replace("T", " ")


def _run(report: Report, run_id: str) -> str:
    run = report["runs"].get(run_id)
    if run is None:
        return f"run {run_id[:8]}"
    airflow = f" in {run['dag_id']}, {run['dag_run_id']}" if run["dag_id"] else ""
    return f"`{run['command']}` at {_moment(run['started_at'])} UTC{airflow}"


def _forward(console: Console, report: Report) -> None:
    held = f"is in {counted(len(report['releases']), 'release')} of {report['dataset']}"
    say(console, f"{report['file']} {held}.", style="bold")
    rows = [
        (
            _moment(v["read_at"]),
            v["sha256"][:8],
            v["state"],
            v["rows"],
            listed(v["partitions"], 2),
            spans(v["releases"]),
        )
        for v in report["versions"]
    ]
    show_table(console, ["read (UTC)", "sha256", "state", "rows", "partitions", "releases"], rows)


def _lineage(console: Console, report: Report) -> None:
    if "file" in report:
        _forward(console, report)
        return
    transform, suite = report["transform"], report["spec"]["suite"]
    say(console, f"{report['dataset']}@{report['version']}", style="bold")
    say(console, f"  published  by {_run(report, report['run'])}")
    say(console, f"  spec       {report['spec']['id'][:8]}" + (f", with suite {suite['name']}" if suite else ""))
    say(console, f"  transform  {transform['id'][:8]}, fitted by {_run(report, transform['run'])}")
    say(console, f"             because {listed(transform['reasons'])}")
    if report["blocked"]:
        say(console, f"  blocked    {listed(sorted(report['blocked']))}")
    console.print()
    # What came last is what a person is looking for.
    partitions = sorted(report["partitions"].items(), key=lambda item: (item[1]["since"], item[0]), reverse=True)
    rows = [
        (
            name,
            f"@{p['since']}",
            p["rows"]["written"],
            p["rows"]["quarantined"],
            f"{sum(check['success'] for check in p['checks'])}/{len(p['checks'])}" if p["checks"] else "",
            listed([drop["name"] for drop in p["drops"]], 2),
        )
        for name, p in partitions[:_MOST_ROWS]
    ]
    show_table(console, ["partition", "since", "rows", "quarantined", "suite", "from"], rows)
    if len(partitions) > _MOST_ROWS:
        say(console, f"and {len(partitions) - _MOST_ROWS:,} more. See one with --partition, or all with --json.")
    if len(partitions) == 1:
        _partition(console, report, partitions[0][1])


def _partition(console: Console, report: Report, partition: dict[str, Any]) -> None:
    say(console, f"\nStaged by {_run(report, partition['run'])}")
    for drop in partition["drops"]:
        say(
            console,
            f"  drop   {drop['query'] or drop['name']}, sha256 {drop['sha256'][:8]}, read {_moment(drop['read_at'])}",
        )
    for check in partition["checks"]:
        detail = f": {check['detail']}" if check["detail"] else ""
        say(console, f"  {'pass' if check['success'] else 'FAIL'}   {check['expectation']}{detail}")
    for path in partition["shards"]:
        say(console, f"  shard  {path}")


@command(_lineage)
def lineage(
    caller: "Caller",
    name: Reference,
    partition: Annotated[str | None, typer.Option(metavar="NAME", help="Show one partition in full.")] = None,
    file: Annotated[
        str | None, typer.Option(metavar="PATH", help="List the releases that hold this source file.")
    ] = None,
) -> Report:
    """Trace a release back to its sources, or a source file forward."""
    from shardline.pipeline import lineage as tracing

    if file:
        return tracing.forward(name, file, caller.location)
    return tracing.lineage(name, caller.location, partition=partition)


def _pair(values: list[float] | None, pattern: str = ".4g") -> str:
    if not values:
        return ""
    old, new = (format(value, pattern) for value in values)
    return old if old == new else f"{old} -> {new}"


def _diff(console: Console, report: Report) -> None:
    say(console, f"{report['from']} -> {report['to']}", style="bold")
    partitions, rows = report["partitions"], report["rows"]
    lines = [
        ("rows", ", ".join(f"{key} {_pair(pair, ',')}" for key, pair in rows.items() if any(pair) and key != "read"))
    ]
    lines += [(key, listed(partitions[key])) for key in ("added", "removed", "blocked") if partitions[key]]
    for name, change in list(partitions["changed"].items())[:_MOST_ROWS]:
        cause = f", by {listed(change['drops'], 2)}" if change["drops"] else ""
        lines.append(("changed", f"{name}: {_pair(change['written'], ',')} rows{cause}"))
    lines += [("changed", f"and {more:,} more")] if (more := len(partitions["changed"]) - _MOST_ROWS) > 0 else []
    lines.append(("unchanged", counted(partitions["unchanged"], "partition")))
    lines += [("spec", listed(report["spec"], 8))] if report["spec"] else []
    lines.append(("transform", f"refitted because {listed(report['refit'])}" if report["refit"] else "the same"))
    for name, growth in report["vocabularies"].items():
        lines.append(
            ("ids", f"{name}: {_pair(growth['size'], ',')}, such as {', '.join(map(str, growth['added'][:4]))}")
        )
    for label, text in lines:
        say(console, f"  {label:<10} {text}")
    if moved := [(name, d) for name, d in report["drift"].items() if d["distance"]][:_MOST_ROWS]:
        console.print()
        table = [
            (
                name,
                f"{d['distance']:.1%}",
                _pair(d.get("mean")),
                _pair(d.get("std")),
                _pair(d.get("tokens"), ","),
                _pair(d["nulls"], ".1%"),
            )
            for name, d in moved
        ]
        show_table(console, ["training column", "moved", "mean", "deviation", "tokens", "null"], table)
    model = report["model"]
    say(
        console,
        f"\nCan a model trained on {report['from']} read {report['to']}? {model['can_read'].capitalize()}.",
        style="bold",
    )
    for change in model["changes"]:
        say(console, change, label="-", style="yellow")


@command(_diff)
def diff(
    caller: "Caller",
    first: Annotated[str, typer.Argument(metavar="NAME@VERSION", help="The earlier release.")],
    second: Annotated[str, typer.Argument(metavar="NAME[@VERSION]", help="The later one, or its number or tag alone.")],
) -> Report:
    """Compare two releases: partitions, rows, drift and ids."""
    from shardline.pipeline.diff import diff

    return diff(first, second, caller.location)
