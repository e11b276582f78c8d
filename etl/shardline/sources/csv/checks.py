"""Finds the rows of a CSV file that could be read in two ways, or in none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import Mask, combined, has_byte, mask_of, null_unless
from shardline.columns.schema import ROW
from shardline.errors import DataError
from shardline.formats.values import FLOATS, TEXTS, TIMES
from shardline.sources.csv.layout import CsvLayout
from shardline.sources.csv.rows import PADDING, Dialect, line_ends
from shardline.sources.header import find_columns, loose_name
from shardline.spec import Column
from shardline.spec.source import CellOptions, CsvOptions

# Refuses a file in which 1.234 may be a little over one as well as a little over a thousand.

_GROUPED = r"^[^0-9.,]*[1-9][0-9]{0,2}\.[0-9]{3}[^0-9.,]*$"
_POINTED = r"^[^0-9.,]*[0-9]*\.[0-9]+([eE][+-]?[0-9]+)?[^0-9.,]*$"


class DecimalPointCheck:
    """The doubt arises in int columns, and in semicolon files, which come from where points group digits.

    One number such as 1.5 or 0.125, anywhere in the file, ends it.
    """

    def __init__(self, columns: Mapping[str, Column], options: CellOptions, delimiter: str) -> None:
        self._numbers = [name for name, column in columns.items() if column.type in ("int", *FLOATS)]
        self._doubted = {name for name in self._numbers if delimiter == ";" or columns[name].type == "int"}
        self._nulls = {name: columns[name].null_values or [] for name in self._numbers}
        self._settled = bool(options.decimal or options.thousands or not self._doubted)
        self._example: str | None = None

    def see(self, table: pa.Table) -> None:
        for name in self._numbers:
            if self._settled or name not in table.column_names or not has_byte(cells := combined(table[name]), b"."):
                continue
            if self._nulls[name]:  # such as 9.999, which is no number then
                cells = null_unless(
                    pc.invert(pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(self._nulls[name]))), cells
                )
            grouped = pc.match_substring_regex(cells, _GROUPED)
            self._settled = bool(pc.any(pc.and_not(pc.match_substring_regex(cells, _POINTED), grouped)).as_py())
            if name in self._doubted and not self._example and (index := pc.index(grouped, True).as_py()) >= 0:
                self._example = f"row {table[ROW][index]}: {name}: {cells[index].as_py()!r}"

    def finish(self) -> None:
        if self._example and not self._settled:
            raise DataError(
                f"{self._example} is ambiguous, since its point may group thousands. In `source`, set "
                '`decimal: "."`, or else `decimal: ","` and `thousands: "."`.'
            )


# Finds the headers amid the rows of joined files, and refuses one that puts the declared columns elsewhere.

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


# Finds quotes that may be text, where reading them as quotes makes one row of several.

MERGED_LINES = "lines that look like rows of their own"
_CURE = "In `source`, set `quote: none` if quotes are part of the text, or `quote: double` if they enclose cells."


class MergedLinesCheck:
    """A row with quoted line breaks is in doubt if most of its lines have as many cells as a whole row.

    Many programs write tabs or bars without quoting, so one such row refuses those files. Commas and semicolons are
    common in text: their writers do quote, and a line may have the right number by chance. There most rows with line
    breaks must be in doubt, and their lines must have digits where a row has a number or a time. In a lone column of
    text every line is a whole row, which proves nothing and gives a note.
    """

    def __init__(self, layout: CsvLayout, columns: Mapping[str, Column], options: CsvOptions) -> None:
        self._delimiter, self._width = layout.dialect.delimiter, layout.width
        self._is_strict = self._delimiter not in ",;" and self._width > 1
        self._settled = options.quote is not None
        found = find_columns(layout.header, columns).items()
        self._nulls = {
            at[0]: {"", *(columns[name].null_values or options.null_values)}
            for name, at in found
            if at and at[0] < self._width and columns[name].type in ("int", *FLOATS, *TIMES) and not columns[name].map
        }
        """By position, what stands in the columns of numbers and times in place of digits."""

    def see(self, text: bytes, first: int, rows: int, sound_rows: int) -> list[str]:
        """Gives the note, if any, for a block of `rows` rows from number `first`. Sound rows have all their cells."""
        if self._settled or b'"' not in text:
            return []
        delimiters = np.count_nonzero(np.frombuffer(text, np.uint8) == ord(self._delimiter))
        none_quoted = self._width > 1 and delimiters == sound_rows * (self._width - 1)
        if none_quoted or len(ends := line_ends(text)) == rows:
            return []
        lines, whole_lines = self._lines_by_row(text, ends)
        doubted = np.flatnonzero((whole_lines > 1) & (2 * whole_lines > lines))
        self._settled = not self._is_strict
        if not len(doubted) or (not self._is_strict and 2 * len(doubted) < np.sum(lines > 1)):
            return []
        index = doubted[whole_lines[doubted].argmax()]
        doubt = f"row {first + index:,} has quotes around {lines[index]:,} {MERGED_LINES}"
        if self._width > 1 or self._nulls:
            raise DataError(f"{doubt}. {_CURE}")
        return [f"{doubt}, and was read as one row. {_CURE}"]

    def _lines_by_row(self, text: bytes, ends: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """For each row, how many lines it has that are not empty, and how many of them have a whole row's cells."""
        data = np.frombuffer(text, np.uint8)
        quotes, delimiters = np.flatnonzero(data == ord('"')), np.flatnonzero(data == ord(self._delimiter))
        ends_row = np.searchsorted(quotes, ends) % 2 == 0
        row_of_line = np.cumsum(ends_row) - ends_row
        filled = np.diff(ends, prepend=-1) > 1 + (data[ends - 1] == ord("\r"))
        whole = filled & (np.diff(np.searchsorted(delimiters, ends), prepend=0) == self._width - 1)
        lines = np.bincount(row_of_line[filled], minlength=row_of_line[-1] + 1)
        for at in np.flatnonzero(whole & (lines[row_of_line] > 1)) if self._nulls and not self._is_strict else ():
            whole[at] = self._has_digits(text[ends[at - 1] + 1 if at else 0 : ends[at]].decode())
        return lines, np.bincount(row_of_line[whole], minlength=len(lines))

    def _has_digits(self, line: str) -> bool:
        cells = [cell.strip().strip('"') for cell in line.split(self._delimiter)]
        filled = [cells[at] for at, nulls in self._nulls.items() if cells[at] not in nulls]
        return bool(filled) and all(any(map(str.isdigit, cell)) for cell in filled)


