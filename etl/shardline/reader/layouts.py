"""The two layouts: how records become rows in memory, and how a batch of those becomes features."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from shardline.manifest import Feature, Manifest
from shardline.reader.framing import Records
from shardline.reader.numbers import Decoder, are_numbers
from shardline.reader.rows import Rows


class Layout(Protocol):
    held: Mapping[str, Feature]
    """The columns of its rows in memory."""

    def rows(self, records: Records) -> Rows: ...

    def features(self, batch: dict[str, Any]) -> dict[str, Any]: ...


def layout_for(manifest: Manifest, features: Mapping[str, Feature]) -> Layout:
    """For reading some of a release's features."""
    if manifest.layout == "packed":
        return Packed(features)
    return NumberExamples(manifest.features, features) if are_numbers(manifest.features) else Examples(features)


class Examples:
    """Rows stay serialised until they are batched, and TensorFlow parses batches in parallel."""

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self.held: Mapping[str, Feature] = {"record": Feature("string", [], "feature")}
        self._specs = {
            name: tf.io.RaggedFeature(tf.as_dtype(feature.dtype), row_splits_dtype=tf.int64)
            if feature.ragged
            else tf.io.FixedLenFeature(feature.shape, tf.as_dtype(feature.dtype))
            for name, feature in features.items()
        }

    def rows(self, records: Records) -> Rows:
        return Rows(len(records.starts), {"record": np.array(records.split(), object)}, {})

    def features(self, batch: dict[str, Any]) -> dict[str, Any]:
        return tf.io.parse_example(batch["record"], self._specs)


class NumberExamples:
    """Rows of numbers alone are decoded as they are read."""

    def __init__(self, stored: Mapping[str, Feature], features: Mapping[str, Feature]) -> None:
        self.held = features
        self._decoder = Decoder(stored, features)
        self._parser = Examples(features)

    def rows(self, records: Records) -> Rows:
        return Rows(len(records.starts), self._decoder.columns(records) or self._parsed(records), {})

    def features(self, batch: dict[str, Any]) -> dict[str, Any]:
        return batch

    def _parsed(self, records: Records) -> dict[str, NDArray[Any]]:
        try:
            parsed = self._parser.features(self._parser.rows(records).values)
        except tf.errors.InvalidArgumentError:
            raise ValueError("a record does not hold the manifest's features") from None
        return {name: tensor.numpy() for name, tensor in parsed.items()}


class Packed:
    """Records hold raw columns, which NumPy views in place. Ints keep their stored width until they are batched."""

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self.held = features
        self._columns = [
            (name, feature.dtype, feature.ragged, math.prod(filter(None, feature.shape)), feature.shape)
            for name, feature in features.items()
        ]

    def rows(self, records: Records) -> Rows:
        return Rows.join([self._unpack(record) for record in records.split()])

    def features(self, batch: dict[str, Any]) -> dict[str, Any]:
        return batch

    def _unpack(self, record: bytes) -> Rows:
        entries = tf.train.Example.FromString(record).features.feature
        [rows] = entries["__rows"].int64_list.value
        values, lengths = {}, {}
        for name, dtype, ragged, size, shape in self._columns:
            stored, count = entries[name].bytes_list.value, rows * size
            if ragged:
                lengths[name] = _ints(stored[0], rows)
                count = int(lengths[name].sum())
            if dtype == "string":
                flat = np.array(stored[int(ragged) :], object)
            else:
                flat = _ints(stored[-1], count) if dtype == "int64" else np.frombuffer(stored[-1], "<f4")
            if len(flat) != count:
                raise ValueError(f"{name!r} has {len(flat)} values in place of {count}")
            values[name] = flat.reshape(rows, *shape) if shape and not ragged else flat
        return Rows.of(rows, values, lengths)


_WIDTHS = {width: np.dtype(f"<i{width}") for width in (1, 2, 4, 8)}


def _ints(data: bytes, count: int) -> NDArray[Any]:
    return np.frombuffer(data, _WIDTHS[len(data) // count if count else 1])
