"""One SavedModel that holds a transform and the model that was trained on its features."""

import keyword
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from shardline.buckets import is_url
from shardline.errors import UsageError
from shardline.formats.values import TIMES
from shardline.reader.core.options import Lists, Names, known_names, padding
from shardline.reader.core.zones import zone_table
from shardline.reader.image.steps import Steps, fixed_form
from shardline.reader.serving.columns import RequestColumn, Values, as_typed
from shardline.reader.serving.ops.calendar import parse_iso
from shardline.reader.serving.ops.tensors import (
    Tensor,
    any_in_row,
    elementwise,
    int64,
    is_null,
    mapped,
    null_of,
    with_nulls,
)
from shardline.reader.serving.transform import ServingTransform
from shardline.reader.tf.batching import TensorFormat

# How each signature of an export takes its columns. A model server takes only plain tensors with plain names.


@dataclass(frozen=True)
class Signature:
    specs: dict[str, tf.TensorSpec]
    read: Callable[[Mapping[str, Tensor]], dict[str, Values]]


def _default_signature(columns: list[RequestColumn]) -> Signature:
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
        key: tf.TensorSpec([None, None] if column.is_ragged else [None, *column.shape], _request_dtype(column), key)
        for key, column in named.items()
    }

    def read(tensors: Mapping[str, Tensor]) -> dict[str, Values]:
        return {
            column.name: _from_request_form(column, _unpadded(tensors[key]) if column.is_ragged else tensors[key])
            for key, column in named.items()
        }

    return Signature(specs, read)


def _request_dtype(column: RequestColumn) -> tf.DType:
    return tf.string if column.element in TIMES else tf.as_dtype("float64" if column.is_wide else column.dtype)


def _from_request_form(column: RequestColumn, tensor: Tensor) -> Values:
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


# The signature that takes serialised `tf.train.Example`s of a request's values.

_DECIMAL = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|"


def examples_signature(columns: list[RequestColumn]) -> Signature:
    def read(tensors: Mapping[str, Tensor]) -> dict[str, Values]:
        examples = tensors["examples"]
        features = {c.name: _ragged(_request_dtype(c)) for c in columns if not c.is_wide}
        parsed = tf.io.parse_example(examples, features) if features else {}
        entries = _Entries(examples) if any(c.is_ragged or c.is_wide for c in columns) else None
        values = {}
        for column in columns:
            lists = (
                _doubles(column, examples, entries) if entries and column.name not in parsed else parsed[column.name]
            )
            if entries and column.is_ragged:
                values[column.name] = Values(column.from_graph_form(lists).data, ~entries.has(column.name))
            else:
                values[column.name] = _from_request_form(column, _dense(column, lists))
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
    """An Example's floats have 32 bits, so one of 64 may come as text too."""
    as_text = entries.has(column.name, as_text=True)
    texts, floats = (
        tf.io.parse_example(tf.where(chosen, examples, ""), {column.name: _ragged(dtype)})[column.name]
        for chosen, dtype in ((as_text, tf.string), (~as_text, tf.float32))
    )
    bad = any_in_row(~tf.strings.regex_full_match(texts, _DECIMAL))
    texts = column.checked(
        texts, bad, f"it is not a valid {column.element}. Give a float, or a decimal number as text."
    )
    numbers = elementwise(
        lambda text: tf.strings.to_number(tf.where(tf.equal(text, ""), "nan", text), tf.float64), texts
    )
    return tf.concat([numbers, elementwise(as_typed, floats)], axis=1)


def _dense(column: RequestColumn, lists: tf.RaggedTensor) -> Tensor:
    size, lengths = math.prod(column.shape), lists.row_lengths()
    fault = f"give {size} value{'s' * (size > 1)}, or leave the feature out for a null."
    lists = column.checked(lists, (lengths > 0) & tf.not_equal(lengths, int64(size)), fault)
    return tf.reshape(lists.to_tensor(null_of(lists.dtype), shape=[None, size]), [-1, *column.shape])


