"""Runs TFT's analysis in this process: over rows to a graph, or in two halves that meet in accumulators."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tensorflow_transform import impl_helper
from tensorflow_transform.beam import analysis_graph_builder
from tensorflow_transform.beam.analyzer_cache import DatasetCache, DatasetKey
from tfx_bsl.tfxio import tensor_adapter, tensor_representation_util

from shardline.columns.arrays import combined, graph_values
from shardline.formats.digest import digest
from shardline.formats.transform import GraphInput
from shardline.publish.fit.builtins import BuiltinFeatures, cleaned_inputs, own_inputs
from shardline.publish.fit.preprocess import Preprocess
from shardline.publish.staged_rows import StagedRows
from shardline.publish.transforms import GraphColumn
from shardline.reader.serving.ops.tensors import Tensor
from shardline.store import Store
from shardline.store.records import Part
from shardline.workers.beam_runner import local_pipeline

_ARROW = {"int64": pa.int64(), "float32": pa.float32(), "float64": pa.float64(), "string": pa.large_binary()}
_ANALYZER_ROWS = 32_768
_DATASET = DatasetKey("train")


@dataclass(frozen=True)
class Analysis:
    """A graph to be fitted. Each method that writes fills the folder `out`, and works in the folder above it."""

    columns: dict[str, GraphColumn]
    ids: Path
    """The file of the table of ids. Only writing a graph needs it."""
    own: Preprocess | None
    analyzed: list[str]
    """The inputs that the analyzers of `own` read."""

    def own_features(self, raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.own(own_inputs(self.columns, cleaned_inputs(self.columns, raw))) if self.own else {}

    def write_graph(self, store: Store, training: Sequence[Part], out: Path) -> None:
        with _pipeline(out) as pipeline:
            dataset = self._rows(pipeline, store, training), self._adapter_config()
            self._write(pipeline, dataset | tft_beam.AnalyzeDataset(self._features), out)

    def accumulator_keys(self) -> set[bytes] | None:
        """TFT's names for the analyzers' accumulators, or None if these do not spare it a reading of the rows."""
        traced = self.own_features, type_specs(self.columns), {_DATASET}
        keys = analysis_graph_builder.get_analysis_cache_entry_keys(*traced, force_tf_compat_v1=False)
        cache = {_DATASET: DatasetCache(dict.fromkeys(keys, True), None)}
        unread = analysis_graph_builder.get_analysis_dataset_keys(*traced, cache, force_tf_compat_v1=False)
        return None if unread else keys

    def write_accumulators(self, store: Store, training: Sequence[Part], out: Path) -> None:
        out.mkdir()
        with _pipeline(out) as pipeline:
            dataset = {_DATASET: self._rows(pipeline, store, training)}, dict[Any, Any](), self._adapter_config()
            _, cache = dataset | tft_beam.AnalyzeDatasetWithCache(self.own_features)
            for key, accumulators in cache[_DATASET].items():
                file = _accumulator_file(out, key)
                _ = accumulators | file.name >> (beam.combiners.ToList() | beam.Map(_save_accumulators, file))

    def write_merged_graph(self, keys: set[bytes], folders: Sequence[Path], out: Path) -> None:
        """Merges what `write_accumulators` wrote to the `folders`. TFT is given no rows, so it can read none."""
        with _pipeline(out) as pipeline:
            cache = {}
            for key in sorted(keys):
                files = [_accumulator_file(folder, key) for folder in folders]
                cache[key] = pipeline | files[0].name >> (
                    beam.Create(files, reshuffle=False) | beam.FlatMap(_load_accumulators)
                )
            # All folders count as one dataset, since TFT's pipeline grows with the number of datasets.
            dataset = {_DATASET: None}, {_DATASET: DatasetCache(cache, None)}, self._adapter_config()
            transform, _ = dataset | tft_beam.AnalyzeDatasetWithCache(self._features, pipeline=pipeline)
            self._write(pipeline, transform, out)

    def _features(self, raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        cleaned = cleaned_inputs(self.columns, raw)
        features = BuiltinFeatures(self.columns, self.ids).features(cleaned)
        return features | (self.own(own_inputs(self.columns, cleaned)) if self.own else {})

    @property
    def _inputs(self) -> dict[str, GraphInput]:
        return {name: self.columns[name].raw for name in sorted(self.columns)}

    def _metadata(self) -> Any:
        return tft.DatasetMetadata.from_feature_spec({n: _feature_spec(n, raw) for n, raw in self._inputs.items()})

    def _schema(self) -> pa.Schema:
        return pa.schema({name: pa.large_list(_ARROW[raw.dtype]) for name, raw in self._inputs.items()})

    def _adapter_config(self) -> Any:
        tensors = tensor_representation_util.InferTensorRepresentationsFromMixedSchema(self._metadata().schema)
        return tensor_adapter.TensorAdapterConfig(self._schema(), tensors)

    def _rows(self, pipeline: beam.Pipeline, store: Store, training: Sequence[Part]) -> Any:
        files = [name for name in self.analyzed if self.columns[name].raw.is_file]
        return (
            pipeline
            | beam.Create(training)
            | beam.FlatMap(_training_batches, store, self._inputs, files, self._schema())
        )

    def _write(self, pipeline: beam.Pipeline, transform: Any, out: Path) -> None:
        _ = transform | tft_beam.WriteTransformFn(str(out))
        _ = self._metadata() | tft_beam.WriteMetadata(f"{out}/metadata", pipeline)


def type_specs(columns: Mapping[str, GraphColumn]) -> dict[str, Any]:
    return {name: _type_spec(columns[name].raw) for name in sorted(columns)}


@contextmanager
def _pipeline(out: Path) -> Iterator[beam.Pipeline]:
    with TemporaryDirectory(dir=out.parent) as folder, local_pipeline() as pipeline, tft_beam.Context(temp_dir=folder):
        yield pipeline


def _accumulator_file(folder: Path, key: bytes) -> Path:
    return folder / f"{digest(key.hex())}.parquet"


def _save_accumulators(accumulators: list[bytes], file: Path) -> None:
    pq.write_table(pa.table({"accumulator": pa.array(accumulators, pa.large_binary())}), file)


def _load_accumulators(file: Path) -> list[bytes]:
    return pq.ParquetFile(file).read()["accumulator"].to_pylist()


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


# Tells whether two processes trace a function alike. They may not, if it reads a file or the environment.


def graph_digest(analysis: Analysis) -> str:
    """Covers the operations and constants of the user's function, but not their names, which hold counters."""
    specs = type_specs(analysis.columns)
    graph, _, outputs = impl_helper.trace_preprocessing_function(analysis.own_features, specs, use_tf_compat_v1=False)
    definition = graph.as_graph_def()
    functions = sorted(_nodes_digest(function.node_def) for function in definition.library.function)
    captured = [_captured_digest(value, placeholder) for value, placeholder in graph.captures]
    return digest(list(outputs), _nodes_digest(definition.node), functions, captured)


