"""The text of a typed value. It depends on the value alone, and not on its type's width, scale, unit or zone."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import Mask, has_byte, null_unless

_WITH_EXPONENT = r"^-?[0-9]+(\.[0-9]+)?[eE][+-]?[0-9]{1,3}$"


def as_text(values: pa.Array, places: Mask | None = None) -> pa.Array:
    """With `places`, the texts are spread over those positions of a longer array."""
    text = _texts(values)
    return text if places is None else text.take(pa.array(np.cumsum(places) - 1, mask=~places))


def _texts(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_floating(kind):
        # A whole float has all its digits, as an id that was stored as one must.
        wide = values.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less(pc.abs(wide), 2.0**63))
        whole = pc.if_else(is_whole, wide, None).cast(pa.int64(), safe=False).cast(pa.string())
        return pc.coalesce(whole, shortest_numbers(pc.if_else(is_whole, None, values).cast(pa.string())))
    if pa.types.is_decimal(kind):
        return shortest_numbers(values.cast(pa.string()))
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        values = values.cast(pa.timestamp(kind.unit, "UTC")) if getattr(kind, "tz", None) else values
        return pc.replace_substring_regex(values.cast(pa.string()), r"(?:\.0+|(\.[0-9]*[1-9])0+)(Z?)$", r"\1\2")
    if pa.types.is_binary(kind):
        texts = utf8_text(values)
        return pc.coalesce(texts, _each(pc.if_else(texts.is_null(), values, None), str))
    if pa.types.is_nested(kind) or pa.types.is_interval(kind):
        return pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())
    return values.cast(pa.string())


def shortest_numbers(texts: pa.Array) -> pa.Array:
    """Numbers without an exponent, and without zeros at the end of a fraction. Other texts stay."""
    if has_byte(texts, b"eE"):
        scientific = pc.if_else(pc.match_substring_regex(texts, _WITH_EXPONENT), texts, None)
        texts = pc.coalesce(_each(scientific, lambda text: format(Decimal(text), "f")), texts)
    if not has_byte(texts, b"."):
        return texts
    return pc.replace_substring_regex(texts, r"^(-?[0-9]+)(?:\.0+|(\.[0-9]*[1-9])0+)$", r"\1\2")


def utf8_text(cells: pa.Array) -> pa.Array:
    """Bytes as text, which is null where they are not UTF-8."""
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid:
        sound = [cell is None or cell.decode(errors="ignore").encode() == cell for cell in cells.to_pylist()]
        return null_unless(pa.array(sound), cells).cast(pa.string())


def _each(values: pa.Array, spell: Callable[[Any], str]) -> pa.Array:
    distinct = values.dictionary_encode()
    return pa.array(map(spell, distinct.dictionary.to_pylist()), pa.string()).take(distinct.indices)
