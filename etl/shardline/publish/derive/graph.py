"""Builds `derive_fn`: a SavedModel with a function for each derived column.

A function takes the number of rows and the columns that it reads, and gives its column and the rows on which it fails.
A column is a pair of its values, as `exact_value` gives them or with the graph's marker for null, and its null rows.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from shardline.columns.expression_syntax import columns_read
from shardline.formats.transform import Derivation
from shardline.publish.derive.derivation import tree_of
from shardline.publish.derive.kernels import columns
from shardline.publish.derive.kernels.base import Context, Value, applied, constant
from shardline.publish.derive.subset import resolve
from shardline.publish.derive.tree import Call, ColumnRef, Constant, Node, columns_of, nodes_of
from shardline.reader.serving.ops.tensors import Tensor
from shardline.spec import Spec


def save_derive_fn(spec: Spec, derivation: Derivation, folder: Path) -> None:
    module = tf.Module()
    reads = columns_read(spec)
    module.functions = [compiled(spec, name, reads[name]) for name in sorted(derivation.reads)]
    tf.saved_model.save(module, str(folder), signatures={})


def compiled(spec: Spec, name: str, named: list[str]) -> Any:
    tree = tree_of(spec, name, named)
    reads = columns_of(tree)
    signature = [tf.TensorSpec([], tf.int64), [columns.type_spec(read.type) for read in reads]]

    @tf.function(input_signature=signature, autograph=False)
    def derive(rows: Tensor, given: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor, Tensor]:
        values = {read.name: columns.loaded(read.type, *pair) for read, pair in zip(reads, given, strict=True)}
        result = _evaluated(tree, values, rows, spec.zone.key)
        return columns.stored(result, spec.columns[name], spec.zone.key)

    return derive


def _evaluated(tree: Node, values: Mapping[str, Value], rows: Tensor, zone: str) -> Value:
    results: dict[int, Value] = {}

    def value_of(node: Node) -> Value:
        if isinstance(node, Constant) and id(node) not in results:
            results[id(node)] = constant(node.type, node.value, rows)
        return values[node.name] if isinstance(node, ColumnRef) else results[id(node)]

    for node in (node for node in nodes_of(tree) if isinstance(node, Call)):
        function, constants = resolve(node)
        arguments = [
            argument.value if as_is and isinstance(argument, Constant) else value_of(argument)
            for argument, as_is in zip(node.arguments, constants, strict=True)
        ]
        results[id(node)] = applied(function, Context(node.name, node.type, rows, zone), arguments)
    return value_of(tree)
