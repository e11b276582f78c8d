"""Has TFT build a recipe's graph, and puts the result in the store."""

import errno
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tfx_bsl.tfxio import tensor_adapter, tensor_representation_util

from shardline.columns.arrays import combined, graph_values
from shardline.formats import paths
from shardline.formats.transform import FittedTransform, GraphInput
from shardline.publish.derive.graph import save_derive_fn
from shardline.publish.fit import archive
from shardline.publish.fit.builtins import BuiltinTransforms
from shardline.publish.fit.preprocess import Preprocess
from shardline.publish.recipe import Refit, builtin_features, input_columns
from shardline.publish.staged_rows import StagedRows
from shardline.reader.serving.ops.tensors import Tensor
from shardline.spec import Spec
from shardline.store import Store
from shardline.store.records import Part
from shardline.workers.beam_runner import local_pipeline

_ARROW = {"int64": pa.int64(), "float32": pa.float32(), "float64": pa.float64(), "string": pa.large_binary()}
_ANALYZER_ROWS = 32_768


def build_transform(spec: Spec, refit: Refit, parts: Sequence[Part], store: Store, run_id: str) -> None:
    archive.provide(store, refit, lambda scratch: _fit(spec, refit, parts, store, run_id, scratch))


def _fit(spec: Spec, refit: Refit, parts: Sequence[Part], store: Store, run_id: str, scratch: Path) -> FittedTransform:
    inputs = {
        name: GraphInput(type=column.type, dtype=column.raw_dtype, shape=column.raw_shape)
        for name, column in sorted(input_columns(spec).items())
    }
    builtins = BuiltinTransforms(spec, refit.recipe, refit.tokens, scratch)
    own = Preprocess(spec) if spec.preprocess else None
    features, needs, analyzed = own.inspect({n: _type_spec(i) for n, i in inputs.items()}) if own else ({}, {}, [])

    def preprocessing_fn(raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        cleaned = builtins.cleaned(raw)
        return builtins.features(cleaned) | (own(cleaned) if own else {})

    out = scratch / archive.GRAPH
    training = [part for part in parts if analyzed and "train" in part.splits]
    files = [name for name in analyzed if inputs[name].is_file]
    try:
        _analyze(preprocessing_fn, inputs, training, files, store, scratch)
    except Exception as error:
        if os.strerror(errno.ENOSPC) in str(error):  # Beam and TensorFlow each raise it as their own
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), store.url) from error
        if own is None or isinstance(error, OSError):
            raise
        with own.blamed():
            raise
    if (derivation := refit.recipe.derivation) and derivation.reads:
        save_derive_fn(spec, derivation, out / paths.DERIVE_FN)
    return FittedTransform(
        id=refit.recipe.id,
        recipe=refit.recipe,
        inputs=inputs,
        features=builtin_features(spec, refit.recipe) | features,
        needs={name: [name] for name in spec.written_columns} | needs,
        analyzed=analyzed,
        reasons=refit.reasons,
        run=run_id,
    )


def _analyze(
    function: Any, inputs: Mapping[str, GraphInput], training: list[Part], files: list[str], store: Store, scratch: Path
) -> None:
    """Runs TFT over the `training` parts, and writes its output. `files` are the file inputs that analyzers read."""
    metadata = tft.DatasetMetadata.from_feature_spec({name: _feature_spec(name, i) for name, i in inputs.items()})
    schema = pa.schema({name: pa.large_list(_ARROW[i.dtype]) for name, i in inputs.items()})
    tensors = tensor_representation_util.InferTensorRepresentationsFromMixedSchema(metadata.schema)
    out = str(scratch / archive.GRAPH)
    with local_pipeline() as pipeline, tft_beam.Context(temp_dir=str(scratch / "tft")):
        rows = pipeline | beam.Create(training) | beam.FlatMap(_training_batches, store, dict(inputs), files, schema)
        transform = (rows, tensor_adapter.TensorAdapterConfig(schema, tensors)) | tft_beam.AnalyzeDataset(function)
        _ = transform | tft_beam.WriteTransformFn(out)
        _ = metadata | tft_beam.WriteMetadata(f"{out}/metadata", pipeline)


def _training_batches(
    part: Part, store: Store, inputs: Mapping[str, GraphInput], files: list[str], schema: pa.Schema
) -> Iterator[Any]:
    table = StagedRows(store, part.fingerprint, inputs, files).slice(0, part.splits["train"])
    for start in range(0, len(table), _ANALYZER_ROWS):
        columns = []
        for name, raw in inputs.items():
            offsets, values = graph_values(combined(table[name].slice(start, _ANALYZER_ROWS)), raw.shape)
            columns.append(pa.LargeListArray.from_arrays(np.asarray(offsets), values.cast(_ARROW[raw.dtype])))
        yield pa.record_batch(columns, schema=schema)


def _feature_spec(name: str, raw: GraphInput) -> Any:
    """A schema has one kind of float. The graph's own inputs get their types from the rows."""
    dtype = tf.as_dtype(raw.dtype.replace("float64", "float32"))
    if None in raw.shape:
        return tf.io.RaggedFeature(dtype, value_key=name, row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature(raw.shape, dtype)


def _type_spec(raw: GraphInput) -> Any:
    return (tf.RaggedTensorSpec if None in raw.shape else tf.TensorSpec)([None, *raw.shape], tf.as_dtype(raw.dtype))
