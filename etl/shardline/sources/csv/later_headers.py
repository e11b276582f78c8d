"""Finds the headers amid the rows of joined files, and refuses one that puts the declared columns elsewhere."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import Mask, combined, has_byte, mask_of
from shardline.errors import DataError
from shardline.formats.values import TEXTS
from shardline.sources.csv.rows import PADDING
from shardline.sources.header import find_columns, loose_name
from shardline.spec import Column

_AROUND_A_NAME = PADDING + '"'  # after a byte order mark, the parser takes quotes for text
_PROBED_COLUMNS = 2


class LaterHeaders:
    """Compares rows with a file's first header. The tables that it is given name their columns by position."""

    def __init__(self, header: list[str], columns: Mapping[str, Column]) -> None:
        self._columns = columns
        self._header = [name.strip(_AROUND_A_NAME) for name in header]
        self._found = find_columns(self._header, columns)
        self._names = {loose_name(name) for name in self._header if name}
        given = {*self._header, *(name for column in columns.values() for name in column.from_)} - {""}
        self._names_and_aliases = set(map(loose_name, given))
        # `loose_name` is too slow for whole columns, so Arrow looks up what it commonly folds together.
        spellings = given | {name.replace("_", mark) for name in self._names_and_aliases for mark in "_ -"}
        self._spellings = spellings | {case(name) for name in spellings for case in (str.lower, str.upper)}
        self._lowered = pc.ascii_lower(pa.array(self._spellings, pa.string()))
        self._initials = bytes({name.encode()[0] for name in self._spellings if name})
        self._typed = [at[0] for name, at in self._found.items() if at and columns[name].type not in TEXTS]

    def may_be_in(self, parsed: pa.Table) -> bool:
        """A cheap test of a few columns, which spares most blocks the parsing of all."""
        # A column of numbers holds no name by chance, so those come first.
        probed = list(dict.fromkeys([*map(str, self._typed), *parsed.column_names]))[:_PROBED_COLUMNS]
        return any(self._is_name(parsed[position]).any() for position in probed)

    def repeats(self, parsed: pa.Table, numbers: pa.ChunkedArray) -> Mask:
        """The rows that repeat the header, given all columns and the rows' numbers."""
        names_in_row = sum(self._is_name(cells).astype(np.int32) for cells in parsed.columns)
        suspects = np.flatnonzero(2 * names_in_row > len(self._names))
        repeated = np.zeros(len(parsed), bool)
        for index, row in zip(suspects, parsed.take(suspects).to_pylist(), strict=True):
            repeated[index] = self._is_repeat([cell or "" for cell in row.values()], numbers[index].as_py())
        return repeated

    def repeats_among(self, lines: pa.Array, delimiter: str, numbers: NDArray[np.intp]) -> Mask:
        """The lines that repeat the header, of some that are not as wide as the rows."""
        rows = pc.split_pattern(lines, delimiter)
        suspects = pc.list_parent_indices(rows).filter(self._is_name(pa.chunked_array([rows.flatten()]))).unique()
        repeated = np.zeros(len(lines), bool)
        for index, row in zip(suspects.to_pylist(), rows.take(suspects).to_pylist(), strict=True):
            repeated[index] = self._is_repeat(row, int(numbers[index]))
        return repeated

    def _is_repeat(self, row: Sequence[str], number: int) -> bool:
        """Whether a row repeats the header. Raises DataError if it is a header that differs."""
        cells = [cell.strip(_AROUND_A_NAME) for cell in row]
        if cells == self._header:
            return True
        if self._spellings.isdisjoint(map(str.lower, cells)):
            return False
        names = {loose_name(cell) for cell in cells if cell}
        known = names & self._names_and_aliases
        if len(known) < 2 or 2 * len(known) <= len(self._names):
            return False
        found = find_columns(cells, self._columns)
        if found == self._found:
            return len(known) >= len(self._names)
        # Text may happen to be a column's name. But it hardly names every declared column, or stands for a number.
        names_all = all(found[name] or column.optional for name, column in self._columns.items())
        if names_all or any(loose_name(cells[at]) in known for at in self._typed if at < len(cells)):
            raise DataError(
                f"row {number:,} is a second header, with other columns than the first or in another order: "
                f"{', '.join(cells)[:200]}. Split the file above that row."
            )
        return False

    def _is_name(self, cells: pa.ChunkedArray) -> Mask:
        if not has_byte(combined(cells), self._initials):
            return np.zeros(len(cells), bool)
        return mask_of(pc.is_in(pc.ascii_lower(pc.utf8_trim(cells, _AROUND_A_NAME)), self._lowered))
