"""The span of time that a drop's rows cover. It is read from the fragments, since few drops are ever asked."""

from shardline.dataset.runs import RunContext
from shardline.store.records import Drop

TimeSpan = tuple[int, int]
"""The first and the last, in microseconds since the epoch."""


def times_of(context: RunContext, drop: Drop) -> TimeSpan | None:
    """None if it has no rows with a time, or was cut under a spec whose time it lacks."""
    # These are Arrow and DuckDB, which an idle run does without.
    import pyarrow.compute as pc

    from shardline.columns.arrays import combined
    from shardline.columns.expressions import Expressions
    from shardline.columns.scalars import to_timestamp
    from shardline.columns.spill import read_stored

    table, filled = (
        context.table_spec,
        sorted(name for name, one in drop.fragments.items() if one.batches or one.pieces),
    )
    if table.times is None or not filled:
        return None
    if drop.spans:
        return min(span.first for span in drop.spans.values()), max(span.last for span in drop.spans.values())
    name, is_current = table.times.column, drop.settings == context.source.settings(drop.name)
    expressions = Expressions(table) if table.columns[name].expr and is_current else None
    found: list[int] = []
    for rows in read_stored(context.store, drop.batches_of({filled[0], filled[-1]})):
        rows = expressions.derive(rows) if expressions else rows
        if name not in rows.column_names or not str(rows[name].type).startswith(("date", "timestamp")):
            return None
        times = to_timestamp(combined(rows[name]), [], table.zone.key).cast("int64")
        found += pc.min_max(times).as_py().values() if times.null_count < len(times) else ()
    return (min(found), max(found)) if found else None


def share_time(one: TimeSpan, other: TimeSpan) -> bool:
    """Exports that include both their ends, and so meet in one instant, share none."""
    start, end = max(one[0], other[0]), min(one[1], other[1])
    return start < end or (start == end and (one[0] == one[1] or other[0] == other[1]))
