"""Cuts text into blocks of whole rows, quoted as RFC 4180 says.

Arrow's own cutting loses the LF of a quoted CRLF at a block's edge, and lets a quote that is never closed
swallow the rows after it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray

from shardline.spec.source import WHITESPACE

MOST_BLOCK_ROWS = 2**17
"""A row costs far more memory than a short line's bytes, so the size of a text does not bound a block."""
PADDING = " \t\u00a0\ufeff\x1a"  # the last ends a DOS file
_QUOTE = ord('"')
_INSIDE_QUOTES = rb'(?:[^"]++|"")*+'


@dataclass(frozen=True)
class CsvRow:
    text: bytes
    """The row's bytes, with its line end."""
    cells: list[bytes] | None
    """The row's cells, or None for a line with a quote that is not closed where its cell ends."""


@dataclass(frozen=True)
class CsvBlock:
    text: bytes
    broken: dict[int, bytes]
    """The lines without cells, by their index. Blank lines stand in for them in `text`."""
    used: int
    """How many bytes of the input it stands for."""


class Dialect:
    """Cells that one character parts."""

    def __init__(self, delimiter: str, *, quoted: bool) -> None:
        self.delimiter = delimiter
        """What parts the cells in its blocks."""
        self.mark = delimiter
        """What parts them in the file."""
        self.name = delimiter
        self.quoted = quoted
        self._mark = delimiter.encode()
        mark, pad = re.escape(self._mark), b"" if delimiter.startswith(" ") else b" *+"

        def but(others: bytes) -> bytes:
            return b"[^%s%s]" % (others, mark) if len(self._mark) == 1 else b"(?:(?!%s)[^%s])" % (mark, others)

        begun = b"|".join(re.escape(self._mark[:size]) for size in range(len(self._mark)))
        self._open = re.compile(rb'%s"%s(?:"%s(?:%s))?\Z' % (pad, _INSIDE_QUOTES, pad, begun))
        # Quoted; or bare, where quotes are text: 5" nail, "Weird Al" Yankovic.
        quoted_cell = rb'%s"(%s)"%s' % (pad, _INSIDE_QUOTES, pad)
        bare = rb'%s"%s*+"%s++|(?!%s")%s*+' % (pad, but(rb'"\\\r\n'), but(rb'"\r\n'), pad, but(rb"\r\n"))
        self._cell = re.compile(rb"(?:%s|(%s))(?:%s|(\r\n?|\n|\Z))" % (quoted_cell, bare, mark))
        self._line = re.compile(rb"([^\r\n]*+)(\r\n?|\n|\Z)")
        self._blank_lines = re.compile(rb"[ \t\r\n%s]*[\r\n]" % mark)
        self._edges = np.zeros(256, bool)
        self._edges[list(b'"\r\n' + self._mark * (len(self._mark) == 1))] = True

    def rows(self, text: bytes, *, final: bool, start: int = 0) -> Iterator[CsvRow]:
        """Parses row by row, for a file's head and irregular quotes. Unless `final`, it stops at an unfinished row."""
        while start < len(text):
            line = self._line.match(text, start)
            assert line
            end, may_go_on = line.end(), not final and not text.endswith(b"\n")
            if end == len(text) and may_go_on:
                return
            if self.quoted and b'"' in line[1]:
                cells, stop = self._quoted_row(text, start)
                if cells is None and not final and self._open.match(text, stop):
                    return
                end = end if cells is None else stop
                if end == len(text) and may_go_on:
                    return
            else:
                cells = self._split(line[1])
            yield CsvRow(text[start:end], cells)
            start = end

    def blank_lines(self, text: bytes, start: int) -> tuple[int, int]:
        """How many lines without a value begin at `start`, and where they end."""
        end = match.end() if (match := self._blank_lines.match(text, start)) else start
        return text.count(b"\n", start, end) + text.count(b"\r", start, end) - text.count(b"\r\n", start, end), end

    def blocks(self, text: bytes, *, final: bool) -> Iterator[CsvBlock]:
        """The whole rows at the start of `text`, at most MOST_BLOCK_ROWS at a time."""
        if (end := self.regular_end(text, final=final)) is None:
            rows = self.rows(text, final=final)
            while some := list(islice(rows, MOST_BLOCK_ROWS)):
                yield self._requoted(some)
        elif end:
            text = text[:end]
            many = most_lines(text) > MOST_BLOCK_ROWS
            cuts = (self.row_ends(text)[MOST_BLOCK_ROWS - 1 : -1 : MOST_BLOCK_ROWS] + 1).tolist() if many else []
            for start, stop in pairwise([0, *cuts, end]):
                yield CsvBlock(self._delimited(text[start:stop]), {}, stop - start)

    def row_ends(self, text: bytes) -> NDArray[np.intp]:
        """The `line_ends` that end a row, in text whose quotes are regular."""
        return self.unquoted(text, line_ends(text))

    def unquoted(self, text: bytes, positions: NDArray[np.intp]) -> NDArray[np.intp]:
        """Those of the positions that lie in no quoted cell, in text whose quotes are regular."""
        if not self.quoted or b'"' not in text:
            return positions
        quotes = np.flatnonzero(np.frombuffer(text, np.uint8) == _QUOTE)
        return positions[np.searchsorted(quotes, positions) % 2 == 0]

    def regular_end(self, text: bytes, *, final: bool) -> int | None:
        """Where the last whole row ends. None unless each quote opens a cell, closes one or is doubled."""
        quotes = np.zeros(0, np.intp)
        if self.quoted and b'"' in text:
            data = np.frombuffer(text, np.uint8)
            quotes = np.flatnonzero(data == _QUOTE)
            is_regular = self._is_edge(data, quotes[::2], -1) and self._is_edge(data, quotes[1::2], 1)
            if not is_regular or (final and len(quotes) % 2):
                return None
        if final:
            return len(text)
        limit = len(text) - text.endswith(b"\r")  # an LF may follow
        while True:
            feed = text.rfind(b"\n", 0, limit)
            end = max(feed, text.rfind(b"\r", feed + 1, limit)) + 1
            count = int(np.searchsorted(quotes, end))
            if count % 2 == 0:
                return end
            limit = int(quotes[count - 1])

    def _is_edge(self, data: NDArray[np.uint8], quotes: NDArray[np.intp], side: int) -> bool:
        """Whether a cell begins before each quote, for a `side` of -1, or ends after it. A doubled quote passes too."""
        # At either end of the text, clipping gives the quote itself, which is an edge.
        others = quotes[~self._edges[data.take(quotes + side, mode="clip")]]
        places = others[:, None] + side * np.arange(1, len(self._mark) + 1)
        is_mark = data.take(places, mode="clip") == np.frombuffer(self._mark[::side], np.uint8)
        return bool((is_mark | (places >= len(data))).all())  # the text may end within a delimiter

    def _quoted_row(self, text: bytes, start: int) -> tuple[list[bytes] | None, int]:
        """The cells and their end, or else None and the start of the cell at fault."""
        cells = []
        while match := self._cell.match(text, start):
            cells.append(match[2] if match[1] is None else match[1].replace(b'""', b'"'))
            start = match.end()
            if match[3] is not None:
                return cells, start
        return None, start

    def _requoted(self, rows: list[CsvRow]) -> CsvBlock:
        lines = [
            self._mark.join(b'"%s"' % cell.replace(b'"', b'""') for cell in row.cells or ())
            if b'"' in row.text
            else row.text.rstrip(b"\r\n")
            for row in rows
        ]
        broken = {index: row.text.rstrip(b"\r\n") for index, row in enumerate(rows) if row.cells is None}
        return CsvBlock(self._delimited(b"\n".join([*lines, b""])), broken, sum(len(row.text) for row in rows))

    def _split(self, line: bytes) -> list[bytes]:
        return line.split(self._mark)

    def _delimited(self, text: bytes) -> bytes:
        """Whole rows with one `delimiter` between their cells."""
        return text


