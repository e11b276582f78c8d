"""What batches hold, and which rows and releases are read."""

import gc
import json
import threading
import time

import numpy as np
import pytest

from shardline.errors import UsageError
from shardline.reader import open_release
from tests.helpers.releases import (
    EVERY_KIND,
    ID,
    LAYOUTS,
    PATHS,
    VALUES,
    column,
    flat,
    ids_of,
    read,
    rows_of,
    write_release,
)

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module", params=LAYOUTS)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    write_release(folder, [12, 1, 7], request.param, features=EVERY_KIND)
    return open_release(f"{folder}@1")


@pytest.mark.parametrize("compression", ["gzip", "zlib", "none"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("path", PATHS)
def test_every_kind_of_feature_comes_back_shuffled_with_its_row(tmp_path, path, layout, compression):
    write_release(tmp_path, [12, 1, 7], layout, features=EVERY_KIND, compression=compression)
    batches = list(read(open_release(tmp_path), path, "train", 3, buffer_bytes=9000))
    assert sorted(ids := flat(ids_of(batches))) == list(range(20)) != ids
    for name, feature in EVERY_KIND.items():
        assert flat(rows_of(batch[name]) for batch in batches) == [VALUES[name](i) for i in ids]
        dtype = (batches[0][name][0] if feature.ragged else batches[0][name]).dtype.name
        assert dtype.replace("object", "string") == feature.dtype


def test_packed_records_are_as_documented(tmp_path):
    import tensorflow as tf

    features = {name: EVERY_KIND[name] for name in ("id", "größe", "ints", "words")}
    [file] = write_release(tmp_path, [3], "packed", features=features)
    [record] = tf.data.TFRecordDataset(str(file), "GZIP")
    entries = tf.train.Example.FromString(record.numpy()).features.feature
    assert {name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in entries.items()} == {
        "__rows": [3],
        "id": [b"\0\1\2"],
        "größe": [bytes.fromhex("00000000 0000803e 0000003f")],
        "ints": [b"\0\1\2", bytes.fromhex("e803 d007 d007")],
        "words": [b"\0\1\2", b"w1", b"w2", b""],
    }


def test_labels_and_columns(release):
    features, y = next(iter(release.dataset("train", 4, shuffle=False, label="y")))
    assert set(features) == set(EVERY_KIND) - {"y", "z"}
    assert y.numpy().tolist() == [0, 1, 0, 1]
    features, labels = next(iter(release.batches("train", 2, shuffle=False, label=["y", "z"], columns=["größe"])))
    assert {name: values.tolist() for name, values in features.items()} == {"größe": [0, 0.25]}
    assert {name: values.tolist() for name, values in labels.items()} == {"y": [0, 1], "z": [0, -1]}


@pytest.mark.parametrize("path", ["dataset", "native"])
def test_lists_padded_and_sparse(release, path):
    lists = {"ints": "padded", "words": 2, "floats": "sparse"}
    dataset = read(release, path, "train", 4, shuffle=False, lists=lists, drop_remainder=True)
    assert [dataset.element_spec[name].shape.as_list() for name in ("id", "words")] == [[4], [4, 2]]
    batch = next(iter(dataset))
    assert batch["ints"].numpy().tolist() == [[0, 0, 0], [1000, 0, 0], [2000, 2000, 0], [3000] * 3]
    assert batch["words"].numpy().tolist() == [[b"", b""], [b"w1", b""], [b"w2", b""], [b"w3", b""]]
    assert batch["floats"].indices.numpy()[:, 0].tolist() == [1] * 300 + [3] * 300


@pytest.mark.parametrize(("keywords", "size"), [({}, None), ({"drop_remainder": True}, 4)])
def test_both_datasets_have_the_same_static_shapes(release, keywords, size):
    import tensorflow as tf

    for path in ("dataset", "native"):
        specs = read(release, path, "train", 4, columns=["id", "grid", "words"], **keywords).element_spec
        assert specs == {
            "id": tf.TensorSpec([size], tf.int64),
            "grid": tf.TensorSpec([size, 2, 2], tf.float32),
            "words": tf.RaggedTensorSpec([size, None], tf.string, ragged_rank=1),
        }


@pytest.mark.parametrize(
    "keywords",
    [{}, {"lists": "padded", "label": ["y", "z"]}, {"lists": {"words": 2, "floats": 5}, "label": "y", "weight": "id"}],
)
def test_numpy_batches_are_the_same(release, keywords):
    import tensorflow as tf

    batches = release.batches("train", 6, seed=5, **keywords)
    assert len(batches) == 4
    for arrays, tensors in zip(batches, release.dataset("train", 6, seed=5, **keywords), strict=True):
        tf.nest.assert_same_structure(arrays, tensors)
        for array, tensor in zip(tf.nest.flatten(arrays), tf.nest.flatten(tensors), strict=True):
            assert rows_of(array) == rows_of(tensor)
            assert array.dtype == (object if isinstance(tensor, tf.RaggedTensor) else tensor.dtype.as_numpy_dtype)
            assert array.flags.writeable


@pytest.mark.parametrize("path", PATHS)
def test_single_records(release, path):
    sources = [read(release, path, "train", None, columns=["id", "ints"], worker=(worker, 3)) for worker in range(3)]
    assert [len(source) for source in sources] == [6, 7, 7]
    rows = {int(row["id"]): rows_of(row["ints"]) for source in sources for row in source}
    assert rows == {i: VALUES["ints"](i) for i in range(20)}


@pytest.mark.parametrize(
    ("path", "keywords", "words"),
    [
        ("native", {"cache": True}, "`cache` does not work with native=True"),
        ("native", {"verify": True}, "`verify` does not work with native=True"),
        ("batches", {"native": True}, "`native` makes a tf.data.Dataset"),
        ("batches", {"lists": "sparse"}, "no sparse arrays"),
    ],
)
def test_what_a_path_cannot_do_is_refused_by_name(release, path, keywords, words):
    with pytest.raises(UsageError, match=words):
        read(release, path, "train", 4, **keywords)


def test_a_native_slice_may_begin_and_end_within_shards(release):
    assert sorted(flat(ids_of(read(release, "native", "train[4:-2]", 4, columns="id")))) == list(range(4, 18))


@pytest.mark.parametrize(
    ("split", "keywords", "expected"),
    [
        ("train[:10%]", {}, range(2)),
        ("train[10%:]", {}, range(2, 20)),
        ("train[-25%:]", {}, range(15, 20)),
        ("train[11:-6]", {}, range(11, 14)),
        ("train", {"partitions": ["p2", "p1"]}, range(12, 20)),
        ("train[1:]", {"partitions": "p[12]"}, range(13, 20)),
    ],
)
def test_slices_and_partitions(release, split, keywords, expected):
    assert sorted(flat(ids_of(release.dataset(split, 4, columns="id", **keywords)))) == list(expected)
    assert release.steps(split, 1, **keywords) == len(expected)


def test_since_gives_new_and_changed_partitions(tmp_path):
    write_release(tmp_path, [5, 3])
    write_release(tmp_path, [5, 4, 2], version=2)
    release = open_release(tmp_path)
    assert sorted(flat(ids_of(release.dataset("train", 4, since=1)))) == list(range(5, 11))
    assert release.steps("train", 4, since=2) == 0
    with pytest.raises(UsageError, match="no records that changed since release 2"):
        release.dataset("train", 4, since=2)


def test_references(tmp_path):
    folder = tmp_path / "me@work [1]" / "data@2"
    for version in (1, 2, 3):
        write_release(folder, [version], version=version)
    (folder / "tags").mkdir()
    (folder / "tags/prod.json").write_text('{"version": 2}')
    endings = {"": 3, "/": 3, "@1": 1, "@prod": 2, "/releases/000001.json": 1}
    for ending, version in endings.items():
        release = open_release(f"{folder}{ending}")
        assert (release.version, release.splits) == (version, {"train": version})
    assert ids_of(release.dataset("train", 1)) == [[0]]
    for ending, words in {
        "@9": "no release 9. Its newest is 3",
        "@prd": "Did you mean 'prod'",
        "/x": "holds no",
    }.items():
        with pytest.raises(UsageError, match=words):
            open_release(f"{folder}{ending}")
    with pytest.raises(UsageError, match=r"cannot divide the newest release.*data@2@3"):
        open_release(folder).dataset("train", 2, worker=(0, 2))


def test_features_are_attributes_and_dicts(release):
    assert release.features["y"].vocabulary_size == release.features["y"]["vocabulary_size"] == 2
    assert release.features["id"].vocabulary_size is None
    assert json.loads(json.dumps(release.features))["ints"] == {"dtype": "int64", "shape": [None], "role": "feature"}


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"split": "trian"}, "Did you mean 'train'"),
        ({"split": "train[5]"}, "not a split"),
        ({"split": "train[:120%]"}, "past 100%"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"worker": (2, 2)}, "index from 0"),
        ({"worker": (0, 21)}, "none empty"),
        ({"label": "Y"}, "Did you mean 'y'"),
        ({"lists": "dense"}, "'padded'"),
        ({"lists": {"id": 3}}, "not a ragged list"),
        ({"partitions": ["p9"]}, "no partition 'p9'"),
        ({"start_step": 6, "epochs": 1}, "past the end"),
        ({"epoch": 2}, "Did you mean 'epochs'"),
    ],
)
def test_bad_calls(release, keywords, words):
    with pytest.raises(UsageError, match=words):
        release.dataset(**{"split": "train", "batch_size": 4} | keywords)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_large_records_are_read_in_bounded_memory(tmp_path, layout):
    import tracemalloc

    write_release(tmp_path, [300], layout, features=ID | {"blob": EVERY_KIND["text"]}, compression="none")
    dataset = open_release(tmp_path).dataset("train", 2, buffer_bytes=2**21)
    tracemalloc.start()
    right = [
        blob == VALUES["blob"](i)
        for b in dataset.as_numpy_iterator()
        for i, blob in zip(b["id"], b["blob"], strict=True)
    ]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert right == [True] * 300
    assert peak < 20 * 2**20  # of 60 MB


