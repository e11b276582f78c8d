"""Between a dataset's columns and SQL values. A result gets its column's type as `parse_cells` gives it in staging."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from shardline.formats.values import DAY, FLOATS, NULL_INT
from shardline.publish.derive.kernels import casts, decimals, limbs
from shardline.publish.derive.kernels.base import Context, Lists, Value, either, float64, sealed, within
from shardline.publish.derive.tree import BIGINT, SqlType
from shardline.reader.core.zones import zone_table
from shardline.reader.serving.ops import calendar
from shardline.reader.serving.ops.tensors import Tensor, int64, is_null, with_nulls
from shardline.reader.serving.ops.unicode import composed
from shardline.spec import Column

_DTYPES = {"float": tf.float64, "text": tf.string, "bytes": tf.string}


def type_spec(kind: SqlType) -> tuple[Any, Any]:
    dtype = _DTYPES.get((kind.element or kind).kind, tf.int64)
    values = tf.RaggedTensorSpec([None, None], dtype) if kind.element else tf.TensorSpec([None], dtype)
    return values, tf.TensorSpec([None], tf.bool)


def loaded(kind: SqlType, values: Tensor, null: Tensor) -> Value:
    if kind.element:
        return Value(kind, Lists(values.row_splits, loaded(kind.element, values.values, is_null(values.values))), null)
    if kind.kind == "bool":
        values = tf.equal(values, 1)
    elif kind.kind == "float":
        values = tf.where(tf.equal(values, 0), float64(0), values)  # staging knows no -0.0
    elif values.dtype == tf.int64:
        values = tf.where(null, int64(0), values)
    return sealed(Value(kind, values, null))


def stored(result: Value, column: Column, zone: str) -> tuple[Tensor, Tensor, Tensor]:
    """The column's values, its null rows, and the rows that staging would have quarantined."""
    if column.is_list:
        lists, lengths = result.data, result.data.lengths
        kept = tf.minimum(lengths, column.max_length or 2**31) * int64(~result.null)
        starts = lists.starts + (lengths - kept if column.cut == "start" else 0)
        lists = lists.spans(starts, starts + kept)
        elements, bad_elements = _converted(lists.elements, column.element, zone)
        values, null = lists.ragged(elements), result.null
        misshapen = ~null & tf.not_equal(lengths, math.prod(column.shape)) if column.shape else None
        bad = either(misshapen, None if bad_elements is None else lists.count(bad_elements) > 0)
    else:
        values, bad = _converted(result, column.element, zone)
        null = is_null(values)
    return values, null, either(tf.zeros_like(null), result.failed, bad)


def _converted(value: Value, element: str, zone: str) -> tuple[Tensor, Tensor | None]:
    """The values with the graph's marker for null, and those that are not of the type."""
    if value.kind == "float":
        value = replace(value, null=value.null | tf.math.is_nan(value.data))
    data, bad = value.data, None
    if element == "int":
        data, bad = _whole(value)
    elif element in FLOATS:
        data = decimals.as_floats(value) if value.kind == "decimal" else float64(data)
        bad = tf.abs(data) > float64(np.finfo(np.float32).max)
    elif element == "bool":
        data, bad = int64(tf.equal(float64(data), 1)), tf.not_equal(float64(data), 1) & tf.not_equal(float64(data), 0)
    elif element == "string" and value.kind == "text":
        data = composed(data)
    elif element == "string":
        text = casts.to_text(Context("cast", SqlType("VARCHAR"), tf.size(data, tf.int64), zone), value)
        data, bad = text.data, text.failed
    elif element == "timestamp" and value.kind != "timestamp":
        data = calendar.earlier_instant(zone_table(zone), data)
    elif element == "date" and value.kind != "date":
        instants = data if value.kind == "timestamp" else calendar.earlier_instant(zone_table(zone), data)
        data = calendar.wall_time(zone_table(zone), instants) // DAY * DAY
    return with_nulls(data, value.null), within(bad, ~value.null)


def _whole(value: Value) -> tuple[Tensor, Tensor]:
    """Unlike a cast, a column refuses a fraction."""
    result = casts.to_int(Context("cast", BIGINT, tf.size(value.null, tf.int64), "UTC"), value)
    fraction = None
    if value.kind == "float":
        fraction = tf.not_equal(value.data, tf.floor(value.data))
    elif value.kind == "decimal":
        fraction = ~limbs.is_zero(decimals.parts(value)[1])
    return result.data, either(tf.equal(result.data, NULL_INT), result.failed, fraction)
