"""Small helpers for tensors that hold a value or a list for each row."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from shardline.formats.values import NULLS

Tensor = Any


def int64(value: Any) -> Tensor:
    """Python's ints would become 32-bit tensors."""
    return tf.cast(value, tf.int64) if tf.is_tensor(value) else tf.constant(value, tf.int64)


def null_of(dtype: tf.DType) -> Tensor:
    return tf.constant(NULLS[dtype.name], dtype)


def is_null(values: Tensor) -> Tensor:
    if values.dtype.is_floating:
        return tf.math.is_nan(values)
    return tf.equal(values, null_of(values.dtype))


def with_nulls(values: Tensor, null: Tensor) -> Tensor:
    return tf.where(null, null_of(values.dtype), values)


def elementwise(function: Callable[..., Tensor], tensor: Tensor, *arguments: Any) -> Tensor:
    """Applies a function to a tensor, or to the elements of a ragged one."""
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.with_flat_values(function(tensor.flat_values, *arguments))
    return function(tensor, *arguments)


def mapped(values: Tensor, replacements: Mapping[Any, Any]) -> Tensor:
    """The values after a column's `map`, which has few entries."""
    if not replacements:
        return values
    hits = tf.equal(values[..., None], tf.constant(list(replacements), values.dtype))
    targets = tf.constant(list(replacements.values()), values.dtype)
    return tf.where(
        tf.reduce_any(hits, axis=-1), tf.gather(targets, tf.argmax(tf.cast(hits, tf.int8), axis=-1)), values
    )


def any_in_row(mask: Tensor) -> Tensor:
    if isinstance(mask, tf.RaggedTensor):
        return tf.math.unsorted_segment_sum(int64(mask.values), mask.value_rowids(), mask.nrows()) > 0
    return tf.reduce_any(mask, axis=list(range(1, mask.shape.rank))) if mask.shape.rank > 1 else mask


def looked_up(keys: Any, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The place of each wanted number among sorted keys, and whether it is there."""
    keys = tf.constant(keys, wanted.dtype)
    places = tf.minimum(tf.searchsorted(keys, wanted), tf.size(keys) - 1)
    return places, tf.equal(tf.gather(keys, places), wanted)
