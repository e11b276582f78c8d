"""A copy that holds cells, and not a file's bytes: a plug-in's drop without some rows, or a lookup's earlier rows."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.cell_edits import CellEditor, edited_table
from shardline.columns.schema import ROW
from shardline.errors import DataError
from shardline.spec import Column
from shardline.spec.column import source_names

_MARK = b"shardline cells\n"
_PACKED = pa.ipc.IpcWriteOptions(compression="zstd")


def holds_cells(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(_MARK)) == _MARK


def write_cells(tables: Iterable[pa.Table], columns: Mapping[str, Column], rows: NDArray[np.int64], file: Path) -> None:
    """Writes all but the numbered `rows`. Each table is a stream of its own, since their types may differ."""
    with file.open("wb") as sink:
        names = {name: source_names(name, column) for name, column in columns.items()}
        sink.write(_MARK + json.dumps(names).encode() + b"\n")
        for table in tables:
            _write_stream(table.filter(~np.isin(table[ROW].to_numpy(), rows)), sink)


def edit_kept_cells(file: Path, editor: CellEditor, target: Path) -> None:
    with file.open("rb") as stream, target.open("wb") as sink:
        sink.write(stream.readline() + stream.readline())
        while stream.peek(1):
            table = pa.ipc.open_stream(stream).read_all()
            _write_stream(edited_table(table.drop_columns(ROW), editor).append_column(ROW, table[ROW]), sink)


def _write_stream(table: pa.Table, sink: BinaryIO) -> None:
    with pa.ipc.new_stream(sink, table.schema.remove_metadata(), options=_PACKED) as writer:
        writer.write_table(table.replace_schema_metadata())


def kept_as(file: Path, columns: Mapping[str, Column]) -> dict[str, str]:
    """Those of the columns that were declared when the copy was made, with their names in it."""
    with file.open("rb") as stream:
        stream.readline()
        kept = json.loads(stream.readline())
    found = {
        name: [stored for stored, names in kept.items() if set(names).intersection(source_names(name, column))]
        for name, column in columns.items()
    }
    return {name: stored[0] for name, stored in found.items() if stored}


def read_cells(file: Path, columns: Mapping[str, Column]) -> Iterator[pa.Table]:
    stored_as = kept_as(file, columns)
    for name in (name for name, column in columns.items() if name not in stored_as and not column.optional):
        raise DataError(
            f"since rows of it were erased, its stored copy has only the columns that were declared then, and "
            f"no {name!r}. Set `optional: true` on that column, or deliver the file again without those rows."
        )
    with file.open("rb") as stream:
        stream.readline()
        stream.readline()
        while stream.peek(1):
            table = pa.ipc.open_stream(stream).read_all()
            traces = {name: name for name in table.column_names if name.startswith("__")}
            wanted = stored_as | traces
            yield pa.table({name: table[stored] for name, stored in wanted.items() if stored in table.column_names})
