"""Judges a file's first rows by those below: is the header missing, a cell short, or spread over two rows?"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from shardline.sources.sample import NULL_WORDS
from shardline.wording import counted

TAKEN_FOR_HEADER = "is taken for the header. If it is data, name the columns: --set names=A,B,C"
_SHAPES = {
    "time": re.compile(r"\d{1,4}([-/.])(\d{1,2}|[A-Za-z]{3})\1\d{1,4}([T ].*)?|\d{1,2}:\d\d(:[\d.]+)?( ?[AP]M)?"),
    "number": re.compile(r"[-+(]?[$€£¥₹]? ?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?[ )%$€£¥₹]*"),
    "code": re.compile(r"[A-Za-z]{1,4}[-_]?\d{3,}"),
}
_YEARS = range(1800, 2101)
_UNIT = re.compile(r"[(\[].*[)\]]|[$€£¥₹%]|°[CF]?")


@dataclass(frozen=True)
class HeadLine:
    cells: list[str]
    number: int
    end: int
    """The byte after it."""

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class HeaderGuess:
    note: str
    """In words that follow the file's name."""
    names: list[str] | None = None
    """The names to use in place of a header."""
    skip_rows: int = 0


def guess_header(lines: list[HeadLine], at: int) -> HeaderGuess | None:
    """What to make of `lines[at]`, the first line that is about as wide as the rows. None for a plain header."""
    line, below = lines[at], lines[at + 1 :]
    above = lines[at - 1] if at else None
    if is_one_short(line, below):
        return _with_row_names(line)
    is_data = _is_data(line, below)
    if above and is_data and len(line.cells) > 2 and is_one_short(above, [line, *below]):
        return _with_row_names(above)
    if above and is_data and len(above.cells) == len(line.cells) <= 2 * above.filled and above.cells[-1].strip():
        gaps = _named("its header has gaps, so `names` fills them.", above.cells, above.number)
        return _joined(lines[at - 2], above) if at > 1 and _heads_groups(lines[at - 2], above) else gaps
    if is_data:
        title = f" {counted(at, 'line')} above it, taken for a title, went into `skip_rows`." if above else ""
        note = f"row {line.number} looks like data, not a header, so the columns are numbered in `names`.{title}"
        return _named(note, [""] * len(line.cells), above.number if above else 0)
    if above and _heads_groups(above, line):
        return _joined(above, line)
    if below and continues_header(line, below):
        return _joined(line, below[0])
    if below and _holds_units(below[0], below[1:]):
        note = f"row {below[0].number} looks like units or a second header ({_shown(below[0])}), and is skipped."
        return _named(note, line.cells, below[0].number)
    if is_data is None and below:
        return HeaderGuess(f"row {line.number} ({_shown(line)}) {TAKEN_FOR_HEADER}")
    return None


def is_one_short(header: HeadLine, rows: Sequence[HeadLine]) -> bool:
    """Whether each row has a cell more than the header, as where R writes the rows' names."""
    return (
        len(rows) > 1
        and header.filled == len(header.cells) > 1
        and all(len(row.cells) == len(header.cells) + 1 for row in rows)
        and any(row.cells[-1].strip() for row in rows)
    )


def continues_header(header: HeadLine, rows: Sequence[HeadLine]) -> bool:
    """Whether the first row names the columns under a heading that spans several, as survey tools write it."""
    names = [cell.strip() for cell in header.cells]
    spanned = [at for at in range(1, len(names)) if not names[at] or names[at] == names[at - 1]]
    if not spanned or len(rows) < 2 or len(rows[0].cells) != len(names):
        return False
    cells = [cell.strip() for cell in rows[0].cells]
    if not any(cells[at] for at in spanned):
        return False
    pairs = list(zip(cells, _columns(rows[1:], len(names)), strict=True))
    if any(_shape(cell) and _fits(cell, column) for cell, column in pairs):
        return False
    return any(_usual_shape(column) and _is_value(cell) if cell else all(column) for cell, column in pairs)


def _heads_groups(upper: HeadLine, lower: HeadLine) -> bool:
    """Whether the line above a header names what the header leaves blank, or tells its repeated names apart."""
    if len(upper.cells) != len(lower.cells) or upper.filled < 2 or upper.number + 1 != lower.number:
        return False
    names = [cell.strip() for cell in lower.cells if cell.strip()]
    fills_gap = any(a.strip() and not b.strip() for a, b in zip(upper.cells, lower.cells, strict=True))
    return fills_gap or len(set(names)) < len(names)


