"""Releases of numbered rows, written by the writer's own encoders but with no transform, which takes no time."""

import itertools
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardline.formats import paths
from shardline.formats.manifest import Feature, Manifest, Partition, Rows, Split, Transform
from shardline.publish.convert.encoding import FeatureValues, frame
from shardline.publish.convert.item import WorkItem
from shardline.publish.convert.shards import ShardWriter
from shardline.store import open_store

LAYOUTS = ("examples", "packed")
PATHS = ("dataset", "native", "batches")
ID = {"id": Feature("int64", [], "feature")}
EVERY_KIND = ID | {
    "big int": Feature("int64", [], "feature"),
    "größe": Feature("float32", [], "feature"),
    "text": Feature("string", [], "feature"),
    "grid": Feature("float32", [2, 2], "feature"),
    "pair": Feature("string", [2], "feature"),
    "ints": Feature("int64", [None], "feature"),
    "floats": Feature("float32", [None], "feature"),
    "words": Feature("string", [None], "feature"),
    "y": Feature("int64", [], "label", 2),
    "z": Feature("float32", [], "label"),
}
VALUES = {
    "id": lambda i: i,
    "big int": lambda i: [0, 127, -128, 128, -129, 2**15, -(2**31) - 1, 2**63 - 1, -(2**63)][i // 2 % 9],
    "größe": lambda i: i / 4,
    "text": lambda i: b"\xff\n\0" * (i % 3),
    "grid": lambda i: [[i, 1.5], [-2.0, -i]],
    "pair": lambda i: [b"%d" % i, b""],
    "ints": lambda i: [i * 1000] * (i % 4),
    "floats": lambda i: [i + 0.5] * (300 * (i % 2)),
    "words": lambda i: [b"w%d" % i, b"", b"\0"][: i % 4],
    "y": lambda i: i % 2,
    "z": lambda i: -float(i),
    "blob": lambda i: np.random.default_rng(i).bytes(200_000),
}


def write_release(folder, sizes, layout="examples", *, features=ID, compression="gzip", version=1, record_rows=3):
    """Shard n is the partition `p<n>`. Ids count from 0 through all shards."""
    from shardline.publish.convert.worker import encode

    store, shards = open_store(str(folder)), []
    for number, (start, stop) in enumerate(itertools.pairwise([0, *itertools.accumulate(sizes)])):
        item = WorkItem(
            partition=f"p{number}", parts=[], transform="t", layout=layout, compression=compression, shard_size=2**30
        )
        with store.scratch() as scratch:
            writer = ShardWriter(store, item, "train", scratch)
            for first in range(start, stop, record_rows):
                ids = range(first, min(first + record_rows, stop))
                records, rows = encode({name: column(name, feature, ids) for name, feature in features.items()}, item)
                writer.add(frame(records), rows)
            shards += writer.close()
    manifest = Manifest(
        dataset="data",
        version=version,
        parent=None,
        created_at="2024-01-01T00:00:00Z",
        layout=layout,
        compression=compression,
        transform=Transform("t", "transforms/t"),
        features=features,
        splits={"train": Split(sum(sizes), shards)},
        partitions={s.partitions[0]: Partition(s.sha256, Rows(s.records, s.records)) for s in shards},
    )
    store.write(paths.manifest(version), manifest.dumps().encode())
    return [Path(folder, shard.path) for shard in shards]


def column(name, feature, ids):
    rows = [np.array(VALUES[name](i), object).reshape(-1) for i in ids]
    flat = np.concatenate(rows)
    flat = pa.array(flat, pa.binary()) if feature.dtype == "string" else flat.astype(feature.dtype)
    return FeatureValues(flat, np.cumsum([0, *map(len, rows)]), feature.ragged)


def read(release, path, split, batch_size, **keywords):
    """One worker's batches, by one of the PATHS."""
    if path == "native":
        return release.dataset(split, batch_size, native=True, **keywords)
    return getattr(release, path)(split, batch_size, **keywords)


def rows_of(column):
    """A column of any path's batch, as lists."""
    if hasattr(column, "to_list"):
        return column.to_list()
    return [row.tolist() if isinstance(row, np.ndarray | np.generic) else row for row in np.asarray(column)]


def ids_of(batches):
    return [np.asarray(batch["id"]).tolist() for batch in batches]


def flat(lists):
    return list(itertools.chain.from_iterable(lists))
