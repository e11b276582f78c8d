"""The rules for reading a raw value, and the form in which the transform's graph takes it.

Specs and serving requests give single values, which `graph_value` reads. Staging reads whole Arrow columns, in
`shardline.columns`, from the constants here. A property test holds the two to the same results.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal
from zoneinfo import ZoneInfo

Dtype = Literal["int64", "float32", "string"]

TIMES = ("date", "timestamp")
NUMBERS = ("int", "float", "bool", *TIMES)

# The graph's inputs are dense, so each dtype has a value that stands for null.
NULL_INT = -(2**63)
NULLS: dict[str, int | float | bytes] = {"int64": NULL_INT, "float32": math.nan, "string": b""}

TRUE_WORDS = ("true", "t", "yes", "y", "1")
FALSE_WORDS = ("false", "f", "no", "n", "0")
UNICODE_FORM: Literal["NFC"] = "NFC"

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EPOCH_UNITS = {"epoch": 1, "epoch_ms": 1000}
"""The formats of times that are written as numbers, and how many of each make a second."""
USABLE_YEARS = range(1000, 9000)
"""Placeholders such as 0001-01-01 and 9999-12-31 are no time at which a row happened."""


def element_of(column_type: str) -> str:
    """The type of a list's elements, or of the scalar itself."""
    return column_type.removeprefix("list[").removesuffix("]")


def dtype_of(element: str) -> Dtype:
    if element == "float":
        return "float32"
    return "int64" if element in NUMBERS else "string"


def graph_value(value: Any, element: str, zone: str, formats: Sequence[str] = ()) -> int | float | str:
    """One value that is not null, as the graph takes it. Raises ValueError if it is not of the type.

    Bools become 0 and 1, and dates and times seconds since the epoch. A time without a zone is in `zone`.
    """
    if element == "string":
        return unicodedata.normalize(UNICODE_FORM, value)
    if element not in NUMBERS:
        return value
    if element == "float":
        return float(value)
    if element == "bool":
        return _bool(value)
    if element in TIMES and isinstance(value, str):
        value = _time(value, formats)
    if element == "date" and isinstance(value, date):
        return (value.toordinal() - EPOCH.toordinal()) * 86400
    if element == "timestamp" and isinstance(value, date):
        return _seconds(value, zone)
    return _int(value)


def _bool(value: Any) -> int:
    word = value.lower() if isinstance(value, str) else value
    if word in (*TRUE_WORDS, 1):
        return 1
    if word in (*FALSE_WORDS, 0):
        return 0
    raise ValueError(value)


def _int(value: Any) -> int:
    if isinstance(value, str):
        number = int(re.sub(r"\.0+\s*$", "", value))
    elif (number := int(value)) != value:
        raise ValueError(value)
    if not NULL_INT <= number < 2**63:
        raise ValueError(value)
    return number


def _time(text: str, formats: Sequence[str]) -> datetime:
    for pattern in formats:
        with suppress(ValueError):
            if pattern in EPOCH_UNITS:
                return EPOCH + timedelta(seconds=float(text) / EPOCH_UNITS[pattern])
            return datetime.strptime(text, pattern)
    return datetime.fromisoformat(text)


def _seconds(moment: date, zone: str) -> int:
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    if moment.tzinfo is None:
        moment = datetime.combine(moment.date(), moment.time(), ZoneInfo(zone))
    return (moment - EPOCH) // timedelta(seconds=1)
