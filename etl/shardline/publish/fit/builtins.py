"""The built-in transforms, as TensorFlow operations on constants from a recipe."""

import base64
import math
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import tensorflow as tf
import tensorflow_transform as tft

from shardline.formats.transform import Recipe, Scale
from shardline.formats.values import NULLS
from shardline.spec import Column, Spec

Tensor = Any


class BuiltinTransforms:
    def __init__(self, spec: Spec, recipe: Recipe, tokens: Mapping[str, list[str]], folder: Path) -> None:
        self._spec = spec
        self._recipe = recipe
        self._prefixes = {name: f"{index}:" for index, name in enumerate(sorted(spec.vocabularies))}
        self._ids = folder / "shardline_ids"
        # One table serves all vocabularies, since TFT's time grows steeply with the number of tables.
        # Its keys are base64, so that a token may hold a tab or a line break.
        with self._ids.open("wb") as file:
            file.write(b"-\t-1\n")  # an empty table cannot be loaded
            for name, prefix in self._prefixes.items():
                for number, token in enumerate(tokens[name], recipe.vocabularies[name].reserved):
                    for form in (token,) if token.isascii() else _forms(token):
                        file.write(b"%s%s\t%d\n" % (prefix.encode(), base64.urlsafe_b64encode(form.encode()), number))

    def cleaned(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The raw inputs after `max_length`, `map` and `fill`. The first two change no staged value."""
        cleaned = {}
        for name, tensor in inputs.items():
            column = self._spec.columns[name]
            if column.max_length:
                tensor = tensor[:, : column.max_length]
            cleaned[name] = _each(tensor, _cleaned, column, self._spec.zone)
        return cleaned

    def features(self, cleaned: Mapping[str, Tensor]) -> dict[str, Tensor]:
        table = self._table() if self._prefixes else None
        return {name: _each(cleaned[name], self._feature, name, table) for name in self._spec.written_columns}

    def _table(self) -> Any:
        def make() -> Any:
            lines = tf.lookup.TextFileInitializer(str(self._ids), tf.string, 0, tf.int64, 1)
            return tf.lookup.StaticHashTable(lines, default_value=-1)

        return tft.make_and_track_object(make, "shardline_ids")

    def _feature(self, values: Tensor, name: str, table: Any) -> Tensor:
        column = self._spec.columns[name]
        null = is_null(values)
        match column.transform:
            case "keep":
                return values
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
                unseen = 1 + tf.strings.to_hash_bucket_fast(text, column.reserved_ids - 1)
                ids = tf.where(ids < 0, unseen, ids)
            case _:
                return _scaled(values, null, column.transform, self._recipe.scales[name])
        return tf.ensure_shape(tf.where(null, tf.constant(0, tf.int64), ids), values.shape)


def is_null(values: Tensor) -> Tensor:
    if values.dtype == tf.float32:
        return tf.math.is_nan(values)
    return tf.equal(values, tf.constant(NULLS[values.dtype.name], values.dtype))


def without_null_ints(tensor: Tensor) -> Tensor:
    """Turns null ints into 0 for a user's function, whose analyzers would take the marker for a huge number."""
    if tensor.dtype != tf.int64:
        return tensor
    return _each(tensor, lambda values: tf.where(is_null(values), tf.constant(0, tf.int64), values))


def _each(tensor: Tensor, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.with_flat_values(function(tensor.flat_values, *arguments))
    return function(tensor, *arguments)


def _cleaned(values: Tensor, column: Column, zone: ZoneInfo) -> Tensor:
    if served := column.served_map(zone):
        null = NULLS[column.raw_dtype]
        targets = tf.constant([null if value is None else value for value in served.values()], values.dtype)
        hits = tf.equal(values[..., None], tf.constant(list(served), values.dtype))
        mapped = tf.gather(targets, tf.argmax(tf.cast(hits, tf.int8), axis=-1))
        values = tf.where(tf.reduce_any(hits, axis=-1), mapped, values)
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
    return tf.cast((x - number(origin)) / number(unit or 1.0), tf.float32)


def _text(values: Tensor) -> Tensor:
    return values if values.dtype == tf.string else tf.strings.as_string(values)


def _forms(token: str) -> list[str]:
    """A token in its composed and decomposed forms. TensorFlow cannot compose, so the table knows both."""
    return list(dict.fromkeys([token, unicodedata.normalize("NFD", token)]))
