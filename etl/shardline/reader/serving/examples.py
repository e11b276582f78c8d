"""The signature that takes serialised `tf.train.Example`s of a request's values."""

import math
from collections.abc import Mapping

import tensorflow as tf

from shardline.reader.serving.columns import RequestColumn, Values, as_typed
from shardline.reader.serving.ops.tensors import Tensor, any_in_row, elementwise, int64, null_of
from shardline.reader.serving.signatures import Signature, from_request_form, request_dtype

_DECIMAL = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|"


def examples_signature(columns: list[RequestColumn]) -> Signature:
    def read(tensors: Mapping[str, Tensor]) -> dict[str, Values]:
        examples = tensors["examples"]
        features = {c.name: _ragged(request_dtype(c)) for c in columns if c.element != "double"}
        parsed = tf.io.parse_example(examples, features) if features else {}
        entries = _Entries(examples) if any(c.is_ragged or c.element == "double" for c in columns) else None
        values = {}
        for column in columns:
            lists = (
                _doubles(column, examples, entries) if entries and column.name not in parsed else parsed[column.name]
            )
            if entries and column.is_ragged:
                values[column.name] = Values(column.from_graph_form(lists).data, ~entries.has(column.name))
            else:
                values[column.name] = from_request_form(column, _dense(column, lists))
        return values

    return Signature({"examples": tf.TensorSpec([None], tf.string, "examples")}, read)


class _Entries:
    """Which features each example has, and of what kind, which parsing does not tell."""

    def __init__(self, examples: Tensor) -> None:
        _, [features] = _fields(examples, "Example", ["features"])
        sizes, [entries] = _fields(features[:, 0], "Features", ["feature"])
        self._entries = tf.RaggedTensor.from_tensor(entries, lengths=sizes[:, 0])
        _, [keys, values] = _fields(self._entries.values, "Features.FeatureEntry", ["key", "value"])
        self._keys = keys[:, 0]
        self._kinds, _ = _fields(values[:, 0], "Feature", ["bytes_list", "float_list", "int64_list"])

    def has(self, name: str, *, as_text: bool = False) -> Tensor:
        of_kind = self._kinds[:, 0] > 0 if as_text else tf.reduce_any(self._kinds > 0, axis=1)
        return any_in_row(self._entries.with_values(tf.equal(self._keys, name) & of_kind))


def _fields(messages: Tensor, kind: str, names: list[str]) -> tuple[Tensor, list[Tensor]]:
    """How many values each message has of each field, and those values."""
    padded = tf.concat([messages, [""]], 0)  # the operation refuses an empty batch
    sizes, values = tf.io.decode_proto(padded, f"tensorflow.{kind}", names, [tf.string] * len(names))
    return sizes[:-1], [found[:-1] for found in values]


def _ragged(dtype: tf.DType) -> tf.io.RaggedFeature:
    return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)


def _doubles(column: RequestColumn, examples: Tensor, entries: _Entries) -> tf.RaggedTensor:
    """An Example's floats have 32 bits, so a double may come as text too."""
    as_text = entries.has(column.name, as_text=True)
    texts, floats = (
        tf.io.parse_example(tf.where(chosen, examples, ""), {column.name: _ragged(dtype)})[column.name]
        for chosen, dtype in ((as_text, tf.string), (~as_text, tf.float32))
    )
    bad = any_in_row(~tf.strings.regex_full_match(texts, _DECIMAL))
    texts = column.checked(texts, bad, "it is not a valid double. Give a float, or a decimal number as text.")
    numbers = elementwise(
        lambda text: tf.strings.to_number(tf.where(tf.equal(text, ""), "nan", text), tf.float64), texts
    )
    return tf.concat([numbers, elementwise(as_typed, floats)], axis=1)


def _dense(column: RequestColumn, lists: tf.RaggedTensor) -> Tensor:
    size, lengths = math.prod(column.shape), lists.row_lengths()
    fault = f"give {size} value{'s' * (size > 1)}, or leave the feature out for a null."
    lists = column.checked(lists, (lengths > 0) & tf.not_equal(lengths, int64(size)), fault)
    return tf.reshape(lists.to_tensor(null_of(lists.dtype), shape=[None, size]), [-1, *column.shape])
