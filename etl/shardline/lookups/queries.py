"""The SQL of a join. `ours` has each asking row's position, its keys, and the earliest and latest time that it sees."""

from shardline.columns.schema import FILE, HASH, ROW
from shardline.lookups.database import LookupRows
from shardline.lookups.layout import TIME
from shardline.spec.lookup import AsOf


def reached_rows(rows: LookupRows, ours: str) -> str:
    """The lookup's rows with our keys, between two times that are bound. Those that are the same in all count once."""
    wanted = f"SEMI JOIN {ours} USING ({', '.join(rows.keys)})" if rows.keys else ""
    return f"""
        SELECT {", ".join([*rows.keys, TIME, HASH, *rows.values])}, min({FILE}) AS {FILE}, min({ROW}) AS {ROW}
        FROM {rows.name} {wanted} WHERE {TIME} BETWEEN ? AND ? GROUP BY ALL
    """


def matches(rows: LookupRows, as_of: AsOf | None, ours: str, reached: str) -> str:
    """Each match's `position`, `number` and values. The number orders a history, and is a plain match's row hash."""
    values, equal = ", ".join(rows.values), [f"ours.{key} = theirs.{key}" for key in rows.keys]
    if as_of is None:
        return f"""
            SELECT position, {HASH} AS number, {values}
            FROM {ours} AS ours JOIN {reached} AS theirs ON {" AND ".join(equal)}
        """
    known = " AND ".join([*equal, f"latest >= {TIME}"])
    if as_of.last is None:
        return f"""
            SELECT position, 0 AS number, {values}
            FROM {ours} AS ours ASOF JOIN {reached} AS theirs ON {known} WHERE {TIME} >= earliest
        """
    # With the lookup's rows numbered by key and time, a history is a range of numbers that ends at the match.
    moment = ", ".join([*rows.keys, TIME])
    same_key = f"PARTITION BY {', '.join(rows.keys)}" if rows.keys else ""
    return f"""
        WITH numbered AS MATERIALIZED (
            SELECT {moment}, {values}, row_number() OVER (ORDER BY {moment}, {values}) AS number FROM {reached}
        ),
        moments AS (
            SELECT {moment}, max(number) AS newest, min(min(number)) OVER ({same_key}) AS oldest
            FROM numbered GROUP BY {moment}
        ),
        histories AS (
            SELECT position, earliest,
                unnest(generate_series(greatest(oldest, newest - {as_of.last - 1}), newest)) AS number
            FROM {ours} AS ours ASOF JOIN moments AS theirs ON {known}
        )
        SELECT position, number, {values} FROM histories JOIN numbered USING (number) WHERE {TIME} >= earliest
    """
