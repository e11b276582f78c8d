"""Splits one drop's rows into per-partition fragments."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.arrays import whole
from shardline.errors import DataError
from shardline.records import Fragment
from shardline.spec import ALL, Spec
from shardline.spec.dataset import MAX_PARTITIONS
from shardline.spec.source import CellOptions
from shardline.spool import Spool
from shardline.staging.derive import Deriver
from shardline.staging.parse import parse_table
from shardline.staging.schema import MAX_CELL_BYTES, REASON, ROW, VALUE, reject, traced_schema
from shardline.staging.times import partitions_of


@dataclass(frozen=True)
class Fragments:
    spool: Spool[str | None]
    """By partition. Rows without a usable time are under None."""
    unparsed: int
    example: str | None

    @property
    def rows(self) -> int:
        return sum(self.spool.rows.values())

    @property
    def unassigned(self) -> int:
        return self.spool.rows.get(None, 0)

    def index(self) -> dict[str, Fragment]:
        return {
            name: Fragment(rows=self.spool.rows[name], batches=batches)
            for name, batches in self.spool.batches.items()
            if name is not None
        }


def split_drop(cells: Iterable[pa.Table], spec: Spec, options: CellOptions, deriver: Deriver, file: Path) -> Fragments:
    """Parses the cells and writes them to `file`, grouped by partition."""
    spool: Spool[str | None] = Spool(file, traced_schema(spec.read_columns))
    unparsed, example = 0, None
    for batch in filter(len, cells):
        _check_sizes(batch)
        table = parse_table(batch, spec.read_columns, options, spec.zone.key)
        if spec.partition is None:
            spool.add(ALL, table)
        else:
            name = spec.partition.column
            times = (deriver.derive(table) if spec.columns[name].expr else table)[name]
            codes, partitions = partitions_of(whole(times), spec.partition)
            table = reject(table, codes == np.intp(len(partitions) - 1), f"{name}: no usable time", whole(times))
            if len({*spool.rows, *partitions} - {None}) > MAX_PARTITIONS:
                raise DataError(
                    f"its rows span over {MAX_PARTITIONS:,} partitions, which is the limit. Check the column "
                    f"{name!r} and its `format`, or choose a coarser `partition.grain`."
                )
            spool.scatter(table, codes, partitions)
        unparsed += len(table) - table[REASON].null_count
        example = example or first_fault(table)
    spool.close(to_file=True)
    return Fragments(spool, unparsed, example)


def _check_sizes(cells: pa.Table) -> None:
    for name, column in zip(cells.column_names, cells.columns, strict=True):
        if column.get_total_buffer_size() > MAX_CELL_BYTES and str(column.type).endswith(("string", "binary")):
            index = pc.index(pc.greater(pc.binary_length(column), MAX_CELL_BYTES), True).as_py()
            if index >= 0:
                raise DataError(
                    f"row {cells[ROW][index]}: {name}: the cell is larger than the limit of "
                    f"{MAX_CELL_BYTES // 2**20} MiB. Shorten it, or leave the column out."
                )


def first_fault(table: pa.Table) -> str | None:
    """Words the first quarantined row of a table."""
    if table[REASON].null_count == len(table):
        return None
    [row] = table.select([ROW, REASON, VALUE]).filter(table[REASON].is_valid())[:1].to_pylist()
    return f"row {row[ROW]}: {row[REASON]}" + ("" if row[VALUE] is None else f": {row[VALUE][:80]!r}")
