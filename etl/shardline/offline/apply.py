"""Gives new rows the features and ids that a release would give them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shardline.columns.arrays import mask_of
from shardline.columns.expression_syntax import columns_behind
from shardline.columns.schema import FILE, REASON, arrow_type, first_fault, reject
from shardline.columns.spill import SpillBuffer
from shardline.dataset.lookups import with_own_rows
from shardline.errors import DataError
from shardline.formats.manifest import TARGETS
from shardline.ingest.stage.candidates import null_rows
from shardline.lookups.state import times_in
from shardline.offline.features import OpenRelease
from shardline.offline.new_history import as_drop, missing_partitions
from shardline.offline.new_rows import NewRows
from shardline.offline.output import feature_schema, nested
from shardline.runtime import heavy_imports
from shardline.spec import Column
from shardline.spec.images import Measures

if TYPE_CHECKING:
    from shardline.publish.convert.worker import Graph

_IMAGES_AT_ONCE = 64
_BLOCK_BYTES = 16 * 2**20


class Applier:
    """The rows are read twice, since a row may look back at one that stands after it."""

    def __init__(self, release: OpenRelease) -> None:
        self._release, self._spec = release, release.context.spec
        self._fitted = fitted = release.context.dataset.fitted(release.manifest)
        names = [name for name, feature in fitted.features.items() if feature.role not in TARGETS]
        self.schema = feature_schema(fitted, names)
        self._inputs = {column for name in names for column in fitted.needs[name]}
        self._needed = set(columns_behind(self._spec, self._inputs))
        used = {self._spec.columns[name].lookup for name in self._needed}
        self._lookups = {name: state for name, state in release.status.lookups.items() if name in used}
        columns = self._read_columns()
        self._rows = NewRows(release.context, columns, release.scratch)
        self._identifying = [name for name, one in columns.items() if not one.optional and one.type != "image"]
        """The columns by which a row is known again in the store."""

    def apply(self, given: Sequence[Any]) -> Iterator[pa.Table]:
        """`given` has paths, or a table in memory."""
        release = self._release
        waiting: SpillBuffer[None] = SpillBuffer(release.scratch / "rows", self._rows.schema, compressed=False)
        for rows in (rows for one in given for rows in self._rows.read(one)):
            waiting.add(None, self._sound(rows))
        waiting.close()
        lookups, spans = dict(self._lookups), []
        if own := [name for name, state in lookups.items() if state.table.own]:
            drop, windows = as_drop(release, waiting, self._rows.files, self._identifying)
            lookups |= {name: with_own_rows(release.context, lookups[name], drop) for name in own}
            spans = list(map(times_in, windows))
            release.notes.extend(missing_partitions(release, windows))
        for rows in release.completed(waiting.read(None), lookups, self._needed, spans):
            rows = self._sound(self._checked(rows))
            step = _IMAGES_AT_ONCE if self._rows.images.measures else len(rows) * _BLOCK_BYTES // (rows.nbytes + 1) + 1
            yield from (self._features(rows.slice(start, step)) for start in range(0, len(rows), step))

    def _read_columns(self) -> dict[str, Column]:
        """Those that only labels and `key` need may be absent, though a later row would look back at them."""
        spec, own = self._spec, [state.table for state in self._lookups.values() if state.table.own]
        placing = [spec.partition.column] if own and spec.partition else []
        looked_at = set(columns_behind(spec, (name for table in own for name in table.own.values())))
        targets = columns_behind(spec, (name for name, column in spec.columns.items() if column.role in TARGETS))
        required = self._needed.union(columns_behind(spec, placing), looked_at.difference(targets))
        required |= {name for name in spec.images if not required.isdisjoint(Measures.of(name))}
        optional = looked_at.union(columns_behind(spec, [*spec.key, *spec.order_by] if own else ())) - required
        columns = spec.with_optional(optional).read_columns
        # A table without any of them still has to tell its number of rows.
        return {name: one for name, one in columns.items() if name in required | optional} or columns

    def _checked(self, rows: pa.Table) -> pa.Table:
        """Marks the nulls that a build would quarantine, and for which the transform has no value."""
        spec = self._spec
        for name in (name for name in self._inputs if not spec.columns[name].takes_null):
            if (rule := spec.columns[name].null_rule) != "drop":
                why = f"{name}: null, for which training had no rule (give a value, or set `fill` in the spec)"
                rows = reject(rows, null_rows(rows[name], rule), why)
        if spec.partition and spec.partition.column in self._needed and self._lookups:
            rows = reject(rows, mask_of(rows[name := spec.partition.column].is_null()), f"{name}: no usable time")
        return rows

    def _sound(self, rows: pa.Table) -> pa.Table:
        if fault := first_fault(rows):
            [file] = rows[FILE].filter(rows[REASON].is_valid())[:1].to_pylist()
            raise DataError(f"{self._rows.files[file].name}: {fault}. Correct or remove that row.")
        return rows

    def _features(self, rows: pa.Table) -> pa.Table:
        """A feature is null where its column is, if a build would have dropped the row for want of a value."""
        columns, inputs = self._spec.columns, {}
        for name in self._fitted.inputs:
            kind = arrow_type(columns[name], staged=True)
            inputs[name] = rows[name].cast(kind, safe=False) if name in self._inputs else pa.nulls(len(rows), kind)
        staged = pa.table(inputs | {name: rows[name] for name in self._rows.images.measures})
        block, features = self._graph.apply(self._rows.images.with_files(staged)), []
        for field in self.schema:
            values = nested(pa.array(block[field.name].flat), block[field.name].offsets, field.type)
            lacking = (
                null_rows(rows[n], columns[n].null_rule)
                for n in self._fitted.needs[field.name]
                if not columns[n].takes_null
            )
            null = np.logical_or.reduce([np.zeros(len(rows), bool), *lacking])
            features.append(values.take(pa.array(np.arange(len(rows)), mask=null)) if null.any() else values)
        return pa.table(features, schema=self.schema)

    @cached_property
    def _graph(self) -> "Graph":
        with heavy_imports():
            from shardline.publish.convert.worker import load_graph

        return load_graph(self._release.context.store, self._fitted.id)
