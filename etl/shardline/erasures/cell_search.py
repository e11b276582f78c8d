"""Tells where a word in a cell is an erased person and where it is chance, counts those cells, and blanks them."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from shardline.erasures.records import Erasure, Erasures, erased_columns
from shardline.erasures.spellings import Span, WordSearch
from shardline.spec.column import source_names
from shardline.spec.dataset import Spec

ANY_TOKEN = "__token"
"""Stands for a column of tokens or keys whose name is not known."""

_NUMBER = re.compile(rb"-?[0-9]+")
# Neither chance nor Shardline itself writes a long number, a long word, or letters with digits or marks.
_UNLIKELY = re.compile(rb"(?s)-?[0-9]{7,}|(?!-?[0-9]+\Z)(?:.{8,}|(?=.*[^A-Za-z]).{5,})")
_WHOLE_START, _WHOLE_END = (
    re.compile(rb"""(\A|[,;|\[{"'\r\n])\s*\Z"""),
    re.compile(rb"""(\.0*)?\s*(\Z|[,;|\]}"'\r\n])"""),
)
_NUMBER_START, _NUMBER_END = re.compile(rb"[0-9]\.\Z"), re.compile(rb"\.0*[1-9]")
_ADDRESS_START, _ADDRESS_END = re.compile(rb"\w[._+-]\Z"), re.compile(rb"[.-]\w")
_AROUND = 64


@dataclass(frozen=True)
class SearchScope:
    """Which erasures to search for, and what the spec says of the columns. It travels to the workers."""

    erasures: Erasures
    """With those requests alone."""
    people: frozenset[str]
    """The erased columns, and those that share their vocabularies, under all their names."""
    declared: frozenset[str]

    @classmethod
    def of(cls, spec: Spec, erasures: Erasures, requests: Iterable[Erasure]) -> Self:
        def names(columns: Iterable[str]) -> frozenset[str]:
            return frozenset(_plain(own) for name in columns for own in (name, *source_names(name, spec.columns[name])))

        erasures = Erasures(salt=erasures.salt, requests=list(requests))
        erased = erased_columns(spec, erasures).keys()
        sharing = [name for columns in spec.vocabularies.values() if erased & columns.keys() for name in columns]
        keys = (theirs for one in spec.lookups.values() for ours, theirs in one.match.items() if ours in erased)
        return cls(erasures, names([*erased, *sharing]) | set(map(_plain, keys)), names(spec.columns))

    @cached_property
    def words(self) -> WordSearch:
        return WordSearch(self.erasures, self.erasures.requests)

    def __reduce__(self) -> tuple[object, ...]:
        return SearchScope, (self.erasures, self.people, self.declared)

    def close(self) -> None:
        pass


class CellSearch:
    """A `CellEditor` that takes the erased values out of each cell in which they stand for the person."""

    def __init__(self, scope: SearchScope, *, in_source: bool = False, spared: Collection[str] = ()) -> None:
        """Only a source has undeclared columns. A cell of a `spared` column that is wholly a value is left alone."""
        self._scope, self._in_source, self._spared = scope, in_source, set(map(_plain, spared))
        self.has_numbers = any(request.has_numbers for request in scope.erasures.requests)
        self.cells = Counter[str]()
        """How many it has changed in each column. Those of no column are under the empty name."""

    def places(self, data: bytes) -> list[int]:
        return [start for start, _ in self._scope.words.spans(data)]

    def edited(self, column: str | None, cell: bytes, count: int = 1) -> bytes:
        is_text = cell.decode(errors="ignore").encode() == cell
        pieces, done = [], 0
        for start, stop in self._scope.words.spans(cell):
            if start >= done and self._is_person(column if is_text else None, cell, (start, stop)):
                pieces += [cell[done:start], b"" if is_text else b" " * (stop - start)]
                done = stop + len(zeros[0] if (zeros := re.match(rb"\.0+\b", cell[stop : stop + _AROUND])) else b"")
        if not pieces:
            return cell
        self.cells[column or ""] += count
        return b"".join([*pieces, cell[done:]])

    def _is_person(self, column: str | None, cell: bytes, span: Span) -> bool:
        (start, stop), name = span, _plain(column or "")
        word, before, after = cell[start:stop], cell[max(start - _AROUND, 0) : start], cell[stop : stop + _AROUND]
        is_number = bool(_NUMBER.fullmatch(word))
        ends = (_NUMBER_START, _NUMBER_END) if is_number else (_ADDRESS_START, _ADDRESS_END) if b"@" in word else None
        if ends and (ends[0].search(before) or ends[1].match(after)):
            return False
        is_whole = bool(_WHOLE_START.search(before) and _WHOLE_END.match(after))
        if name in self._spared and len(cell.strip(b' "')) == len(word):
            return False
        if column == ANY_TOKEN:
            return is_whole and bool(_UNLIKELY.fullmatch(word)) and not is_number
        if name in self._scope.people:  # where a longer text is somebody else
            return is_whole
        if _UNLIKELY.fullmatch(word):
            return True
        if column is None or self._scope.words.is_exact(word):
            return False
        if not is_number:
            return is_whole or len(word) > 2
        is_undeclared = self._in_source and name not in self._scope.declared and len(word) > 1
        return is_whole and (is_undeclared or any(f"_{own}_" in f"_{name}_" for own in self._scope.people))


def _plain(name: str) -> str:
    return re.sub(r"[\s_.-]+", "_", name.casefold().strip())
