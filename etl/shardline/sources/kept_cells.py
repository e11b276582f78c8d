"""A copy that holds a drop's cells, and not its bytes: all that can be kept of a plug-in's format without some rows."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.schema import ROW
from shardline.errors import DataError
from shardline.sources.parquet_batches import without_dictionaries
from shardline.spec import Column
from shardline.spec.column import source_names

_MARK = b"shardline cells\n"


def holds_cells(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(_MARK)) == _MARK


def write_cells(tables: Iterable[pa.Table], columns: Mapping[str, Column], rows: NDArray[np.int64], file: Path) -> None:
    """Writes all but the numbered `rows`. Each table is a stream of its own, since their types may differ."""
    with file.open("wb") as sink:
        names = {name: source_names(name, column) for name, column in columns.items()}
        sink.write(_MARK + json.dumps(names).encode() + b"\n")
        for table in tables:
            kept = without_dictionaries(table).filter(~np.isin(table[ROW].to_numpy(), rows))
            with pa.ipc.new_stream(sink, kept.schema.remove_metadata()) as writer:
                writer.write_table(kept.replace_schema_metadata())


def read_cells(file: Path, columns: Mapping[str, Column]) -> Iterator[pa.Table]:
    with file.open("rb") as stream:
        stream.readline()
        kept, stored_as = json.loads(stream.readline()), {}
        for name, column in columns.items():
            given = set(source_names(name, column))
            if found := [stored for stored, names in kept.items() if given.intersection(names)]:
                stored_as[name] = found[0]
            elif not column.optional:
                raise DataError(
                    f"since rows of it were erased, its stored copy has only the columns that were declared then, and "
                    f"no {name!r}. Set `optional: true` on that column, or deliver the file again without those rows."
                )
        while stream.peek(1):
            table = pa.ipc.open_stream(stream).read_all()
            traces = {name: name for name in table.column_names if name.startswith("__")}
            wanted = stored_as | traces
            yield pa.table({name: table[stored] for name, stored in wanted.items() if stored in table.column_names})
