"""Parses serialised Examples with TensorFlow."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from shardline.formats.manifest import Feature


class ExampleParser:
    def __init__(self, features: Mapping[str, Feature]) -> None:
        self._specs = {name: _feature_spec(feature) for name, feature in features.items()}

    def tensors(self, records: Any) -> dict[str, Any]:
        return tf.io.parse_example(records, self._specs)

    def arrays(self, records: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Parses dense features at once, for the core. Raises ValueError if a record lacks them."""
        try:
            return {name: tensor.numpy() for name, tensor in self.tensors(records).items()}
        except tf.errors.InvalidArgumentError:
            raise ValueError("a record does not hold the manifest's features") from None


def _feature_spec(feature: Feature) -> Any:
    if feature.ragged:
        return tf.io.RaggedFeature(tf.as_dtype(feature.dtype), row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature(feature.shape, tf.as_dtype(feature.dtype))