# Sets aside the rows that have another number of cells than the header, without Python's time for each.


@dataclass(frozen=True)
class RaggedRows:
    """The rows of a block that have too few or too many cells, and are not blank."""

    indexes: NDArray[np.intp]
    texts: pa.Array
    cells: NDArray[np.intp]
    """How many each has."""


def part_rows(text: bytes, dialect: Dialect, width: int) -> tuple[bytes, NDArray[np.bool_], RaggedRows]:
    """The text of a block's rows with `width` cells, which of its rows those are, and the others."""
    offsets = np.append(0, np.minimum(dialect.row_ends(text) + 1, len(text)))
    marks = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(dialect.delimiter))
    cells = np.diff(np.searchsorted(dialect.unquoted(text, marks), offsets)) + 1
    rows = pa.Array.from_buffers(pa.large_string(), len(cells), [None, pa.py_buffer(offsets), pa.py_buffer(text)])
    lines = pc.utf8_rtrim(rows, "\r\n").cast(pa.string())
    whole = (cells == width) & mask_of(pc.not_equal(lines, ""))
    filler = PADDING + dialect.delimiter + ('"' if dialect.quoted else "")
    ragged = ~whole & mask_of(pc.not_equal(pc.utf8_trim(lines, filler), ""))
    kept = np.frombuffer(text, np.uint8)[np.repeat(whole, np.diff(offsets))].tobytes()
    return kept, whole, RaggedRows(np.flatnonzero(ragged), lines.filter(ragged), cells[ragged])
