"""The size of a release's shards, over what Beam and TFT would write. It is measured on the first records.

python -m benchmarks.beam_size DATASET
"""

import json
import sys
import tempfile
from pathlib import Path

import tensorflow as tf
from tfx_bsl.coders import example_coder

from benchmarks.reading import plain

_SAMPLED_BYTES = 2**24


def main(dataset: str) -> dict[str, float]:
    """`EncodeTransformedDataset` uses this encoder, and `WriteToTFRecord` zlib's default level."""
    sample, size = [], 0
    for record in plain(dataset)[0].as_numpy_iterator():
        sample.append(record)
        if (size := size + len(record)) > _SAMPLED_BYTES:
            break
    rows = example_coder.ExamplesToRecordBatchDecoder().DecodeBatch(sample)
    with tempfile.NamedTemporaryFile() as file:
        with tf.io.TFRecordWriter(file.name, "GZIP") as writer:
            for record in example_coder.RecordBatchToExamplesEncoder().encode(rows):
                writer.write(record)
        theirs = Path(file.name).stat().st_size / len(sample)
    shards = json.loads(Path(dataset, "releases/000001.json").read_text())["splits"]["train"]["shards"]
    return {"ratio": sum(shard["bytes"] for shard in shards) / sum(shard["records"] for shard in shards) / theirs}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1])))
