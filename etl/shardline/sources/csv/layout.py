"""Finds a file's delimiter and header."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa

from shardline.columns.arrays import mask_of
from shardline.columns.parse import parse_cells
from shardline.errors import DataError
from shardline.formats.values import TEXTS
from shardline.sources.csv.rows import Dialect
from shardline.sources.header import find_columns, match_columns
from shardline.spec import Column
from shardline.spec.dataset import MAX_COLUMNS
from shardline.spec.source import CsvOptions
from shardline.wording import counted, listed

_HEAD_ROWS = 100
_MOST_ROWLIKE_TITLES = 2
_NO_HEADER = (
    " If it has no header, give `names`; for an unusual separator, `delimiter`; for another format, its kind, such as "
    "`kind: parquet`."
)


@dataclass(frozen=True)
class CsvLayout:
    dialect: Dialect
    header: list[str]
    width: int
    """The cells in a row. It is not the header's where only one of them ends in delimiters."""
    rows: int
    """How many rows come before the data."""
    start: int
    """The data's first byte."""
    notes: list[str]
    """What was taken for a title, and left out."""


@dataclass(frozen=True)
class _Line:
    cells: list[str]
    number: int
    end: int

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class _Head:
    """The first lines that are not blank, as one delimiter splits them."""

    def __init__(self, text: bytes, dialect: Dialect, skip: int, final: bool) -> None:
        self.dialect = dialect
        self.skipped = _Line([], 0, 0)
        self.lines: list[_Line] = []
        end = 0
        for number, row in enumerate(self.dialect.rows(text, final=final), 1):
            end += len(row.text)
            line = _Line([cell.decode() for cell in (row.cells or [row.text.strip()])[: MAX_COLUMNS + 1]], number, end)
            if number <= skip:
                self.skipped = line
            elif line.filled:
                self.lines.append(line)
            if len(self.lines) == _HEAD_ROWS:
                break
        widths = Counter(len(line.cells) for line in self.lines)
        self.width, self.agreeing = max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))

    def layout(self, above: _Line, header: list[str]) -> CsvLayout:
        if len(header) > MAX_COLUMNS:
            raise DataError(f"it has over {MAX_COLUMNS:,} columns, which is the limit. Gather them in list columns.")
        rows = [line.cells for line in self.lines if line.number > above.number]
        width = len(header)
        if len(rows) > 1 and all(len(cells) == len(rows[0]) for cells in rows):
            surplus = header[len(rows[0]) :] + [cell for cells in rows for cell in cells[width:]]
            width = width if "".join(surplus).strip() else len(rows[0])
        return CsvLayout(self.dialect, header[:width], width, above.number, above.end, self._title_notes(above))

    def lines_above(self, header: _Line) -> list[_Line]:
        return [line for line in self.lines if line.number < header.number]

    def _title_notes(self, header: _Line) -> list[str]:
        mark = self.dialect.delimiter
        if not (titles := [repr(mark.join(line.cells).rstrip(mark)[:60]) for line in self.lines_above(header)]):
            return []
        return [
            f"skipped {counted(len(titles), 'line')} above the header as a title: {listed(titles, 3)}. "
            f"If that is no data, `skip_rows: {header.number - 1}` skips it without this note."
        ]


def find_layout(text: bytes, options: CsvOptions, columns: Mapping[str, Column] | None, *, final: bool) -> CsvLayout:
    """The header is the first line that holds `columns`. If none are given, it is the first as wide as the rows."""
    if re.match(rb"[^\r\n]*?\0\w", text):  # as in a tar archive, whose entries would otherwise pass for rows
        raise DataError("its first line holds zero bytes amid its text, so it is no CSV. Unpack it, or check `kind`.")
    delimiters = options.delimiter or (";\t|," if options.decimal == "," else ",;\t|")
    dialects = [Dialect(delimiter, quoted=options.quote != "none") for delimiter in delimiters]
    heads = [_Head(text, dialect, options.skip_rows or 0, final) for dialect in dialects]
    if options.names:
        count = len(options.names)
        head = max(heads, key=lambda head: (head.width == count, head.width > 1 and count > 1))
        return head.layout(head.skipped, options.names)
    if not (heads := [head for head in heads if head.lines]):
        raise DataError("it is empty: not even a header is there. Deliver it again, or remove it.")
    head, line = _likely_header(heads) if columns is None else _declared_header(heads, columns)
    if _count_rowlike(head.lines_above(line), line, columns or {}, options) > _MOST_ROWLIKE_TITLES:
        raise DataError(
            f"its header is in row {line.number}, below what looks like data. Correct the file, or set "
            f"`skip_rows: {line.number - 1}`."
        )
    return head.layout(line, line.cells)


def _count_rowlike(lines: list[_Line], header: _Line, columns: Mapping[str, Column], options: CsvOptions) -> int:
    """How many of the lines above a header look like data.

    Three cells or more that fill the header's width do. With fewer, or with gaps, a line may as well be a title such
    as `Station,Oslo`, and the declared types decide.
    """
    if not lines:
        return 0
    parsed, failed = np.zeros(len(lines), bool), np.zeros(len(lines), bool)
    for name, found in find_columns(header.cells, columns).items():
        if found and columns[name].type not in TEXTS:
            cells = pa.array([line.cells[found[0]] if found[0] < len(line.cells) else "" for line in lines])
            values, bad = parse_cells(cells, columns[name], options, "UTC")
            parsed |= mask_of(values.is_valid())
            failed |= bad
    filled = np.array([line.filled for line in lines])
    full = (filled >= header.filled) & (~failed | (header.filled > 2))
    with_gaps = (2 * filled >= header.filled) & parsed & ~failed
    return int(np.sum(full | with_gaps))


def _declared_header(heads: list[_Head], columns: Mapping[str, Column]) -> tuple[_Head, _Line]:
    nearest, most = (heads[0], heads[0].lines[0]), 0
    alone = None
    for head, line in sorted(((h, line) for h in heads for line in h.lines), key=lambda pair: pair[1].end):
        found = find_columns(line.cells, columns)
        count = sum(map(bool, found.values()))
        if count and all(found[name] or column.optional for name, column in columns.items()):
            if line.filled > 1:
                return head, line
            # A title may be just the name of the one column that is required.
            alone = alone or (head, line)
        elif count > most:
            nearest, most = (head, line), count
    if alone:
        return alone
    head, line = nearest if most else _likely_header(heads)
    try:
        if len(line.cells) <= MAX_COLUMNS:
            match_columns(line.cells, columns)
    except DataError as error:
        hint = "" if most else _NO_HEADER
        raise DataError(f"{error}{hint}") from None
    return head, line


def _likely_header(heads: list[_Head]) -> tuple[_Head, _Line]:
    head = max(heads, key=lambda head: (head.width > 1, head.agreeing, head.width))
    # Commas in the values of a lone column are no delimiter, since its header has none.
    if head.agreeing * 2 <= len(head.lines) and (single := next((h for h in heads if h.width == 1), None)):
        head = single
    usual = sorted(line.filled for line in head.lines)[len(head.lines) // 2]
    wide = (line for line in islice(head.lines, 20) if line.filled >= min(usual, max(2, usual * 0.75)))
    return head, next(wide, head.lines[0])
