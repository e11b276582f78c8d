"""Comparisons, three-valued logic, and the choices that leave a branch unevaluated."""

from dataclasses import replace

import tensorflow as tf

from shardline.formats.values import DAY
from shardline.publish.derive.kernels.base import Context, Value, chosen, either, within
from shardline.reader.serving.ops.tensors import Tensor, int64
from shardline.reader.serving.ops.unicode import code_points

# Comparisons. As in DuckDB, NaN equals itself and is above all numbers, and text is ordered by its code points.


def equality(context: Context, left: Value, right: Value) -> Tensor:
    return equal(left, right) if context.name == "=" else ~equal(left, right)


def order(context: Context, left: Value, right: Value) -> Tensor:
    below = _less(left, right) if context.name in ("<", ">=") else _less(right, left)
    return ~below if context.name.endswith("=") else below


def distinct(context: Context, left: Value, right: Value) -> Tensor:
    return same(left, right) if "not" in context.name else ~same(left, right)


def extreme(context: Context, best: Value, *others: Value) -> Value:
    for other in others:
        better = _less(best, other) if context.name == "greatest" else _less(other, best)
        best = chosen(best.null | (better & ~other.null), other, best)
    return best


def same(left: Value, right: Value) -> Tensor:
    """Whether two values are equal, or both null."""
    return tf.where(left.null | right.null, left.null & right.null, equal(left, right))


def equal(left: Value, right: Value) -> Tensor:
    if left.kind in ("decimal", "interval"):
        return tf.reduce_all(tf.equal(_digits(left), _digits(right)), axis=1)
    if left.kind == "float":
        return tf.equal(left.data, right.data) | (tf.math.is_nan(left.data) & tf.math.is_nan(right.data))
    return tf.equal(left.data, right.data)


def _less(left: Value, right: Value) -> Tensor:
    match left.kind:
        case "bool":
            return ~left.data & right.data
        case "float":
            return (left.data < right.data) | (tf.math.is_nan(right.data) & ~tf.math.is_nan(left.data))
        case "decimal" | "interval":
            return _first_is_less(_digits(left), _digits(right))
        case "text":
            points = code_points(left.data), code_points(right.data)
            width = tf.reduce_max(tf.concat([int64([1]), *(each.row_lengths() for each in points)], 0))
            return _first_is_less(*(each.to_tensor(-1, shape=tf.stack([each.nrows(), width])) for each in points))
    return left.data < right.data


def _digits(value: Value) -> Tensor:
    """A row of numbers for each value, the most significant first. An interval's month counts as 30 days."""
    if value.kind == "decimal":
        return value.data[:, ::-1]
    months, days, micros = tf.unstack(value.data, 3, axis=1)
    return tf.stack([months * 30 + days + micros // DAY, micros % DAY], axis=1)


def _first_is_less(left: Tensor, right: Tensor) -> Tensor:
    """Whether `left` is less in the first place of a row where the two differ."""
    is_first = tf.equal(tf.cumsum(int64(tf.not_equal(left, right)), axis=1, exclusive=True), 0)
    return tf.reduce_any(is_first & (left < right), axis=1)


# Three-valued logic, and the choices that leave a branch unevaluated, so that its failure does not count.


def connective(context: Context, *values: Value) -> Value:
    """One operand that decides the result hides the others' failures. DuckDB may or may not have evaluated them."""
    deciding = (_sound(value) & (value.data if context.name == "or" else ~value.data) for value in values)
    decided: Tensor = either(*deciding)
    return context.result(
        decided if context.name == "or" else ~decided,
        null=within(either(*(value.null for value in values)), ~decided),
        failed=within(either(*(value.failed for value in values)), ~decided),
    )


def negation(context: Context, value: Value) -> Tensor:
    return ~value.data


def null_test(context: Context, value: Value) -> Tensor:
    return ~value.null if "not" in context.name else value.null


def case(context: Context, *values: Value) -> Value:
    """The values are each condition and its result, and last the result of ELSE."""
    result = values[-1]
    for condition, then in reversed(list(zip(values[:-1:2], values[1::2], strict=True))):
        result = chosen(condition.data & ~condition.null, then, result)
        result = replace(result, failed=either(condition.failed, result.failed))
    return result


def coalesce(context: Context, *values: Value) -> Value:
    result = values[-1]
    for value in reversed(values[:-1]):
        result = chosen(either(~value.null, value.failed), value, result)
    return result


def _sound(value: Value) -> Tensor:
    unsound: Tensor = either(value.null, value.failed)
    return ~unsound
