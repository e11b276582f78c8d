"""Raw values, as callers have them, in the form that the graph takes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from shardline.errors import UsageError
from shardline.formats.values import NULL_INT, NULLS, element_of, graph_value


@dataclass(frozen=True)
class RawInput:
    """One input of the graph. `settings` are its column's keys in the spec."""

    name: str
    type: str
    dtype: str
    shape: list[int | None]
    settings: Mapping[str, Any]
    timezone: str

    @property
    def spec(self) -> tf.TypeSpec:
        kind = tf.RaggedTensorSpec if None in self.shape else tf.TensorSpec
        return kind([None, *self.shape], tf.as_dtype(self.dtype))

    def nulls(self, rows: tf.Tensor) -> Any:
        if None in self.shape:
            return tf.RaggedTensor.from_row_splits(
                tf.zeros([0], self.dtype), tf.zeros([rows + 1], tf.int64), validate=False
            )
        return tf.fill([rows, *self.shape], tf.constant(NULLS[self.dtype], self.dtype))

    def tensor(self, values: Any) -> Any:
        if isinstance(values, tf.SparseTensor):
            values = tf.RaggedTensor.from_sparse(values)
        if tf.is_tensor(values):
            if not tf.executing_eagerly():
                return self._symbolic(values)
            values = values.to_list() if isinstance(values, tf.RaggedTensor) else values.numpy()
        if (
            isinstance(values, str | bytes | Mapping)
            or not isinstance(values, Iterable)
            or getattr(values, "ndim", 1) == 0
        ):
            raise UsageError(f"Column {self.name!r} is {values!r}. Give a list with a value for each row.")
        if isinstance(dtype := getattr(values, "dtype", None), np.dtype) and self._is_ready(
            dtype, np.shape(np.asarray(values))
        ):
            return tf.constant(np.asarray(values, self.dtype))
        rows = []
        for index, value in enumerate(values):
            try:
                rows.append(self._row(value))
            except (ValueError, TypeError, OverflowError, KeyError):
                shape = f" of shape {self.shape}" if self.shape and None not in self.shape else ""
                raise UsageError(
                    f"Column {self.name!r}, row {index}: {value!r:.80} is not a valid {self.type}{shape}. "
                    "Correct it, or pass None."
                ) from None
        flat = np.array([item for row in rows for item in row], object if self.dtype == "string" else self.dtype)
        if None in self.shape:
            lengths = np.array([len(row) for row in rows], np.int64)
            return tf.RaggedTensor.from_row_lengths(tf.constant(flat, self.dtype), lengths, validate=False)
        return tf.constant(flat.reshape(len(rows), *self.shape), self.dtype)

    def _is_ready(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bool:
        kinds = {"int64": "ib", "float32": "fiub"}.get(self.dtype, "")
        return dtype.kind in kinds and list(shape[1:]) == self.shape and not self.settings.get("map")

    def _symbolic(self, values: Any) -> Any:
        if (values.dtype == tf.string) != (self.dtype == "string"):
            raise UsageError(f"Column {self.name!r} is {values.dtype.name}. Inside a graph, give it as {self.dtype}.")
        if None in self.shape:
            ragged = values if isinstance(values, tf.RaggedTensor) else tf.RaggedTensor.from_tensor(values)
            return ragged.with_flat_values(self._cast(ragged.flat_values)).with_row_splits_dtype(tf.int64)
        return self._cast(values)

    def _cast(self, values: tf.Tensor) -> tf.Tensor:
        if self.dtype == "int64" and values.dtype.is_floating:
            return tf.where(tf.math.is_nan(values), tf.constant(NULL_INT, tf.int64), tf.cast(values, tf.int64))
        return tf.cast(values, self.dtype)

    def _row(self, value: Any) -> list[Any]:
        if not self.shape:
            return [self._element(value)]
        size = math.prod(filter(None, self.shape))
        if _is_null(value):
            return [] if None in self.shape else [NULLS[self.dtype]] * size
        if isinstance(value, str | bytes):
            raise TypeError(value)
        items = list(value if len(self.shape) == 1 else np.array(value, object).reshape(-1))
        if None not in self.shape and len(items) != size:
            raise ValueError(value)
        return [self._element(item) for item in items]

    def _element(self, value: Any) -> Any:
        element = element_of(self.type)
        if isinstance(value, np.datetime64):
            value = value.astype("datetime64[us]")
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, bytes) and element not in ("bytes", "image"):
            value = value.decode()
        # The graph maps only a feature's values, and only those that are of the column's own type.
        if self.settings.get("role") == "label" or (isinstance(value, str) and self.dtype != "string"):
            value = self.settings.get("map", {}).get(str(value), value)
        if _is_null(value) or (isinstance(value, str) and not value):
            return NULLS[self.dtype]
        if self.dtype != "string":
            if element == "bool" and value == NULL_INT:
                return NULL_INT
            return graph_value(value, element, self.timezone, self.settings.get("format", []))
        if isinstance(value, bytes):
            return value
        if element == "image" or not isinstance(value, str | int):
            raise TypeError(value)
        return str(graph_value(str(value), element, self.timezone)).encode()


def _is_null(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas need not be installed
