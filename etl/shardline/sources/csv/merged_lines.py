"""Finds quotes that may be text, where reading them as quotes makes one row of several."""

import numpy as np
from numpy.typing import NDArray

from shardline.errors import DataError
from shardline.sources.csv.layout import CsvLayout
from shardline.sources.csv.rows import line_ends

MERGED_LINES = "lines that look like rows of their own"
_CURE = "In `source`, set `quote: none` if quotes are part of the text, or `quote: double` if they enclose cells."


class MergedLinesCheck:
    """A row with quoted line breaks is in doubt if most of its lines have as many cells as a whole row.

    Many programs write tabs or bars without quoting, so one such row refuses those files. Commas and semicolons are
    common in text: their writers do quote, and a line may have the right number by chance. There it takes most rows
    with line breaks to be in doubt, and gives only a note. So it does in a lone column, where any line is a whole row.
    """

    def __init__(self, layout: CsvLayout, quote: str | None) -> None:
        self._delimiter, self._width = layout.dialect.delimiter, layout.width
        self._refuses = self._delimiter not in ",;" and self._width > 1
        self._settled = quote is not None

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
        self._settled = not self._refuses
        if not len(doubted) or (not self._refuses and 2 * len(doubted) < np.sum(lines > 1)):
            return []
        index = doubted[0]
        doubt = f"row {first + index:,} has quotes around {lines[index]:,} {MERGED_LINES}"
        if self._refuses:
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
        rows = row_of_line[-1] + 1
        return np.bincount(row_of_line[filled], minlength=rows), np.bincount(row_of_line[whole], minlength=rows)
