"""Reads lines whose objects hold each declared column under its own name and type, as a program writes them.

Arrow's parser does that several times as fast as the general reading, to which it leaves everything else.
"""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from shardline.columns.arrays import byte_parts
from shardline.sources.header import loose_name
from shardline.spec import Column

_NUMBERS = {"int": pa.int64(), "float": pa.float64()}
_SAMPLED_LINES = 64
_FEWEST_LINES = 1000


class PlainLines:
    """Reads one file's blocks, until one is not plain."""

    def __init__(self, wanted: Mapping[str, list[str]], columns: Mapping[str, Column]) -> None:
        self._keys = {name: names[0] for name, names in wanted.items()}
        self._types = {self._keys[name]: _NUMBERS.get(column.type, pa.string()) for name, column in columns.items()}
        self._is_plain = len(self._types) == len(columns) and all(
            len(wanted[name]) == 1 and "." not in wanted[name][0] and not (column.map and column.type in _NUMBERS)
            for name, column in columns.items()
        )

    def cells(self, lines: pa.Array) -> dict[str, pa.ChunkedArray] | None:
        if not self._is_plain or len(lines) < _FEWEST_LINES:
            return None
        try:
            table = self._parsed(lines)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            table = None
        self._is_plain = table is not None and len(table) == len(lines) and all(map(_is_sure, table.columns))
        return {name: table[key] for name, key in self._keys.items()} if table and self._is_plain else None

    def _parsed(self, lines: pa.Array) -> pa.Table | None:
        if not pc.all(pc.and_(pc.starts_with(lines, "{"), pc.ends_with(lines, "}"))).as_py():
            return None  # else no object can reach over two lines, so the count of rows tells if two share one
        others = [field for field in _read(lines[:_SAMPLED_LINES], None).schema if field.name not in self._types]
        if not set(map(loose_name, self._types)).isdisjoint(loose_name(field.name) for field in others):
            return None
        table = _read(lines, pa.schema([*self._types.items(), *others]))
        table.validate(full=True)  # half of a surrogate pair gives no UTF-8
        return table.select(list(self._types))


def _read(lines: pa.Array, schema: pa.Schema | None) -> pa.Table:
    text = pa.py_buffer(byte_parts(lines)[1])
    return pyarrow.json.read_json(
        pa.BufferReader(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        pyarrow.json.ParseOptions(schema, True, "error" if schema else "infer"),
    )


def _is_sure(values: pa.ChunkedArray) -> bool:
    """A column of nulls may be one that no object has, and NaN has a rule of its own."""
    if values.null_count == len(values):
        return False
    return not pa.types.is_floating(values.type) or pc.all(pc.is_finite(values)).as_py()
