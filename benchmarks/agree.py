"""Checks that folders of shards hold the same rows, in any order. The first is Shardline's.

python -m benchmarks.agree FOLDER FOLDER...
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.columns import LABEL, SCALED, TOKENS

RESERVED_IDS = 2


def rows_of(folder: str, reserved: int) -> np.ndarray:
    """Sorted. Scaling keeps the order of values, so small differences in the statistics move no row."""
    specs = {
        name: tf.io.FixedLenFeature([], tf.float32 if name in SCALED else tf.int64)
        for name in [*SCALED, *TOKENS, LABEL]
    }
    records = tf.data.TFRecordDataset([str(file) for file in Path(folder).rglob("*.tfrecord.gz")], "GZIP")
    batches = list(records.batch(65_536).map(lambda batch: tf.io.parse_example(batch, specs)).as_numpy_iterator())
    columns = [np.concatenate([batch[name] for batch in batches]) - reserved * (name in TOKENS) for name in specs]
    return np.stack(columns, axis=1)[np.lexsort(columns)]


if __name__ == "__main__":
    ours = rows_of(sys.argv[1], RESERVED_IDS)
    for other in sys.argv[2:]:
        np.testing.assert_allclose(rows_of(other, 0), ours, rtol=1e-3, atol=1e-3, err_msg=other)
    print(json.dumps({"rows": len(ours)}))
