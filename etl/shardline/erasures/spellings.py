"""Finds erased values as words in any bytes. It knows only their hashes, so a later run or `gc` can search too."""

import json
import unicodedata
from collections.abc import Iterable, Iterator
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from shardline.erasures.hints import STEP_BYTES, Stretches, listed_hints, table_of
from shardline.erasures.records import Erasure, Erasures, Spellings

Span = tuple[int, int]

_LONGEST = 4096  # bytes of a spelling
_IN_WORD = np.array([bytes([byte]).isalnum() for byte in range(256)])
# An escape ends a word, though its last byte is a letter or digit. Each is its first bytes, and its length.
_ESCAPES = ((b"\\", 2), (b"%", 3), (b"\\u", 6))
_CONTEXT = max(length for _, length in _ESCAPES)


def spellings_of(values: Iterable[str], erasures: Erasures, *, exact: bool) -> Spellings:
    """As text, CSV, JSON and URLs write them. Unless `exact`, in any letter case."""
    found = set()
    for value in values:
        for text in {value} if exact or value.isascii() else {value, value.lower(), value.upper(), value.title()}:
            for form in {text, unicodedata.normalize("NFD", text)}:
                escaped = (json.dumps(form, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False))
                found |= (
                    {form}
                    if form.isascii() and form.isalnum()
                    else {form, form.replace('"', '""'), quote(form), *escaped}
                )
    spelled = [one for one in map(str.encode, found) if len(one) <= _LONGEST]
    return Spellings(
        lengths=sorted(set(map(len, spelled))),
        hints=listed_hints(map(bytes.lower, spelled)),
        hashes=sorted({erasures.hash_of(_text(one if exact else one.lower())) for one in spelled}),
    )


class WordSearch:
    def __init__(self, erasures: Erasures, requests: Iterable[Erasure]) -> None:
        self._erasures = erasures
        self._exact, self._loose = set[str](), set[str]()
        lengths, hints = set[int](), set[int]()
        for request in requests:
            (self._exact if request.exact else self._loose).update(request.spellings.hashes)
            lengths.update(request.spellings.lengths)
            hints.update(request.spellings.hints)
        self._lengths, self._hints = sorted(lengths), table_of(hints)

    def spans(self, data: bytes) -> list[Span]:
        """Where the values stand, with no letter or digit next to them. The longest of those at one place is first."""
        found = []
        for first in range(0, len(data) if self._lengths else 0, STEP_BYTES):
            base = max(first - _CONTEXT, 0)
            chunk = np.frombuffer(data[base : first + STEP_BYTES + _LONGEST + 1].lower(), np.uint8)
            spans = ((base + start, base + stop) for start, stop in self._hinted(chunk))
            found += [span for span in spans if first <= span[0] < first + STEP_BYTES]
        known = {word for word in {data[start:stop] for start, stop in found} if self._is_erased(word)}
        return sorted((span for span in found if data[slice(*span)] in known), key=lambda span: (span[0], -span[1]))

    def is_exact(self, word: bytes) -> bool:
        """Whether it was erased with `--exact`, and in no other way."""
        return self._erasures.hash_of(_text(word.lower())) not in self._loose

    def _is_erased(self, word: bytes) -> bool:
        return not self.is_exact(word) or self._erasures.hash_of(_text(word)) in self._exact

    def _hinted(self, chunk: NDArray[np.uint8]) -> Iterator[Span]:
        is_gap = np.concatenate([[True], ~_IN_WORD[chunk], [True], np.zeros(_LONGEST, bool)])
        may_start = is_gap[: len(chunk)].copy()
        for start, length in _ESCAPES:
            at = np.flatnonzero(chunk[:-length] == start[0])
            may_start[at[chunk[at + len(start) - 1] == start[-1]] + length] = True
        starts, stretches = np.flatnonzero(may_start), Stretches(chunk)
        for length in self._lengths:
            fitting = starts[is_gap[starts + length + 1]]
            hinted = fitting[self._hints[stretches.hints(fitting, fitting + length)]]
            yield from ((start, start + length) for start in hinted.tolist())


def _text(word: bytes) -> str:
    return word.decode(errors="replace")
