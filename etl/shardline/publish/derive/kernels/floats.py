"""Arithmetic and maths on floats, which gives infinities and NaN where others would fail."""

import itertools
import math
import operator

import tensorflow as tf

from shardline.publish.derive.kernels.base import Context, Value, float64, hidden
from shardline.reader.serving.ops.tensors import Tensor, int64


def quotient(dividend: Tensor, divisor: Tensor) -> Tensor:
    """TensorFlow's optimiser turns a plain division by a constant into a product, by which 49 / 49 is below 1."""
    return tf.where(tf.equal(divisor, 0), dividend / divisor, tf.raw_ops.DivNoNan(x=dividend, y=divisor))


def truncated(values: Tensor) -> Tensor:
    return tf.where(values < 0, tf.math.ceil(values), tf.floor(values))


def half_away(values: Tensor) -> Tensor:
    """Rounds halves away from zero."""
    whole = truncated(values)
    return tf.where(tf.abs(values - whole) >= 0.5, whole + tf.sign(values), whole)


_BINARY = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    **dict.fromkeys(("/", "//", "divide"), quotient),
    **dict.fromkeys(("%", "mod"), tf.truncatemod),
    **dict.fromkeys(("pow", "power", "**", "^"), tf.pow),
    "atan2": tf.atan2,
}
_UNARY = {
    "-": operator.neg,
    "trunc": truncated,
    "ceiling": tf.math.ceil,
    "isnan": tf.math.is_nan,
    "isinf": tf.math.is_inf,
    "isfinite": tf.math.is_finite,
    "ln": tf.math.log,
    "radians": lambda values: values * float64(math.pi / 180),
    "degrees": lambda values: values * float64(180 / math.pi),
}
"""The others have the same name in `tf.math`."""


def arithmetic(context: Context, left: Value, right: Value) -> Value:
    by_zero = tf.equal(right.data, 0) if context.name in ("//", "divide") else None
    return context.result(_BINARY[context.name](left.data, right.data), failed=by_zero)


def unary(context: Context, value: Value) -> Tensor:
    return (_UNARY.get(context.name) or getattr(tf.math, context.name))(value.data)


def sign(context: Context, value: Value) -> Tensor:
    return int64(value.data > 0) - int64(value.data < 0)


def rounded(context: Context, value: Value, places: int | None = None) -> Tensor:
    if places is None:
        return half_away(value.data)
    unit = float64(10.0 ** abs(places))
    if places < 0:
        data = half_away(quotient(value.data, unit)) * unit
    else:
        # 10.45 is a little less than it looks, so it rounds down, though its product with 10 is rounded to 104.5.
        scaled = hidden(value.data * unit)
        false_half = tf.equal(tf.abs(scaled - truncated(scaled)), 0.5) & (_lost(value.data, unit) * scaled < 0)
        data = quotient(tf.where(false_half, truncated(scaled), half_away(scaled)), unit)
    return tf.where(tf.math.is_finite(data), data, value.data)


def _lost(values: Tensor, factor: Tensor) -> Tensor:
    """What rounding takes from a product. The products of the two halves of each factor's digits are exact."""

    def halves(number: Tensor) -> tuple[Tensor, Tensor]:
        high = tf.bitcast(tf.bitwise.bitwise_and(tf.bitcast(number, tf.int64), -(2**27)), tf.float64)
        return high, number - high

    total = -hidden(values * factor)
    for left, right in itertools.product(halves(values), halves(factor)):
        total = hidden(total + hidden(left * right))
    return total


def logarithm(context: Context, first: Value, second: Value | None = None) -> Tensor:
    if second is not None:
        return quotient(_logarithm(second.data, 10), _logarithm(first.data, 10))
    return _logarithm(first.data, 2 if context.name == "log2" else 10)


def _logarithm(values: Tensor, base: int) -> Tensor:
    """TensorFlow has only the natural one, by which the logarithm of 1000 would be just below 3."""
    exponents = range(-1022, 1024) if base == 2 else range(-307, 309)
    powers = float64([2.0**exponent if base == 2 else float(f"1e{exponent}") for exponent in exponents])
    place = tf.maximum(tf.searchsorted(powers, values, side="right") - 1, 0)
    # Below 1, start from the power above, so that the two parts have one sign and no digits cancel.
    place += tf.cast((values < 1) & (values > tf.gather(powers, place)), tf.int32)
    rest = quotient(tf.math.log(quotient(values, tf.gather(powers, place))), float64(math.log(base)))
    return float64(place + exponents.start) + rest
