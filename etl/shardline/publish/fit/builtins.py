"""The built-in transforms, as TensorFlow operations on constants from a recipe."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import tensorflow as tf
import tensorflow_transform as tft

from shardline.formats.transform import Recipe, Scale, Tokens
from shardline.formats.values import NULLS
from shardline.publish import id_table
from shardline.publish.fit.words import words_of
from shardline.publish.unseen_ids import unseen_ids
from shardline.reader.serving.ops.tensors import Tensor, elementwise, is_null, mapped
from shardline.spec import Column, Spec


class BuiltinTransforms:
    def __init__(self, spec: Spec, recipe: Recipe, tokens: Mapping[str, Tokens], folder: Path) -> None:
        self._spec = spec
        self._recipe = recipe
        self._prefixes = id_table.prefixes(recipe)
        self._ids = folder / id_table.NAME
        id_table.write_table(self._ids, recipe, tokens)

    def cleaned(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The raw inputs after `max_length`, `map` and `fill`. The first two change no staged value."""
        cleaned = {}
        for name, tensor in inputs.items():
            column = self._spec.columns[name]
            if column.max_length and column.is_list:
                tensor = tensor[:, column.kept]
            cleaned[name] = elementwise(_cleaned, tensor, column, self._spec.zone)
        return cleaned

    def features(self, cleaned: Mapping[str, Tensor]) -> dict[str, Tensor]:
        table = self._table() if self._prefixes else None
        features = {}
        for name, column in self._spec.written_columns.items():
            values = words_of(cleaned[name], column.kept) if column.tokenize else cleaned[name]
            features[name] = elementwise(self._feature, values, name, table)
        return features

    def _table(self) -> Any:
        def make() -> Any:
            lines = tf.lookup.TextFileInitializer(str(self._ids), tf.string, 0, tf.int64, 1)
            return tf.lookup.StaticHashTable(lines, default_value=-1)

        return tft.make_and_track_object(make, id_table.NAME)

    def _feature(self, values: Tensor, name: str, table: Any) -> Tensor:
        column = self._spec.columns[name]
        null = is_null(values)
        match column.transform:
            case "keep":
                return tf.cast(values, tf.float32) if values.dtype == tf.float64 else values
            case "hash":
                ids = 1 + tf.strings.to_hash_bucket_fast(_text(values), column.buckets)
            case "bucketize":
                boundaries = tf.constant([*self._recipe.scales[name].boundaries, math.inf], tf.float64)
                flat = tf.reshape(tf.cast(values, tf.float64), [-1])
                found = tf.minimum(tf.searchsorted(boundaries, flat, side="right"), tf.size(boundaries) - 1)
                ids = 1 + tf.cast(tf.reshape(found, tf.shape(values)), tf.int64)
            case "vocabulary":
                text = _text(values)
                prefix = self._prefixes[self._recipe.numbering[name]]
                ids = table.lookup(tf.strings.join([prefix, tf.io.encode_base64(text, pad=True)]))
                if not column.reserved_ids:
                    return tf.ensure_shape(ids, values.shape)
                unseen = unseen_ids(text, column.reserved_ids)
                ids = tf.where(ids < 0, unseen, ids)
            case _:
                return _scaled(values, null, column.transform, self._recipe.scales[name])
        return tf.ensure_shape(tf.where(null, tf.constant(0, tf.int64), ids), values.shape)


def without_null_ints(tensor: Tensor) -> Tensor:
    """Turns null ints into 0 for a user's function, whose analyzers would take the marker for a huge number."""
    if tensor.dtype != tf.int64:
        return tensor
    return elementwise(lambda values: tf.where(is_null(values), tf.constant(0, tf.int64), values), tensor)


def _cleaned(values: Tensor, column: Column, zone: ZoneInfo) -> Tensor:
    null = NULLS[column.raw_dtype]
    values = mapped(values, {key: null if value is None else value for key, value in column.served_map(zone).items()})
    if column.fill is not None:
        values = tf.where(is_null(values), tf.constant(column.raw_value(column.fill, zone), values.dtype), values)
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
