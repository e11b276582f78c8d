"""Converts one item. This is what a Beam worker runs."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardline.convert.columns import Block
from shardline.convert.examples import encode_examples
from shardline.convert.graph import Graph, load_graph
from shardline.convert.item import Item, Receipt
from shardline.convert.packed import encode_packed
from shardline.convert.shards import ShardWriter
from shardline.convert.wire import frame
from shardline.errors import DataError
from shardline.images.packs import most_pixels, with_files, with_locators
from shardline.manifest import SPLITS
from shardline.records import Part
from shardline.store import Store, paths

_BLOCK_BYTES = 2 * 2**20
_BLOCK_PIXELS = 2**24


def convert(store: Store, payload: str) -> str:
    item = Item.model_validate_json(payload)
    graph = load_graph(store, item.transform)
    deflate = not any(feature.content == "image" for feature in graph.fitted.features.values())
    with store.scratch() as scratch:
        writers: dict[str, ShardWriter] = {s: ShardWriter(store, item, s, scratch, deflate=deflate) for s in SPLITS}
        for part in item.parts:
            for split, block in _blocks(store, part, graph):
                records, rows = encode(block, item)
                writers[split].add(frame(records), rows)
        shards = {split: found for split, writer in writers.items() if (found := writer.close())}
    return Receipt(shards=shards).model_dump_json()


def encode(block: Block, item: Item) -> tuple[pa.Array, NDArray[np.int64]]:
    """Records in the item's layout, and the number of rows in each."""
    if item.layout == "packed":
        return encode_packed(block, item.shard_size)
    records = encode_examples(block)
    return records, np.ones(len(records), np.int64)


def _blocks(store: Store, part: Part, graph: Graph) -> Iterator[tuple[str, Block]]:
    """Transformed rows, each block of one split. A small part takes one call of the graph."""
    images = graph.fitted.images
    table = _read(store, part, with_locators(graph.fitted.inputs, images))
    ends = np.cumsum(list(part.splits.values())).tolist()
    step = max(len(table) * _BLOCK_BYTES // max(part.bytes, 1), 1)
    if images and graph.fitted.recipe.preprocess:  # it may decode them, and a small file can hold many pixels
        step = min(step, max(_BLOCK_PIXELS // most_pixels(table, images), 1))
    for start in range(0, len(table), step):
        block = graph.apply(with_files(store, table.slice(start, step), images))
        for split, end in zip(part.splits, ends, strict=True):
            first, last = max(end - part.splits[split] - start, 0), min(end - start, step)
            if first < last:
                yield split, {name: values.slice(first, last) for name, values in block.items()}


def _read(store: Store, part: Part, columns: list[str]) -> pa.Table:
    path = paths.part(part.fingerprint)
    with store.local(path) as file:
        try:
            return pq.ParquetFile(file, page_checksum_verification=True).read(columns, use_threads=False)
        except (pa.ArrowInvalid, OSError) as error:
            raise DataError(
                f"{store.url_of(path)} is damaged ({error}). Rebuild its partition with `run --start D --end D`."
            ) from None
