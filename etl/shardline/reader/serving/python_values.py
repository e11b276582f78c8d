"""Reads a column as callers have it: as a list, an array, a series or a tensor."""

import math
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from shardline.errors import UsageError
from shardline.formats.values import NULL_INT, NULLS, TIMES, UNICODE_FORM, exact_value
from shardline.reader.serving.columns import RequestColumn, Values


def read_column(column: RequestColumn, values: Any) -> Values:
    if isinstance(values, tf.SparseTensor):
        values = tf.RaggedTensor.from_sparse(values)
    if tf.is_tensor(values):
        if not tf.executing_eagerly() or _needs_no_parsing(column, values):
            return column.from_graph_form(values)
        values = values.to_list() if isinstance(values, tf.RaggedTensor) else values.numpy()
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
        raise UsageError(f"Column {column.name!r} is {values!r}. Give a list with a value for each row.")
    dtype = {"string": "object", "float32": "float64"}.get(column.dtype, column.dtype)
    if _is_plain_array(column, values):
        data = tf.constant(np.asarray(values, dtype))
        return column.values(tf.RaggedTensor.from_tensor(tf.reshape(data, [len(data), -1])) if column.shape else data)
    rows = [_checked_row(column, index, value) for index, value in enumerate(values)]
    flat = np.array([item for row in rows for item in row or []], dtype)
    data = tf.constant(flat, tf.string if column.dtype == "string" else None)
    if not column.is_list:
        return column.values(data)
    lengths = np.array([len(row or []) for row in rows], np.int64)
    null = tf.constant([row is None for row in rows], tf.bool)
    return column.values(tf.RaggedTensor.from_row_lengths(data, lengths, validate=False), null)


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas need not be installed


def _needs_no_parsing(column: RequestColumn, tensor: Any) -> bool:
    """Whether a tensor holds floats or times in the graph's form, which plain numbers would not be taken for."""
    if tensor.shape.rank != column.spec.shape.rank or not column.spec.shape[1:].is_compatible_with(tensor.shape[1:]):
        return False
    if column.element in TIMES:
        return tensor.dtype.is_integer
    return tensor.dtype == tf.float32 and column.dtype.startswith("float") and column.settings.get("role") != "label"


def _is_plain_array(column: RequestColumn, values: Any) -> bool:
    """Whether NumPy holds the values as the column's type does, so that no row need be looked at."""
    kinds = {"int": "ib", "bool": "b", "float": "fiub", "double": "fiub"}.get(column.element, "")
    dtype = getattr(values, "dtype", None)
    if not isinstance(dtype, np.dtype) or dtype.kind not in kinds or column.is_ragged or column.text_map:
        return False
    return len(values) > 0 and list(np.shape(values)[1:]) == column.shape


def _checked_row(column: RequestColumn, index: int, value: Any) -> list[Any] | None:
    try:
        return _row(column, value)
    except (ValueError, TypeError, OverflowError, KeyError):
        shape = f" of shape {column.shape}" if column.shape else ""
        raise UsageError(
            f"Column {column.name!r}, row {index}: {value!r:.80} is not a valid {column.type}{shape}. "
            "Correct it, or pass None."
        ) from None


def _row(column: RequestColumn, value: Any) -> list[Any] | None:
    """A row's elements, or None for a null list."""
    if not column.is_list:
        return [_element(column, value)]
    if is_missing(value):
        return None
    if isinstance(value, str | bytes):
        raise TypeError(value)
    items = list(np.array(value, object).reshape(-1) if len(column.shape) > 1 else value)
    if column.shape and len(items) != math.prod(column.shape):
        raise ValueError(value)
    return [_element(column, item) for item in items]


def _element(column: RequestColumn, value: Any) -> Any:
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes) and column.element not in ("bytes", "image"):
        value = value.decode()
    if column.trim and isinstance(value, str) and column.element != "bytes":
        value = value.strip()
    if is_missing(value) or (isinstance(value, str) and not value):
        return NULLS[column.dtype]
    if column.text_map and (text := unicodedata.normalize(UNICODE_FORM, str(value))) in column.text_map:
        return column.text_map[text]
    if column.dtype != "string":
        if column.dtype == "int64" and value == NULL_INT:
            return NULL_INT
        exact: Any = exact_value(value, column.element, column.timezone, column.settings.get("format", []))
    elif isinstance(value, bytes):
        exact = value
    elif column.element == "image" or not isinstance(value, str | int):
        raise TypeError(value)
    else:
        exact = str(exact_value(str(value), column.element, column.timezone)).encode()
    return column.value_map.get(exact, exact)
