"""Exactly once, equal steps and exact resumption, over shard sizes, workers, batch sizes and both layouts."""

import json
import math
import tempfile

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from shardline.errors import UsageError
from tests.helpers.releases import LAYOUTS, flat, ids_of, open_release, write_release

pytestmark = pytest.mark.heavy

SIZES = st.lists(st.integers(1, 12), min_size=1, max_size=6)
ORDERS = st.fixed_dictionaries(
    {"shuffle": st.booleans(), "seed": st.integers(-2, 2), "buffer_bytes": st.sampled_from([30, 100, 700, 2**20])}
)
DIVISIONS = st.tuples(st.integers(1, 4), st.integers(1, 6))


class Job:
    """All workers of a job. It takes their batches where tf.data would, which saves tracing a pipeline for each."""

    def __init__(self, release, workers, batch_size, **keywords):
        self.pipeline = release._pipeline("train", batch_size, workers, keywords, processes=1)
        self.batches = [flat(map(self._ids, self.pipeline.stream.blocks(worker))) for worker in range(workers)]
        assert [len(found) for found in self.batches] == [
            self.pipeline.stream.schedule.length(w) for w in range(workers)
        ]

    def position(self, step):
        return json.loads(json.dumps(self.pipeline.stream.schedule.at(step).position()))

    @staticmethod
    def _ids(block):
        from tensorflow import train

        values = block.rows.values
        parsed = (
            train.Example.FromString(r).features.feature["id"].int64_list.value[0] for r in values.get("record", [])
        )
        return np.reshape(values.get("id", list(parsed)), (-1, block.batch_size)).tolist()


def possible(rows, workers, batch_size):
    return rows >= workers * math.ceil(rows / (workers * batch_size))


@given(SIZES, st.sampled_from(LAYOUTS), DIVISIONS, ORDERS, st.booleans())
def test_once_in_equal_steps_and_resumed_from_every_step(sizes, layout, division, order, drop_remainder):
    (workers, batch_size), rows = division, sum(sizes)
    steps = (math.floor if drop_remainder else math.ceil)(rows / (workers * batch_size))
    keywords = order | {"epochs": 2, "drop_remainder": drop_remainder}
    with tempfile.TemporaryDirectory() as folder:
        write_release(folder, sizes, layout)
        release = open_release(folder)
        if not steps or rows < workers * steps:
            with pytest.raises(UsageError, match="workers"):
                Job(release, workers, batch_size, **keywords)
            return
        job = Job(release, workers, batch_size, **keywords)
        assert release.steps("train", batch_size, workers=workers, drop_remainder=drop_remainder) == steps
        assert {len(batches) for batches in job.batches} == {2 * steps}
        assert set(map(len, flat(job.batches))) <= set(range(batch_size if drop_remainder else 1, batch_size + 1))
        for epoch in (0, 1):
            seen = flat(flat(batches[epoch * steps :][:steps] for batches in job.batches))
            assert len(set(seen)) == len(seen) == (steps * workers * batch_size if drop_remainder else rows)
            assert set(seen) <= set(range(rows))
        for step in range(2 * steps + 1):
            start = {"start_step": step} if step % 2 else {"resume": job.position(step)}
            assert Job(release, *division, **keywords, **start).batches == [found[step:] for found in job.batches]


