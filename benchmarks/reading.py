"""Reads one split in one way, and prints what the median of three passes took as JSON.

    python -m benchmarks.reading store/flights ours

The checksum does not depend on the order of rows, so all ways and both layouts must print the same one. It comes from
a pass of its own, so that its cost hides no difference between the ways.
"""

import argparse
import json
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.measure import timed
from shardline.reader import open_release


def ours(reference: str, split: str, batch_size: int) -> tf.data.Dataset:
    return open_release(reference).dataset(split, batch_size, shuffle=True)


def batch_then_parse(reference: str, split: str, batch_size: int) -> tf.data.Dataset:
    records, specs = plain(reference, split)
    parsed = records.batch(batch_size).map(lambda batch: tf.io.parse_example(batch, specs), tf.data.AUTOTUNE)
    return parsed.prefetch(tf.data.AUTOTUNE)


def parse_then_batch(reference: str, split: str, batch_size: int) -> tf.data.Dataset:
    records, specs = plain(reference, split)
    parsed = records.map(lambda record: tf.io.parse_single_example(record, specs), tf.data.AUTOTUNE)
    ragged = any(isinstance(spec, tf.io.RaggedFeature) for spec in specs.values())
    return (parsed.ragged_batch if ragged else parsed.batch)(batch_size).prefetch(tf.data.AUTOTUNE)


def plain(reference: str, split: str) -> tuple[tf.data.Dataset, dict]:
    """The records and their parsing specs, with nothing but the manifest and TensorFlow."""
    folder = Path(reference if Path(reference).is_dir() else reference.rpartition("@")[0])
    manifest = json.loads((folder / f"releases/{open_release(reference).version:06d}.json").read_text())
    if manifest["layout"] != "examples":
        raise SystemExit("The plain ways read only `layout: examples`.")
    files = [str(folder / shard["path"]) for shard in manifest["splits"][split]["shards"]]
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
        else:
            flat = tensor.numpy().reshape(-1)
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


WAYS = {"ours": ours, "batch-then-parse": batch_then_parse, "parse-then-batch": parse_then_batch}


def in_python(dataset: tf.data.Dataset) -> None:
    for _ in dataset:
        pass


@tf.function(autograph=False)
def in_graph(dataset: tf.data.Dataset) -> tf.Tensor:
    """As in a compiled training loop, batches never become Python objects."""
    return dataset.reduce(0, lambda count, _: count + 1)


def median_pass(loop: Callable[[tf.data.Dataset], object], dataset: tf.data.Dataset) -> dict[str, float]:
    passes = [timed(lambda: loop(dataset)) for _ in range(3)]
    return sorted(passes, key=lambda times: times["wall_seconds"])[1]


def measure(reference: str, way: str, split: str = "train", batch_size: int = 512) -> dict:
    dataset = WAYS[way](reference, split, batch_size)
    times = median_pass(in_python, dataset) | {"in_graph": median_pass(in_graph, dataset)}
    rows = checksum = 0
    for hashes in map(row_hashes, dataset):
        rows, checksum = rows + len(hashes), (checksum + int(hashes.sum())) % 2**64
    return {"way": way, "rows": rows, **times, "checksum": f"{checksum:016x}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", help="a dataset's folder, with or without @VERSION")
    parser.add_argument("way", choices=WAYS)
    parser.add_argument("--split", default="train")
    parser.add_argument("--batch-size", type=int, default=512)
    print(json.dumps(measure(**vars(parser.parse_args()))))
