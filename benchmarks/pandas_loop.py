"""The script that one would write alone: pandas, and a loop into TFRecordWriter. It saves no graph for serving.

python -m benchmarks.pandas_loop TABLE.csv FOLDER
"""

import os
import sys

import pandas as pd
import tensorflow as tf

from benchmarks.columns import LABEL, SCALED, TOKENS


def main(table: str, folder: str) -> None:
    rows = pd.read_csv(table, usecols=[*SCALED, *TOKENS, LABEL])
    for name in SCALED:
        rows[name] = (rows[name] - rows[name].mean()) / rows[name].std(ddof=0)
    for name in TOKENS:
        ranked = sorted(((count, token) for token, count in rows[name].value_counts().items()), reverse=True)
        rows[name] = rows[name].map({token: index for index, (_, token) in enumerate(ranked)})
    # One message, filled again for each row, is the quickest way through the protobuf library.
    example = tf.train.Example()
    features = [example.features.feature[name] for name in rows.columns]
    slots = [(f.float_list if name in SCALED else f.int64_list).value for name, f in zip(rows, features, strict=True)]
    for slot in slots:
        slot.append(0)
    os.makedirs(folder, exist_ok=True)
    with tf.io.TFRecordWriter(f"{folder}/train.tfrecord.gz", "GZIP") as writer:
        for row in rows.itertuples(index=False):
            for slot, value in zip(slots, row, strict=True):
                slot[0] = value
            writer.write(example.SerializeToString(deterministic=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
