"""Finds a file's delimiter and header."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from shardline.columns.arrays import mask_of
from shardline.columns.parse import parse_cells
from shardline.errors import DataError
from shardline.formats.values import TEXTS
from shardline.sources.csv.header_rows import HeaderGuess, HeadLine, continues_header, guess_header, is_one_short
from shardline.sources.csv.rows import Dialect, dialect_of
from shardline.sources.header import find_columns, match_columns
from shardline.spec import Column
from shardline.spec.dataset import MAX_COLUMNS
from shardline.spec.source import WHITESPACE, CsvOptions
from shardline.wording import counted, listed

_HEAD_ROWS = 100
_MOST_ROWLIKE_TITLES = 2
_NO_HEADER = (
    " If it has no header, give `names`. For text with an unusual separator, give `delimiter`, which is `whitespace` "
    "for aligned columns; for another format, its kind, such as `kind: parquet`."
)
_UNUSUAL_MARK = re.compile(r"[:|~^#@!$%&*+]{2,7}|[~^\x01\x1f§¦þ]")  # such as MovieLens's `::`, and Hive's Ctrl-A
_MARK_BYTES = 2**14
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(?<![.,])([eE][-+]?\d+)?|[-+]?\d+\.")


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
    """What was taken for a title and left out, and what is in doubt about the header."""
    guessed: HeaderGuess | None = None
    """What stands in for the header of a file that was opened without declared columns."""


class _Head:
    """The first lines that are not blank, as one delimiter splits them."""

    def __init__(self, text: bytes, dialect: Dialect, skip: int, final: bool, most: int) -> None:
        self.dialect = dialect
        self.skipped = HeadLine([], 0, 0)
        self.lines: list[HeadLine] = []
        number = end = 0
        while len(self.lines) < most:
            if number >= skip:
                blank, end = dialect.blank_lines(text, end)
                number += blank
            if (row := next(dialect.rows(text, final=final, start=end), None)) is None:
                break
            number, end = number + 1, end + len(row.text)
            cells = (row.cells or [row.text.strip()])[: MAX_COLUMNS + 1]
            line = HeadLine([cell.decode() for cell in cells], number, end)
            if number <= skip:
                self.skipped = line
            elif any(map(str.strip, line.cells)):
                self.lines.append(line)
        widths = Counter(len(line.cells) for line in self.lines)
        self.width, self.agreeing = max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))

    def layout(self, above: HeadLine, header: list[str]) -> CsvLayout:
        if len(header) > MAX_COLUMNS:
            raise DataError(f"it has over {MAX_COLUMNS:,} columns, which is the limit. Gather them in list columns.")
        rows = [line.cells for line in self.lines if line.number > above.number]
        width = len(header)
        if len(rows) > 1 and all(len(cells) == len(rows[0]) for cells in rows):
            surplus = header[len(rows[0]) :] + [cell for cells in rows for cell in cells[width:]]
            width = width if "".join(surplus).strip() else len(rows[0])
        return CsvLayout(self.dialect, header[:width], width, above.number, above.end, self._title_notes(above))

    def declared_layout(self, header: HeadLine) -> CsvLayout:
        """The layout under a header that holds the declared columns, with a note if the rows do not bear it out."""
        layout, rows = self.layout(header, header.cells), self.lines[self.lines.index(header) + 1 :]
        if is_one_short(header, rows):
            doubt = (
                f"its header is one cell short of its rows. If they begin with a row name, as R writes them, list all "
                f"{len(header.cells) + 1:,} columns in `names`, and set `skip_rows: {header.number}`."
            )
        elif continues_header(header, rows):
            doubt = (
                f"row {rows[0].number} looks like the second row of its header, but is read as data. To skip it, list "
                f"the columns in `names`, and set `skip_rows: {rows[0].number}`."
            )
        else:
            return layout
        return replace(layout, notes=[*layout.notes, doubt])

    def guessed_layout(self, likely: HeadLine) -> CsvLayout:
        """The layout that the rows suggest, where no declared column tells the header."""
        layout = self.layout(likely, likely.cells)
        if (guess := guess_header(self.lines, self.lines.index(likely))) is None:
            return layout
        if guess.names is None:
            return replace(layout, notes=[*layout.notes, guess.note])
        last = next((line for line in self.lines if line.number == guess.skip_rows), self.skipped)
        return replace(self.layout(last, guess.names), notes=[guess.note], guessed=guess)

    def lines_above(self, header: HeadLine) -> list[HeadLine]:
        return [line for line in self.lines if line.number < header.number]

    def _title_notes(self, header: HeadLine) -> list[str]:
        mark = self.dialect.mark
        if not (titles := [repr(mark.join(line.cells).rstrip(mark)[:60]) for line in self.lines_above(header)]):
            return []
        return [
            f"skipped {counted(len(titles), 'line')} above the header as a title: {listed(titles, 3)}. "
            f"If that is no data, `skip_rows: {header.number - 1}` skips it without this note."
        ]


def find_layout(text: bytes, options: CsvOptions, columns: Mapping[str, Column] | None, *, final: bool) -> CsvLayout:
    """The header is the first line that holds `columns`. If none are given, it is the first as wide as the rows."""
    # As in a tar archive, whose entries would otherwise pass for rows.
    if b"\0" in text and re.match(rb"[^\r\n]*?\0\w", text):
        raise DataError("its first line holds zero bytes amid its text, so it is no CSV. Unpack it, or check `kind`.")
    delimiters = [options.delimiter] if options.delimiter else list(";\t|," if options.decimal == "," else ",;\t|")

    def head_of(delimiter: str, most: int = _HEAD_ROWS) -> _Head:
        return _Head(text, dialect_of(delimiter, quoted=options.quote != "none"), options.skip_rows or 0, final, most)

    if columns and not options.names:
        # Most files begin with their header. Then the rows below need not be cut at the other delimiters.
        firsts = [head for delimiter in delimiters if (head := head_of(delimiter, 1)).lines]
        earliest = min((head.lines[0].end for head in firsts), default=0)
        for head in (head for head in firsts if head.lines[0].end == earliest and head.lines[0].filled > 1):
            if _names_all(find_columns(head.lines[0].cells, columns), columns):
                delimiters = [head.dialect.name]
                break
    heads = list(map(head_of, delimiters))
    if columns is None and not options.delimiter:
        if (mark := _unusual_mark(text)) and _parts_all(unusual := head_of(mark), heads):
            heads = [unusual]
        elif _is_aligned(aligned := head_of(WHITESPACE), heads):
            heads = [aligned]
    if options.names:
        count = len(options.names)
        head = max(heads, key=lambda head: (head.width == count, head.width > 1 and count > 1))
        return head.layout(head.skipped, options.names)
    if not (heads := [head for head in heads if head.lines]):
        if not final and not text.isspace():
            raise DataError(
                f"its header has no end in the {len(text) / 1e6:,.0f} MB that were read. Check the file's line ends, "
                "and look for a quote that is never closed. If it is no CSV, check `kind`."
            )
        raise DataError("it is empty: not even a header is there. Deliver it again, or remove it.")
    head, line = _likely_header(heads) if columns is None else _declared_header(heads, columns)
    if _count_rowlike(head.lines_above(line), line, columns or {}, options) > _MOST_ROWLIKE_TITLES:
        raise DataError(
            f"its header is in row {line.number}, below what looks like data. Correct the file, or set "
            f"`skip_rows: {line.number - 1}`."
        )
    return head.guessed_layout(line) if columns is None else head.declared_layout(line)


def _unusual_mark(text: bytes) -> str | None:
    marks = Counter(_UNUSUAL_MARK.findall(text[:_MARK_BYTES].decode(errors="ignore")))
    return marks.most_common(1)[0][0] if marks else None


def _parts_all(unusual: _Head, others: list[_Head]) -> bool:
    """Whether a mark cuts every line alike, and into more cells than a usual delimiter that does so too."""
    rivals = (head for head in others if head.width > 1 and head.dialect.mark not in unusual.dialect.mark)
    is_even = unusual.width > 1 and unusual.agreeing == len(unusual.lines) > 1
    return is_even and all((head.agreeing, head.width) < (unusual.agreeing, unusual.width) for head in rivals)


def _is_aligned(aligned: _Head, others: list[_Head]) -> bool:
    """Whether runs of spaces cut the lines into more columns than a delimiter does, and some of numbers."""
    rival = max(others, key=lambda head: head.width)
    if aligned.width <= rival.width or aligned.agreeing < max(2, 0.75 * len(aligned.lines)):
        return False
    if rival.width > 1:
        # Tabs may stand among the spaces that align, and so may the commas of numbers.
        if not any(re.search(r"\S  +\S", cell) for cell in rival.lines[-1].cells):
            return False
    elif len(aligned.lines[0].cells) == 1 and aligned.width == 2:
        return False  # a name above values such as `12 kg`
    rows = [line.cells for line in aligned.lines if len(line.cells) == aligned.width][1:]
    numeric = sum(all(map(_NUMBER.fullmatch, column)) for column in zip(*rows, strict=True))
    return numeric > 0 if rival.width == 1 else 2 * numeric > aligned.width


def _count_rowlike(lines: list[HeadLine], header: HeadLine, columns: Mapping[str, Column], options: CsvOptions) -> int:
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


def _names_all(found: Mapping[str, list[int]], columns: Mapping[str, Column]) -> bool:
    return any(found.values()) and all(found[name] or column.optional for name, column in columns.items())


def _declared_header(heads: list[_Head], columns: Mapping[str, Column]) -> tuple[_Head, HeadLine]:
    nearest, most = (heads[0], heads[0].lines[0]), 0
    alone = None
    for head, line in sorted(((h, line) for h in heads for line in h.lines), key=lambda pair: pair[1].end):
        found = find_columns(line.cells, columns)
        count = sum(map(bool, found.values()))
        if _names_all(found, columns):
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


def _likely_header(heads: list[_Head]) -> tuple[_Head, HeadLine]:
    head = max(heads, key=lambda head: (head.width > 1, head.agreeing, head.width))
    # Commas in the values of a lone column are no delimiter, since its header has none.
    if head.agreeing * 2 <= len(head.lines) and (single := next((h for h in heads if h.width == 1), None)):
        head = single
    usual = sorted(line.filled for line in head.lines)[len(head.lines) // 2]
    wide = (line for line in islice(head.lines, 20) if line.filled >= min(usual, max(2, usual * 0.75)))
    return head, next(wide, head.lines[0])
