"""Without `epochs`, each iteration is a new pass, and the reader's promises hold in each."""

import itertools
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from shardline.errors import UsageError
from shardline.reader import open_release
from tests.helpers.project import REPOSITORY
from tests.helpers.releases import EVERY_KIND, PATHS, flat, ids_of, read, write_release

pytestmark = pytest.mark.heavy

ROWS = list(range(31))
ORDER = {"seed": 5, "buffer_bytes": 600}


@pytest.fixture
def release(tmp_path):
    write_release(tmp_path, [9, 1, 7, 14])
    return open_release(f"{tmp_path}@1")


def job(release, path, workers, batch_size, **keywords):
    return [read(release, path, "train", batch_size, worker=(n, workers), **ORDER | keywords) for n in range(workers)]


def saved(release, source, step):
    return json.loads(json.dumps(release.position(source, step)))


@pytest.mark.parametrize("path", PATHS)
def test_each_pass_has_a_new_order_of_the_same_share(release, path):
    for source, repeating in zip(job(release, path, 2, 4), job(release, path, 2, 4, epochs=1), strict=True):
        passes = [ids_of(source) for _ in range(3)]
        assert passes[0] == ids_of(repeating) == ids_of(repeating)
        assert len({tuple(flat(batches)) for batches in passes}) == 3
        assert len({(tuple(sorted(flat(batches))), len(batches), len(source)) for batches in passes}) == 1
    [stored] = job(release, path, 1, 31, shuffle=False)
    assert ids_of(stored) == ids_of(stored) == [ROWS]


@pytest.mark.parametrize("path", PATHS)
def test_the_promises_hold_when_workers_have_made_different_numbers_of_passes(release, path):
    sources = job(release, path, 2, 6)
    ids_of(sources[1]), next(iter(sources[1]))
    batches = list(map(ids_of, sources))
    assert sorted(flat(flat(batches))) == ROWS
    assert list(map(len, batches)) == [3, 3]
    positions = {step: [saved(release, source, step) for source in sources] for step in range(4)}
    following = list(map(ids_of, sources))
    for step, own in positions.items():
        for index in (0, 1) if path == "batches" else (1,):
            resumed = read(release, path, "train", 6, worker=(index, 2), **ORDER, resume=own[index])
            assert len(resumed) == 3 - step
            assert ids_of(resumed) == batches[index][step:]
            assert len(resumed) == 3
            assert ids_of(resumed) == following[index]
    others = job(release, path, 3, 2, resume=positions[1])
    rest = list(map(ids_of, others))
    assert sorted(batches[0][0] + batches[1][0] + flat(flat(rest))) == ROWS
    assert len(set(map(len, rest))) == 1
    assert sorted(flat(flat(map(ids_of, others)))) == ROWS


@pytest.mark.parametrize("path", PATHS)
def test_a_peek_does_not_use_up_the_rest_of_a_pass(release, path):
    [source] = job(release, path, 1, 2)
    first, second, third = (ids_of(source) for _ in range(3))
    [resumed] = job(release, path, 1, 2, start_step=len(first) + 13)
    assert ids_of(itertools.islice(resumed, 1)) == second[13:14]
    assert (ids_of(resumed), ids_of(resumed)) == (second[13:], third)


def test_a_job_that_stops_at_any_step_of_any_pass_goes_on_as_if_it_had_not(release):
    [source] = job(release, "batches", 1, 9)
    whole, positions = [], []
    for batch in itertools.chain(source, source, source):
        whole.append(batch["id"].tolist())
        positions.append(saved(release, source, len(whole)))
    for step, position in enumerate(positions, 1):
        [resumed] = job(release, "batches", 1, 9, resume=position)
        assert flat(ids_of(resumed) for _ in range(position["epoch"], 3)) == whole[step:]
    assert ids_of(pickle.loads(pickle.dumps(source))) == ids_of(source)


def test_a_position_of_a_later_pass_or_epoch_needs_its_own_kind_of_reading(release):
    [passes], [epochs] = job(release, "batches", 1, 9), job(release, "batches", 1, 9, epochs=2)
    with pytest.raises(UsageError, match="saved without `epochs`"):
        job(release, "batches", 1, 9, epochs=2, resume=saved(release, passes, 5))
    with pytest.raises(UsageError, match="saved with `epochs`"):
        job(release, "batches", 1, 9, resume=saved(release, epochs, 5))
    with pytest.raises(UsageError, match="different steps"):
        job(release, "batches", 1, 9, resume=[saved(release, passes, 1), saved(release, passes, 2)])
    first = ids_of(passes)
    for step in (2, 4):
        assert ids_of(job(release, "batches", 1, 9, resume=saved(release, epochs, step))[0]) == first[step:]


@pytest.mark.parametrize("native", [False, True])
def test_keras_sees_a_new_order_in_each_epoch(release, native):
    import keras

    seen = []

    class Model(keras.Model):
        def call(self, features):
            return features["id"]

        def train_step(self, features):
            seen.extend(features["id"].numpy().tolist())
            return {"loss": 0.0}

    model = Model()
    model.compile(run_eagerly=True)
    model.fit(release.dataset("train", 8, native=native), epochs=3, verbose=0, shuffle=False)
    epochs = [seen[start : start + 31] for start in range(0, len(seen), 31)]
    assert list(map(sorted, epochs)) == [ROWS] * 3
    assert len(set(map(tuple, epochs))) == 3


@pytest.mark.parametrize("path", PATHS)
def test_workers_cannot_divide_whichever_release_is_the_newest(tmp_path, path):
    write_release(tmp_path, [5])
    with pytest.raises(UsageError, match=f"a number or a tag, as in '{tmp_path}@1'"):
        read(open_release(tmp_path), path, "train", 2, worker=(0, 2))


@pytest.mark.system
@pytest.mark.engines
def test_two_pytorch_ranks_keep_the_promises_at_every_step(tmp_path):
    write_release(tmp_path / "data", [9, 1, 7, 14], features=EVERY_KIND)
    uv, python = Path(sys.executable).with_name("uv"), tmp_path / "env/bin/python"
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--python", python, REPOSITORY / "reader-numpy", "torch"], check=True)
    command = [python, "-E", "-W", "error::UserWarning", REPOSITORY / "tests/helpers/torch_rank.py", tmp_path]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([*command, str(rank)], stdout=subprocess.PIPE, env=loopback) for rank in (0, 1)]
    found = [json.loads(rank.communicate()[0]) for rank in ranks]
    for number in (0, 1):
        assert sorted(flat(flat(rank["passes"][number] for rank in found))) == ROWS
    for rank in found:
        first, second = rank["passes"]
        assert len(first) == len(second) == rank["length"] == 4
        assert first != second
        assert rank["resumed"] == [(first + second)[step:] for step in range(1, 9)]
        assert rank["kinds"] == {"id": "torch.int64", "floats": "torch.float32", "text": "list", "y": "torch.int64"}
        assert "a number or a tag" in rank["unpinned"]
