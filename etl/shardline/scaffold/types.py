"""Guesses a column's type from its cells, its name, and the type that the source gives it."""

import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import is_list
from shardline.columns.parse import can_hold
from shardline.scaffold import names
from shardline.scaffold.reading import PROBED_ROWS, TOLERANCE, TypeGuess, share, texts_of, try_type
from shardline.scaffold.times import DATE_TEXT, as_time, date_formats
from shardline.spec import Column
from shardline.spec.base import SpecKeys
from shardline.spec.source import CellOptions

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
    if _is_binary(cells.type):
        if share(cells.drop_null().cast(pa.large_binary()), _IMAGE) > 0.5:
            return TypeGuess({"type": "image"}, cells)
        kind = pa.string() if _is_text(cells) else cells.type
    doubt = None
    if kind is None or is_untyped(kind) or ("string" in str(kind) and not pa.types.is_nested(kind)):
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
    if pa.types.is_floating(numbers.type) and names.COORDINATE.search(name):
        return True
    if not len(values) or values.min() == values.max():
        return False
    largest = np.abs(values).max()
    return bool(largest > _NARROW * values.std() and (pa.types.is_floating(numbers.type) or largest > _EXACT_IN_FLOAT))


def _refined(name: str, cells: pa.Array, guess: TypeGuess, options: CellOptions) -> TypeGuess:
    kind = guess.keys["type"]
    if kind in ("int", "float") and (time := as_time(name, cells, guess, options)):
        return time
    # pandas writes 101.0 once a column has a null.
    if kind == "float" and (names.IDENTIFIER.search(name) or names.CATEGORY.search(name)):
        whole = try_type(cells, {"type": "int"}, options)
        return whole if whole and whole.failed == guess.failed else guess
    if kind in ("list[int]", "list[float]") and "shape" not in guess.keys and len(cells) >= _SOME_ROWS:
        least, most = pc.min_max(pc.list_value_length(guess.values)).as_py().values()
        if least and least == most and not guess.values.null_count:
            return replace(guess, keys=guess.keys | {"shape": [least]})
    return guess


def _is_binary(kind: pa.DataType) -> bool:
    return "binary" in str(kind) and not pa.types.is_nested(kind) and not isinstance(kind, pa.BaseExtensionType)


def _holds_text(kind: pa.DataType) -> bool:
    """Whether it is a list, at any depth, of strings or bytes."""
    if not is_list(kind):
        return False
    inner = kind.value_type
    return _holds_text(inner) or _is_binary(inner) or ("string" in str(inner) and not pa.types.is_nested(inner))


def _is_text(cells: pa.Array) -> bool:
    """Raw pixels may well be valid UTF-8, but they have control codes."""
    try:
        return not share(cells.cast(pa.large_binary()).cast(pa.large_string()), r"[\x00-\x08]")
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
    if isinstance(kind, pa.FixedShapeTensorType):
        return [keys | {"shape": kind.shape} for keys in _for_type(kind.storage_type)]
    if is_list(kind):
        shape = {"shape": [kind.list_size]} if pa.types.is_fixed_size_list(kind) else {}
        elements = ["float"] if pa.types.is_floating(kind.value_type) else ["int", "float", "string"]
        return [{"type": f"list[{element}]"} | shape for element in elements]
    tests = {
        "bool": pa.types.is_boolean(kind),
        "int": pa.types.is_integer(kind) or getattr(kind, "scale", None) == 0,
        "float": pa.types.is_floating(kind) or pa.types.is_decimal(kind),
        "date": pa.types.is_date(kind),
        "timestamp": pa.types.is_timestamp(kind),
        "bytes": "binary" in str(kind),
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
    elif share(texts, DATE_TEXT) > 0.9:
        formatted, doubt = date_formats(texts, options)
    elif len(texts) and numbers and (names.CALENDAR.search(name) or not share(texts, _CODE)):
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
    if len(texts) <= _SOME_ROWS or names.IDENTIFIER.search(name):
        return None
    if mostly := try_type(cells, {"type": "float"}, options, 0.25):
        return f"numbers, but for such as {mostly.example!r}? Then give its type, and `null_values` or `map`"
    return None
