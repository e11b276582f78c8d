"""Text to numbers and times, and times to partitions. What does not parse becomes null."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import as_numbers, has_byte, mask_of, null_unless
from shardline.columns.schema import TIMESTAMP
from shardline.errors import UsageError
from shardline.formats.values import EPOCH, EPOCH_UNITS, FALSE_WORDS, NULL_INT, SECOND, TRUE_WORDS, USABLE_YEARS
from shardline.reader.core.zones import zone_table
from shardline.spec import Partitioning
from shardline.spec.source import CellOptions

_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_MINUS = "\u2212"
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_TRUE = pa.array([*TRUE_WORDS, "1.0"])
_FALSE = pa.array([*FALSE_WORDS, "0.0"])


def to_float(values: pa.Array, options: CellOptions) -> pa.Array:
    if pa.types.is_string(values.type):
        text = _without_marks(values, options)
        try:
            values = text.cast(pa.float64())
        except pa.ArrowInvalid:
            values = null_unless(pc.match_substring_regex(text, _NUMBER), text).cast(pa.float64())
    # Adding zero turns -0.0 into 0.0, which not every warehouse tells apart.
    values = pc.add(values.cast(pa.float64(), safe=False), 0.0)
    numbers = values.drop_null().to_numpy(zero_copy_only=False)
    if max(numbers.max(initial=0), -numbers.min(initial=0)) <= _FLOAT32_MAX:  # a NaN fails this too
        return values
    return null_unless(pc.less_equal(pc.abs(values), _FLOAT32_MAX), values)


def to_int(values: pa.Array, options: CellOptions) -> pa.Array:
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        return null_unless(whole, values).cast(pa.int64(), safe=False)
    if pa.types.is_string(values.type):
        values = _without_marks(values, options)
        if has_byte(values, b"xX"):  # Arrow would read 0x10 as 16
            values = null_unless(pc.match_substring_regex(values, _NUMBER), values)
    try:
        numbers = values.cast(pa.int64())
    except pa.ArrowInvalid:
        numbers = _spelled_ints(values.cast(pa.string()))
    return null_unless(pc.not_equal(numbers, NULL_INT), numbers)


def to_bool(values: pa.Array) -> pa.Array:
    text = pc.ascii_lower(values.cast(pa.string()))
    true = pc.is_in(text, _TRUE)
    return null_unless(pc.or_(true, pc.is_in(text, _FALSE)), true)


def _spelled_ints(text: pa.Array) -> pa.Array:
    """Handles `+12`, `12.0` and `1e3` without passing through a float."""
    text = pc.replace_substring_regex(text, r"^\+?(-?[0-9]+)(\.0*)?$", r"\1")
    short = pc.match_substring_regex(text, r"^-?[0-9]{1,18}$")
    rest = null_unless(pc.and_(pc.invert(short), pc.match_substring_regex(text, _NUMBER)), text).dictionary_encode()
    exact = pa.array([_exact_int(word) for word in rest.dictionary.to_pylist()], pa.int64())
    return pc.coalesce(null_unless(short, text).cast(pa.int64()), exact.take(rest.indices))


def _exact_int(word: str) -> int | None:
    try:
        number = Decimal(word)
    except InvalidOperation:
        return None
    whole = number.copy_abs() < 2**63 and number == number.to_integral_value()
    return int(number) if whole and not _may_be_rounded(word, number) else None


def _may_be_rounded(word: str, number: Decimal) -> bool:
    """Whether the exponent stands for last digits that need not have been zeros."""
    if int(number.as_tuple().exponent) <= 0:
        return False
    if "E+" in word:  # as a spreadsheet writes it, which rounds a number that is too wide for its column
        return number.copy_abs() >= 10**8
    # R's 1.2e+07 and Java's 1.7040672E12 have all the digits of a double, which is exact up to 2**53.
    return "." in word and number.copy_abs() >= 2**53


def _without_marks(text: pa.Array, options: CellOptions) -> pa.Array:
    if has_byte(text, _MINUS.encode()[:1]):
        text = pc.replace_substring(text, _MINUS, "-")
    for symbol in sorted(options.currency, key=len, reverse=True):
        text = pc.replace_substring_regex(text, rf"[\s\p{{Zs}}]*{re.escape(symbol)}[\s\p{{Zs}}]*", "")
    if has_byte(text, b"(") or (has_byte(text, b"-") and pc.any(pc.ends_with(text, "-")).as_py()):
        # Accounts write a negative number as (3.25) or 3.25-.
        text = pc.replace_substring_regex(text, r"^(?:\(([0-9][^()]*)\)|([0-9][^-]*)-)$", r"-\1\2")
    if mark := options.thousands:
        # A mark that does not stand between groups of digits is no thousands mark, and fails the cell.
        pattern = r"\p{Zs}" if mark.isspace() else re.escape(mark)
        grouped = rf"^[+-]?[1-9][0-9]{{0,2}}({pattern}[0-9]{{2,3}})*{pattern}[0-9]{{3}}([^0-9].*)?$"
        plain = pc.replace_substring_regex(text, pattern, "")
        text = null_unless(pc.or_(pc.equal(plain, text), pc.match_substring_regex(text, grouped)), plain)
    if options.decimal == ",":
        text = pc.replace_substring(null_unless(pc.invert(pc.match_substring(text, ".")), text), ",", ".")
    return text


# Text to times, and times to partitions. What does not parse becomes null.

_NAIVE = pa.timestamp("us")
_YEAR_FIRST = r"^[0-9]{4}([-/.][0-9]{1,2}[-/.][0-9]{1,2}|[0-9]{4})($|[T ])"
ZONED = r"[T ][0-9:.,]+ ?(Z|[+-][0-9]{2}(:?[0-9]{2})?)$"
_END_OF_ARROWS_RULES = datetime(2038, 1, 1, tzinfo=UTC).timestamp() * SECOND
_FIRST, _LAST = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (USABLE_YEARS.start, USABLE_YEARS.stop))


def to_timestamp(values: pa.Array, formats: list[str], zone: str) -> pa.Array:
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return _in_utc(values, zone)
    if not formats:
        return _iso(values.cast(pa.string()), zone)
    return pc.coalesce(*(_formatted(values, pattern, zone) for pattern in formats))


def to_date(values: pa.Array, formats: list[str], zone: str) -> pa.Array:
    if pa.types.is_date(values.type):
        return values.cast(pa.date32())
    moments = to_timestamp(values, formats, zone)
    local = pc.local_timestamp(moments.cast(pa.timestamp("us", zone)))
    return _past_arrows_rules(moments, local, lambda micros: zone_table(zone).wall(micros)).cast(pa.date32())


def partitions_of(times: pa.Array, partitioning: Partitioning) -> tuple[NDArray[np.intp], list[str | None]]:
    """Each row's index into a list of partition names. The name None is for rows without a usable time."""
    seconds = epoch_seconds(times, partitioning.timezone)
    usable = mask_of(times.is_valid()) & (seconds >= _FIRST) & (seconds < _LAST)
    distinct = np.unique(seconds[usable])
    names: list[str | None] = []
    ends: list[float] = []
    index = 0
    while index < len(distinct):
        window = partitioning.window_at(EPOCH + timedelta(seconds=int(distinct[index])))
        names.append(window.name)
        ends.append(window.end.timestamp())
        index = max(index + 1, int(np.searchsorted(distinct, int(ends[-1]))))
    return np.where(usable, np.searchsorted(ends, seconds, side="right"), len(names)), [*names, None]


