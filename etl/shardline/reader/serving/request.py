"""`Release.transform`: from the columns or rows that a caller has to features."""

import math
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from shardline.errors import UsageError
from shardline.formats.manifest import TARGETS
from shardline.formats.values import NULL_INT, NULLS, TIMES, UNICODE_FORM, exact_value
from shardline.reader.core.options import Lists, Names
from shardline.reader.image.steps import Steps, fixed_form
from shardline.reader.serving.columns import RequestColumn, Values
from shardline.reader.serving.ops.tensors import Tensor, mapped
from shardline.reader.serving.transform import ServingTransform
from shardline.reader.tf.batching import TensorFormat

# Reads a column as callers have it: as a list, an array, a series or a tensor.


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
        data = mapped(tf.constant(np.asarray(values, dtype)), column.value_map)
        return column.values(tf.RaggedTensor.from_tensor(tf.reshape(data, [len(data), -1])) if column.shape else data)
    rows = [_checked_row(column, index, value) for index, value in enumerate(values)]
    flat = np.array([item for row in rows for item in row or []], dtype)
    data = tf.constant(flat, tf.string if column.dtype == "string" else None)
    if not column.is_list:
        return column.values(data)
    lengths = np.array([len(row or []) for row in rows], np.int64)
    null = tf.constant([row is None for row in rows], tf.bool)
    return column.values(tf.RaggedTensor.from_row_lengths(data, lengths, validate=False), null)


def _is_missing(value: Any) -> bool:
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
    if not isinstance(dtype, np.dtype) or dtype.kind not in kinds or column.is_ragged:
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
    if _is_missing(value) or (isinstance(value, str) and value.strip() in ("", *column.null_values)):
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
    if _is_missing(value) or (isinstance(value, str) and not value):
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


Raw = Mapping[str, Any] | Sequence[Mapping[str, Any]]


@tf.autograph.experimental.do_not_convert
def transform_request(
    transform: ServingTransform, raw: Raw, columns: Names | None, lists: Lists, images: Steps | None
) -> dict[str, Any]:
    given = _by_column(raw)
    if columns is None:
        columns = [
            name
            for name, feature in transform.outputs.items()
            if feature.role == "feature"
            or (feature.role in TARGETS and all(_has_values(given.get(need)) for need in transform.needs([name])))
        ]
    form = TensorFormat(transform.outputs, columns, None, lists, fixed_form(images))
    groups = {} if hasattr(raw, "keys") else _by_lacking_columns(transform, raw, given)
    if len(groups) < 2:
        return form(_outputs(transform, given, form.features))
    parts = []
    for lacking, rows in groups.items():
        some = {name: [values[row] for row in rows] for name, values in given.items() if name not in lacking}
        try:
            parts.append(_outputs(transform, some, form.features))
        except UsageError as error:
            raise UsageError(f"Among the rows that lack {', '.join(lacking) or 'no derived column'}: {error}") from None
    order = tf.argsort([row for rows in groups.values() for row in rows])
    return form({name: tf.gather(tf.concat([part[name] for part in parts], 0), order) for name in form.features})


def _outputs(transform: ServingTransform, given: Mapping[str, Any], features: Iterable[str]) -> dict[str, Tensor]:
    needed = transform.needs(features)
    given = {name: values for name, values in given.items() if transform.measured.get(name) not in given}
    sources = transform.sources(needed, given) or [name for name in given if name in transform.columns][:1]
    if missing := [name for name in sources if name not in given]:
        raise UsageError(
            f"The raw values lack {', '.join(map(repr, missing))}. Give each column, with None for a null."
            + "".join(_why_not_derived(transform, name) for name in missing)
        )
    if not sources:
        raise UsageError("The raw values have none of the dataset's columns. Give one, with a value for each row.")
    values: dict[str, Values] = {name: read_column(transform.columns[name], given[name]) for name in sources}
    counts = {name: found.null.shape[0] for name, found in values.items() if found.null.shape[0] is not None}
    if len(set(counts.values())) > 1:
        raise UsageError(f"The columns have different numbers of rows: {counts}. Give a value for each row.")
    return transform.apply(values, features)


def _why_not_derived(transform: ServingTransform, name: str) -> str:
    if lookup := transform.columns[name].settings.get("lookup"):
        return f" {name!r} takes the looked-up value, since the lookup {lookup} has no `embed`."
    if "expr" not in transform.columns[name].settings:
        return ""
    if part := transform.derivation.given.get(name):
        return f" {name!r} takes the derived value, since its `expr` uses {part}."
    return f" {name!r} takes the derived value, until a run with --refit has put its `expr` in the graph."


def _by_column(raw: Any) -> dict[str, Any]:
    if hasattr(raw, "keys"):
        return dict(raw)
    if not isinstance(raw, Sequence) or not all(isinstance(row, Mapping) for row in raw):
        raise UsageError("Give the raw values as a dict of columns, a DataFrame, or a list with a dict for each row.")
    return {name: [row.get(name) for row in raw] for name in {name for row in raw for name in row}}


def _by_lacking_columns(
    transform: ServingTransform, rows: Any, given: Mapping[str, Any]
) -> dict[tuple[str, ...], list[int]]:
    """Groups the rows by the derived columns that they lack and others have, since those are computed for them."""
    derivable = [
        name
        for name in transform.computable
        if name in given and given.keys() >= set(transform.sources([name], given.keys() - {name}))
    ]
    groups: dict[tuple[str, ...], list[int]] = {}
    for index, row in enumerate(rows):
        groups.setdefault(tuple(name for name in derivable if name not in row), []).append(index)
    return groups


def _has_values(column: Any) -> bool:
    """A label's or weight's column that is all null, as in a frame of rows to score, counts as left out."""
    if tf.is_tensor(column) or not isinstance(column, Collection):
        return column is not None
    return not len(column) or not all(map(_is_missing, column))
