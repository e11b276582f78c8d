"""How version 0.1 spelled a typed value in a text column: 7.00, 0E-18 or 1.2345678901e+10.

The splits of the datasets that it released go by those texts, so that no row moves.
"""

import re
from contextlib import suppress
from decimal import Context, Decimal

import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.texts import shortest_numbers

_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$"
_TIME = r"^([0-9]{4}-[0-9]{2}-[0-9]{2} )?[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?Z?$"
_WIDE = Context(prec=1000)


def spelling_of_type(kind: pa.DataType) -> str | None:
    """None if values of the type are spelled as they always were."""
    if pa.types.is_decimal(kind):
        return f"decimal {kind.scale}"
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return f"time {kind.unit} {getattr(kind, 'tz', None) or ''}".strip()
    return str(kind) if pa.types.is_floating(kind) else None


def spelling_of_numbers(texts: pa.Array) -> str | None:
    """The spelling that explains how a warehouse's numbers were stored. PostgreSQL's decimals are `fixed`."""
    texts = texts.drop_null().unique()
    fraction = re.search(r"\.([0-9]+)$", max(texts.to_pylist(), key=lambda text: "E" not in text, default=""))
    scale, today = len(fraction[1]) if fraction else 0, shortest_numbers(texts)
    spellings = ("double", f"decimal {scale}", f"fixed {scale}")
    return next((spelling for spelling in spellings if first_spelling(today, spelling).equals(texts)), None)


def first_spelling(texts: pa.Array, spelling: str) -> pa.Array:
    """Today's texts as they were. One that is no value of the spelling's type stays."""
    kind, *parameters = spelling.split()
    own = pc.if_else(pc.match_substring_regex(texts, _TIME if kind == "time" else _NUMBER), texts, None)
    if kind in ("float", "double"):
        return pc.coalesce(own.cast(kind).cast(pa.string()), texts)
    distinct = own.dictionary_encode()
    if kind == "time":
        earlier = [_time(text, *parameters) for text in distinct.dictionary.to_pylist()]
    else:
        step, style = Decimal(10) ** -int(parameters[0]), "f" if kind == "fixed" else ""
        numbers = map(Decimal, distinct.dictionary.to_pylist())
        earlier = [format(number.quantize(step, context=_WIDE), style) for number in numbers]
    return pc.coalesce(pa.array(earlier, pa.string()).take(distinct.indices), texts)


def _time(text: str, unit: str, zone: str | None = None) -> str:
    is_clock = " " not in text
    with suppress(pa.ArrowInvalid):
        moment = pa.array([f"1970-01-01 {text}" if is_clock else text]).cast(pa.timestamp(unit, zone))
        return moment.cast(pa.string())[0].as_py()[11 if is_clock else 0 :]
    return text
