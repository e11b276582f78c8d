"""The reader's own checking and decoding of records, against Google's CRC-32C and TensorFlow's Examples."""

import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardline.errors import DataError
from shardline.formats.manifest import Feature
from shardline.formats.tfrecord import field_header
from shardline.publish.convert.encoding import FeatureValues, encode_examples, frame
from shardline.reader import open_release
from shardline.reader.core.layouts import NumberColumns, decode_examples
from shardline.reader.core.records import check_records, records_in
from tests.helpers.releases import EVERY_KIND, VALUES, write_release

pytestmark = pytest.mark.heavy

NUMBERS = {name: EVERY_KIND[name] for name in ("id", "big int", "größe", "grid", "y")}
KINDS = [Feature("int64", [], "feature")] * 3 + [Feature("float32", s, "feature") for s in ([], [3], [2, 20], [5000])]
INTS = st.integers(-(2**63), 2**63 - 1) | st.builds(lambda n, less: 2**n - less, st.integers(0, 62), st.booleans())


@given(st.dictionaries(st.text(min_size=1, max_size=24), st.sampled_from(KINDS), min_size=1, max_size=5), st.data())
def test_columns_are_those_that_tensorflow_parses(features, data):
    import tensorflow as tf

    rows, block = data.draw(st.integers(1, 6)), {}
    for name, feature in features.items():
        size = math.prod(feature.shape)
        ints = np.array(data.draw(st.lists(INTS, min_size=rows, max_size=rows)), np.int64)
        floats = np.random.default_rng(rows).normal(size=rows * size).astype(np.float32)
        block[name] = FeatureValues(ints if feature.dtype == "int64" else floats, np.arange(rows + 1) * size, False)
    wanted = data.draw(st.sets(st.sampled_from(sorted(features)), min_size=1))
    examples = encode_examples(block)
    [records] = records_in(iter([b"".join(frame(examples).to_pylist())]))
    specs = {f"_{name}": tf.io.RaggedFeature(features[name].dtype, name) for name in wanted}
    parsed = tf.io.parse_example(examples.to_pylist(), specs)
    columns = NumberColumns(features, wanted).columns(records)
    assert {f"_{name}": values.reshape(rows, -1).tolist() for name, values in columns.items()} == {
        name: values.to_list() for name, values in parsed.items()
    }


@given(st.lists(st.binary(max_size=40), max_size=8), st.integers(1, 70))
def test_records_are_found_wherever_the_chunks_end(records, size):
    stream = b"".join(len(record).to_bytes(8, "little") + b"head" + record + b"foot" for record in records)
    chunks = (stream[start : start + size] for start in range(0, len(stream), size))
    assert [record for found in records_in(chunks) for record in found.as_bytes()] == records
    with pytest.raises(ValueError, match="cut short"):
        list(records_in(iter([stream + b"\1"])))


@given(st.lists(st.binary(max_size=30) | st.integers(0, 9000).map(bytes), min_size=1, max_size=12), st.data())
def test_checksums_agree_with_googles_and_notice_any_changed_byte(records, data):
    records = [record if len(record) < 31 else np.random.default_rng(0).bytes(len(record)) for record in records]
    [found] = records_in([b"".join(frame(pa.array(records, pa.binary())).to_pylist())])
    check_records(found)
    changed = bytearray(found.data)
    changed[data.draw(st.integers(0, len(changed) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(ValueError, match="checksum"):
        check_records(found._replace(data=bytes(changed)))


ELEMENTS = {"int64": INTS, "float32": st.floats(width=32, allow_nan=False), "string": st.binary(max_size=200)}
FEATURES = st.builds(
    Feature, st.sampled_from(sorted(ELEMENTS)), st.sampled_from([[], [2], [2, 3], [None]]), st.just("feature")
)


@given(st.dictionaries(st.text(min_size=1, max_size=70), FEATURES, min_size=1, max_size=4), st.data())
def test_any_examples_that_tensorflow_writes_are_decoded(features, data):
    import tensorflow as tf

    lists = {"int64": "int64_list", "float32": "float_list", "string": "bytes_list"}
    rows, records = [], []
    for _ in range(data.draw(st.integers(1, 4))):
        rows.append({})
        entries = b""
        for name in data.draw(st.permutations(sorted(features))):
            feature = features[name]
            least, most = (0, 40) if feature.ragged else (feature.size, feature.size)
            rows[-1][name] = values = data.draw(st.lists(ELEMENTS[feature.dtype], min_size=least, max_size=most))
            stored = {lists[feature.dtype]: {"value": values}} if values or data.draw(st.booleans()) else {}
            entries += tf.train.Features(feature={name: tf.train.Feature(**stored)}).SerializeToString()
        records.append(field_header(1, 0, entries))
    wanted = {name: features[name] for name in data.draw(st.sets(st.sampled_from(sorted(features)), min_size=1))}
    [found] = records_in([b"".join(frame(pa.array(records, pa.binary())).to_pylist())])
    decoded = decode_examples(found, wanted)
    for index, row in enumerate(rows):
        values = decoded.slice(index, index + 1).values
        assert {name: values[name].reshape(-1).tolist() for name in wanted} == {name: row[name] for name in wanted}


def rewritten(folder, change):
    """A release whose one shard another program has written again, entry by entry."""
    import tensorflow as tf

    [file] = write_release(folder, [20], features=NUMBERS)
    size, records = file.stat().st_size, list(tf.data.TFRecordDataset(str(file), "GZIP").as_numpy_iterator())
    with tf.io.TFRecordWriter(str(file), "GZIP") as writer:
        for record in records:
            entries = change(sorted(tf.train.Example.FromString(record).features.feature.items()))
            encoded = b"".join(tf.train.Features(feature=dict([entry])).SerializeToString() for entry in entries)
            writer.write(bytes([10, len(encoded)]) + encoded)
    manifest = folder / "releases/000001.json"
    manifest.write_text(manifest.read_text().replace(f'"bytes": {size}', f'"bytes": {file.stat().st_size}'))
    return open_release(folder)


@pytest.mark.parametrize("order", [list, reversed])
def test_entries_may_come_in_any_order(tmp_path, order):
    [batch] = rewritten(tmp_path, order).batches("train", 20, shuffle=False)
    assert {name: values.tolist() for name, values in batch.items()} == {
        name: [VALUES[name](i) for i in range(20)] for name in NUMBERS
    }


def test_a_record_without_a_feature_is_damage(tmp_path):
    with pytest.raises(DataError, match="is damaged: a record does not hold the manifest's features"):
        list(rewritten(tmp_path, lambda entries: entries[1:]).batches("train", 20))
