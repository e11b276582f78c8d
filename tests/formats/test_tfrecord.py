import itertools

import google_crc32c
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardline.formats import tfrecord


def framed(record):
    footer = tfrecord.masked(google_crc32c.value(record)).to_bytes(4, "little")
    return tfrecord.header(len(record), google_crc32c.value) + record + footer


@given(st.lists(st.binary(max_size=40), min_size=1, max_size=6), st.integers(1, 70))
def test_records_are_found_wherever_chunks_end(records, size):
    stream = b"".join(map(framed, records))
    chunks = [stream[start : start + size] for start in range(0, len(stream), size)]
    found = [data[start:stop] for data, bounds in tfrecord.scan(chunks) for start, stop in itertools.pairwise(bounds)]
    assert found == list(map(framed, records))
    with pytest.raises(ValueError, match="cut short"):
        list(tfrecord.scan([*chunks[:-1], chunks[-1][:-1]]))


@pytest.mark.heavy
def test_the_framing_is_tensorflows(tmp_path):
    import tensorflow as tf

    records = [b"", b"a", bytes(range(256)) * 300]
    with tf.io.TFRecordWriter(str(tmp_path / "file")) as writer:
        for record in records:
            writer.write(record)
    assert (tmp_path / "file").read_bytes() == b"".join(map(framed, records))
