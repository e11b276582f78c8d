"""What a row of each key would get from one lookup at one time: the table to load into an online store."""

from collections.abc import Iterator
from contextlib import closing

import pyarrow as pa

from shardline.columns.parse import PLAIN, parse_cells
from shardline.columns.scalars import micros_before
from shardline.columns.schema import REASON, arrow_type, traced_schema, with_drop
from shardline.columns.spill import BATCH_ROWS, SpillBuffer
from shardline.errors import DataError, UsageError, suggest
from shardline.ingest.stage.context import BuildContext
from shardline.lookups.reach import bounds
from shardline.lookups.state import EVERYTHING
from shardline.lookups.stored import KNOWN, TIME
from shardline.offline.features import OpenRelease
from shardline.offline.output import WrittenResult, write_parquet
from shardline.spec import Column, Spec


def write_snapshot(release: OpenRelease, lookup: str, at: str | None, output: str) -> WrittenResult:
    """Without a time it is for now."""
    spec = release.context.spec
    if lookup not in spec.lookups:
        advice = suggest(lookup, spec.lookups) if spec.lookups else "It has none at all."
        raise UsageError(f"--lookup: {spec.file} has no lookup {lookup!r}. {advice}")
    if not spec.lookups[lookup].as_of:
        raise UsageError(
            f"--lookup: a snapshot is of a lookup with `as_of`, and {lookup} "
            + (
                "looks ahead, which no request can."
                if spec.lookups[lookup].after
                else "has no time. Load its own table, or give it `embed: true`."
            )
        )
    time = _time(spec, lookup, at or release.context.now.isoformat())
    names = [*spec.lookups[lookup].match, *spec.looked_up(lookup)]
    schema = pa.schema((name, arrow_type(spec.columns[name])) for name in dict.fromkeys(names))
    tables = release.completed(_asking(release, lookup, time), {lookup: release.status.lookups[lookup]}, ())
    rows = write_parquet(
        output, schema, (_sound(table, names[:1]).select(schema.names).cast(schema) for table in tables)
    )
    return WrittenResult(spec.name, release.manifest.version, output, rows, schema.names, release.notes)


def _time(spec: Spec, lookup: str, text: str) -> pa.Array:
    column = Column(type=spec.columns[spec.time_of(lookup) or ""].type)
    time, _ = parse_cells(pa.array([text]), column, PLAIN, spec.zone.key)
    if time.null_count:
        raise UsageError(f"--at: {text!r} is not a time. Give one such as 2024-03-01 or 2024-03-01T02:00Z.")
    return time


def _asking(release: OpenRelease, lookup: str, time: pa.Array) -> Iterator[pa.Table]:
    """A row at that time for each key that the lookup has shown by then."""
    spec, state = release.context.spec, release.status.lookups[lookup]
    ours = {name: spec.columns[name] for name in (*state.table.keys.values(), spec.time_of(lookup) or "")}
    keys: SpillBuffer[None] = SpillBuffer(release.scratch / "keys", schema := traced_schema(ours), compressed=False)
    latest = int(bounds(spec, state, time, None)[1][0]) + state.is_strict
    with closing(BuildContext(release.context.store, release.status.settings, {lookup: state}, {}, {}, {})) as tools:
        rows = tools.joined[lookup].rows
        rows.load((EVERYTHING[0], latest))
        moment = micros_before(time, 0, spec.zone.key)[0]
        seen = f"FROM {rows.name} WHERE {TIME} <= {latest}" + (f" AND {KNOWN} <= {moment}" if state.table.known else "")
        query = f"SELECT DISTINCT {', '.join(rows.keys)} {seen} ORDER BY ALL" if rows.keys else "SELECT 1"
        with tools.database.streaming(query, BATCH_ROWS) as batches:
            for batch in batches:
                given = dict(zip(state.table.keys.values(), batch.columns, strict=False))
                given = {spec.time_of(lookup) or "": pa.repeat(time[0], len(batch))} | given
                columns = [given.get(field.name, pa.nulls(len(batch))).cast(field.type) for field in schema]
                keys.add(None, pa.table(columns, schema=schema))
    keys.close()
    return (with_drop(table, 0) for table in keys.read(None))


def _sound(table: pa.Table, shown: list[str]) -> pa.Table:
    for row in table.select([*shown, REASON]).filter(table[REASON].is_valid())[:1].to_pylist():
        raise DataError(f"For {shown[0]} {row[shown[0]]!r}: {row[REASON]}. Correct the source or the spec.")
    return table
