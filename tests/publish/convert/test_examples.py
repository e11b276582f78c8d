import gzip

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardline.publish.convert.encoding import FeatureValues, encode_examples, frame

pytestmark = pytest.mark.heavy

ELEMENTS = {
    "int64_list": st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300),
    "float_list": st.floats(width=32, allow_nan=False),
    "bytes_list": st.binary(max_size=8) | st.integers(120, 17_000).map(bytes),
}


@st.composite
def columns(draw):
    count = draw(st.integers(1, 20))
    found = {}
    for name in draw(st.sets(st.text(min_size=1, max_size=140), min_size=1, max_size=4)):
        kind = draw(st.sampled_from(sorted(ELEMENTS)))
        low, high = draw(st.sampled_from([(1, 1), (3, 3), (0, 40)]))
        row = st.lists(ELEMENTS[kind], min_size=low, max_size=high)
        found[name] = kind, draw(st.lists(row, min_size=count, max_size=count))
    return found


def block_of(found):
    block = {}
    for name, (kind, rows) in found.items():
        flat = [value for row in rows for value in row]
        array = (
            pa.array(flat, pa.binary()) if kind == "bytes_list" else np.array(flat, kind[:-5].replace("float", "f4"))
        )
        block[name] = FeatureValues(array, np.cumsum([0, *map(len, rows)]), ragged=True)
    return block


@given(columns())
def test_records_parse_equal_to_tensorflows(found):
    import tensorflow as tf

    for index, record in enumerate(encode_examples(block_of(found)).to_pylist()):
        features = {name: {kind: {"value": rows[index]}} for name, (kind, rows) in found.items()}
        expected = tf.train.Example(features={"feature": features})
        assert tf.train.Example.FromString(record) == expected
        assert len(record) == expected.ByteSize()


@given(records=st.lists(ELEMENTS["bytes_list"], min_size=1, max_size=20))
def test_framing_is_that_of_tensorflows_writer(tmp_path_factory, records):
    import tensorflow as tf

    file = tmp_path_factory.mktemp("framing") / "records.gz"
    with tf.io.TFRecordWriter(str(file), "GZIP") as writer:
        for record in records:
            writer.write(record)
    assert b"".join(frame(pa.array(records, pa.binary())).to_pylist()) == gzip.decompress(file.read_bytes())
