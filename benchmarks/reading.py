"""Reads the train split of some datasets, each in one way, and prints JSON.

    python -m benchmarks.reading time store/flights:dataset store/flights:batch-then-parse
    python -m benchmarks.reading checksum store/flights:native

`time` lets the sides take turns, so that a slow minute weighs on all. The checksum ignores the order of rows,
so all ways and both layouts must print the same one.
"""

import argparse
import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.measure import timed
from shardline.reader import open_release

LOOP_PASSES, GRAPH_PASSES = 5, 3


def batch_then_parse(reference: str, batch_size: int) -> tf.data.Dataset:
    records, specs = plain(reference)
    parsed = records.batch(batch_size).map(lambda batch: tf.io.parse_example(batch, specs), tf.data.AUTOTUNE)
    return parsed.prefetch(tf.data.AUTOTUNE)


def plain(reference: str) -> tuple[tf.data.Dataset, dict]:
    """The records and their parsing specs, with nothing but the manifest and TensorFlow."""
    folder = Path(reference if Path(reference).is_dir() else reference.rpartition("@")[0])
    manifest = json.loads((folder / f"releases/{open_release(reference).version:06d}.json").read_text())
    if manifest["layout"] != "examples":
        raise SystemExit("The plain ways read only `layout: examples`.")
    files = [str(folder / shard["path"]) for shard in manifest["splits"]["train"]["shards"]]
    specs = {
        name: tf.io.RaggedFeature(tf.as_dtype(feature["dtype"]), row_splits_dtype=tf.int64)
        if None in feature["shape"]
        else tf.io.FixedLenFeature(feature["shape"], feature["dtype"])
        for name, feature in manifest["features"].items()
    }
    return tf.data.TFRecordDataset(files, manifest["compression"].upper().replace("NONE", "")), specs


def row_hashes(batch: dict) -> np.ndarray:
    """A hash of each row, which changes if a value moves to another row, column or index."""
    hashes = np.uint64(0)
    for name in sorted(batch):
        if isinstance(tensor := batch[name], tf.RaggedTensor):
            flat, splits = tensor.flat_values.numpy(), tensor.row_splits.numpy()
        elif isinstance(tensor, np.ndarray) and tensor.dtype == object and isinstance(tensor[0], np.ndarray):
            flat, splits = np.concatenate(list(tensor)), np.cumsum([0, *map(len, tensor)])
        else:
            flat = np.reshape(tensor, -1)
            splits = np.arange(len(tensor) + 1) * (len(flat) // len(tensor))
        if flat.dtype == object:
            flat = np.fromiter(map(zlib.crc32, flat), np.int64, len(flat))
        indexes = np.arange(len(flat)) - np.repeat(splits[:-1], np.diff(splits))
        elements = mixed(flat.view(f"u{flat.itemsize}") + mixed(indexes.astype(np.uint64) + np.uint64(1)))
        hashes = mixed(hashes + np.diff(np.append(np.uint64(0), np.cumsum(elements))[splits]))
    return hashes


def mixed(numbers: np.ndarray) -> np.ndarray:
    numbers = numbers * np.uint64(0x9E3779B97F4A7C15)
    return numbers ^ numbers >> np.uint64(29)


WAYS = {
    "dataset": lambda reference, size: open_release(reference).dataset("train", size),
    "native": lambda reference, size: open_release(reference).dataset("train", size, native=True),
    "batches": lambda reference, size: open_release(reference).batches("train", size),
    "batch-then-parse": batch_then_parse,
}


def in_python(source: Iterable[Any]) -> dict[str, float]:
    """Up to the last batch. Freeing an autotuned iterator can sleep for seconds, which would flatter the others."""
    iterators = []

    def loop() -> None:
        iterators.append(iter(source))
        for _ in iterators[0]:
            pass

    return timed(loop)


@tf.function(autograph=False)
def count_batches(dataset: tf.data.Dataset) -> tf.Tensor:
    """As in a compiled training loop, batches never become Python objects."""
    return dataset.reduce(0, lambda count, _: count + 1)


def time_in_turns(sources: list[Any]) -> dict:
    """For each source, the times of each pass."""
    loops = [[in_python(source) for source in sources] for _ in range(LOOP_PASSES)]
    graphs = [
        [timed(lambda s=s: count_batches(s)) if isinstance(s, tf.data.Dataset) else None for s in sources]
        for _ in range(GRAPH_PASSES)
    ]
    return {"loop": list(zip(*loops, strict=True)), "graph": list(zip(*graphs, strict=True))}


def checksum(sources: list[Any]) -> dict:
    rows = total = 0
    for hashes in (row_hashes(batch) for source in sources for batch in source):
        rows, total = rows + len(hashes), (total + int(hashes.sum())) % 2**64
    return {"rows": rows, "checksum": f"{total:016x}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["time", "checksum"])
    parser.add_argument("sides", nargs="+", metavar="FOLDER:WAY", help=f"a way is one of {', '.join(WAYS)}")
    parser.add_argument("--batch-size", type=int, default=512)
    arguments = parser.parse_args()
    sides = (side.rpartition(":") for side in arguments.sides)
    opened = [WAYS[way](reference, arguments.batch_size) for reference, _, way in sides]
    print(json.dumps((time_in_turns if arguments.task == "time" else checksum)(opened)))
