"""The rules for reading a raw value, and the form in which the transform's graph takes it.

Specs and serving requests give single values, which `exact_value` reads. Staging reads whole Arrow columns, in
`shardline.columns`, from the constants here. A property test holds the two to the same results.
"""

import math
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import unquote
from zoneinfo import ZoneInfo

Dtype = Literal["int64", "float32", "float64", "string"]

TEXTS = ("string", "bytes", "image")
"""The types of which any text is a value."""
TIMES = ("date", "timestamp")
FLOATS = ("float", "double")
NUMBERS = ("int", *FLOATS, "bool", *TIMES)
SCALED = ("zscore", "minmax", "log")
"""The transforms that give a float for a number."""
KEEP_NAN = ".nan"
"""The `fill` under which a null float stays NaN."""

# The graph's inputs are dense, so each dtype has a value that stands for null.
NULL_INT = -(2**63)
NULLS: dict[str, int | float | bytes] = {"int64": NULL_INT, "float32": math.nan, "float64": math.nan, "string": b""}

TRUE_WORDS = ("true", "t", "yes", "y", "1")
FALSE_WORDS = ("false", "f", "no", "n", "0")
UNICODE_FORM: Literal["NFC"] = "NFC"

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECOND = 1_000_000
DAY = 86_400 * SECOND
"""Times are exact to the microsecond until they reach the graph."""
EPOCH_UNITS = {"epoch": 1, "epoch_ms": 1000}
"""The formats of times that are written as numbers, and how many of each make a second."""
END_OF_TIME = 253_402_387_200
"""The epoch second at which the year 9999 has ended in every zone. A larger number is likely in milliseconds."""
USABLE_YEARS = range(1000, 9000)
"""Placeholders such as 0001-01-01 and 9999-12-31 are no time at which a row happened."""


def element_of(column_type: str) -> str:
    """The type of a list's elements, or of the scalar itself."""
    return column_type.removeprefix("list[").removesuffix("]")


def dtype_of(element: str) -> Dtype:
    if element in FLOATS:
        return "float32" if element == "float" else "float64"
    return "int64" if element in NUMBERS else "string"


def has_null_value(element: str, transform: str, *, numbered_from_zero: bool) -> bool:
    """Whether a feature without `fill` has a value for a null. A label's vocabulary is numbered from zero."""
    if transform == "keep":
        return dtype_of(element) != "int64" and element != "image"
    return transform != "vocabulary" or not numbered_from_zero


def kept_part(max_length: int | None, cut: str) -> slice:
    """The part of a list that a column's `max_length` and `cut` leave."""
    return slice(-max_length, None) if max_length and cut == "start" else slice(max_length)


def text_of(value: bool | int | float | str) -> str:
    """A YAML scalar as a file would spell it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def exact_value(value: Any, element: str, zone: str, formats: Sequence[str] = ()) -> int | float | str:
    """One value that is not null, as an expression sees it. Raises ValueError if it is not of the type.

    Bools become 0 and 1, and times microseconds since the epoch. A date counts as its midnight in UTC. A time without
    a zone is in `zone`, and so is the date of one with a zone.
    """
    if element == "string":
        return unicodedata.normalize(UNICODE_FORM, value)
    if element not in NUMBERS:
        return value
    if element in FLOATS:
        return float(value)
    if element == "bool":
        return _bool(value)
    if element == "int":
        return _int(value)
    moment = value if isinstance(value, date) else _time(value, formats)
    if moment is None:
        return _epoch_seconds(value) * SECOND
    if element == "timestamp":
        return (_zoned(moment, ZoneInfo(zone)) - EPOCH) // timedelta(microseconds=1)
    if isinstance(moment, datetime):
        moment = _zoned(moment, ZoneInfo(zone)).astimezone(ZoneInfo(zone))
    return (moment.toordinal() - EPOCH.toordinal()) * DAY


def graph_value(value: Any, element: str, zone: str) -> int | float | str:
    """As `exact_value`, but with times in whole seconds, as the graph takes them."""
    exact = exact_value(value, element, zone)
    return int(exact) // SECOND if element in TIMES else exact


def fits_shape(given: Sequence[int], declared: Sequence[int]) -> bool:
    """Whether nested lists of these sizes fill a column's `shape`. Either may be flat, and sizes of 1 do not count."""
    given, declared = ([size for size in sizes if size != 1] for sizes in (given, declared))
    return given == declared or (min(len(given), len(declared)) < 2 and math.prod(given) == math.prod(declared))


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


def _epoch_seconds(value: Any) -> int:
    if abs(seconds := _int(value)) >= END_OF_TIME:
        raise ValueError(value)
    return seconds


def _time(value: Any, formats: Sequence[str]) -> datetime | None:
    """Reads text or a number by the source's formats, or else as ISO 8601. None is for a number that fits none."""
    text = value if isinstance(value, str) else str(value).removesuffix(".0")
    for pattern in formats:
        with suppress(ValueError, OverflowError):
            if pattern in EPOCH_UNITS:
                return EPOCH + timedelta(microseconds=round(float(text) * (SECOND / EPOCH_UNITS[pattern])))
            return datetime.strptime(text, pattern)
    if not isinstance(value, str):
        return None
    return datetime.fromisoformat(re.sub(" (UTC|GMT)$", "Z", text.upper()))


def _zoned(moment: date, zone: ZoneInfo) -> datetime:
    """A time that the clock shows twice is the earlier one, and one that it skips is the moment of the skip."""
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    if moment.tzinfo is None:
        moment = datetime.combine(moment.date(), moment.time().replace(fold=0), zone)
        if _is_skipped(moment):
            start = moment.replace(microsecond=0)
            seconds = bisect_left(range(86_401), True, key=lambda n: not _is_skipped(start + timedelta(seconds=n)))
            moment = start + timedelta(seconds=seconds)
    return moment


def _is_skipped(moment: datetime) -> bool:
    return moment - EPOCH > moment.replace(fold=1) - EPOCH


# The values in a path's folder names, as Hive and Spark write them: `day=2024-01-01/shop=007/part-0`.

PathValues = tuple[tuple[str, str | None], ...]

_NULL = "__HIVE_DEFAULT_PARTITION__"


@lru_cache(2**17)  # a run asks for every drop several times
def path_values(name: str) -> PathValues:
    """Each key with its value, in the order of the keys. Of a key that comes twice, the deeper one holds."""
    folders = (folder.partition("=") for folder in name.split("/")[:-1])
    found = {unquote(key): None if value == _NULL else unquote(value) for key, sign, value in folders if key and sign}
    return tuple(sorted(found.items()))


def agree(one: PathValues, other: PathValues) -> bool:
    """Whether no key has two values."""
    values = dict(one)
    return all(values.get(key, value) == value for key, value in other)
