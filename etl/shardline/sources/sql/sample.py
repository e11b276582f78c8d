"""A warehouse's first rows, for `init`."""

from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from shardline.columns.arrays import combined
from shardline.sources.sample import MOST_ROWS, Sample, first_tables, header_notes, usable_columns
from shardline.sources.sql.connection import connect
from shardline.sources.sql.selection import relation_of
from shardline.spec import Spec
from shardline.spec.source import SqlSource

_MOST_FETCHED = MOST_ROWS // 4


def sample_warehouse(spec: Spec, source: SqlSource) -> Sample:
    with connect(spec, source) as client:
        relation = relation_of(spec, source, client)[0]
        header = client.header(sa.select(sa.text("*")).select_from(relation), {})
        names = usable_columns(header)
        select: Any = sa.select(*map(client.column, names)).select_from(relation)
        types = {name: found.arrow for name, found in client.types(select, {}).items()}
        schema = pa.schema(
            {name: pa.binary() if "binary" in str(kind) else pa.string() for name, kind in types.items()}
        )
        rows = client.tables(select.limit(_MOST_FETCHED), {}, schema)
        table = pa.concat_tables([schema.empty_table(), *first_tables(rows, 1)])
        cut = len(table) == _MOST_FETCHED or next(rows, None) is not None
        rows.close()
    notes = header_notes([header])
    if cut:
        notes.append(f"Sampled only the first {len(table):,} rows that the warehouse gave.")
    return Sample({name: combined(table[name]) for name in names}, types, header, notes)


def least_value(spec: Spec, source: SqlSource, column: str) -> pa.Array:
    """Asks the warehouse for a column's minimum, which a sample may well miss."""
    with connect(spec, source) as client:
        relation = relation_of(spec, source, client)[0]
        statement = sa.select(sa.func.min(client.column(column))).select_from(relation)
        return combined(client.sample(statement, {}, 1)[0])
