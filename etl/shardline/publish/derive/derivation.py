"""Sorts a spec's derived inputs into those that the graph computes, and those that the caller must give."""

import duckdb

from shardline.columns.expression_syntax import columns_read
from shardline.formats.transform import Derivation
from shardline.publish.derive.subset import check
from shardline.publish.derive.tree import Node, OutsideSubsetError, bind, columns_of
from shardline.publish.recipe import embedded_keys, input_columns, request_settings
from shardline.spec import Column, Spec

_NUMBERS = ("int", "count", "float", "decimal", "bool")
_TIMES = ("date", "local", "timestamp")
# The kinds of results that the graph turns into each column type. Staging reads others by way of their text.
_STORED_FROM = {
    "int": _NUMBERS,
    "float": _NUMBERS,
    "double": _NUMBERS,
    "bool": ("bool", "int", "float"),
    "string": ("text", "int", "count", "bool", "date"),
    "bytes": ("text", "bytes"),
    "date": _TIMES,
    "timestamp": _TIMES,
}


def derivation_of(spec: Spec) -> Derivation | None:
    """None if no input of the graph has an `expr`, and no lookup is embedded."""
    inputs, embedded = input_columns(spec), embedded_keys(spec)
    reads, given, named = {}, {}, columns_read(spec)
    used: dict[str, Column] = {}

    def is_computed(name: str) -> bool:
        return bool(spec.columns[name].expr) or spec.columns[name].lookup in embedded

    waiting = list(filter(is_computed, inputs))
    for name in waiting:
        lookup = spec.columns[name].lookup
        sources = needed = embedded[lookup] if lookup else named[name]
        used |= {source: spec.columns[source] for source in sources if source not in inputs}
        if not lookup:
            try:
                needed = reads[name] = [column.name for column in columns_of(tree_of(spec, name, sources))]
            except OutsideSubsetError as part:
                needed, given[name] = [], str(part)
        waiting += [source for source in needed if is_computed(source) and source not in waiting]
    settings = {name: request_settings(column) for name, column in used.items()}
    return Derivation(reads, given, settings, duckdb.__version__, embedded or None) if waiting or embedded else None


def tree_of(spec: Spec, name: str, named: list[str]) -> Node:
    """The tree of an `expr`, given its `columns_read`. Raises OutsideSubsetError unless the graph can compute it."""
    column = spec.columns[name]
    sources = {source: spec.columns[source] for source in named}
    if images := [source for source in sources if sources[source].type == "image"]:
        raise OutsideSubsetError(f"the path of the image {images[0]}")
    tree = bind(column.expr or "", sources, spec.zone.key)
    check(tree)
    result = tree.type.element or tree.type
    if column.is_list != bool(tree.type.element) or result.kind not in _STORED_FROM[column.element]:
        raise OutsideSubsetError(f"a result of type {tree.type} for a column of type {column.type}, with no CAST")
    return tree
