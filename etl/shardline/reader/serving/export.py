"""One SavedModel that holds a transform and the model that was trained on its features."""

import keyword
import re
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from shardline.buckets import is_url
from shardline.errors import UsageError
from shardline.reader.core.options import Lists, Names, known_names
from shardline.reader.image.batch import Steps
from shardline.reader.serving.transform import ServingTransform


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
        unlabelled = [name for name, feature in transform.outputs.items() if feature.role != "label"]
        columns = list(inputs) if isinstance(inputs, Mapping) else unlabelled
    names = known_names(columns, transform.outputs)

    @tf.function(autograph=False)
    def serve(raw: dict[str, Any]) -> Any:
        return model(transform.features(raw, names, lists, images), training=False)

    specs = {name: transform.inputs[name].spec for name in transform.needs(names)}
    serve.get_concrete_function(specs)
    # Keras's ExportArchive would make `serve` a signature too, and those take no odd names.
    module = tf.Module()
    module.model, module.transform, module.serve = model, transform.graph, serve
    tf.saved_model.save(module, path, signatures=_flattened(serve, specs))


def _flattened(serve: Any, specs: Mapping[str, tf.TypeSpec]) -> Any:
    """Wraps `serve` for a model server, which takes only plain tensors with plain names."""
    flat: dict[str, tf.TensorSpec] = {}

    def add(name: str, shape: Any, dtype: tf.DType) -> str:
        key = re.sub(r"^(?![A-Za-z])", "x", re.sub(r"\W", "_", name, flags=re.ASCII))
        while key in flat or keyword.iskeyword(key):
            key += "_"
        flat[key] = tf.TensorSpec(shape, dtype, key)
        return key

    ragged = [name for name, spec in specs.items() if isinstance(spec, tf.RaggedTensorSpec)]
    keys = {name: add(name, [None] if name in ragged else spec.shape, spec.dtype) for name, spec in specs.items()}
    lengths = {name: add(f"{name}_lengths", [None], tf.int64) for name in ragged}

    @tf.function(autograph=False)
    def serve_flat(tensors: dict[str, tf.Tensor]) -> Any:
        raw = {name: tensors[key] for name, key in keys.items()}
        return serve(raw | {n: tf.RaggedTensor.from_row_lengths(raw[n], tensors[key]) for n, key in lengths.items()})

    return serve_flat.get_concrete_function(flat)
