"""Checks that folders of shards, or of Parquet, hold the same rows, in any order. The first is Shardline's.

python -m benchmarks.agree [--any-ids] FOLDER FOLDER...
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import tensorflow as tf

from benchmarks.columns import LABEL, SCALED, TOKENS

RESERVED_IDS = 2
NAMES = [*SCALED, *TOKENS, LABEL]


def columns_of(folder: Path) -> dict[str, np.ndarray]:
    if not (files := [str(file) for file in folder.rglob("*.tfrecord*")]):
        table = pq.read_table(folder)
        return {name: table[name].to_numpy() for name in NAMES}
    specs = {name: tf.io.FixedLenFeature([], tf.float32 if name in SCALED else tf.int64) for name in NAMES}
    records = tf.data.TFRecordDataset(files, "GZIP")
    batches = list(records.batch(65_536).map(lambda batch: tf.io.parse_example(batch, specs)).as_numpy_iterator())
    return {name: np.concatenate([batch[name] for batch in batches]) for name in NAMES}


def rows_of(folder: Path, reserved: int, *, any_ids: bool) -> np.ndarray:
    """Sorted. Scaling keeps the order of values, so small differences in the statistics move no row."""
    columns = columns_of(folder)
    for name in TOKENS:
        ids = columns[name] - reserved
        columns[name] = np.bincount(ids)[ids] if any_ids else ids
    return np.stack(list(columns.values()), axis=1)[np.lexsort(list(columns.values()))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--any-ids", action="store_true", help="compare each token by how often it occurs")
    arguments = parser.parse_args()
    ours = rows_of(arguments.folders[0], RESERVED_IDS, any_ids=arguments.any_ids)
    for other in arguments.folders[1:]:
        theirs = rows_of(other, 0, any_ids=arguments.any_ids)
        np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-3, err_msg=str(other))
    print(json.dumps({"rows": len(ours)}))
