"""Checks that each feature of a release has as many values as in Polars' output, with the same sum of squares.

python -m benchmarks.same_sums DATASET FOLDER
"""

import sys
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tensorflow as tf

from benchmarks.agree import RESERVED_IDS
from benchmarks.reading import batch_then_parse
from shardline.reader import open_release


def main(dataset: str, folder: str) -> None:
    features, counts, squares = open_release(dataset).features, Counter[str](), dict[str, float]()
    for batch in batch_then_parse(dataset, 8192):
        for name, tensor in batch.items():
            values = np.ravel(tensor.flat_values if isinstance(tensor, tf.RaggedTensor) else tensor).astype(np.float64)
            if features[name].vocabulary_size:
                values = values[values >= RESERVED_IDS] - RESERVED_IDS
            counts[name] += len(values)
            squares[name] = squares.get(name, 0) + values @ values
    theirs = pq.read_table(folder)
    for name in features:
        column = pc.list_flatten(theirs[name]) if pa.types.is_nested(theirs[name].type) else theirs[name]
        values = column.drop_null().to_numpy().astype(np.float64)
        np.testing.assert_allclose([counts[name], squares[name]], [len(values), values @ values], 1e-4, err_msg=name)


if __name__ == "__main__":
    main(*sys.argv[1:])
