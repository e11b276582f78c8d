"""Converts one item by applying the stored transform to its rows. This is what a Beam worker runs."""

import functools
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import tensorflow as tf
from numpy.typing import NDArray

from shardline.columns.arrays import combined, graph_values, list_parts
from shardline.columns.words import joined_pieces, spaced_pieces
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.transform import FittedTransform, GraphInput, Recipe
from shardline.publish import id_table
from shardline.publish.convert.encoding import FeatureBlock, FeatureValues, encode_examples, encode_packed, frame
from shardline.publish.convert.item import Receipt, WorkItem
from shardline.publish.convert.shards import ShardWriter
from shardline.publish.fit import archive
from shardline.publish.id_table import distinct_tokens, fill_tokens
from shardline.publish.staged_rows import StagedRows, without_image_metadata
from shardline.publish.transforms import unseen_ids
from shardline.runtime import freeing_at_once
from shardline.spec import Column
from shardline.store import Store, open_store
from shardline.store.records import Part
from shardline.store.transforms import load_tokens

_loading = threading.Lock()
KnownIds = dict[str, tuple[pa.Array, NDArray[np.int64]]]
"""For some columns, distinct texts and what the graph gave them."""


class Graph:
    def __init__(self, store: Store, fitted: FittedTransform, folder: Path) -> None:
        self._store = store
        self.fitted = fitted
        self._model = tf.saved_model.load(str(folder / paths.TRANSFORM_FN))
        for table in getattr(self._model, "resources", ()):  # TensorFlow would keep it for as long as the process lives
            weakref.finalize(self, tf.raw_ops.DestroyResourceOp, resource=table.resource_handle).atexit = False
        # A built-in lookup sees each value alone, so it need only see each distinct one once.
        recipe = self.fitted.recipe
        texts = {
            name: Column(**column)
            for name in ([] if recipe.preprocess else recipe.written)
            if (column := recipe.columns[name])["type"] == "string" and "transform" in column
        }
        self.by_value = [name for name, column in texts.items() if not column.tokenize]
        # No word reaches across a space, but `map` is for whole texts.
        self._by_piece = {name: column.kept for name, column in texts.items() if column.tokenize and not column.map}

    @property
    def has_words(self) -> bool:
        return bool(self._by_piece)

    def apply(
        self, table: pa.Table, vocabulary_sizes: Mapping[str, int] | None = None, known: KnownIds | None = None
    ) -> FeatureBlock:
        """The features of staged rows. With `vocabulary_sizes`, as they were when the vocabularies had those.

        Blocks that are given one `known` look up a dictionary that they share only once.
        """
        known = {} if known is None else known
        arrays = {name: combined(table[name]) for name in self.fitted.inputs}
        if self.fitted.recipe.rules:
            arrays |= {name: without_image_metadata(arrays[name]) for name in self.fitted.file_inputs}
        pieces = {name: spaced_pieces(arrays[name]) for name in self._by_piece}
        words = {name: _distinct(arrays[name]) for name in self.by_value}
        words |= {name: _distinct(own) for name, (_, own) in pieces.items()}
        new = {name for name in self.by_value if name not in known or not known[name][0].equals(words[name][0])}
        arrays |= {name: texts if name in new or name in pieces else texts[-1:] for name, (texts, _) in words.items()}
        inputs = {name: _tensor(arrays[name], raw) for name, raw in self.fitted.inputs.items()}
        try:
            outputs = self._model.transform_fn(inputs)
        except tf.errors.InvalidArgumentError as error:
            cause = next(
                (line for line in reversed(error.message.splitlines()) if line.strip() and "[[" not in line), ""
            )
            raise DataError(f"`preprocess` fails on these rows: {cause}. Correct the rows or the function.") from None
        block = {name: values_of(outputs[name]) for name in sorted(self.fitted.features)}
        known |= {name: (words[name][0], np.asarray(block[name].flat)) for name in new}
        for name, (_, codes) in words.items():
            if name in pieces:
                each = pa.ListArray.from_arrays(block[name].offsets, block[name].flat)
                offsets, ids = list_parts(joined_pieces(pieces[name][0], each.take(codes), self._by_piece[name]))
                block[name] = FeatureValues(ids.to_numpy(), offsets, True)
            else:
                block[name] = FeatureValues(known[name][1][codes], np.arange(len(table) + 1), False)
        for name, values in block.items():
            if values.rows != len(table):
                raise DataError(f"`preprocess` gave {values.rows} rows of {name!r} for {len(table)}. Correct it.")
        for name, size in (vocabulary_sizes or {}).items():
            block[name] = replace(block[name], flat=self._unseen_from(size, name, np.asarray(block[name].flat)))
        return block

    def _unseen_from(self, size: int, name: str, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """Replaces the ids from `size` on by those that the graph gives the same tokens while they have none."""
        recipe, later = self.fitted.recipe, ids >= size
        if not later.any():
            return ids
        reserved, tokens = recipe.numbered[name].reserved, self._tokens[recipe.numbering[name]]
        texts = tf.constant([tokens[number - reserved] for number in ids[later].tolist()], tf.string)
        ids = ids.copy()
        ids[later] = unseen_ids(tf, texts, reserved).numpy()
        return ids

    @functools.cached_property
    def _tokens(self) -> dict[str, list[str | None]]:
        return {name: found.tokens for name, found in load_tokens(self._store, self.fitted).items()}


def load_graph(store: Store, transform_id: str, among: Sequence[str] = ()) -> Graph:
    """Loads a transform once for all threads of a process. With `among`, it is right for those parts alone."""
    with _loading:
        return _load(store.address, transform_id, tuple(among))


@functools.lru_cache(maxsize=1)
def _load(url: str, transform_id: str, among: tuple[str, ...]) -> Graph:
    _load.cache_clear()
    store = open_store(url)
    with archive.opened(store, transform_id) as members, tempfile.TemporaryDirectory() as folder, freeing_at_once():
        fitted = FittedTransform.loads(members.read(paths.TRANSFORM_JSON), paths.TRANSFORM_JSON)
        names = [name for name in members.namelist() if name.startswith(f"{paths.TRANSFORM_FN}/")]
        members.extractall(folder, [name for name in names if not (among and name == id_table.ASSET)])
        if among:
            with members.open(id_table.ASSET) as table:
                Path(folder, id_table.ASSET).write_bytes(id_table.narrowed(table, _keys(store, fitted.recipe, among)))
        return Graph(store, fitted, Path(folder))


def _keys(store: Store, recipe: Recipe, parts: Sequence[str]) -> Iterator[str]:
    """All that the graph looks up for these parts."""
    columns, prefixes = {name: Column(**recipe.columns[name]) for name in recipe.numbered}, id_table.prefixes(recipe)
    found: dict[str, list[pa.Array]] = {name: [] for name in columns}
    coded = [name for name, column in columns.items() if column.type == "string" and not column.tokenize]
    for part in parts:
        rows = StagedRows(store, part, columns, [], coded)
        for name, column in columns.items():
            found[name].append(distinct_tokens(combined(rows.slice(0, len(rows))[name]), column))
    for name, column in columns.items():
        tokens = pa.chunked_array(found.pop(name)).unique().to_pylist()
        for token in [*tokens, *fill_tokens(column, ZoneInfo(recipe.timezone))]:
            yield id_table.key_of(prefixes[recipe.numbering[name]], token)


def _tensor(array: pa.Array, raw: GraphInput) -> Any:
    offsets, values = graph_values(array, raw.shape)
    flat = values.to_numpy(zero_copy_only=False)
    if None in raw.shape:
        return tf.RaggedTensor.from_row_splits(tf.constant(flat, tf.as_dtype(raw.dtype)), offsets, validate=False)
    return tf.constant(flat.reshape(len(array), *raw.shape), tf.as_dtype(raw.dtype))


def _distinct(texts: pa.Array) -> tuple[pa.Array, NDArray[np.integer]]:
    """The distinct texts with a null after them, and each cell's index into those."""
    encoded = texts.dictionary_encode()
    entries = pa.concat_arrays([encoded.dictionary, pa.nulls(1, encoded.dictionary.type)])
    return entries, encoded.indices.fill_null(len(encoded.dictionary)).to_numpy()


def values_of(tensor: Any) -> FeatureValues:
    if ragged := isinstance(tensor, tf.RaggedTensor):
        array, offsets = tensor.flat_values.numpy(), tensor.row_splits.numpy()
    else:
        array = tensor.numpy()
        offsets = np.arange(len(array) + 1) * (array.size // len(array))
    flat = array.reshape(-1)
    return FeatureValues(pa.array(flat, pa.binary()) if tensor.dtype == tf.string else flat, offsets, ragged)


# Converts one item. This is what a Beam worker runs.

_BLOCK_BYTES = 2 * 2**20
# A call of the graph costs time for each column and each distinct value, so those call for larger blocks.
_COLUMN_BYTES = 2**17
_MOST_BLOCK_BYTES = 8 * 2**20


def convert(store: Store, payload: str) -> str:
    item = WorkItem.model_validate_json(payload)
    graph = load_graph(store, item.transform, item.among)
    deflate = not any(feature.is_encoded_file for feature in graph.fitted.features.values())
    with store.scratch() as scratch:
        writers = {split: ShardWriter(store, item, split, scratch, deflate=deflate) for split in item.splits}
        for part in item.parts:
            for split, block in _blocks(store, item, part, graph):
                records, rows = encode(block, item)
                writers[split].add(frame(records), rows)
        shards = {split: found for split, writer in writers.items() if (found := writer.close())}
    return Receipt(shards=shards).model_dump_json()


def encode(block: FeatureBlock, item: WorkItem) -> tuple[pa.Array, NDArray[np.int64]]:
    """Records in the item's layout, and the number of rows in each."""
    if item.layout == "packed":
        return encode_packed(block, item.shard_size)
    records = encode_examples(block)
    return records, np.ones(len(records), np.int64)


def _blocks(store: Store, item: WorkItem, part: Part, graph: Graph) -> Iterator[tuple[str, FeatureBlock]]:
    """Transformed rows, each block of one split. A small part takes one call of the graph."""
    rows = StagedRows(store, part.fingerprint, graph.fitted.inputs, graph.fitted.file_inputs, graph.by_value)
    known: KnownIds = {}
    ends = np.cumsum(list(part.splits.values())).tolist()
    size = min(max(_BLOCK_BYTES, _COLUMN_BYTES * len(graph.fitted.inputs)), _MOST_BLOCK_BYTES)
    step = max(len(rows) * (_MOST_BLOCK_BYTES if graph.has_words else size) // max(part.bytes, 1), 1)
    if graph.fitted.file_inputs and graph.fitted.recipe.preprocess:
        step = min(step, rows.rows_to_decode_at_once())
    for start in range(0, len(rows), step):
        block = None
        for split, end in zip(part.splits, ends, strict=True):
            first, last = max(end - part.splits[split] - start, 0), min(end - start, step)
            if first < last and split not in item.reused:
                block = block or graph.apply(rows.slice(start, step), item.vocabulary_sizes, known)
                yield split, {name: values.slice(first, last) for name, values in block.items()}
