"""What kernels compute with: a column of SQL values, with its null rows and those on which DuckDB would raise."""

import functools
import importlib
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from shardline.formats.values import DAY
from shardline.publish.derive.kernels import limbs
from shardline.publish.derive.subset import Function
from shardline.publish.derive.tree import SqlType, engine_zone
from shardline.reader.core.zones import ZoneTable
from shardline.reader.serving.ops.tensors import Tensor, int64

_DTYPES = {"float": tf.float64, "bool": tf.bool, "text": tf.string, "bytes": tf.string}
_BLANKS = {"bool": False, "text": "", "bytes": "", "interval": (0, 0, 0)}


@dataclass(frozen=True)
class Value:
    type: SqlType
    data: Any
    """A tensor with a row for each value, or `Lists`.

    All floats are float64, and all times microseconds. A decimal is its limbs, and an interval its months, days and
    microseconds.
    """
    null: Tensor
    failed: Tensor | None = None

    @property
    def kind(self) -> str:
        return self.type.kind

    def at(self, rows: Tensor) -> "Value":
        """The values of some rows, without their failures."""
        data = self.data.at(rows) if self.type.element else tf.gather(self.data, rows)
        return Value(self.type, data, tf.gather(self.null, rows))


@dataclass(frozen=True)
class Lists:
    splits: Tensor
    elements: Value

    @property
    def starts(self) -> Tensor:
        return self.splits[:-1]

    @property
    def lengths(self) -> Tensor:
        return self.splits[1:] - self.splits[:-1]

    @property
    def rows(self) -> Tensor:
        """Each element's row."""
        return self.ragged(self.elements.null).value_rowids()

    def ragged(self, values: Tensor) -> tf.RaggedTensor:
        return tf.RaggedTensor.from_row_splits(values, self.splits, validate=False)

    def spans(self, starts: Tensor, stops: Tensor) -> "Lists":
        """Lists of the elements between places, which count through all rows."""
        places = tf.ragged.range(starts, tf.maximum(starts, stops))
        return Lists(places.row_splits, self.elements.at(places.values))

    def at(self, rows: Tensor) -> "Lists":
        return self.spans(tf.gather(self.splits, rows), tf.gather(self.splits, rows + 1))

    def count(self, mask: Tensor) -> Tensor:
        """For each row, how many of its elements are in the mask."""
        totals = tf.gather(tf.concat([int64([0]), tf.cumsum(int64(mask))], 0), self.splits)
        return totals[1:] - totals[:-1]


@dataclass(frozen=True)
class Context:
    """The call that a kernel computes."""

    name: str
    type: SqlType
    rows: Tensor
    zone_name: str

    @property
    def zone(self) -> ZoneTable:
        return engine_zone(self.zone_name)

    def result(self, data: Any, *, null: Tensor | None = None, failed: Tensor | None = None) -> Value:
        return Value(self.type, data, tf.fill([self.rows], False) if null is None else null, failed)


def either(*masks: Tensor | None) -> Tensor | None:
    """None stands for a mask that is false in every row."""
    present = [mask for mask in masks if mask is not None]
    return functools.reduce(operator.or_, present) if present else None


def within(mask: Tensor | None, condition: Tensor) -> Tensor | None:
    return None if mask is None else mask & condition


def float64(value: Any) -> Tensor:
    return tf.cast(value, tf.float64) if tf.is_tensor(value) else tf.constant(value, tf.float64)


def constant(kind: SqlType, value: Any, rows: Tensor) -> Value:
    return sealed(_listed(kind, [value]).at(tf.zeros([rows], tf.int64)))


def hidden(floats: Tensor) -> Tensor:
    """Keeps TensorFlow's optimiser from regrouping sums and products across these, which changes their rounding."""
    return tf.raw_ops.EnsureShape(input=floats, shape=[None])


def sealed(value: Value) -> Value:
    """A finished value: its floats are rounded to their type, and hidden."""
    if value.kind != "float":
        return value
    data = tf.cast(tf.cast(value.data, tf.float32), tf.float64) if value.type.name == "FLOAT" else value.data
    return replace(value, data=hidden(data))


def stacked(values: list[Value]) -> Value:
    """The rows of each value in turn."""
    null = tf.concat([value.null for value in values], 0)
    if not values[0].type.element:
        return Value(values[0].type, tf.concat([value.data for value in values], 0), null)
    splits = tf.cumsum(tf.concat([int64([0]), *(value.data.lengths for value in values)], 0))
    return Value(values[0].type, Lists(splits, stacked([value.data.elements for value in values])), null)


def chosen(condition: Tensor, first: Value, second: Value) -> Value:
    """Each row from `first` if the condition holds, and else from `second`. So are the failures."""
    failed = either(within(first.failed, condition), within(second.failed, ~condition))
    if first.type.element:
        count = tf.size(condition, tf.int64)
        return replace(stacked([first, second]).at(tf.range(count) + count * int64(~condition)), failed=failed)
    data = tf.where(condition if first.data.shape.rank == 1 else condition[:, None], first.data, second.data)
    return Value(first.type, data, tf.where(condition, first.null, second.null), failed)


def _listed(kind: SqlType, values: list[Any]) -> Value:
    """A value with a row for each of Python's."""
    null = tf.constant([value is None for value in values], tf.bool)
    if kind.element:
        lists = [value or [] for value in values]
        elements = _listed(kind.element, [element for found in lists for element in found])
        return Value(kind, Lists(int64(np.cumsum([0, *map(len, lists)])), elements), null)
    plain: list[Any] = [_BLANKS.get(kind.kind, 0) if value is None else value for value in values]
    if kind.kind == "decimal":
        return Value(kind, tf.reshape(int64([limbs.of(value) for value in plain]), [-1, limbs.COUNT]), null)
    if kind.kind == "interval":
        return Value(kind, tf.reshape(int64(plain), [-1, 3]), null)
    plain = [value * DAY for value in plain] if kind.kind == "date" else plain
    return Value(kind, tf.constant(plain, _DTYPES.get(kind.kind, tf.int64)), null)


# Calls a function's kernel, and applies SQL's rules for nulls and failures around it.


def applied(function: Function, context: Context, arguments: list[Any]) -> Value:
    module, _, name = function.kernel.partition(".")
    result = getattr(importlib.import_module(f"{__package__}.{module}"), name)(context, *arguments)
    if not isinstance(result, Value):
        result = context.result(result)
    values = [argument for argument in arguments if isinstance(argument, Value)]
    null, failed = result.null, result.failed
    if function.mode == "strict":
        null = either(null, *(value.null for value in values))
    if function.mode != "lazy":
        failed = either(within(failed, ~null), *(value.failed for value in values))
    return sealed(context.result(result.data, null=null, failed=failed))
