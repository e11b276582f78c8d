"""Converts one item. This is what a Beam worker runs."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.publish.convert.block import FeatureBlock
from shardline.publish.convert.examples import encode_examples
from shardline.publish.convert.graph import Graph, load_graph
from shardline.publish.convert.item import Receipt, WorkItem
from shardline.publish.convert.packed import encode_packed
from shardline.publish.convert.shards import ShardWriter
from shardline.publish.convert.wire import frame
from shardline.publish.staged_rows import StagedRows
from shardline.store import Store
from shardline.store.records import Part

_BLOCK_BYTES = 2 * 2**20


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
    rows = StagedRows(store, part.fingerprint, graph.fitted.inputs, graph.fitted.file_inputs)
    ends = np.cumsum(list(part.splits.values())).tolist()
    step = max(len(rows) * _BLOCK_BYTES // max(part.bytes, 1), 1)
    if graph.fitted.file_inputs and graph.fitted.recipe.preprocess:
        step = min(step, rows.rows_to_decode_at_once())
    for start in range(0, len(rows), step):
        block = None  # its bounds decide the shards' bytes, so they stay the same whichever splits are written
        for split, end in zip(part.splits, ends, strict=True):
            first, last = max(end - part.splits[split] - start, 0), min(end - start, step)
            if first < last and split not in item.reused:
                block = block or graph.apply(rows.slice(start, step), item.vocabulary_sizes)
                yield split, {name: values.slice(first, last) for name, values in block.items()}
