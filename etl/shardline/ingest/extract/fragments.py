"""Cuts one drop into fragments, one for each partition. It needs the store, and never the catalog."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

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
from shardline.spec import ALL, Partitioning
from shardline.spec.dataset import MAX_PARTITIONS
from shardline.store import Store
from shardline.store.records import Fragment, Span, new_id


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
    spans: dict[str, Span] = field(default_factory=dict)

    def ledger_fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "notes"}


def fragment_drop(
    store: Store, rules: RowRules, source: Source, name: str, copy: Path, partition: str | None
) -> FragmentedDrop:
    """Parses a local copy of a drop, and stores its fragments and the rows that have no usable time.

    `partition` is the one that the source read the drop for, if any. Raises DataError to refuse the drop.
    """
    spec, file_id, notes = rules.spec, new_id(), list[str]()
    with store.scratch() as scratch:
        buffer: SpillBuffer[str | None] = SpillBuffer(scratch / "fragments", traced_schema(spec.read_columns))
        unparsed, example = _sort_into(buffer, parsed_tables(source, name, copy, notes), rules)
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


def parsed_tables(source: Source, name: str, copy: Path, notes: list[str]) -> Iterator[pa.Table]:
    """A copy's typed rows. What there is to say about how it was read is added to `notes`."""
    columns, options, zone = source.spec.read_columns, source.options(name), source.spec.zone.key
    future = FutureYears(columns, options, zone)
    for batch in source.read(name, copy):
        notes += notes_of(batch)
        if len(batch):
            _check_sizes(batch)
            table = parse_table(batch, columns, options, zone)
            future.see(batch, table)
            yield table
    notes += future.notes()


def placed(
    table: pa.Table, times: pa.Array, partitioning: Partitioning, earlier: Iterable[str | None]
) -> tuple[pa.Table, NDArray[np.intp], list[str | None]]:
    """The rows, each one's index into a list of windows, and that list. Those without a usable time are rejected.

    `earlier` has the windows of the drop's other rows.
    """
    name, (codes, windows) = partitioning.column, partitions_of(times, partitioning)
    if len({*earlier, *windows} - {None}) > MAX_PARTITIONS:
        raise DataError(
            f"its rows span over {MAX_PARTITIONS:,} partitions, which is the limit. Check the column "
            f"{name!r} and its `format`, or choose a coarser `partition.grain`."
        )
    return reject(table, codes == np.intp(len(windows) - 1), f"{name}: no usable time", times), codes, windows


def _sort_into(buffer: SpillBuffer[str | None], tables: Iterable[pa.Table], rules: RowRules) -> tuple[int, str | None]:
    """Writes typed rows by partition, and those without a usable time under None.

    Returns how many rows did not parse, and a description of the first.
    """
    spec, unparsed, example = rules.spec, 0, None
    for table in tables:
        if spec.partition is None:
            buffer.add(ALL, table)
        else:
            name = spec.partition.column
            times = combined((rules.expressions.derive(table) if spec.columns[name].expr else table)[name])
            table, codes, partitions = placed(table, times, spec.partition, buffer.rows)
            buffer.scatter(table, codes, partitions)
        unparsed += len(table) - table[REASON].null_count
        example = example or first_fault(table)
    buffer.close(to_file=True)
    return unparsed, example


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
