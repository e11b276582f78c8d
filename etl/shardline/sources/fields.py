"""Reads `from: address.city` out of the source's column `address`: a struct, a map, or JSON as text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, is_bytes, list_array, list_parts, mask_of
from shardline.columns.arrow_types import plain_schema
from shardline.columns.parse import can_hold, parse_cells
from shardline.columns.schema import ROW, with_column
from shardline.errors import DataError
from shardline.sources.header import field_names, find_columns, match_columns, missing_column
from shardline.sources.json_cells import JsonCells, JsonObjects, rejected
from shardline.sources.verdicts import judging_whole_file
from shardline.spec import Column
from shardline.spec.column import source_names
from shardline.spec.source import CellOptions


class _Reached(NamedTuple):
    cells: pa.Array
    path: str
    rest: list[str]
    """The names that are left to find where `cells` are text, which may be JSON."""
    absent: DataError | None = None
    """Says that these rows' maps lack the key. Other rows may have it."""


class FieldReader:
    """For one file. `positions` is what `match_columns` found in its `header`."""

    def __init__(
        self, header: Sequence[str], positions: Mapping[str, int], columns: Mapping[str, Column], options: CellOptions
    ) -> None:
        self._columns, self._options = columns, options
        self._outer = {name: header[at].strip() for name, at in positions.items()}
        inner = {name: field_names(given, source_names(name, columns[name])) for name, given in self._outer.items()}
        self.inner = {name: names for name, names in inner.items() if names}
        """The columns that are fields, and their names within the source's column."""
        self._json: dict[tuple[str, str], JsonCells] = {}
        self._absent: dict[str, DataError | None] = {}
        """For each key of a map, the fault to raise unless some row has it."""

    def read(self, table: pa.Table) -> pa.Table:
        """Puts the fields in place of the cells that hold them."""
        for name, names in self.inner.items():
            table = self._field(table, name, combined(table[name]), self._outer[name], names)
        return table

    def finish(self) -> None:
        for (_, path), cells in self._json.items():
            cells.finish(f"{path}.")
        for fault in filter(None, self._absent.values()):
            raise fault

    def _field(self, table: pa.Table, name: str, cells: pa.Array, path: str, names: list[str]) -> pa.Table:
        column = self._columns[name]
        cells, path, names, absent = _descend(cells, path, names, column)
        if absent or not pa.types.is_null(cells.type):
            self._absent[name] = self._absent.get(name, absent) and absent
        if not names:
            _check_type(path, cells.type, column)
            return with_column(table, name, cells)
        texts = parse_cells(cells, Column(type="string", null_values=column.null_values), self._options, "UTC")[0]
        objects = JsonObjects(texts := pc.utf8_ltrim_whitespace(texts))
        reader = self._json.setdefault((name, path), JsonCells({name: names}, self._columns, self._options))
        table = reader.fill(with_column(table, name, pa.nulls(len(table))), texts, objects)
        # For an optional field, the source's column may be plain text that only has this name.
        meant = pc.starts_with(texts, "{") if column.optional else pc.not_equal(texts, "null")
        bad = mask_of(meant) & ~objects.sound
        return rejected(table, bad, f"{name}: {path} is not a JSON object", texts)


def numbered_cells(
    tables: Iterable[pa.Table], columns: Mapping[str, Column], options: CellOptions, first_row: int
) -> Iterator[pa.Table]:
    """The declared columns of tables that have the source's names, with the rows' numbers."""
    row, readers = first_row, dict[tuple[str, ...], tuple[dict[str, int], FieldReader]]()
    for table in tables:
        if (header := tuple(table.schema.names)) not in readers:
            positions = match_columns(header, columns)
            readers[header] = positions, FieldReader(header, positions, columns, options)
        positions, fields = readers[header]
        cells = {name: table[position] for name, position in positions.items()}
        yield fields.read(pa.table(cells | {ROW: np.arange(row, row + len(table))}))
        row += len(table)
    with judging_whole_file():
        for _, fields in readers.values():
            fields.finish()


def check_schema(schema: pa.Schema, columns: Mapping[str, Column]) -> None:
    """Raises DataError if a typed source lacks a declared column or field, or has one that cannot be read."""
    positions = match_columns(schema.names, columns)
    fields = plain_schema(pa.schema(schema[at] for at in positions.values()))
    for name, given in zip(positions, fields, strict=True):
        column = columns[name]
        inner = field_names(given.name, source_names(name, column))
        cells, path, rest, _ = _descend(pa.nulls(0, given.type), given.name, inner, column)
        if not rest:
            _check_type(path, cells.type, column)


def _check_type(given: str, kind: pa.DataType, column: Column) -> None:
    if can_hold(column, kind):
        return
    cure = "Change the declared type, or convert the column."
    if pa.types.is_struct(kind) and kind.num_fields:
        cure = f"Name one of its fields, as in `from: {given}.{kind.field(0).name}`."
    raise DataError(f"its column {given!r} has type {kind}, which cannot be read as {column.type}. {cure}")


def flattened(table: pa.Table) -> pa.Table:
    """With a column for each field of a struct, under its dotted name. A list of structs gives a list for each."""
    leaves = [
        leaf for name, cells in zip(table.column_names, table.columns, strict=True) for leaf in _leaves(name, cells)
    ]
    return pa.table([cells for _, cells in leaves], [name for name, _ in leaves])


def _leaves(name: str, cells: pa.Array | pa.ChunkedArray) -> Iterator[tuple[str, pa.Array | pa.ChunkedArray]]:
    if pa.types.is_struct(cells.type):
        for field, values in zip(cells.type, cells.flatten(), strict=True):
            yield from _leaves(f"{name}.{field.name}", values)
    elif pa.types.is_list(cells.type) and pa.types.is_struct(cells.type.value_type):
        offsets, elements = list_parts(cells := combined(cells))
        yield from (
            (own, list_array(offsets, values, mask_of(cells.is_valid()))) for own, values in _leaves(name, elements)
        )
    else:
        yield name, cells


def _descend(cells: pa.Array, path: str, names: list[str], column: Column) -> _Reached:
    """Follows the names through typed values."""
    kind = cells.type
    if not names or is_bytes(kind):
        return _Reached(cells, path, names)
    if pa.types.is_list(kind):
        offsets, elements = list_parts(cells)
        if not (each := _descend(elements, path, names, column)).rest:
            return each._replace(cells=list_array(offsets, each.cells, mask_of(cells.is_valid())))
    is_map = pa.types.is_map(kind) and pa.types.is_string(kind.key_type)
    header = cells.keys.unique().to_pylist() if is_map else [f.name for f in kind] if pa.types.is_struct(kind) else []
    if found := find_columns(header, {"": column.model_copy(update={"from_": names})})[""]:
        given = header[found[0]]
        inner = pc.map_lookup(cells, given, "last") if is_map else pc.struct_field(cells, [found[0]])
        return _descend(inner, f"{path}.{given}", field_names(given, names), column)
    if column.optional or pa.types.is_null(kind) or (is_map and not header):
        return _Reached(pa.nulls(len(cells)), path, [])
    fault = missing_column([f"{path}.{own}" for own in names], [f"{path}.{own}" for own in header[:1000]] or [path])
    if is_map:
        return _Reached(pa.nulls(len(cells)), path, [], fault)
    raise fault
