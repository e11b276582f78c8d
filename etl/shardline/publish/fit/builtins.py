"""The built-in transforms, as TensorFlow operations on constants from a recipe."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_transform as tft

from shardline.columns.words import letter_tables
from shardline.formats.transform import Scale
from shardline.formats.values import NULLS
from shardline.publish import id_table
from shardline.publish.fit.columns import GraphColumn
from shardline.reader.serving.ops.tensors import Tensor, elementwise, is_null, mapped, unseen_ids
from shardline.reader.serving.ops.unicode import code_points, encoded, replaced

# `tokenize: words` in the graph.

_ASCII = 128


def words_of(text: Tensor, part: slice) -> tf.RaggedTensor:
    points = code_points(text)
    # Most text is mostly ASCII, for which a plain table spares the two searches.
    others = tf.where(points.values >= _ASCII)
    spaced = tf.gather(_spaced(tf.range(_ASCII)), tf.minimum(points.values, _ASCII - 1))
    spaced = tf.tensor_scatter_nd_update(spaced, others, _spaced(tf.gather_nd(points.values, others)))
    split = tf.raw_ops.StringSplitV2(input=encoded(points.with_values(spaced)), sep="")
    words = tf.RaggedTensor.from_value_rowids(split.values, split.indices[:, 0], points.nrows(), validate=False)
    return words if part == slice(None) else words[:, part]


def _spaced(points: Tensor) -> Tensor:
    """Letters in lower case, and a space for all else."""
    edges, lower = letter_tables()
    is_letter = tf.equal(tf.searchsorted(edges, points, side="right") % 2, 1)
    return tf.where(is_letter, replaced(points, lower), ord(" "))


class BuiltinTransforms:
    def __init__(self, columns: Mapping[str, GraphColumn], ids: Path) -> None:
        """`ids` is the file of the table of ids."""
        self._columns = {name: column for name, column in columns.items() if column.written}
        self._ids = ids

    def features(self, cleaned: Mapping[str, Tensor]) -> dict[str, Tensor]:
        table = self._table() if any(column.id_prefix for column in self._columns.values()) else None
        features = {}
        for name, column in self._columns.items():
            values = words_of(cleaned[name], column.kept) if column.tokenized else cleaned[name]
            features[name] = elementwise(self._feature, values, column, table)
        return features

    def _table(self) -> Any:
        def make() -> Any:
            lines = tf.lookup.TextFileInitializer(str(self._ids), tf.string, 0, tf.int64, 1)
            return tf.lookup.StaticHashTable(lines, default_value=-1)

        return tft.make_and_track_object(make, id_table.NAME)

    def _feature(self, values: Tensor, column: GraphColumn, table: Any) -> Tensor:
        null = is_null(values)
        match column.transform:
            case "keep":
                return tf.cast(values, tf.float32) if values.dtype == tf.float64 else values
            case "hash":
                ids = 1 + tf.strings.to_hash_bucket_fast(_text(values), column.buckets)
            case "bucketize":
                assert column.scale
                boundaries = tf.constant([*column.scale.boundaries, math.inf], tf.float64)
                flat = tf.reshape(tf.cast(values, tf.float64), [-1])
                found = tf.minimum(tf.searchsorted(boundaries, flat, side="right"), tf.size(boundaries) - 1)
                ids = 1 + tf.cast(tf.reshape(found, tf.shape(values)), tf.int64)
            case "vocabulary":
                text = _text(values)
                ids = table.lookup(tf.strings.join([column.id_prefix, tf.io.encode_base64(text, pad=True)]))
                if not column.reserved_ids:
                    return tf.ensure_shape(ids, values.shape)
                unseen = unseen_ids(text, column.reserved_ids)
                ids = tf.where(ids < 0, unseen, ids)
            case _:
                assert column.scale
                return _scaled(values, null, column.transform, column.scale)
        return tf.ensure_shape(tf.where(null, tf.constant(0, tf.int64), ids), values.shape)


def cleaned_inputs(columns: Mapping[str, GraphColumn], inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The raw inputs after `max_length`, `map` and `fill`. The first two change no staged value."""
    cleaned = {}
    for name, tensor in inputs.items():
        column = columns[name]
        if column.max_length and column.is_list:
            tensor = tensor[:, column.kept]
        cleaned[name] = elementwise(_cleaned, tensor, column)
    return cleaned


def without_null_ints(tensor: Tensor) -> Tensor:
    """Turns null ints into 0 for a user's function, whose analyzers would take the marker for a huge number."""
    if tensor.dtype != tf.int64:
        return tensor
    return elementwise(lambda values: tf.where(is_null(values), tf.constant(0, tf.int64), values), tensor)


def _cleaned(values: Tensor, column: GraphColumn) -> Tensor:
    null = NULLS[column.raw.dtype]
    values = mapped(values, {key: null if value is None else value for key, value in column.replacements})
    if column.fill is not None:
        values = tf.where(is_null(values), tf.constant(column.fill, values.dtype), values)
    return values


def _scaled(values: Tensor, null: Tensor, transform: str, scale: Scale) -> Tensor:
    """Scales in float64, where results do not depend on the size of the batch as they do in float32."""

    def number(value: float) -> Tensor:
        return tf.constant(value, tf.float64)

    x = tf.where(null, number(scale.mean), tf.cast(values, tf.float64))
    if transform == "log":
        return tf.cast(tf.sign(x) * tf.math.log1p(tf.abs(x)), tf.float32)
    origin, unit = (scale.mean, scale.std) if transform == "zscore" else (scale.min, scale.max - scale.min)
    if scale.unit == 0:
        return tf.zeros_like(x, tf.float32)
    return tf.cast((x - number(origin)) / number(unit or scale.unit or 1.0), tf.float32)


def _text(values: Tensor) -> Tensor:
    return values if values.dtype == tf.string else tf.strings.as_string(values)