def epoch_seconds(times: pa.Array, zone: str) -> NDArray[np.int64]:
    """A date counts from its midnight in `zone`. Nulls give 0."""
    return as_numbers(_in_utc(times, zone)).fill_null(0).to_numpy()


def micros_before(times: pa.Array, micros: int, zone: str) -> NDArray[np.int64]:
    """The instants that long before the times. From a date it counts on the wall clock, so that 1d is a midnight."""
    if pa.types.is_date(times.type):
        wall = pc.subtract(times.cast(_NAIVE, safe=False).cast(pa.int64()), micros).cast(_NAIVE)
        return _in_utc(wall, zone).cast(pa.int64()).fill_null(0).to_numpy()
    return times.cast(pa.int64()).fill_null(0).to_numpy() - micros


def _in_utc(times: pa.Array, zone: str) -> pa.Array:
    if getattr(times.type, "tz", None) is None:
        naive = times.cast(_NAIVE, safe=False)
        times = pc.assume_timezone(naive, zone, ambiguous="earliest", nonexistent="latest")
        times = _past_arrows_rules(naive, times, lambda micros: zone_table(zone).instant(micros))
    return times.cast(TIMESTAMP, safe=False)


def _past_arrows_rules(
    given: pa.Array, converted: pa.Array, convert: Callable[[NDArray[np.int64]], NDArray[np.int64]]
) -> pa.Array:
    """Converts times again if some are after 2037, where Arrow knows of no daylight saving."""
    micros = given.cast(pa.int64())
    if (pc.max(micros).as_py() or 0) < _END_OF_ARROWS_RULES:
        return converted
    return pa.array(convert(micros.fill_null(0).to_numpy()), mask=mask_of(given.is_null())).cast(converted.type)


def _iso(text: pa.Array, zone: str) -> pa.Array:
    first = text.drop_null()[:1]
    try:
        zoned = pc.any(pc.match_substring_regex(first, ZONED)).as_py()
        return _in_utc(text.cast(TIMESTAMP if zoned else _NAIVE), zone)
    except pa.ArrowInvalid:
        text = pc.replace_substring_regex(pc.ascii_upper(text), " (UTC|GMT)$", "Z")
        text = null_unless(pc.match_substring_regex(text, _YEAR_FIRST), text)
        has_zone = pc.match_substring_regex(text, ZONED)
        return pc.coalesce(
            _by_pandas(null_unless(has_zone, text), "ISO8601", "UTC"),
            _by_pandas(null_unless(pc.invert(has_zone), text), "ISO8601", zone),
        )


def _formatted(values: pa.Array, pattern: str, zone: str) -> pa.Array:
    if pattern in EPOCH_UNITS:
        micros = pc.round(pc.multiply(to_float(values, CellOptions()), 1e6 / EPOCH_UNITS[pattern]))
        in_range = pc.less(pc.abs(micros), _LAST * 1e6)
        return null_unless(in_range, micros).cast(pa.int64(), safe=False).cast(TIMESTAMP)
    try:
        return _by_pandas(values.cast(pa.string()), pattern, "UTC" if "%z" in pattern.lower() else zone)
    except ValueError as error:
        raise UsageError(f"The format {pattern!r} is not a strptime pattern ({error}). Correct it.") from None


def _by_pandas(text: pa.Array, pattern: str, zone: str) -> pa.Array:
    """Parses with pandas, since Arrow's strptime reads 30 February as 2 March, and knows no fractions of a second."""
    words = null_unless(pc.invert(pc.is_in(text, pa.array(["now", "today"]))), text).dictionary_encode()
    parsed = pd.to_datetime(words.dictionary.to_pandas(), format=pattern, errors="coerce", utc=True)
    return _in_utc(pa.array(parsed.dt.tz_localize(None)), zone).take(words.indices)
