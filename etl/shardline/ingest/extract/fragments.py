"""Cuts a drop's rows into fragments, one for each partition. It needs the store, and never the catalog."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import combined
from shardline.columns.borrowed import Borrowed, CannotBorrowError
from shardline.columns.expressions import Expressions
from shardline.columns.parse import FutureYears, parse_table
from shardline.columns.scalars import partitions_of
from shardline.columns.schema import MAX_CELL_BYTES, REASON, ROW, first_fault, notes_of, reject, traced_schema
from shardline.columns.spill import SpillBuffer, read_batches
from shardline.errors import DataError
from shardline.formats.values import USABLE_YEARS
from shardline.ingest.eraser import RowEraser
from shardline.ingest.extract.stats import ExtractStats
from shardline.ingest.quality.quarantine import Quarantine
from shardline.lookups.stored import RowFormat, span_of
from shardline.sources import open_source
from shardline.sources.base import Source
from shardline.spec import ALL, Partitioning
from shardline.spec.dataset import MAX_PARTITIONS
from shardline.spec.settings import TableSpec
from shardline.store import Store
from shardline.store.records import Fragment, Span

_EARLIEST = datetime(USABLE_YEARS.start, 1, 2, tzinfo=UTC)


@dataclass
class ParseContext:
    """What the work items of a sync share. It travels to the workers without any password or DataFrame."""

    table: TableSpec
    forgotten: frozenset[str]
    """The hashes of the forgotten files, by bytes and by content. Workers store nothing of those."""
    eraser: RowEraser | None
    own_source: Source | None = None
    """The driver's source, which stays there. A plug-in's may hold what its `offers` found."""

    def __reduce__(self) -> tuple[Any, ...]:
        return ParseContext, (self.table.without_secrets(), self.forgotten, self.eraser)

    @cached_property
    def source(self) -> Source:
        return self.own_source or open_source(self.table)

    @cached_property
    def expressions(self) -> Expressions:
        return Expressions(self.table)

    @cached_property
    def format(self) -> RowFormat:
        return RowFormat(self.table)

    def close(self) -> None:
        pass


class CellParser:
    """Gives a drop's cells their types, and gathers what there is to say about how they were read."""

    def __init__(self, source: Source, name: str, borrowed: Borrowed | None = None) -> None:
        self._borrowed = borrowed
        self._rules = source.spec.read_columns, source.options(name), source.spec.zone.key
        self.future = FutureYears(*self._rules)
        self._format = RowFormat(source.spec) if source.spec.lookup else None
        self.notes: list[str] = []

    def parsed(self, cells: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for batch in cells:
            self.notes += notes_of(batch)
            if len(batch):
                _check_sizes(batch)
                table = parse_table(batch, *self._rules)
                self.future.see(batch, table)
                if self._borrowed:
                    self._borrowed.check(batch, table)
                yield self._format.prepared(batch, table) if self._format else table


def cut_rows(
    store: Store,
    context: ParseContext,
    name: str,
    tables: Iterable[pa.Table],
    file: str,
    bad: str,
    borrowed: Borrowed | None = None,
) -> ExtractStats:
    """Stores typed rows as fragments in `file`, and in `bad` those that no partition's quarantine will get."""
    table, rows, unparsed, example = context.table, 0, 0, None
    with store.scratch() as scratch:
        schema = context.format.schema if table.lookup else traced_schema(table.read_columns)
        schema = borrowed.rest(schema.empty_table()).schema if borrowed else schema
        buffer: SpillBuffer[str | None] = SpillBuffer(scratch / "fragments", schema)
        quarantine = Quarantine(list(table.read_columns), [name], scratch / "quarantine")
        for parsed in tables:
            parsed, codes, windows = _placed(context, parsed, buffer.rows)
            rows, unparsed = rows + len(parsed), unparsed + len(parsed) - parsed[REASON].null_count
            if table.lookup:
                quarantine.take(parsed)
                usable = context.format.usable(parsed)
                buffer.scatter(context.format.stored(parsed.filter(usable)), codes[usable], windows)
            elif borrowed:
                if len(held := {*buffer.rows, *(windows[code] for code in np.unique(codes))}) > 1 or None in held:
                    raise CannotBorrowError  # every partition would read all rows
                buffer.add(held.pop(), borrowed.rest(parsed))
            elif table.times:
                buffer.scatter(parsed, codes, windows)
            else:
                buffer.add(ALL, parsed)
            example = example or (quarantine.example if table.lookup else first_fault(parsed))
        buffer.close(to_file=True)
        for timeless in buffer.read(None):
            quarantine.take(timeless)
        fragments = {
            key: Fragment(rows=buffer.rows[key], batches=found) for key, found in buffer.batches.items() if key
        }
        spans = _spans(buffer.file, fragments, table) if table.lookup else {}
        quarantined = quarantine.save(store, bad)
        store.put(file, buffer.file)
    return ExtractStats(
        rows=rows,
        unparsed=unparsed,
        unassigned=quarantine.rows,
        example=example,
        fragments=fragments,
        spans=spans,
        reasons=quarantine.reasons,
        keyless=rows - quarantine.rows - sum(fragment.rows for fragment in fragments.values()),
        fragment_files=[file],
        quarantine_files=quarantined,
    )


def check_span(windows: Iterable[str | None], partitioning: Partitioning | None) -> None:
    if partitioning and len(set(windows) - {None}) > MAX_PARTITIONS:
        raise DataError(
            f"its rows span over {MAX_PARTITIONS:,} partitions, which is the limit. Check the column "
            f"{partitioning.column!r} and its `format`, or choose a coarser `partition.grain`."
        )


def _placed(
    context: ParseContext, rows: pa.Table, earlier: Iterable[str | None]
) -> tuple[pa.Table, NDArray[np.intp], list[str | None]]:
    """The rows, each one's index into a list of windows, and that list. Those without a usable time are rejected.

    `earlier` has the windows of the drop's other rows.
    """
    table = context.table
    if table.times is None:
        return rows, np.zeros(len(rows), np.intp), [ALL]
    name = table.times.column
    times = combined((context.expressions.derive(rows) if table.columns[name].expr else rows)[name])
    if table.lookup:  # a row that is valid from 0001-01-01 has a time, though no window has that name
        times = pc.if_else(pc.less(times, _EARLIEST), _EARLIEST, times)
    codes, windows = partitions_of(times, table.times)
    check_span([*earlier, *windows], table.times)
    return reject(rows, codes == np.intp(len(windows) - 1), f"{name}: no usable time", times), codes, windows


def _spans(file: Path, fragments: dict[str, Fragment], table: TableSpec) -> dict[str, Span]:
    with file.open("rb") as opened:
        batches = read_batches(opened, [index for fragment in fragments.values() for index in fragment.batches])
        return {key: span_of(islice(batches, len(fragment.batches)), table) for key, fragment in fragments.items()}


def _check_sizes(cells: pa.Table) -> None:
    for name, column in zip(cells.column_names, cells.columns, strict=True):
        if column.get_total_buffer_size() > MAX_CELL_BYTES and str(column.type).endswith(("string", "binary")):
            index = pc.index(pc.greater(pc.binary_length(column), MAX_CELL_BYTES), True).as_py()
            if index >= 0:
                raise DataError(
                    f"row {cells[ROW][index]}: {name}: the cell is larger than the limit of "
                    f"{MAX_CELL_BYTES // 2**20} MiB. Shorten it, or leave the column out."
                )
