"""Cuts one drop into fragments, one for each partition. It needs the store, and never the catalog."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined
from shardline.columns.parse import parse_table
from shardline.columns.schema import MAX_CELL_BYTES, REASON, ROW, first_fault, notes_of, reject, traced_schema
from shardline.columns.spill import SpillBuffer
from shardline.columns.times import partitions_of
from shardline.columns.two_digit_years import FutureYears
from shardline.errors import DataError
from shardline.formats import paths
from shardline.ingest import block_reasons
from shardline.ingest.quality.quarantine import Quarantine
from shardline.ingest.rules import RowRules
from shardline.sources.base import Source
from shardline.spec import ALL
from shardline.spec.dataset import MAX_PARTITIONS
from shardline.spec.source import CellOptions
from shardline.store import Store
from shardline.store.records import Fragment, new_id


@dataclass(frozen=True)
class FragmentedDrop:
    """What cutting a drop into fragments found."""

    settings: str
    rows: int
    unparsed: int
    unassigned: int
    example: str | None
    fragment_file: str
    fragments: dict[str, Fragment]
    notes: list[str] = field(default_factory=list)
    """Sentences for the run's summary. Each names the drop."""

    def ledger_fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "notes"}


def fragment_drop(
    store: Store, rules: RowRules, source: Source, name: str, copy: Path, partition: str | None
) -> FragmentedDrop:
    """Parses a local copy of a drop, and stores its fragments and the rows that have no usable time.

    `partition` is the one that the source read the drop for, if any. Raises DataError to refuse the drop.
    """
    spec, file_id = rules.spec, new_id()
    with store.scratch() as scratch:
        buffer: SpillBuffer[str | None] = SpillBuffer(scratch / "fragments", traced_schema(spec.read_columns))
        unparsed, example, notes = _parse_into(buffer, source.read(name, copy), rules, source.options(name))
        rows, unassigned = sum(buffer.rows.values()), buffer.rows.get(None, 0)
        limited = source.limits_unassigned(name)
        if limited and (reason := block_reasons.too_many_unassigned(spec, unassigned, rows, example)):
            raise DataError(reason)
        fragments = {
            key: Fragment(rows=buffer.rows[key], batches=batches)
            for key, batches in buffer.batches.items()
            if key is not None
        }
        own_partition = partition if spec.partition else ALL
        if not rows and own_partition:
            fragments[own_partition] = Fragment(rows=0, batches=[])
        elif not rows and limited:
            _check_empty(rules)
        quarantine = Quarantine(list(spec.read_columns), [name], scratch / "quarantine")
        for table in buffer.read(None):
            quarantine.take(table)
        quarantine.save(store, file_id)
        store.put(paths.fragments(file_id), buffer.file)
    notes = [f"{name}: {note}" for note in notes]
    return FragmentedDrop(source.settings(name), rows, unparsed, unassigned, example, file_id, fragments, notes)


def _parse_into(
    buffer: SpillBuffer[str | None], cells: Iterable[pa.Table], rules: RowRules, options: CellOptions
) -> tuple[int, str | None, list[str]]:
    """Writes typed rows by partition, and those without a usable time under None.

    Returns how many rows did not parse, a description of the first, and notes on how the drop was read.
    """
    spec = rules.spec
    unparsed, example, notes = 0, None, []
    future = FutureYears(spec.read_columns, options, spec.zone.key)
    for batch in cells:
        notes += notes_of(batch)
        if not len(batch):
            continue
        _check_sizes(batch)
        table = parse_table(batch, spec.read_columns, options, spec.zone.key)
        future.see(batch, table)
        if spec.partition is None:
            buffer.add(ALL, table)
        else:
            name = spec.partition.column
            times = combined((rules.expressions.derive(table) if spec.columns[name].expr else table)[name])
            codes, partitions = partitions_of(times, spec.partition)
            table = reject(table, codes == np.intp(len(partitions) - 1), f"{name}: no usable time", times)
            if len({*buffer.rows, *partitions} - {None}) > MAX_PARTITIONS:
                raise DataError(
                    f"its rows span over {MAX_PARTITIONS:,} partitions, which is the limit. Check the column "
                    f"{name!r} and its `format`, or choose a coarser `partition.grain`."
                )
            buffer.scatter(table, codes, partitions)
        unparsed += len(table) - table[REASON].null_count
        example = example or first_fault(table)
    buffer.close(to_file=True)
    return unparsed, example, notes + future.notes()


def _check_empty(rules: RowRules) -> None:
    """A file without rows belongs to no partition, so the suite's row counts judge the file itself."""
    if rules.gate:
        blocking = rules.gate.check(0, traced_schema(rules.spec.columns).empty_table().select).blocking
        if counts := [failure for failure in blocking if failure.startswith("expect_table_row_count")]:
            raise DataError(f"it has no rows, and {counts[0]}. Deliver it again, or remove it.")


def _check_sizes(cells: pa.Table) -> None:
    for name, column in zip(cells.column_names, cells.columns, strict=True):
        if column.get_total_buffer_size() > MAX_CELL_BYTES and str(column.type).endswith(("string", "binary")):
            index = pc.index(pc.greater(pc.binary_length(column), MAX_CELL_BYTES), True).as_py()
            if index >= 0:
                raise DataError(
                    f"row {cells[ROW][index]}: {name}: the cell is larger than the limit of "
                    f"{MAX_CELL_BYTES // 2**20} MiB. Shorten it, or leave the column out."
                )
