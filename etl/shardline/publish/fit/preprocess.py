"""A user's own `preprocessing_fn`."""

import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_transform as tft
from tensorflow_transform import impl_helper

from shardline.columns.expression_syntax import check_foresight
from shardline.errors import ShardlineError, UsageError, suggest
from shardline.formats.manifest import TARGETS, Feature
from shardline.publish.user_code import unload_modules
from shardline.reader.serving.ops.tensors import Tensor
from shardline.spec import Spec

_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


class Preprocess:
    def __init__(self, file: Path, name: str, spec_file: str) -> None:
        """Loads the function `name` from an absolute path. Messages name `spec_file`."""
        self.file = file
        self.name = name
        self._spec_file = spec_file
        with self.blamed():
            unload_modules(self.file)
            sys.path.insert(0, str(self.file.parent))
            try:
                members = runpy.run_path(str(self.file), run_name="shardline_preprocess")
            finally:
                sys.path.remove(str(self.file.parent))
        if not callable(members.get(name)):
            functions = [key for key, member in members.items() if callable(member)]
            raise self._fault(f"{file.name} has no function {name!r}. {suggest(name, functions)}")
        self._function = members[name]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Words an exception that passed through the user's file as a fault of that file."""
        try:
            yield
        except ShardlineError:
            raise
        except Exception as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(self.file)]
            line = frames[-1].lineno if frames else getattr(error, "lineno", None)
            last_line = str(error).strip().rpartition("\n")[2].strip()
            cause = f"{type(error).__name__}: {last_line}"
            place = f"{self.file.name}:{line}" if line else self.file.name
            raise self._fault(f"{place}: {cause}. Correct the function.") from error

    def __call__(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        with self.blamed():
            outputs = self._function(dict(inputs))
        if not isinstance(outputs, Mapping) or not all(isinstance(name, str) for name in outputs):
            raise self._fault("the function must return a dict from names to tensors.")
        return {name: self._storable(name, tensor) for name, tensor in outputs.items()}

    def inspect(
        self, spec: Spec, specs: Mapping[str, Any]
    ) -> tuple[dict[str, Feature], dict[str, list[str]], list[str]]:
        """Traces the function, for its features, the inputs of each, and the inputs that its analyzers read."""
        graph, inputs, outputs = impl_helper.trace_preprocessing_function(self, specs, use_tf_compat_v1=False)
        self._check_servable(graph)
        owners = {t.op: name for name in inputs for t in tf.nest.flatten(inputs[name], expand_composites=True)}
        needs = {name: sorted({owners[op] for op in _upstream(t) if op in owners}) for name, t in outputs.items()}
        features = {}
        for name, tensor in outputs.items():
            column = spec.written_columns.get(name)
            if column and column.transform != "keep":
                raise self._fault(f"{name!r} is also made by `transform: {column.transform}`. Rename the output.")
            roles = {spec.columns[source].role for source in needs[name]}
            shape = [None] if isinstance(tensor, tf.RaggedTensor) else tensor.shape.as_list()[1:]
            features[name] = Feature(tensor.dtype.name, shape, next((r for r in TARGETS if r in roles), "feature"))
            if features[name].role == "feature":
                check_foresight(spec, {f"preprocess: {name}": needs[name]})
        analyzes = graph.get_collection(tft.analyzer_nodes.TENSOR_REPLACEMENTS)
        return features, needs, sorted(tft.get_analyze_input_columns(self, specs)) if analyzes else []

    def _check_servable(self, graph: tf.Graph) -> None:
        definition = graph.as_graph_def()
        nodes = chain(definition.node, *(function.node_def for function in definition.library.function))
        if any(node.op in _PYTHON_OPS for node in nodes):
            raise self._fault(
                f"{self.name} calls Python through tf.py_function or tf.numpy_function, which no saved graph holds, "
                "so the release could not be served. Use TensorFlow's own operations, or compute the column in the "
                "source."
            )

    def _storable(self, name: str, tensor: Tensor) -> Tensor:
        """Brings an output into one of the types and shapes that a record can hold."""
        if isinstance(tensor, tf.SparseTensor) and tensor.shape.rank in (2, None):
            rows = tensor.indices[:, 0]
            tensor = tf.RaggedTensor.from_value_rowids(tensor.values, rows, tensor.dense_shape[0], validate=False)
        if isinstance(tensor, tf.RaggedTensor) and tensor.shape.rank == 2:
            tensor = tensor.with_row_splits_dtype(tf.int64)
        elif not (isinstance(tensor, tf.Tensor) and tensor.shape.rank and tensor.shape[1:].is_fully_defined()):
            raise self._fault(
                f"the output {name!r} must be a tensor with a row for each input row and a known shape "
                "(see tf.ensure_shape), or a ragged or sparse tensor of rank 2."
            )
        if tensor.dtype == tf.string:
            return tensor
        return tf.cast(tensor, tf.float32 if tensor.dtype.is_floating else tf.int64)

    def _fault(self, message: str) -> UsageError:
        return UsageError(f"{self._spec_file}: preprocess: {message}")


def _upstream(tensor: Tensor) -> set[Any]:
    """The operations that a tensor's data comes from. TFT's own search also follows control edges, and finds all."""
    seen: set[Any] = set()
    waiting = [part.op for part in tf.nest.flatten(tensor, expand_composites=True)]
    while waiting:
        if (op := waiting.pop()) not in seen:
            seen.add(op)
            waiting.extend(source.op for source in op.inputs)
    return seen
