"""Casts among numbers, bools and text. Where `CAST` fails, `TRY_CAST` gives null."""

from dataclasses import replace

import tensorflow as tf

from shardline.formats.values import FALSE_WORDS, TRUE_WORDS
from shardline.publish.derive.kernels import decimals, floats, integers, limbs, times
from shardline.publish.derive.kernels.base import Context, Value, either, float64
from shardline.reader.serving.ops.tensors import Tensor, int64

_SPACE = r"[ \t\n\v\f\r]*"
_PLAIN_INT = rf"^{_SPACE}([+-]?)0*(\d{{0,19}})(?:\.(\d?)\d*)?{_SPACE}$"
_PLAIN_FLOAT = rf"{_SPACE}[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:inf|infinity|nan)){_SPACE}"
# DuckDB reads some of these, each by rules of its own. The graph fails on them even under TRY_CAST.
_ODD_INT = rf"{_SPACE}[+-]?(?:[\d.]*(?:_[\d._]*|[\d.][eE][+-]?[\d.][\d_.]*|[\d._]*_[\d._]*[eE].*)|0[xXbB][\w]+){_SPACE}"
_ODD_FLOAT = rf"{_SPACE}[+-]*(?:[\d.eE+-]*\d_[\d._eE+-]*|(?i:nan\(.*\))){_SPACE}|{_SPACE}\+-.*"


def to_int(context: Context, value: Value) -> Value:
    odd, limit = None, 2 ** (context.type.bits - 1)
    match value.kind:
        case "float":
            whole = tf.math.rint(value.data)
            bad = ~((whole >= float64(-limit)) & (whole < float64(limit)))
            data = int64(tf.where(bad, float64(0), whole))
        case "decimal" | "text":
            whole, bad = decimals.rescaled(value, 0) if value.kind == "decimal" else _parsed_int(value.data)
            data, bad = limbs.to_ints(whole), either(bad, limbs.is_outside(whole, -limit, limit - 1))
            odd = tf.strings.regex_full_match(value.data, _ODD_INT) if value.kind == "text" else None
        case _:
            data, bad = int64(value.data), None
    return _settled(context, integers.bounded(context, data, bad), odd)


def to_float(context: Context, value: Value) -> Value:
    dtype = tf.float32 if context.type.name == "FLOAT" else tf.float64
    if value.kind == "decimal":
        return context.result(decimals.as_floats(value))
    if value.kind == "text":
        plain = tf.strings.regex_full_match(value.data, _PLAIN_FLOAT)
        data = float64(tf.strings.to_number(tf.where(plain, tf.strings.strip(value.data), "0"), dtype))
        odd = tf.strings.regex_full_match(value.data, _ODD_FLOAT)
        return _settled(context, context.result(data, failed=~plain), odd)
    data = float64(tf.cast(value.data, dtype))
    too_large = tf.math.is_inf(data) & tf.math.is_finite(value.data) if value.kind == "float" else None
    return _settled(context, context.result(data, failed=too_large))


def to_decimal(context: Context, value: Value) -> Value:
    if value.kind == "decimal":
        data, bad = decimals.rescaled(value, context.type.scale)
    elif value.kind == "float":
        scaled = floats.half_away(value.data * float64(10.0**context.type.scale))
        bad = ~(tf.abs(scaled) < 2.0**62)
        data = limbs.from_ints(int64(tf.where(bad, float64(0), scaled)))
    else:
        data, bad = limbs.shifted_up(limbs.from_ints(int64(value.data)), context.type.scale)
    return _settled(context, decimals.bounded(context, data, bad))


def to_bool(context: Context, value: Value) -> Value:
    if value.kind == "text":
        word = tf.strings.lower(value.data)
        true, false = (tf.reduce_any(tf.equal(word[:, None], words), axis=1) for words in (TRUE_WORDS, FALSE_WORDS))
        return _settled(context, context.result(true, failed=~true & ~false))
    return context.result(~limbs.is_zero(value.data) if value.kind == "decimal" else tf.not_equal(value.data, 0))


def to_text(context: Context, value: Value) -> Value:
    if value.kind == "date":
        return times.formatted(context, value, "%Y-%m-%d")
    return context.result(tf.strings.as_string(value.data))


def _parsed_int(text: Tensor) -> tuple[Tensor, Tensor]:
    """The limbs of each number, rounded, and the texts that are none."""
    plain = tf.strings.regex_full_match(text, _PLAIN_INT) & tf.strings.regex_full_match(text, r"(?s).*\d.*")
    text = tf.where(plain, text, "0")
    digits = tf.strings.regex_replace(text, _PLAIN_INT, "0" * 19 + r"\2")
    low, high = (tf.strings.to_number(tf.strings.substr(digits, *span), tf.int64) for span in ((-9, 9), (-19, 10)))
    half = tf.strings.regex_full_match(text, r"(?s).*\.[5-9].*")
    size = tf.pad(tf.stack([low + int64(half), high], axis=1), [[0, 0], [0, limbs.COUNT - 2]])
    return limbs.negated(size, tf.strings.regex_full_match(text, "(?s).*-.*")), ~plain


def _settled(context: Context, result: Value, odd: Tensor | None = None) -> Value:
    if context.name == "cast" or result.failed is None:
        return result
    return replace(result, null=result.failed if odd is None else result.failed & ~odd, failed=odd)
