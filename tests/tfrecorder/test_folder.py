from contextlib import suppress
from itertools import chain, count
from types import SimpleNamespace

import pytest

from shardline.store import open_store
from tfrecorder._folder import new_folder


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.system)])
def parent(request, tmp_path, monkeypatch):
    """A place for output, under a clock that shows one second for its first three readings."""
    seconds = map(str, chain([0, 0], count()))
    clock = SimpleNamespace(strftime=lambda pattern: next(seconds), sleep=lambda seconds: None)
    monkeypatch.setattr("tfrecorder._folder.time", clock)
    return str(tmp_path / "out") if request.param == "local" else request.getfixturevalue("s3_folder")


def files(parent):
    return sorted(entry.path for entry in open_store(parent).walk(""))


def test_a_call_that_fails_leaves_the_folder_of_another_in_the_same_second(parent):
    with new_folder(parent, "job-{}") as first, suppress(KeyError), new_folder(parent, "job-{}") as second:
        first.write("kept", b"1")
        second.write("lost", b"2")
        raise KeyError
    assert files(parent) == ["job-0/kept"]
    assert open_store(parent).names("") == ["job-0"]


def test_a_finished_folder_is_not_taken_again(parent):
    for name in "ab":
        with new_folder(parent, "job-{}") as store:
            store.write(name, b"1")
    assert files(parent) == ["job-0/a", "job-1/b"]
