"""Which windows of a lookup's warehouse a run asks for. The dataset's own partitions decide that."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from shardline.dataset.ledger import counting_drops, known_drops
from shardline.dataset.runs import RunContext
from shardline.spec import Partitioning
from shardline.spec.windows import Window


def windows_of_lookup(context: RunContext, name: str, dated: list[Window] | None) -> list[Window] | None:
    """Of the windows that rows can reach: those not read whole yet, those of the dates, and those within `lookback`.

    None means that the lookup is not read by windows.
    """
    table, as_of, ours = context.of_lookup(name), context.spec.lookups[name].as_of, context.spec.partition
    theirs = table.table_spec.partition
    if ours is None or theirs is None or as_of is None:
        return None
    delay, within = timedelta(microseconds=as_of.delay_micros), timedelta(microseconds=as_of.within_micros or 0)
    held = {key for drop in counting_drops(known_drops(context).values()) for key in drop.fragments}
    held = held if context.only is None else held & context.only
    partitions = {*filter(None, map(ours.window_named, held)), *(dated or ())}
    reached = _windows(theirs, ((p.start - delay - within, min(p.end - delay, context.now)) for p in partitions))
    whole = {
        window
        for key, drop in known_drops(table).items()
        if drop.rows and drop.state != "replaced" and (window := theirs.window_named(key))
        if not window.ends_after(drop.read_at)
    }
    if not (dated or whole):
        return sorted(reached)
    # The rows of a window that has just ended are often not all there yet, so one is always read again.
    first, last = (dated[0].start - delay, dated[-1].end) if dated else (max(whole).end,) * 2
    earlier = [*theirs.before(theirs.window_at(first), 1), *ours.before(ours.window_at(first), ours.lookback)]
    again = _windows(theirs, [(min(earlier).start, last)])
    return sorted((reached - whole) | (reached & again))


def _windows(partitioning: Partitioning, spans: Iterable[tuple[datetime, datetime]]) -> set[Window]:
    found: list[Window] = []
    for start, end in sorted(spans):
        found += partitioning.windows(max(start, found[-1].end) if found else start, end)
    return set(found)
