"""Floats that a fragment leaves in its drop's Parquet copy, since they would not shrink in a second file."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardline.columns.arrays import combined, list_array, list_parts, mask_of, null_unless
from shardline.columns.arrow_types import plain_table
from shardline.columns.schema import ROW
from shardline.store import Store

_KEY = b"shardline.borrowed"
_VALUES_AT_ONCE = 2**22


class CannotBorrowError(Exception):
    """The drop's fragments need their own floats."""


@dataclass(frozen=True)
class Borrowed:
    """A fragment that borrows has all the rows of its file or piece, in their order."""

    copy: str
    """Its path in the store."""
    fields: dict[str, str]
    """For each borrowed column, its name in the copy."""
    columns: list[str]
    """All the fragment's columns, in order."""

    @classmethod
    def of(cls, schema: pa.Schema) -> "Borrowed | None":
        described = (schema.metadata or {}).get(_KEY)
        return cls(**json.loads(described)) if described else None

    def check(self, cells: pa.Table, parsed: pa.Table) -> None:
        """Raises CannotBorrowError unless parsing has left the floats as they were."""
        if not all(_widened(combined(cells[name])).equals(combined(parsed[name])) for name in self.fields):
            raise CannotBorrowError

    def rest(self, rows: pa.Table) -> pa.Table:
        """What the fragment holds itself."""
        own = [name for name in self.columns if name not in self.fields]
        return rows.select(own).replace_schema_metadata({_KEY: json.dumps(asdict(self))})

    def completed(self, store: Store, rest: pa.Table, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        """The rows of a `rest` with their floats, in tables of bounded size."""
        names, first = list(columns or self.columns), rest[ROW][0].as_py() - 1
        if not (fields := {name: self.fields[name] for name in names if name in self.fields}):
            yield rest.select(names).replace_schema_metadata()
            return
        with store.open(self.copy) as file, pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False) as parquet:
            for start, cells in _read(parquet, list(set(fields.values())), first, first + len(rest)):
                own = rest.slice(start - first, len(cells))
                yield pa.table([_widened(combined(cells[fields[n]])) if n in fields else own[n] for n in names], names)


def _read(parquet: pq.ParquetFile, fields: list[str], first: int, end: int) -> Iterator[tuple[int, pa.Table]]:
    """Some rows, each table with the index of its first."""
    groups = list(map(parquet.metadata.row_group, range(parquet.num_row_groups)))
    for index, (start, stop) in enumerate(pairwise(accumulate((group.num_rows for group in groups), initial=0))):
        if max(start, first) >= min(stop, end):
            continue
        values = sum(groups[index].column(at).num_values for at in range(groups[index].num_columns))
        step = max(_VALUES_AT_ONCE * (stop - start) // values, 1)
        for batch in parquet.iter_batches(step, [index], fields, use_threads=False):
            if len(wanted := batch[max(first - start, 0) : end - start]):
                yield max(start, first), plain_table(pa.Table.from_batches([wanted]))
            if (start := start + len(batch)) >= end:
                return


def _widened(cells: pa.Array) -> pa.Array:
    """Stored fragments rest on this, so it cannot change."""
    if pa.types.is_list(cells.type):
        offsets, elements = list_parts(cells)
        return list_array(offsets, _widened(elements), mask_of(cells.is_valid()))
    return pc.add(null_unless(pc.invert(pc.is_nan(cells)), cells).cast(pa.float64()), 0.0)