def _captured_digest(value: Tensor, placeholder: Tensor) -> str | None:
    """Covers a tensor or a lookup table that was made outside the graph."""
    if value.dtype not in (tf.resource, tf.variant):
        return hashlib.sha256(tf.io.serialize_tensor(value).numpy()).hexdigest()
    if find := next((op for op in placeholder.consumers() if op.type == "LookupTableFindV2"), None):
        with suppress(tf.errors.OpError):  # the graph fills it
            types = {"Tkeys": find.get_attr("Tin"), "Tvalues": find.get_attr("Tout")}
            keys, values = tf.raw_ops.LookupTableExportV2(table_handle=value, **types)
            return digest(sorted(zip(keys.numpy().tolist(), values.numpy().tolist(), strict=True)))
    return None


def _nodes_digest(nodes: Iterable[Any]) -> str:
    hashed, positions = hashlib.sha256(), dict[str, int]()
    for position, node in enumerate(nodes):
        positions[node.name] = position
        inputs = [positions.get(name.partition(":")[0]) for name in node.input]
        hashed.update(f"{node.op}{inputs}".encode())
        for name, value in sorted(node.attr.items()):
            if (
                not name.startswith("_")
                and not name.endswith("shared_name")
                and not value.HasField("func")
                and not value.list.func
            ):
                hashed.update(value.SerializeToString(deterministic=True))
    return hashed.hexdigest()
