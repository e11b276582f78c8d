"""Which windows of a lookup's warehouse a run with dates asks for."""

from datetime import timedelta

from shardline.dataset.ledger import known_drops
from shardline.dataset.runs import RunContext
from shardline.spec.windows import Window


def windows_of_lookup(context: RunContext, name: str, dated: list[Window] | None) -> list[Window] | None:
    """Those of the dates, and earlier ones that the dates reach or that had no rows. None is whatever is new."""
    table, as_of = context.of_lookup(name), context.spec.lookups[name].as_of
    partitioning = table.spec.partition
    if dated is None or partitioning is None or as_of is None:
        return None
    if not dated:
        return []
    known = {partitioning.window_named(key): drop for key, drop in known_drops(table).items()}
    whole = {window for window, drop in known.items() if window and drop.rows and not window.ends_after(drop.read_at)}
    reach = timedelta(microseconds=as_of.delay_micros + (as_of.within_micros or 0))
    earlier = {*partitioning.windows(dated[0].start - reach, dated[0].start), *filter(None, known)}
    late = partitioning.before(dated[0], partitioning.lookback)
    return sorted({*(window for window in earlier - whole if window < dated[0]), *late, *dated})