@pytest.mark.parametrize("way", ["dataset", "batches"])
def test_the_meter_tells_waiting_from_working(release, way):
    from shardline.reader import InputMeter

    meter = InputMeter()
    source = getattr(release, way)("train", 2, columns="id", epochs=1)
    for _ in (watched := meter.watch(source)):
        time.sleep(0.05)
    assert meter.steps == 8
    assert meter.waiting < 0.5
    assert ids_of(watched) == ids_of(source)
    assert release.position(watched, 3)["step"] == 3


def test_the_meter_blames_slow_input(release):
    import tensorflow as tf

    from shardline.reader import InputMeter

    meter = InputMeter()
    slow = release.dataset("train", 2).map(lambda _: tf.numpy_function(lambda: time.sleep(0.05) or True, [], tf.bool))
    watched = meter.watch(slow)
    assert len(list(watched)) == len(watched) == 10
    assert meter.waiting > 0.5
    assert meter.report().startswith("Training waits on input")


def test_packed_records_stay_well_under_the_shard_size():
    from shardline.publish.convert.encoding import encode_packed

    block = {name: column(name, EVERY_KIND[name], range(400)) for name in ("big int", "words", "floats")}
    records, rows = encode_packed(block, shard_size=80_000)
    assert rows.sum() == 400
    assert 5000 < max(map(len, records.to_pylist())) < 10_200


def test_each_iterator_reads_on_its_own_and_its_threads_end_with_it(tmp_path):
    import tensorflow as tf

    write_release(tmp_path, [300, 300], "packed")
    dataset = open_release(tmp_path).dataset("train", 2, buffer_bytes=80, epochs=1)
    whole, before = ids_of(dataset), set(threading.enumerate())
    first, second = iter(dataset), iter(dataset)
    assert ids_of(map(next, [first, first, second, first, second])) == [whole[step] for step in (0, 1, 0, 2, 1)]
    with pytest.raises(tf.errors.FailedPreconditionError, match="stateful"):
        tf.train.Checkpoint(batches=first).save(tmp_path / "checkpoint")
    readers = [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("shardline-reader")]
    assert len(readers) == 2
    del first, second
    gc.collect()
    tf.constant(np.zeros(1)).numpy()  # TensorFlow lets go of arrays at its next conversion
    for thread in readers:
        thread.join(30)
        assert not thread.is_alive()