def _holds_units(line: HeadLine, rows: Sequence[HeadLine]) -> bool:
    """Whether a line has a word of its own wherever the rows have numbers."""
    pairs = zip(map(str.strip, line.cells), _columns(rows, len(line.cells)), strict=True)
    typed = [(cell, column) for cell, column in pairs if _is_value(cell) and _usual_shape(column) in ("number", "time")]
    if len(rows) < 2 or any(re.match(r"[<>~]? ?[-+]?\d", cell) or cell in column for cell, column in typed):
        return False
    words = {cell for cell, _ in typed}
    return not any(map(_shape, words)) and (len(words) > 1 or any(map(_UNIT.fullmatch, words)))


def _is_data(line: HeadLine, rows: Sequence[HeadLine]) -> bool | None:
    """Whether a line is like the rows below it. None if nothing tells."""
    cells = [cell.strip() for cell in line.cells]
    if not rows:
        return any(_shape(cell) == "number" for cell in cells)
    # Joined files repeat their header, which must not make it look like a value.
    columns = _columns([row for row in rows if row.cells != line.cells], len(cells))
    pairs = [(cell, column) for cell, column in zip(cells, columns, strict=True) if _is_value(cell)]
    typed = [(cell, column) for cell, column in pairs if _usual_shape(column)]
    alike = sum(_fits(cell, column) or cell in column for cell, column in typed)
    if 2 * alike <= len(typed) and typed:
        return False
    if alike < len(typed) or _numbers_columns(typed):
        return None
    return True if typed or any(cell in column for cell, column in pairs) else None


def _numbers_columns(pairs: list[tuple[str, list[str]]]) -> bool:
    """Whether the cells are years, or count up from 0 or 1, as the names of a wide table's columns do."""
    if len(pairs) < 2 or not all(cell.isdecimal() and len(cell) < 6 for cell, _ in pairs):
        return False
    numbers = [int(cell) for cell, _ in pairs]
    if numbers[0] < 2 and all(b == a + 1 for a, b in pairwise(numbers)):
        return True
    below = [cell for _, column in pairs for cell in column]
    years_below = all(len(cell) == 4 and cell.isdecimal() and int(cell) in _YEARS for cell in below)
    return all(number in _YEARS for number in numbers) and not years_below


def _with_row_names(header: HeadLine) -> HeaderGuess:
    note = "its header is one cell short, so the first column is taken for row names, as R writes them. See `names`."
    return _named(note, ["row_name", *header.cells], header.number)


def _joined(upper: HeadLine, lower: HeadLine) -> HeaderGuess:
    names, group = [], ""
    for heading, name in zip_longest(map(str.strip, upper.cells), map(str.strip, lower.cells), fillvalue=""):
        group = heading or group
        names.append(f"{group} {name}" if name else heading)
    return _named(f"rows {upper.number} and {lower.number} are one header, joined in `names`.", names, lower.number)


def _named(note: str, cells: list[str], skip_rows: int) -> HeaderGuess:
    """A guess in which every column has a name of its own."""
    names = [cell.strip() or f"column_{number}" for number, cell in enumerate(cells, 1)]
    counts = Counter(names)
    return HeaderGuess(note, [f"{n} {at}" if counts[n] > 1 else n for at, n in enumerate(names, 1)], skip_rows)


def _columns(rows: Sequence[HeadLine], width: int) -> list[list[str]]:
    return [[row.cells[at].strip() for row in rows if at < len(row.cells)] for at in range(width)]


def _is_value(cell: str) -> bool:
    return bool(cell) and cell not in NULL_WORDS


def _shape(cell: str) -> str | None:
    return next((name for name, pattern in _SHAPES.items() if pattern.fullmatch(cell)), None)


def _usual_shape(column: list[str]) -> str | None:
    shapes = Counter(_shape(cell) for cell in column if _is_value(cell))
    return next((shape for shape, count in shapes.items() if count >= 0.75 * shapes.total()), None)


def _fits(cell: str, column: list[str]) -> bool:
    return _shape(cell) == _usual_shape(column)


def _shown(line: HeadLine) -> str:
    return repr(", ".join(line.cells)[:40])
