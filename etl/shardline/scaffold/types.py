"""Guesses a column's type from its cells, its name, and the type that the source gives it."""

import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import is_bytes
from shardline.columns.parse import can_hold
from shardline.scaffold.reading import (
    CALENDAR,
    CATEGORY,
    COORDINATE,
    IDENTIFIER,
    PROBED_ROWS,
    TIME,
    TOLERANCE,
    TypeGuess,
    share,
    texts_of,
    try_type,
)
from shardline.spec import Column
from shardline.spec.base import SpecKeys
from shardline.spec.source import CellOptions

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}"
_DATE_TEXT = (
    r"^([0-9]{1,2}[-/. ]([0-9]{1,2}|[A-Za-z]{3,9})[-/. ]|" + _MONTH + r"[- ][0-9]{1,2}(, |[- ]))[0-9]{2,4}( |$)"
    r"|^(" + _MONTH + r"[- ][0-9]{4}|(19|20)[0-9]{2}-(0[1-9]|1[0-2]))$"
)
_DAYS = [f"%{a}{mark}%{b}{mark}%{year}" for year in "Yy" for mark in "/.-" for a, b in ("dm", "md")]
_DAYS += [f"%y{mark}%m{mark}%d" for mark in "/.-"]
_DAYS += ["%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]
_DAYS += ["%b %d %Y", "%B %d %Y", "%b-%d-%Y", "%Y-%m", "%b %Y", "%B %Y", "%b-%Y", "%B-%Y"]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_NAMED_EPOCHS = (3e8, 4.1e9)  # 1979 to 2099
_RECENT_EPOCHS = (1.1e9, 2e9)  # 2004 to 2033
_SPREADSHEET_DAYS = (32_874, 51_136)  # 1990 to 2039
_SOME_VALUES = 20


def _date_formats(texts: pa.Array, options: CellOptions) -> tuple[list[SpecKeys], str | None]:
    """The keys of the one way to read the dates, or else the doubt."""
    fitting = []
    for day, clock in ((day, clock) for day in _DAYS for clock in _CLOCKS):
        keys = {"type": "timestamp" if clock else "date", "format": day + clock}
        if try_type(texts[:20], keys, options, 0.5) and (guess := try_type(texts, keys, options, TOLERANCE)):
            fitting.append(guess)
    fitting = [guess for guess in fitting if guess.failed == min(other.failed for other in fitting)]
    # With slashes or points the year rarely comes first, so that takes dates which lie closer together that way.
    spans = [_span(guess.values) for guess in fitting]
    fitting = [
        guess
        for guess, span in zip(fitting, spans, strict=True)
        if not guess.keys["format"].startswith(("%y/", "%y.")) or span == min(spans)
    ]
    if fitting and all(guess.values == fitting[0].values for guess in fitting):
        return [fitting[0].keys], None
    patterns = " or ".join(f'"{guess.keys["format"]}"' for guess in fitting) or "pattern"
    return [], f"dates? Then give its type, and the `format` {patterns}"


def _as_time(name: str, cells: pa.Array, numbers: TypeGuess, options: CellOptions) -> TypeGuess | None:
    """A column of numbers as times, if they count from 1970 or spell dates, as 20240131 does."""
    present = numbers.values.drop_null()
    if not len(present) or IDENTIFIER.search(name) or COORDINATE.search(name):
        return None
    low, high = pc.min_max(present).as_py().values()
    named = bool(TIME.search(name))
    if named and low >= 1900_01_01 and high <= 2100_12_31:
        return try_type(cells, {"type": "date", "format": "%Y%m%d"}, options)
    if named and low >= _SPREADSHEET_DAYS[0] and high <= _SPREADSHEET_DAYS[1]:
        doubt = "days since 1900, as spreadsheets count them? Then export them as dates"
        return replace(numbers, doubt=doubt)
    # Without a telling name, it takes many values that all lie in the last decades.
    if named or len(present.unique()) >= _SOME_VALUES:
        first, last = _NAMED_EPOCHS if named else _RECENT_EPOCHS
        for unit, scale in (("epoch", 1), ("epoch_ms", 1000)):
            if first * scale <= low and high <= last * scale:
                return try_type(cells, {"type": "timestamp", "format": unit}, options)
    return None


def _span(times: pa.Array) -> int:
    first, last = pc.min_max(times.cast(pa.date32()).cast(pa.int32())).as_py().values()
    return last - first


_CODE = r"^[+-]?(0[0-9]+|[0-9]{19,})$"  # 00501 would lose its zeros, and a longer number its digits
_PLAIN_INT = r"^-?(0|[1-9][0-9]{0,17})$"
_IMAGE = (
    r"(?s)^(\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|BM.{4}\x00{4}|II\*\x00|MM\x00\*|RIFF.{4}WEBP|.{4}ftypavif"
    r"|\x00{3}\x0cjP  )"
)
_SOME_ROWS = 10
_NARROW = 1e4  # times their deviation from zero, 32 bits leave values about three digits that differ
_EXACT_IN_FLOAT = 2**24


def is_untyped(kind: pa.DataType | None) -> bool:
    """Whether a column is text whose type is to be guessed."""
    return kind is None or pa.types.is_null(kind)


def guess_type(name: str, cells: pa.Array, kind: pa.DataType | None, options: CellOptions) -> TypeGuess | None:
    """`kind` is the source's own type, if any. None if no type can hold that."""
    if pa.types.is_binary(cells.type):
        if share(cells.drop_null().cast(pa.large_binary()), _IMAGE) > 0.5:
            return TypeGuess({"type": "image"}, cells)
        kind = pa.string() if _is_text(cells) else cells.type
    doubt = None
    if kind is None or is_untyped(kind) or pa.types.is_string(kind):
        candidates, doubt = _for_text(name, cells, options, numbers=is_untyped(kind))
    else:
        candidates = [keys for keys in _for_type(kind) if can_hold(Column(**keys), kind)]
        if pa.types.is_floating(kind) and not try_type(cells, {"type": "float"}, options):
            doubt = "numbers, but too many are infinite or too large. Correct them, and give its type"
        if _holds_text(cells.type):  # whose digits are no numbers. A warehouse's lists do not tell their elements' type
            candidates = [keys for keys in candidates if keys["type"] == "list[string]"]
    for keys in candidates:
        if keys["type"].startswith("list"):
            keys = keys | _nested_shape(cells)
        if try_type(cells[:PROBED_ROWS], keys, options, 0.2) and (guess := try_type(cells, keys, options, TOLERANCE)):
            if keys["type"] == "int" and guess.failed:  # which may be 1e-3
                guess = min(guess, try_type(cells, {"type": "float"}, options) or guess, key=lambda g: g.failed)
            return _refined(name, cells, replace(guess, doubt=doubt), options)
    return None


def needs_double(name: str, numbers: pa.Array) -> bool:
    """Whether 32 bits would merge values that differ."""
    values = numbers.drop_null().to_numpy().astype(np.float64)
    if pa.types.is_floating(numbers.type) and COORDINATE.search(name):
        return True
    if not len(values) or values.min() == values.max():
        return False
    largest = np.abs(values).max()
    return bool(largest > _NARROW * values.std() and (pa.types.is_floating(numbers.type) or largest > _EXACT_IN_FLOAT))


def _refined(name: str, cells: pa.Array, guess: TypeGuess, options: CellOptions) -> TypeGuess:
    kind = guess.keys["type"]
    if kind in ("int", "float") and (time := _as_time(name, cells, guess, options)):
        return time
    # pandas writes 101.0 once a column has a null.
    if kind == "float" and (IDENTIFIER.search(name) or CATEGORY.search(name)):
        whole = try_type(cells, {"type": "int"}, options)
        return whole if whole and whole.failed == guess.failed else guess
    if kind in ("list[int]", "list[float]") and "shape" not in guess.keys and len(cells) >= _SOME_ROWS:
        least, most = pc.min_max(pc.list_value_length(guess.values)).as_py().values()
        if least and least == most and not guess.values.null_count:
            return replace(guess, keys=guess.keys | {"shape": [least]})
    return guess


def _holds_text(kind: pa.DataType) -> bool:
    """Whether it is a list, at any depth, of strings or bytes."""
    if not pa.types.is_list(kind):
        return False
    inner = kind.value_type
    return _holds_text(inner) or is_bytes(inner)


def _is_text(cells: pa.Array) -> bool:
    """Raw pixels may well be valid UTF-8, but they have control codes."""
    try:
        return not share(cells.cast(pa.string()), r"[\x00-\x08]")
    except pa.ArrowInvalid:
        return False


def _nested_shape(cells: pa.Array) -> SpecKeys:
    """The `shape` of the first cell, if that is a list of lists."""
    value, sizes = next(iter(cells.drop_null()[:1].to_pylist()), None), []
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    while isinstance(value, list) and value:
        sizes.append(len(value))
        value = value[0]
    return {"shape": sizes} if len(sizes) > 1 else {}


def _for_type(kind: pa.DataType) -> list[SpecKeys]:
    if pa.types.is_list(kind):
        elements = ["float"] if pa.types.is_floating(kind.value_type) else ["int", "float", "string"]
        return [{"type": f"list[{element}]"} for element in elements]
    tests = {
        "bool": pa.types.is_boolean(kind),
        "int": pa.types.is_integer(kind) or getattr(kind, "scale", None) == 0,
        "float": pa.types.is_floating(kind) or pa.types.is_decimal(kind),
        "date": pa.types.is_date(kind),
        "timestamp": pa.types.is_timestamp(kind),
        "bytes": pa.types.is_binary(kind),
        "string": True,
    }
    return [{"type": name} for name, fits in tests.items() if fits]


def _for_text(name: str, cells: pa.Array, options: CellOptions, *, numbers: bool) -> tuple[list[SpecKeys], str | None]:
    """What to try, in order, and why the column stays text though it looks like more."""
    texts = texts_of(cells, options)
    formatted: list[SpecKeys] = []
    types, doubt = [], None
    if numbers and share(texts, _PLAIN_INT) == 1:  # spares a wide table's columns the patterns below
        types = ["int"]
    elif share(texts, r"(?i)^(true|false|yes|no)$") == 1 or _are_initials(texts):
        types = ["bool"]
    elif share(texts, r"^[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}($|[T ])") > 0.5:
        types = ["timestamp" if share(texts, ":") else "date"]
        if not try_type(cells, {"type": types[0]}, options):
            types, doubt = [], "times, but not all in ISO 8601? Then give its type, and `format` or `null_values`"
    elif share(texts, r"^\[.*\]$") == 1:
        types = ["list[int]", "list[float]", "list[string]"]
    elif share(texts, _DATE_TEXT) > 0.9:
        formatted, doubt = _date_formats(texts, options)
    elif len(texts) and numbers and (CALENDAR.search(name) or not share(texts, _CODE)):
        types = ["float"] if share(texts, rf"^[^\pL]*[{options.decimal or '.'}]") else ["int", "float"]
        doubt = _number_doubt(name, cells, texts, options)
    return [*formatted, *({"type": kind} for kind in [*types, "string"])], doubt


def _are_initials(texts: pa.Array) -> bool:
    """Whether it has both y and n, or both t and f. One letter alone may stand for anything."""
    return len(texts) <= 4 and set(pc.utf8_lower(texts).to_pylist()) in ({"y", "n"}, {"t", "f"})


def _number_doubt(name: str, cells: pa.Array, texts: pa.Array, options: CellOptions) -> str | None:
    if not share(texts, "^[^\\pL]*[0-9]") or try_type(cells, {"type": "float"}, options):
        return None
    if share(texts, r"^[^\pL]*[0-9],[0-9]{3}$") > 0.1:
        return "numbers? Then set `decimal` and `thousands` in `source`, and its type"
    # With few values, as in 1, 2 and 3+, a vocabulary serves well.
    if len(texts) <= _SOME_ROWS or IDENTIFIER.search(name):
        return None
    if mostly := try_type(cells, {"type": "float"}, options, 0.25):
        return f"numbers, but for such as {mostly.example!r}? Then give its type, and `null_values` or `map`"
    return None
