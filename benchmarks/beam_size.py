"""The size of a release's shards, over what Beam and TFT would write. It samples each shard's first records.

python -m benchmarks.beam_size DATASET
"""

import json
import sys
import tempfile
from pathlib import Path

import tensorflow as tf
from tfx_bsl.coders import example_coder

_SAMPLED_BYTES = 2**23


def main(dataset: Path) -> dict[str, float]:
    shards = json.loads((dataset / "releases/000001.json").read_text())["splits"]["train"]["shards"]
    theirs = sum(
        one["records"] * _bytes_a_record(dataset / one["path"], _SAMPLED_BYTES // len(shards)) for one in shards
    )
    return {"ratio": sum(shard["bytes"] for shard in shards) / theirs}


def _bytes_a_record(shard: Path, sampled: int) -> float:
    """`EncodeTransformedDataset` uses this encoder, and `WriteToTFRecord` zlib's default level."""
    sample, size = [], 0
    for record in tf.data.TFRecordDataset(str(shard), "GZIP").as_numpy_iterator():
        sample.append(record)
        if (size := size + len(record)) > sampled:
            break
    rows = example_coder.ExamplesToRecordBatchDecoder().DecodeBatch(sample)
    with tempfile.NamedTemporaryFile() as file:
        with tf.io.TFRecordWriter(file.name, "GZIP") as writer:
            for record in example_coder.RecordBatchToExamplesEncoder().encode(rows):
                writer.write(record)
        return Path(file.name).stat().st_size / len(sample)


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]))))
