"""One set of tests for every kind of store."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from shardline.errors import DataError, UsageError
from shardline.store import StoredFile, open_store


@pytest.fixture(params=["folder", *(pytest.param(kind, marks=pytest.mark.system) for kind in ("s3", "gcs"))])
def store(request, tmp_path):
    url = str(tmp_path) if request.param == "folder" else request.getfixturevalue(f"{request.param}_folder")
    return open_store(f"{url}/data")


def test_files_are_written_listed_and_deleted(store):
    assert (store.names("a"), list(store.walk("a")), store.exists("a/1")) == ([], [], False)
    store.write("a/1", b"old")
    store.write("a/1", b"one")
    with store.scratch() as scratch:
        (scratch / "x").write_bytes(b"deeper")
        store.put("a/b/2", scratch / "x")
    assert sorted(store.names("a")) == ["1", "b"]
    assert sorted(store.walk("a"), key=str) == [StoredFile("a/1", 3), StoredFile("a/b/2", 6)]
    with store.local("a/b/2") as file, store.open("a/1") as opened:
        assert (file.read_bytes(), opened.read(), store.read("a/1")) == (b"deeper", b"one", b"one")
    store.delete(["a/1", "a/never"])
    with pytest.raises(DataError, match="data/a/1 is missing"):
        store.read("a/1")


def test_many_files_are_read_in_order(store):
    names = [str(number) for number in range(40)]
    for name in names:
        store.write(name, name.encode())
    assert [content.decode() for content in store.read_all(iter(names))] == names
    with pytest.raises(DataError, match="data/gone is missing"):
        list(store.read_all(["1", "gone"]))


def test_one_of_racing_creators_wins(store):
    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(lambda number: store.create("once", bytes([number])), range(6)))
    assert sum(won) == 1
    assert store.read("once") == bytes([won.index(True)])


def test_an_unknown_protocol_is_refused():
    with pytest.raises(UsageError, match="ftp:// is not supported"):
        open_store("ftp://127.0.0.1/data")