def export_model(
    transform: ServingTransform, model: Any, path: str, columns: Names | None, lists: Lists, images: Steps | None
) -> None:
    import keras

    if is_url(path):
        raise UsageError(f"{path} is not a local folder. Export to one, and copy it to the bucket.")
    if keras.backend.backend() != "tensorflow":
        raise UsageError("The transform is a TensorFlow graph. Export with KERAS_BACKEND=tensorflow.")
    if columns is None:
        inputs = getattr(model, "input", None)
        unlabelled = [name for name, feature in transform.outputs.items() if feature.role == "feature"]
        columns = list(inputs) if isinstance(inputs, Mapping) else unlabelled
    form = TensorFormat(transform.outputs, known_names(columns, transform.outputs), None, lists, fixed_form(images))
    for name in (name for name, feature in form.features.items() if feature.role == "id"):
        raise UsageError(f"{name!r} is an id, which no model takes. Leave it out, or make it a feature in the spec.")
    padded = [name for name, shape in form.lists.items() if shape == "padded"]
    needed = transform.needs(form.features)
    graph_inputs, sources = ([transform.columns[n] for n in names] for names in (needed, transform.sources(needed)))

    @tf.function(autograph=False)
    def on_features(features: dict[str, Tensor]) -> Any:
        batch = form(features)
        batch |= {name: _at_least_one(batch[name], padding(form.features[name])) for name in padded}
        try:
            return model(batch, training=False)
        except (ValueError, TypeError) as error:
            raise UsageError(
                f"The model does not take a dict of {', '.join(batch)}. Name its features in `columns`, and pass the "
                f"`lists` and `images` that training used. Keras says: {error}"
            ) from error

    def predict(values: Mapping[str, Values]) -> Any:
        outputs = transform.apply(values, form.features)
        return on_features({name: outputs[name] for name in form.features})

    def traced(signature: Signature, names: list[str]) -> Any:
        @tf.function(autograph=False)
        def serve_flat(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
            return _named(predict(signature.read(tensors)), names)

        return serve_flat.get_concrete_function(signature.specs)

    @tf.function(autograph=False)
    def serve(raw: dict[str, Any]) -> Any:
        return predict({column.name: column.from_graph_form(raw[column.name]) for column in graph_inputs})

    layers = getattr(model, "output_names", None) or []
    concrete = serve.get_concrete_function({column.name: column.spec for column in graph_inputs})
    signatures = {
        "serving_default": traced(_default_signature(graph_inputs), []),
        "serving_raw": traced(raw_signature(sources or graph_inputs), layers),
        "serving_examples": traced(examples_signature(sources or graph_inputs), layers),
    }
    # Keras's ExportArchive would make `serve` a signature too, and those take no odd names.
    module = tf.Module()
    module.transform, module.serve = transform.graph, serve
    # With the model itself, each variable is saved under Keras's wrapper, where the C++ loader does not restore it.
    module.weights, module.tables = list(concrete.variables), _tables_of(model)
    module.lookups = [table.index for table in transform.tables.values()]
    tf.saved_model.save(module, path, signatures=signatures)


def _at_least_one(lists: Tensor, filler: int | bytes) -> Tensor:
    """A lone request without a word would have no length at all, for which recurrent and pooling layers fail."""
    paddings = [[0, 0], [0, tf.maximum(1 - tf.shape(lists)[1], 0)], *[[0, 0]] * (lists.shape.rank - 2)]
    return tf.pad(lists, paddings, constant_values=tf.constant(filler, lists.dtype))


def _named(outputs: Any, names: list[str]) -> dict[str, Tensor]:
    """A dict's outputs by their keys, and others by the names of their layers, where the model has such names."""
    flat = tf.nest.flatten(outputs)
    if isinstance(outputs, Mapping):
        names = ["_".join(map(str, path)) for path in tf.__internal__.nest.yield_flat_paths(outputs)]
    if len(set(names)) != len(flat):
        names = [f"output_{index}" for index in range(len(flat))]
    return dict(zip(names, flat, strict=True))


def _tables_of(model: Any) -> list[Any]:
    """The resources of layers such as `StringLookup`."""
    parts = tf.train.TrackableView(model).descendants()
    return [part for part in parts if isinstance(part, tf.saved_model.experimental.TrackableResource)]
