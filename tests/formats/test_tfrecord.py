import itertools

import google_crc32c
import pytest

from shardline.formats import tfrecord


def framed(record):
    footer = tfrecord.masked(google_crc32c.value(record)).to_bytes(4, "little")
    return tfrecord.header(len(record), google_crc32c.value) + record + footer


@pytest.mark.heavy
def test_the_framing_is_tensorflows(tmp_path):
    import tensorflow as tf

    records = [b"", b"a", bytes(range(256)) * 300]
    with tf.io.TFRecordWriter(str(tmp_path / "file")) as writer:
        for record in records:
            writer.write(record)
    [(data, bounds)] = tfrecord.scan([(tmp_path / "file").read_bytes()])
    assert [data[start:stop] for start, stop in itertools.pairwise(bounds)] == list(map(framed, records))
