"""Text to numbers. What does not parse becomes null."""

import re
from decimal import Decimal, InvalidOperation

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import has_byte, null_unless
from shardline.formats.values import FALSE_WORDS, NULL_INT, TRUE_WORDS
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
