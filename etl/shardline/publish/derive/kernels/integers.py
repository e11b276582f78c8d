"""Arithmetic on integers, which fails where the result does not fit its type."""

import operator
from collections.abc import Callable

import tensorflow as tf

from shardline.publish.derive.kernels.base import Context, Value, either, float64
from shardline.reader.serving.ops.tensors import Tensor, int64

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_BITWISE = {"&": tf.bitwise.bitwise_and, "|": tf.bitwise.bitwise_or, "xor": tf.bitwise.bitwise_xor}


def arithmetic(context: Context, left: Value, right: Value) -> Value:
    return bounded(context, *checked(_OPERATORS[context.name], left.data, right.data))


def unary(context: Context, value: Value) -> Value:
    return bounded(context, *checked(operator.neg if context.name == "-" else tf.abs, value.data))


def bitwise(context: Context, left: Value, right: Value) -> Tensor:
    return _BITWISE[context.name](left.data, right.data)


def divide(context: Context, left: Value, right: Value) -> Value:
    by_zero, by_minus_one = tf.equal(right.data, 0), tf.equal(right.data, -1)
    divisor = tf.where(by_zero | by_minus_one, int64(1), right.data)  # either could stop the process
    if context.name in ("%", "mod"):
        return context.result(tf.truncatemod(left.data, divisor), failed=by_zero)
    data, overflow = checked(operator.mul, tf.truncatediv(left.data, divisor), 1 - 2 * int64(by_minus_one))
    return bounded(context, data, overflow | by_zero)


def rounded(context: Context, value: Value, places: int = 0) -> Value:
    unit = 10 ** max(-places, 0)
    rest = tf.truncatemod(value.data, int64(unit))
    away = tf.sign(rest) * unit * int64(2 * tf.abs(rest) >= unit)
    return bounded(context, *checked(operator.add, value.data - rest, away))


def checked(operation: Callable[..., Tensor], *operands: Tensor) -> tuple[Tensor, Tensor]:
    """The result, and where it overflowed: there it is a multiple of 2**64 away from the same sum in floats."""
    data = operation(*operands)
    return data, tf.abs(operation(*map(float64, operands)) - float64(data)) > 2.0**62


def bounded(context: Context, data: Tensor, overflow: Tensor | None = None) -> Value:
    limit = 2 ** (context.type.bits - 1)
    outside = None if context.type.bits == 64 else (data < -limit) | (data >= limit)
    return context.result(data, failed=either(overflow, outside))
