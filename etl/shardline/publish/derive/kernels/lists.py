"""Functions on lists, which count from 1."""

import math
from dataclasses import replace

import tensorflow as tf

from shardline.publish.derive.kernels import limbs
from shardline.publish.derive.kernels.base import Context, Lists, Value, applied, constant, float64, stacked
from shardline.publish.derive.kernels.floats import quotient
from shardline.publish.derive.kernels.logic import same
from shardline.publish.derive.subset import element_cast, resolve
from shardline.reader.serving.ops.tensors import Tensor, int64


def make(context: Context, *values: Value) -> Lists:
    return _interleaved(context, [Lists(tf.range(context.rows + 1), value) for value in values])


def concat(context: Context, *values: Value) -> Lists:
    """A null list counts as empty."""
    parts = [v.data.spans(v.data.starts, v.data.starts + v.data.lengths * int64(~v.null)) for v in values]
    return _interleaved(context, parts)


def cast(context: Context, value: Value) -> Value:
    assert context.type.element
    elements = value.data.elements
    inner = Context("cast", context.type.element, tf.size(elements.null, tf.int64), context.zone_name)
    result = applied(resolve(element_cast(elements.type, inner.type))[0], inner, [elements])
    failed = None if result.failed is None else value.data.count(result.failed) > 0
    return context.result(Lists(value.data.splits, replace(result, failed=None)), failed=failed)


def length(context: Context, value: Value) -> Tensor:
    return value.data.lengths


def element(context: Context, value: Value, place: Value) -> Value:
    return _element(value.data, tf.where(place.data < 0, value.data.lengths + place.data, place.data - 1))


def end(context: Context, value: Value) -> Value:
    lengths = value.data.lengths
    return _element(value.data, tf.zeros_like(lengths) if context.name == "list_first" else lengths - 1)


def sliced(context: Context, value: Value, first: Value, last: Value) -> Lists:
    start, stop = slice_bounds(value.data.lengths, first.data, last.data)
    return value.data.spans(value.data.starts + start, value.data.starts + stop)


def slice_bounds(lengths: Tensor, first: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """The places from 0 at which `[first:last]` starts and stops."""
    start, stop = tf.where(first < 0, lengths + first, first - 1), tf.where(last < 0, lengths + last + 1, last)
    return tf.minimum(tf.maximum(start, 0), lengths), tf.minimum(tf.maximum(stop, 0), lengths)


def reverse(context: Context, value: Value) -> Lists:
    splits = value.data.splits
    return Lists(splits, value.data.elements.at(tf.ragged.range(splits[1:] - 1, splits[:-1] - 1, int64(-1)).values))


def contains(context: Context, value: Value, wanted: Value) -> Value:
    """An empty list is known to hold nothing, not even a null."""
    return context.result(_holds(value.data, wanted), null=value.null | (wanted.null & (value.data.lengths > 0)))


def position(context: Context, value: Value, wanted: Value) -> Value:
    lists, rows = value.data, value.data.rows
    hits = tf.where(same(lists.elements, wanted.at(rows)), rows, int64(-1))
    first = tf.math.unsorted_segment_min(tf.ragged.range(lists.lengths).values, hits, context.rows)
    missing = first >= lists.lengths
    return context.result(tf.where(missing, int64(0), first) + 1, null=value.null | missing)


def overlap(context: Context, value: Value, others: Value) -> Tensor:
    wanted = others.data.elements
    held = _holds(value.data.at(others.data.rows), wanted)
    if context.name == "list_has_any":
        return others.data.count(held & ~wanted.null) > 0
    return tf.equal(others.data.count(~held & ~wanted.null), 0)


def count(context: Context, value: Value) -> Tensor:
    lists, counted = value.data, ~value.data.elements.null
    if context.name == "list_unique":
        earlier = lists.spans(tf.gather(lists.splits, lists.rows), tf.range(lists.splits[-1]))
        counted &= ~_holds(earlier, lists.elements)
    return lists.count(counted)


def aggregate(context: Context, value: Value) -> Value:
    """Over the elements that are not null, and null without any."""
    lists, elements = value.data, value.data.elements
    present = lists.count(~elements.null)
    rows = tf.where(elements.null, int64(-1), lists.rows)
    if context.name in ("list_min", "list_max"):
        data = _extreme(context, elements, rows)
    elif elements.kind == "float":
        data = tf.math.unsorted_segment_sum(elements.data, rows, context.rows)
    else:
        data = limbs.carried(tf.math.unsorted_segment_sum(limbs.from_ints(elements.data), rows, context.rows))
    if context.name == "list_avg":
        data = quotient(data if elements.kind == "float" else limbs.to_floats(data), float64(present))
    return context.result(data, null=tf.equal(present, 0))


def joined(context: Context, value: Value, separator: str) -> Value:
    lists, present = value.data, ~value.data.elements.null
    # Given a separator, TensorFlow would leave it out after empty words at the start.
    words = tf.strings.join([separator, lists.elements.data])
    whole = tf.strings.unsorted_segment_join(words[present], lists.rows[present], context.rows)
    size = len(separator.encode())
    data = tf.strings.substr(tf.where(tf.equal(whole, ""), separator, whole), size, -1)
    return context.result(data, null=tf.equal(lists.count(present), 0))


def _extreme(context: Context, elements: Value, rows: Tensor) -> Tensor:
    """By the order of the values' places, since TensorFlow's own minimum of floats stops short of infinity."""
    data = elements.data
    reduce = tf.math.unsorted_segment_min if context.name == "list_min" else tf.math.unsorted_segment_max
    if elements.kind == "int":
        return reduce(data, rows, context.rows)
    nan = tf.math.is_nan(data)
    ordered = tf.concat([tf.sort(data[~nan]), float64([math.nan])], 0)
    ranks = tf.searchsorted(ordered[:-1], tf.where(nan, float64(0), data))
    best = reduce(tf.where(nan, tf.size(ordered) - 1, ranks), rows, context.rows)
    return tf.gather(ordered, tf.clip_by_value(best, 0, tf.size(ordered) - 1))


def _element(lists: Lists, places: Tensor) -> Value:
    """The element of each list at a place from 0, or null if it has none there."""
    padded = stacked([lists.elements, constant(lists.elements.type, None, int64(1))])
    return padded.at(tf.where((places >= 0) & (places < lists.lengths), lists.starts + places, lists.splits[-1]))


def _holds(lists: Lists, wanted: Value) -> Tensor:
    return lists.count(same(lists.elements, wanted.at(lists.rows))) > 0


def _interleaved(context: Context, parts: list[Lists]) -> Lists:
    """For each row, its lists end to end."""
    assert context.type.element
    whole = stacked([context.result(part) for part in parts]).data
    by_row = whole.at(tf.reshape(tf.transpose(tf.reshape(tf.range(len(parts) * context.rows), [len(parts), -1])), [-1]))
    return Lists(by_row.splits[:: len(parts)], by_row.elements)
