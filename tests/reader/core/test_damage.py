"""A shard that is not whole is named, and never read as if it were."""

import shutil

import pytest

from shardline.errors import DataError
from tests.helpers.releases import LAYOUTS, flat, ids_of, open_release, write_release

pytestmark = pytest.mark.heavy


def flip(file):
    data = bytearray(file.read_bytes())
    data[-6] ^= 1
    file.write_bytes(data)


HARMS = {"missing": lambda file: file.unlink(), "cut": lambda file: file.write_bytes(file.read_bytes()[:-9])}


@pytest.mark.parametrize("harm", HARMS)
def test_a_missing_or_cut_shard_is_named_before_and_while_reading(tmp_path, harm):
    import tensorflow as tf

    file = write_release(tmp_path, [5, 30, 4])[1]
    dataset = open_release(tmp_path).dataset("train", 4)
    HARMS[harm](file)
    with pytest.raises(tf.errors.OpError, match=file.name):
        list(dataset)
    with pytest.raises(DataError, match=file.name):
        open_release(tmp_path).dataset("train", 4)


@pytest.mark.parametrize("compression", ["gzip", "zlib", "none"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_changed_byte_is_noticed(tmp_path, layout, compression):
    flip(file := write_release(tmp_path, [5, 30], layout, compression=compression)[1])
    with pytest.raises(DataError, match=f"{file.name} is damaged"):
        list(open_release(tmp_path).batches("train", 4))


def test_verify_refuses_a_shard_before_its_first_row(tmp_path):
    [file] = write_release(tmp_path, [30])
    data = bytearray(file.read_bytes())
    data[4] ^= 1  # gzip's own checksum does not cover the time in its header
    file.write_bytes(data)
    assert len(list(open_release(tmp_path).batches("train[:2]", 1))) == 2
    with pytest.raises(DataError, match=f"{file.name}.*SHA-256"):
        next(iter(open_release(tmp_path).batches("train[:2]", 1, verify=True)))


def test_a_shard_with_fewer_records_than_the_manifest_says(tmp_path):
    [file] = write_release(tmp_path, [7])
    manifest = tmp_path / "releases/000001.json"
    manifest.write_text(manifest.read_text().replace('"records": 7', '"records": 8'))
    with pytest.raises(DataError, match=f"{file.name}.*7 records in place of 8"):
        list(open_release(tmp_path).batches("train", 4))


@pytest.mark.parametrize("place", ["memory", "folder"])
def test_a_cache_spares_the_second_read_and_changes_no_batch(tmp_path, place):
    write_release(tmp_path / "data", [5, 30, 4])
    release = open_release(tmp_path / "data")
    expected = ids_of(release.dataset("train", 4, epochs=2))
    cached = release.dataset("train", 4, epochs=2, cache=place == "memory" or tmp_path / "cache")
    assert ids_of(cached) == expected
    shutil.rmtree(tmp_path / "data/shards")
    assert ids_of(cached) == expected
    assert flat(expected[:10]) != flat(expected[10:])