@settings(max_examples=150)
@given(
    SIZES, st.sampled_from(LAYOUTS), st.lists(st.tuples(DIVISIONS, st.integers(0, 4)), min_size=2, max_size=4), ORDERS
)
def test_other_workers_get_each_unread_record_once(sizes, layout, legs, order):
    rows, seen, position, step = sum(sizes), [], None, 0
    assume(all(possible(rows, *division) for division, _ in legs))
    with tempfile.TemporaryDirectory() as folder:
        write_release(folder, sizes, layout)
        release = open_release(folder)
        for division, steps in legs:
            assume(possible(rows - len(seen) % rows, *division))
            job = Job(release, *division, **order, epochs=2, resume=position)
            [length] = {len(batches) for batches in job.batches}
            by_step = [flat(batches) for batches in zip(*job.batches, strict=True)]
            whole = seen + flat(by_step)
            assert sorted(whole[:rows]) == sorted(whole[rows:]) == list(range(rows))
            seen, step = seen + flat(by_step[:steps]), step + min(steps, length)
            position = job.position(step)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_shards_of_5_and_3_for_2_workers(tmp_path, layout):
    write_release(tmp_path, [5, 3], layout)
    release = open_release(f"{tmp_path}@1")
    datasets = [release.dataset("train", 2, worker=(worker, 2), shuffle=False) for worker in (0, 1)]
    assert [len(dataset) for dataset in datasets] == [2, 2]
    assert [ids_of(dataset) for dataset in datasets] == [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_dataset_resumes_from_every_step(tmp_path, layout):
    write_release(tmp_path, [9, 1, 7], layout)
    release, keywords = open_release(f"{tmp_path}@1"), {"worker": (0, 2), "seed": 3, "buffer_bytes": 200}
    dataset = release.dataset("train", 4, epochs=2, **keywords)
    whole = ids_of(dataset)
    assert list(map(len, whole)) == [4, 3, 1] * 2
    for step in range(7):
        assert ids_of(release.dataset("train", 4, epochs=2, start_step=step, **keywords)) == whole[step:]
    endless = release.dataset("train", 4, epochs=None, resume=release.position(dataset, np.int64(2)), **keywords)
    assert endless.cardinality() == -1
    assert ids_of(endless.take(20))[:4] == whole[2:]


def test_the_shuffle_order_is_pinned(tmp_path):
    write_release(tmp_path, [4, 3, 5])
    found = ids_of(open_release(tmp_path).dataset("train", 12, seed=7, epochs=2, buffer_bytes=400))
    assert found == [[4, 0, 1, 8, 7, 10, 9, 2, 11, 5, 6, 3], [0, 7, 1, 4, 8, 9, 11, 10, 6, 3, 2, 5]]


def test_shards_larger_than_the_buffer_mix(tmp_path):
    write_release(tmp_path, [2000] * 8, "packed", record_rows=500)
    for batch in ids_of(open_release(tmp_path).dataset("train", 400, buffer_bytes=8 * 500)):
        assert np.bincount(np.array(batch) // 2000, minlength=8).min() > 25


def test_resuming_reads_no_finished_shard(tmp_path):
    files = write_release(tmp_path, [10] * 4)
    dataset = open_release(tmp_path).dataset("train", 5, shuffle=False, start_step=5)
    for file in files[:2]:
        file.unlink()
    assert flat(ids_of(dataset)) == list(range(25, 40))


@pytest.mark.parametrize(
    ("reference", "keywords", "words"),
    [
        ("@2", {}, "release 'data@1', and this reading has 'data@2'"),
        ("@1", {"seed": 1}, "seed 0, and this reading has 1"),
        ("@1", {"shuffle": False}, "shuffle True"),
        ("@1", {"buffer_bytes": 99}, "buffer_bytes"),
        ("@1", {"partitions": "p0"}, "records"),
        ("@1", {"start_step": 1}, "Leave out `start_step`"),
        ("@1", {"resume": {"step": 1}}, "not a position"),
    ],
)
def test_a_position_refuses_another_reading(tmp_path, reference, keywords, words):
    write_release(tmp_path, [5, 3])
    position = Job(open_release(tmp_path), 1, 2).position(1)
    write_release(tmp_path, [5, 3, 1], version=2)
    with pytest.raises(UsageError, match=words):
        open_release(f"{tmp_path}{reference}").dataset("train", 2, **{"resume": position} | keywords)


def test_a_batch_keeps_its_key_when_resumed(tmp_path, monkeypatch):
    from shardline.reader.tf.pipeline import InputPipeline

    monkeypatch.setattr(InputPipeline, "_finish", lambda self, batch, key: key)
    write_release(tmp_path, [5, 3])
    release = open_release(f"{tmp_path}@1")

    def keys(step):
        batches = release.batches("train", 2, worker=(1, 2), seed=9, epochs=2, start_step=step)
        return [key.tolist() for key in batches]

    assert keys(0) == [[9, 0, 4], [9, 0, 6], [9, 1, 4], [9, 1, 6]]
    assert keys(1) == keys(0)[1:]
