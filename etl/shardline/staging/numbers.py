"""Text to numbers. What does not parse becomes null."""

import re
from decimal import Decimal, InvalidOperation

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.manifest import NULL_INT
from shardline.spec.source import CellOptions

_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_MINUS = "\u2212"
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_TRUE = pa.array(["true", "t", "yes", "y", "1", "1.0"])
_FALSE = pa.array(["false", "f", "no", "n", "0", "0.0"])


def only(condition: pa.Array, values: pa.Array) -> pa.Array:
    """The values, with nulls where the condition fails."""
    return values if pc.all(condition).as_py() else pc.if_else(condition, values, pa.scalar(None, values.type))


def has_byte(text: pa.Array, wanted: bytes) -> bool:
    """Whether any cell may hold one of the bytes. Far cheaper than a search cell by cell."""
    data = (text.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    return any(byte in data for byte in wanted)


def to_float(values: pa.Array, options: CellOptions) -> pa.Array:
    if pa.types.is_string(values.type):
        text = _without_marks(values, options)
        try:
            values = text.cast(pa.float64())
        except pa.ArrowInvalid:
            values = only(pc.match_substring_regex(text, _NUMBER), text).cast(pa.float64())
    # Adding zero turns -0.0 into 0.0, which not every warehouse tells apart.
    values = pc.add(values.cast(pa.float64(), safe=False), 0.0)
    return only(pc.less_equal(pc.abs(values), _FLOAT32_MAX), values)


def to_int(values: pa.Array, options: CellOptions) -> pa.Array:
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        return only(whole, values).cast(pa.int64(), safe=False)
    if pa.types.is_string(values.type):
        values = _without_marks(values, options)
        if has_byte(values, b"xX"):  # Arrow would read 0x10 as 16
            values = only(pc.match_substring_regex(values, _NUMBER), values)
    try:
        numbers = values.cast(pa.int64())
    except pa.ArrowInvalid:
        numbers = _spelled_ints(values.cast(pa.string()))
    return only(pc.not_equal(numbers, NULL_INT), numbers)


def to_bool(values: pa.Array) -> pa.Array:
    text = pc.ascii_lower(values.cast(pa.string()))
    true = pc.is_in(text, _TRUE)
    return only(pc.or_(true, pc.is_in(text, _FALSE)), true)


def _spelled_ints(text: pa.Array) -> pa.Array:
    """Handles `+12`, `12.0` and `1e3` without passing through a float."""
    text = pc.replace_substring_regex(text, r"^\+?(-?[0-9]+)(\.0*)?$", r"\1")
    short = pc.match_substring_regex(text, r"^-?[0-9]{1,18}$")
    rest = only(pc.and_(pc.invert(short), pc.match_substring_regex(text, _NUMBER)), text).dictionary_encode()
    exact = pa.array([_exact_int(word) for word in rest.dictionary.to_pylist()], pa.int64())
    return pc.coalesce(only(short, text).cast(pa.int64()), exact.take(rest.indices))


def _exact_int(word: str) -> int | None:
    try:
        number = Decimal(word)
    except InvalidOperation:
        return None
    return int(number) if number.copy_abs() < 2**63 and number == number.to_integral_value() else None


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
        text = only(pc.or_(pc.equal(plain, text), pc.match_substring_regex(text, grouped)), plain)
    if options.decimal == ",":
        text = pc.replace_substring(only(pc.invert(pc.match_substring(text, ".")), text), ",", ".")
    return text
