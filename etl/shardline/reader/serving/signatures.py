"""How each signature of an export takes its columns. A model server takes only plain tensors with plain names."""

import keyword
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import tensorflow as tf

from shardline.formats.values import TIMES
from shardline.reader.core.zones import zone_table
from shardline.reader.serving.columns import RequestColumn, Values
from shardline.reader.serving.ops.iso import parse_iso
from shardline.reader.serving.ops.tensors import Tensor, int64, is_null, mapped, with_nulls


@dataclass(frozen=True)
class Signature:
    specs: dict[str, tf.TensorSpec]
    read: Callable[[Mapping[str, Tensor]], dict[str, Values]]


def default_signature(columns: list[RequestColumn]) -> Signature:
    """The graph's form, with a ragged list as its elements and their `_lengths`."""
    ragged = [column.name for column in columns if column.is_ragged]
    names = _plain_names([*(column.name for column in columns), *(f"{name}_lengths" for name in ragged)])
    keys, lengths = names[: len(columns)], dict(zip(ragged, names[len(columns) :], strict=True))
    specs = {key: tf.TensorSpec([None, *c.shape], c.dtype, key) for key, c in zip(keys, columns, strict=True)}

    def read(tensors: Mapping[str, Tensor]) -> dict[str, Values]:
        raw = {column.name: tensors[key] for key, column in zip(keys, columns, strict=True)}
        raw |= {name: tf.RaggedTensor.from_row_lengths(raw[name], tensors[key]) for name, key in lengths.items()}
        return {column.name: column.from_graph_form(raw[column.name]) for column in columns}

    return Signature(specs | {key: tf.TensorSpec([None], tf.int64, key) for key in lengths.values()}, read)


def raw_signature(columns: list[RequestColumn]) -> Signature:
    """An input for each column, with times as text, and a ragged list padded with nulls."""
    named = dict(zip(_plain_names(column.name for column in columns), columns, strict=True))
    specs = {
        key: tf.TensorSpec([None, None] if column.is_ragged else [None, *column.shape], request_dtype(column), key)
        for key, column in named.items()
    }

    def read(tensors: Mapping[str, Tensor]) -> dict[str, Values]:
        return {
            column.name: from_request_form(column, _unpadded(tensors[key]) if column.is_ragged else tensors[key])
            for key, column in named.items()
        }

    return Signature(specs, read)


def request_dtype(column: RequestColumn) -> tf.DType:
    return tf.string if column.element in TIMES else tf.as_dtype(column.dtype)


def from_request_form(column: RequestColumn, tensor: Tensor) -> Values:
    """Reads the graph's form, but for times, which are ISO 8601 text."""
    if column.element not in TIMES:
        return column.from_graph_form(tensor)
    tensor = column.trimmed(tensor)
    times, valid = parse_iso(tensor, zone_table(column.timezone), as_date=column.type == "date")
    times = mapped(with_nulls(times, is_null(tensor)), column.value_map)
    for text, value in column.text_map.items():
        times, valid = tf.where(tf.equal(tensor, text), int64(value), times), valid | tf.equal(tensor, text)
    fault = f"it is not a valid {column.type}. Give ISO 8601, such as 2024-03-01T12:00:00Z, or empty text for a null."
    return column.values(column.checked(times, ~valid & ~is_null(tensor), fault))


def _unpadded(padded: Tensor) -> tf.RaggedTensor:
    behind_last = tf.equal(tf.cumsum(int64(~is_null(padded)), axis=1, reverse=True), 0)
    return tf.RaggedTensor.from_row_lengths(padded[~behind_last], tf.reduce_sum(int64(~behind_last), 1), validate=False)


def _plain_names(names: Iterable[str]) -> list[str]:
    keys: dict[str, None] = {}
    for name in names:
        key = re.sub(r"^(?![A-Za-z])", "x", re.sub(r"\W", "_", name, flags=re.ASCII))
        while key in keys or keyword.iskeyword(key):
            key += "_"
        keys[key] = None
    return list(keys)
