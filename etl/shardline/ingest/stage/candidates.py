"""A partition's rows on their way to the gate: filtered, de-duplicated and checked for nulls."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, list_parts, mask_of, segment_sums
from shardline.columns.expressions import Expressions
from shardline.columns.schema import FILE, REASON, reject, traced_schema
from shardline.columns.spill import SpillBuffer
from shardline.ingest.quality.quarantine import Failure
from shardline.ingest.stage.dedupe import Deduplicator
from shardline.ingest.stage.parts import table_bytes
from shardline.spec import Spec

_LIVE, _UNPARSED, _FILTERED, _DUPLICATE, _FIRST_REASON = range(5)


class Candidates:
    """The rows stay in source order, on disk if they are many. Memory holds two bytes a row: its fate."""

    def __init__(
        self,
        tables: Iterable[pa.Table],
        expected_rows: int,
        spec: Spec,
        expressions: Expressions,
        folder: Path,
        *,
        ordered: bool,
    ) -> None:
        self._spec = spec
        self._reasons: list[tuple[str, str]] = []
        schema = traced_schema(spec.columns).append(pa.field(FILE, pa.int32()))
        self._buffer: SpillBuffer[None] = SpillBuffer(folder / "candidates", schema, compressed=False)
        keys = Deduplicator(spec, expected_rows, folder / "keys", ordered=ordered) if spec.key else None
        fates = [np.zeros(0, np.uint16)]
        self.read = self.bytes = 0
        for table in tables:
            table, wanted = expressions.filter(table)
            sound = mask_of(table[REASON].is_null())
            fate = np.where(sound, np.where(wanted, _LIVE, _FILTERED), _UNPARSED).astype(np.uint16)
            if keys:
                keys.add(table.filter(fate == _LIVE), self.read + np.flatnonzero(fate == _LIVE))
            fates.append(self._after_weights(table, self._after_nulls(table, fate)))
            self._buffer.add(None, table.select(schema.names).cast(schema))
            self.read += len(table)
            self.bytes += table_bytes(table, spec.file_sizes)
        self._buffer.close()
        self._fate = np.concatenate(fates)
        self.differing = 0
        if keys:
            lost, self.differing = keys.losers(self.read)
            self._fate[lost] = _DUPLICATE

    @property
    def live(self) -> int:
        return int((self._fate == _LIVE).sum())

    @property
    def filtered(self) -> int:
        return int((self._fate == _FILTERED).sum())

    @property
    def duplicate(self) -> int:
        return int((self._fate == _DUPLICATE).sum())

    def columns(self, names: Sequence[str]) -> pa.Table:
        """Some columns of the live rows, whole."""
        tables = [table.filter(fate == _LIVE) for table, fate in self._with_fates(names)]
        return pa.concat_tables(tables) if tables else self._buffer.schema.empty_table().select(names)

    def quarantine(self, failures: Iterable[Failure]) -> None:
        """Rejects rows. Each mask covers the rows that were live before this call, and a row keeps its first reason."""
        live = self._fate == _LIVE
        fate = self._fate[live]
        for reason, failed, column in failures:
            fate[failed & (fate == _LIVE)] = self._code(reason, column)
        self._fate[live] = fate

    def outcome(self) -> Iterator[pa.Table]:
        """The live rows, and the quarantined ones with their reasons."""
        for table, fate in self._with_fates(None):
            for code in np.unique(fate[fate >= _FIRST_REASON]):
                reason, column = self._reasons[code - _FIRST_REASON]
                table = reject(table, fate == code, reason, combined(table[column]))
            kept = (fate != _FILTERED) & (fate != _DUPLICATE)
            yield table if kept.all() else table.filter(kept)

    def _with_fates(self, names: Sequence[str] | None) -> Iterator[tuple[pa.Table, np.ndarray]]:
        start = 0
        for table in self._buffer.read(None, names):
            yield table, self._fate[start : start + len(table)]
            start += len(table)

    def _after_nulls(self, table: pa.Table, fate: np.ndarray) -> np.ndarray:
        """Applies `on_null`. Dropping comes first, since a row that the spec does not want is no fault of the data."""
        for policy in ("drop", "quarantine"):
            for name, column in self._spec.columns.items():
                if column.null_policy != policy:
                    continue
                null = mask_of(table[name].is_null())
                if column.is_list:
                    offsets, elements = list_parts(combined(table[name]))
                    holes = segment_sums(mask_of(elements.is_null()).view(np.uint8), offsets) > 0
                    # Without `on_null`, a null ragged list is an empty one: only its holes lack a value.
                    may_be_empty = column.on_null is None and column.role != "label" and not column.shape
                    null = holes if may_be_empty else null | holes
                if null.any():
                    cause = f"null, or no match in {column.lookup}" if column.lookup else "null"
                    reason = f"{name}: {cause} (set `fill` or `on_null` to keep or drop such rows)"
                    fate[null & (fate == _LIVE)] = _FILTERED if policy == "drop" else self._code(reason, name)
        return fate

    def _after_weights(self, table: pa.Table, fate: np.ndarray) -> np.ndarray:
        for name, column in self._spec.columns.items():
            if column.role == "weight" and (negative := mask_of(pc.less(table[name], 0))).any():
                fate[negative & (fate == _LIVE)] = self._code(f"{name}: a weight cannot be negative", name)
        return fate

    def _code(self, reason: str, column: str) -> int:
        if (reason, column) not in self._reasons:
            self._reasons.append((reason, column))
        return _FIRST_REASON + self._reasons.index((reason, column))
