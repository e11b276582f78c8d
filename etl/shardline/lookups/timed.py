"""The SQL of a join by time, to a lookup with `known`.

`ours` has each asking row's `position` and keys, its `moment`, and the `earliest` and `latest` time that it sees.
"""

from shardline.columns.schema import HASH
from shardline.lookups.rows import DELIVERY, UNTIL, LookupRows
from shardline.lookups.stored import KNOWN, NANOS, TIME, WHOLE
from shardline.spec.lookup import Lookup

_SEEN = "seen"
"""A lookup's time as it is compared with the latest that we see."""
_FLOOR = f"{TIME} - ({NANOS} < 0)::BIGINT"
"""And with the earliest."""


def reached_rows(rows: LookupRows, ours: str, *, rounded_up: bool) -> str:
    """The lookup's rows with our keys, between two times that are bound."""
    wanted = f"SEMI JOIN {ours} USING ({', '.join(rows.keys)})" if rows.keys else ""
    seen = _FLOOR if rounded_up else TIME
    return f"SELECT *, {seen} AS {_SEEN} FROM {rows.name} {wanted} WHERE {TIME} BETWEEN ? AND ?"


def timed_matches(rows: LookupRows, lookup: Lookup, ours: str, reached: str) -> str:
    """Each match's `position`, `number` and values. The number orders a history."""
    if lookup.last or rows.table.key:
        return _among_versions(rows, lookup.last or 1, ours, distinct_events(rows, reached))
    assert lookup.as_of
    values, order = ", ".join(rows.values), ", ".join([TIME, NANOS, KNOWN, *rows.values])
    # In the order in which rows become visible, a row counts if it is the newest so far.
    delay, same_key = lookup.as_of.delay_micros, _partition_by(rows.keys)
    ranked = f"""
        SELECT * REPLACE (greatest({_SEEN}, {KNOWN} - {delay}) AS {_SEEN}),
            row_number() OVER ({same_key} ORDER BY {order}) AS newness
        FROM {reached}
    """
    theirs = f"FROM ({ranked}) QUALIFY newness = max(newness) OVER ({same_key} ORDER BY {_SEEN})"
    return f"""
        SELECT position, 0 AS number, {values}
        FROM {ours} AS ours ASOF JOIN ({theirs}) AS theirs ON {_on(rows, f"latest >= {_SEEN}")}
        WHERE {_FLOOR} >= earliest
    """


def distinct_events(rows: LookupRows, reached: str) -> str:
    """The rows that count. Files may overlap, so rows that are equal in every cell count as often as one has them."""
    table = rows.table
    if (table.keeps_ties and not table.may_repeat_events) or table.key:
        return reached
    alike = [*rows.keys, TIME, NANOS, HASH, *([KNOWN, UNTIL] if table.known else [])]
    if table.keeps_ties:
        alike.append(WHOLE)
        reached = f"(SELECT *, row_number() OVER ({_partition_by([*alike, DELIVERY])}) AS occurrence FROM {reached})"
        alike.append("occurrence")
    return f"(SELECT DISTINCT ON ({', '.join(alike)}) * FROM {reached})"


def _among_versions(rows: LookupRows, last: int, ours: str, events: str) -> str:
    """Where a correction takes the place of a row, what is visible is no range, so each pair is looked at."""
    visible = f"{_SEEN} <= latest AND {_FLOOR} >= earliest AND {KNOWN} <= moment AND coalesce({UNTIL} > moment, true)"
    newest_first = ", ".join(f"{name} DESC NULLS FIRST" for name in (TIME, NANOS, *rows.values))
    return f"""
        SELECT position, -row_number() OVER (PARTITION BY position ORDER BY {newest_first}) AS number,
            {", ".join(rows.values)}
        FROM {ours} AS ours JOIN {events} AS theirs ON {_on(rows, visible)} QUALIFY number >= -{last}
    """


def _on(rows: LookupRows, condition: str) -> str:
    return " AND ".join([*(f"ours.{key} = theirs.{key}" for key in rows.keys), condition])


def _partition_by(names: list[str]) -> str:
    return f"PARTITION BY {', '.join(names)}" if names else ""
