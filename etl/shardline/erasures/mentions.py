"""Finds erased values within texts: broken rows, specs and suites. Only whole pieces can be hashed."""

import copy
import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import Any

from shardline.erasures.cell_search import CellSearch, SearchScope
from shardline.erasures.records import Erasures, erased_columns
from shardline.formats.values import UNICODE_FORM, text_of
from shardline.spec import Spec
from shardline.spec.base import SpecKeys
from shardline.store.records import SpecDocument

ERASED = "'(erased)'"
"""What stands in a record where it quoted a value."""

_CELLS = [re.compile(f"[^{marks}]+") for marks in (",", ";", r"\t", "|", '"', "'", r"""\s,;|"'(){}\[\]<>=!""")]
_LITERAL = re.compile(r"'((?:[^']|'')*)'")
_NUMBER = re.compile(r"(?<![\w.'-])-?[0-9]+(?![\w.'-])")
_WHOLE = re.compile(r"([+-]?[0-9]{1,30})(?:\.0*)?")
_VALUE_KEYS = ("tokens", "map", "fill", "null_values")


def is_number(value: str) -> bool:
    """A number turns up by chance in many places, so it counts as erased only in its own column."""
    return bool(_NUMBER.fullmatch(value))


def cells_in(line: str) -> set[str]:
    """The texts that may be cells of a row that could not be read."""
    pieces = {piece.strip() for pattern in _CELLS for piece in pattern.findall(line)}
    forms = {unicodedata.normalize(UNICODE_FORM, form) for piece in pieces for form in (piece, piece.strip("\"':."))}
    return forms | {str(int(whole[1])) for whole in map(_WHOLE.fullmatch, forms) if whole}


def redactor_of(spec: Spec, erasures: Erasures) -> "Redactor":
    names = set(erased_columns(spec, erasures))
    for erased, _ in erasures.by_column():
        names |= {erased.name, *erased.definitions[erased.name].get("from", [])}
    return Redactor(erasures, names, SearchScope.of(spec, erasures, erasures.requests))


class Redactor:
    """Takes erased values out of what specs and suites say of the erased columns."""

    def __init__(self, erasures: Erasures, names: Collection[str], scope: SearchScope) -> None:
        """`names` are all that those columns are called, in specs and in sources."""
        self._erasures, self._hashes, self._names = erasures, erasures.hashes, set(names)
        self._search = CellSearch(scope)
        self._named = rf'(?<!\w)(?:{"|".join(map(re.escape, names))})"?(?!\w)'

    def places(self, document: SpecDocument) -> list[str]:
        """The keys that name an erased value."""
        return list(self._cleaning(document.model_copy(deep=True)))

    def document(self, document: SpecDocument) -> SpecDocument:
        list(self._cleaning(cleaned := document.model_copy(deep=True)))
        return cleaned

    def sql(self, text: str) -> str:
        def without_numbers(comparison: re.Match[str]) -> str:
            return _NUMBER.sub(lambda found: ERASED if self._is_erased(found[0]) else found[0], comparison[0])

        if not re.search(self._named, text, re.IGNORECASE):
            return text
        text = _LITERAL.sub(lambda found: ERASED if self._is_erased(found[1].replace("''", "'")) else found[0], text)
        comparison = rf"{self._named}\s*(?:(?:==?|<>|!=)\s*-?[0-9.]+|(?:not\s+)?in\s*\([^)]*\))"
        return re.sub(comparison, without_numbers, text, flags=re.IGNORECASE)

    def _cleaning(self, document: SpecDocument) -> Iterator[str]:
        """Changes the document, and gives each key that it changed."""
        for place, holder, key, is_sql in self._spots(document):
            if key in holder:
                before = copy.deepcopy(holder[key])
                holder[key] = self.sql(str(before)) if is_sql else self._values(before)
                if holder[key] != before:
                    yield place
        yield from self._blanking(document.spec, "")
        yield from self._blanking(document.suite or {}, "suite.")

    def _blanking(self, holder: Any, place: str) -> Iterator[str]:
        """The same for any other key, where a value is too unlikely to be chance."""
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            if isinstance(value := holder[key], dict | list):
                yield from self._blanking(value, f"{place}{self.text(str(key))}.")
            elif isinstance(value, str) and self.text(value) != value:
                holder[key] = self.text(value)
                yield f"{place}{self.text(str(key))}"
            if isinstance(key, str) and self.text(key) != key:
                holder[self.text(key)] = holder.pop(key)
                yield place.rstrip(".")

    def text(self, text: str) -> str:
        """Without the values that cannot be chance."""
        return self._search.edited(None, text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def _spots(self, document: SpecDocument) -> Iterator[tuple[str, SpecKeys, str, bool]]:
        spec, columns = document.spec, document.spec.get("columns", {})
        yield "where", spec, "where", True
        yield "source.query", spec.get("source", {}), "query", True
        for name, lookup in spec.get("lookups", {}).items():
            yield f"lookups.{name}.source.query", lookup["source"], "query", True
        shared = {keys.get("vocabulary", name) for name, keys in columns.items() if name in self._names}
        for name, keys in columns.items():
            yield f"columns.{name}.expr", keys, "expr", True
            if name in self._names or keys.get("vocabulary", name) in shared:
                yield from ((f"columns.{name}.{key}", keys, key, False) for key in _VALUE_KEYS)
        for index, entry in enumerate((document.suite or {}).get("expectations", [])):
            if isinstance(arguments := entry.get("kwargs"), dict):
                yield f"expectations[{index}]", arguments, "row_condition", False
                if str(arguments.get("column")) in self._names:
                    yield f"expectations[{index}]", arguments, "value_set", False

    def _values(self, given: Any) -> Any:
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if not (self._is_erased(key) or self._is_erased(value))}
        if isinstance(given, list):
            return [value for value in given if not self._is_erased(value)]
        if isinstance(given, str) and re.search(self._named, given):  # a condition, whose quotes may be double
            return ERASED if any(map(self._is_erased, cells_in(given))) else given
        return None if self._is_erased(given) else given

    def _is_erased(self, value: Any) -> bool:
        return isinstance(value, str | int) and self._erasures.hash_of(text_of(value)) in self._hashes
