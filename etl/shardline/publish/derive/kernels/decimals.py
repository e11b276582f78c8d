"""Arithmetic on decimals, which is exact."""

import tensorflow as tf

from shardline.publish.derive.kernels import limbs
from shardline.publish.derive.kernels.base import Context, Value, either, float64
from shardline.publish.derive.kernels.floats import quotient
from shardline.reader.serving.ops.tensors import Tensor


def arithmetic(context: Context, left: Value, right: Value) -> Value:
    if context.name == "*":
        return bounded(context, *limbs.product(left.data, right.data))
    return bounded(context, limbs.carried(left.data + right.data if context.name == "+" else left.data - right.data))


def unary(context: Context, value: Value) -> Tensor:
    return limbs.carried(-value.data) if context.name == "-" else limbs.magnitude(value.data)


def rounded(context: Context, value: Value, places: int = 0) -> Value:
    digits = max(value.type.scale - places, 0)
    data = limbs.shifted_down(value.data, min(digits, 44), context.name.replace("ceiling", "ceil"))
    return bounded(context, *limbs.shifted_up(data, max(-places, 0)))


def rescaled(value: Value, scale: int) -> tuple[Tensor, Tensor | None]:
    """A decimal's limbs at another scale, and where they cannot be held."""
    if scale < value.type.scale:
        return limbs.shifted_down(value.data, value.type.scale - scale, "round"), None
    return limbs.shifted_up(value.data, scale - value.type.scale)


def parts(value: Value) -> tuple[Tensor, Tensor]:
    """The limbs of a decimal's whole part and of its fraction, both with its sign."""
    whole = limbs.shifted_down(value.data, value.type.scale, "trunc")
    return whole, limbs.carried(value.data - limbs.shifted_up(whole, value.type.scale)[0])


def as_floats(value: Value) -> Tensor:
    """The nearest float where one holds all the digits. Else the fraction is added apart, to keep whole numbers."""
    unit, digits = float64(10.0**value.type.scale), limbs.to_floats(value.data)
    whole, fraction = map(limbs.to_floats, parts(value))
    return tf.where(tf.abs(digits) <= 2.0**53, quotient(digits, unit), whole + quotient(fraction, unit))


def bounded(context: Context, data: Tensor, overflow: Tensor | None = None) -> Value:
    most = 10**context.type.width - 1 if context.type.width else 2**127 - 1
    return context.result(data, failed=either(overflow, limbs.is_outside(data, -most, most)))
