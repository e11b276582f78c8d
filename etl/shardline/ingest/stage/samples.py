"""Sketches one drop's rows by themselves, where its partition would hide a fault of theirs among all others."""

import pyarrow as pa

from shardline.columns.expression_syntax import lookups_behind
from shardline.columns.expressions import Expressions
from shardline.columns.lookup_tables import judged_columns
from shardline.columns.schema import REASON, staged_schema
from shardline.columns.spill import read_stored
from shardline.profiles.profile import Profile
from shardline.profiles.sketches import ColumnSketch, sketch_columns
from shardline.spec import Spec
from shardline.store import Store
from shardline.store.records import Drop

_MOST_ROWS = 200_000


def sketch_drop(store: Store, spec: Spec, expressions: Expressions, drop: Drop) -> dict[str, ColumnSketch]:
    """Of a large drop it takes batches from all over. Lookups are not joined, so nothing uses their columns."""
    columns = {name: one for name, one in judged_columns(spec).items() if not lookups_behind(spec, name)}
    batches = drop.batches_of(drop.fragments)
    tables = []
    for rows in read_stored(store, batches[:: drop.rows // _MOST_ROWS + 1]):
        rows = expressions.derive(rows)
        if not spec.lookups:
            rows, wanted = expressions.filter(rows)
            rows = rows.filter(wanted)
        tables.append(rows.filter(rows[REASON].is_null()).select(sorted(columns)))
    if not (count := sum(map(len, tables))):
        return {}
    rows = pa.concat_tables(tables).cast(staged_schema(columns).remove(len(columns)), safe=False)
    labels = [name for name in columns if name in spec.class_labels]
    return sketch_columns(Profile.of(rows, {"train": count}, labels), count, columns)
