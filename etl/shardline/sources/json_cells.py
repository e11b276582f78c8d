"""Gives the declared columns their cells from JSON objects, such that they parse as JSON means them."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import Mask, has_byte, mask_of, null_unless
from shardline.columns.lists import to_lists
from shardline.columns.schema import QUARANTINED_CHARACTERS, reject, with_column, with_traces
from shardline.formats.values import FLOATS
from shardline.sources.header import missing_column
from shardline.sources.json_objects import JsonObjects, as_cells, members_of, without_nulls
from shardline.spec import Column
from shardline.spec.source import CellOptions

_NUMBERS = ("int", *FLOATS)


class JsonCells:
    """Reads one file's objects, block after block. `wanted` has each column's names within them."""

    def __init__(self, wanted: Mapping[str, list[str]], columns: Mapping[str, Column], options: CellOptions) -> None:
        self._wanted, self._columns, self._options = wanted, columns, options
        self.found: set[str] = set()
        self.keys: list[str] = []
        """Some of the names that the objects have."""

    def fill(self, table: pa.Table, texts: pa.Array, objects: JsonObjects) -> pa.Table:
        """Adds the columns that some object has."""
        members = members_of(objects, self._wanted)
        self.found.update(members.values)
        self.keys = list(dict.fromkeys([*self.keys, *members.keys]))[:1000]
        for name, values in members.values.items():
            cells, bad = _cells(values, self._columns[name], self._options)
            table = with_column(table, name, cells)
            if self._columns[name].element == "int":
                reason = f"{name}: not a valid int (it is written as a float, so its last digits may be lost)"
                members.faults.append((_has_inexact_float(values), reason))
            if bad is not None:
                members.faults.append((bad, f"{name}: not a valid {self._columns[name].type}"))
        for bad, reason in members.faults:
            table = rejected(table, bad, reason, texts)
        return table

    def finish(self, prefix: str = "") -> None:
        """Raises DataError for a required column that no object had, since its name is likely mistyped."""
        for name, names in self._wanted.items():
            if self.keys and name not in self.found and not self._columns[name].optional:
                raise missing_column([prefix + own for own in names], [prefix + key for key in self.keys])


def rejected(table: pa.Table, bad: Mask, reason: str | pa.Array, texts: pa.Array) -> pa.Table:
    if not bad.any():
        return table
    return reject(with_traces(table), bad, reason, pc.utf8_slice_codeunits(texts, 0, QUARANTINED_CHARACTERS))


def _has_inexact_float(values: pa.Array) -> Mask:
    """Finds floats from 9e15 on, near which they begin to skip integers. The parser spells them out, up to 1e21."""
    if not has_byte(values, b"."):
        return np.zeros(len(values), bool)
    return mask_of(pc.match_substring_regex(values, r"(^|[\[,])-?(9[0-9]{15}|[0-9]{17,})\.0"))


def _cells(values: pa.Array, column: Column, options: CellOptions) -> tuple[pa.Array, Mask | None]:
    """The cells, and those that are already known not to parse. The spec's marks are for strings alone."""
    cells = as_cells(values)
    if column.is_list:
        return _list_cells(cells, mask_of(pc.starts_with(values, "[")), column, options)
    if column.type not in _NUMBERS:
        return cells, None
    if not column.map and (truths := mask_of(pc.is_in(values, pa.array(["true", "false"])))).any():
        cells = pc.if_else(truths, pc.if_else(pc.equal(values, "true"), "1", "0"), cells)
    cells = without_nulls(cells) if pc.any(pc.equal(values, '"NaN"')).as_py() else cells  # as Spark writes it
    if options.decimal == ",":
        cells = pc.if_else(pc.starts_with(values, '"'), cells, pc.replace_substring(cells, ".", ","))
    return cells, None


def _list_cells(cells: pa.Array, arrays: Mask, column: Column, options: CellOptions) -> tuple[pa.Array, Mask | None]:
    numbers = column.element in _NUMBERS
    if numbers:  # BigQuery writes integers as strings, and Spark NaN
        number = "-?[0-9]+" if options.thousands == "." else "-?[0-9][0-9.eE+-]*"
        plain = pc.replace_substring_regex(pc.replace_substring(cells, "NaN", "null"), f'"({number}|null)"', r"\1")
        cells = pc.if_else(arrays, plain, cells)
    if not arrays.any() or not (column.separator or (numbers and (options.decimal == "," or options.thousands))):
        return cells, None
    texts = null_unless(pc.and_(pa.array(~arrays), pc.not_equal(cells, "")), cells)
    as_json = column.model_copy(update={"separator": None})
    lists = pc.coalesce(
        to_lists(null_unless(pa.array(arrays), cells), as_json, CellOptions()).cast(pa.list_(pa.string())),
        to_lists(texts, column, options).cast(pa.list_(pa.string())),
    )
    return lists, (arrays | mask_of(texts.is_valid())) & mask_of(lists.is_null())
