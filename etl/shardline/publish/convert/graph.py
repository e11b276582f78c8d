"""Applies a stored transform to staged rows. It needs TensorFlow, but not TFT."""

import functools
import tempfile
import threading
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardline.columns.arrays import combined, graph_values
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.transform import FittedTransform, GraphInput
from shardline.publish.convert.block import FeatureBlock, FeatureValues
from shardline.store import Store, open_store

_loading = threading.Lock()


class Graph:
    def __init__(self, folder: Path) -> None:
        self.fitted = FittedTransform.loads((folder / paths.TRANSFORM_JSON).read_bytes(), paths.TRANSFORM_JSON)
        self._model = tf.saved_model.load(str(folder / paths.TRANSFORM_FN))
        # A built-in lookup sees each value alone, so it need only see each distinct word once.
        recipe = self.fitted.recipe
        self._by_word = [
            name
            for name in ([] if recipe.preprocess else recipe.written)
            if (column := recipe.columns[name])["type"] == "string"
            and "transform" in column
            and "tokenize" not in column
        ]

    def apply(self, table: pa.Table) -> FeatureBlock:
        arrays = {name: combined(table[name]) for name in self.fitted.inputs}
        words = {name: arrays[name].dictionary_encode("encode") for name in self._by_word}
        arrays |= {name: encoded.dictionary for name, encoded in words.items()}
        inputs = {name: _tensor(arrays[name], raw) for name, raw in self.fitted.inputs.items()}
        try:
            outputs = self._model.transform_fn(inputs)
        except tf.errors.InvalidArgumentError as error:
            cause = next((line for line in reversed(error.message.splitlines()) if "[[" not in line), "")
            raise DataError(f"`preprocess` fails on these rows: {cause}. Correct the rows or the function.") from None
        block = {name: values_of(outputs[name]) for name in sorted(self.fitted.features)}
        for name, encoded in words.items():
            block[name] = FeatureValues(block[name].flat[encoded.indices.to_numpy()], np.arange(len(table) + 1), False)
        for name, values in block.items():
            if values.rows != len(table):
                raise DataError(f"`preprocess` gave {values.rows} rows of {name!r} for {len(table)}. Correct it.")
        return block


def load_graph(store: Store, transform_id: str) -> Graph:
    """Loads a transform once for all threads of a process."""
    with _loading:
        return _load(store.address, transform_id)


@functools.lru_cache(maxsize=1)
def _load(url: str, transform_id: str) -> Graph:
    with (
        open_store(url).open(paths.transform_archive(transform_id)) as file,
        tempfile.TemporaryDirectory() as folder,
    ):
        zipfile.ZipFile(file).extractall(folder)
        return Graph(Path(folder))


def _tensor(array: pa.Array, raw: GraphInput) -> Any:
    offsets, values = graph_values(array, raw.shape)
    flat = values.to_numpy(zero_copy_only=False)
    if None in raw.shape:
        return tf.RaggedTensor.from_row_splits(tf.constant(flat, tf.as_dtype(raw.dtype)), offsets, validate=False)
    return tf.constant(flat.reshape(len(array), *raw.shape), tf.as_dtype(raw.dtype))


def values_of(tensor: Any) -> FeatureValues:
    if ragged := isinstance(tensor, tf.RaggedTensor):
        array, offsets = tensor.flat_values.numpy(), tensor.row_splits.numpy()
    else:
        array = tensor.numpy()
        offsets = np.arange(len(array) + 1) * (array.size // len(array))
    flat = array.reshape(-1)
    return FeatureValues(pa.array(flat, pa.binary()) if tensor.dtype == tf.string else flat, offsets, ragged)