class AlignedDialect(Dialect):
    """Cells that runs of spaces and tabs part. Its blocks have one space for each run."""

    def __init__(self, *, quoted: bool) -> None:
        super().__init__(" ", quoted=quoted)
        self.name = WHITESPACE
        self._open = re.compile(rb'[ \t]*+"%s"?\Z' % _INSIDE_QUOTES)
        self._cell = re.compile(
            rb'[ \t]*+(?:"(%s)"|((?!")[^\r\n \t]*+))(?:[ \t]*+(\r\n?|\n|\Z)|[ \t])' % _INSIDE_QUOTES
        )
        self._edges[ord("\t")] = True

    def _split(self, line: bytes) -> list[bytes]:
        return re.split(rb"[ \t]+", line.strip(b" \t"))

    def _delimited(self, text: bytes) -> bytes:
        data = np.frombuffer(text, np.uint8).copy()
        gap = (data == ord(" ")) | (data == ord("\t"))
        if self.quoted and b'"' in text:
            gap &= ~np.logical_xor.accumulate(data == _QUOTE)
        data[gap] = ord(" ")
        line_end = (data == ord("\n")) | (data == ord("\r"))
        # A run keeps its first space, unless it begins a line. Then those go that end one.
        kept = ~(gap & np.append(True, (gap | line_end)[:-1]))
        data, gap, line_end = data[kept], gap[kept], line_end[kept]
        return data[~(gap & np.append(line_end[1:], True))].tobytes()


class LongDialect(Dialect):
    """Cells that several bytes part, such as `::`. Arrow knows only one, so its blocks have the unit separator."""

    def __init__(self, delimiter: str, *, quoted: bool) -> None:
        super().__init__(delimiter, quoted=quoted)
        self.delimiter = "\x1f"

    def _delimited(self, text: bytes) -> bytes:
        parts = text.split(b'"') if self.quoted else [text]
        parts[::2] = [part.replace(self._mark, self.delimiter.encode()) for part in parts[::2]]
        return b'"'.join(parts)


def dialect_of(delimiter: str, *, quoted: bool) -> Dialect:
    if delimiter == WHITESPACE:
        return AlignedDialect(quoted=quoted)
    return (Dialect if len(delimiter.encode()) == 1 else LongDialect)(delimiter, quoted=quoted)


def most_lines(text: bytes) -> int:
    """A quick upper bound on the number of lines. It is twice too high for CRLF."""
    data = np.frombuffer(text, np.uint8)
    return 1 + sum(int(np.count_nonzero(data == end)) for end in b"\n\r" if end in text)


def line_ends(text: bytes) -> NDArray[np.intp]:
    """The position of each LF or lone CR, and of the text's end if the last line has neither."""
    data = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    if b"\r" in text:
        returns = np.flatnonzero(data == ord("\r"))
        lone = returns[data.take(returns + 1, mode="clip") != ord("\n")]
        ends = np.sort(np.append(ends, lone)) if len(lone) else ends
    return ends if text.endswith((b"\n", b"\r")) else np.append(ends, len(data))
