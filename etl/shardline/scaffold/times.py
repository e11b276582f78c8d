"""Guesses the format of times that are not in ISO 8601."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from shardline.scaffold import names
from shardline.scaffold.reading import TOLERANCE, TypeGuess, try_type
from shardline.spec.base import SpecKeys
from shardline.spec.source import CellOptions

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}"
DATE_TEXT = (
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


def date_formats(texts: pa.Array, options: CellOptions) -> tuple[list[SpecKeys], str | None]:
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


def as_time(name: str, cells: pa.Array, numbers: TypeGuess, options: CellOptions) -> TypeGuess | None:
    """A column of numbers as times, if they count from 1970 or spell dates, as 20240131 does."""
    present = numbers.values.drop_null()
    if not len(present) or names.IDENTIFIER.search(name) or names.COORDINATE.search(name):
        return None
    low, high = pc.min_max(present).as_py().values()
    named = bool(names.TIME.search(name))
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
