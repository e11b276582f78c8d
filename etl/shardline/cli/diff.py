"""The command that compares two releases."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from shardline.cli.command import command
from shardline.cli.terminal import say, show_table
from shardline.wording import counted, listed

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
