"""Workers in processes of their own."""

import json
import subprocess
import sys

import pytest

from tests.helpers.project import REPOSITORY
from tests.helpers.releases import flat, write_release
from tests.helpers.training_cluster import run_workers

WORKER = REPOSITORY / "tests/helpers/training_worker.py"


def printed(*arguments):
    return json.loads(subprocess.check_output([sys.executable, WORKER, *map(str, arguments)]))


@pytest.mark.system
def test_one_shard_for_four_shuffled_workers(tmp_path):
    write_release(tmp_path, [50])
    workers = [printed("alone", f"{tmp_path}@1", index) for index in range(4)]
    assert [len(batches) for batches in workers] == [5] * 4
    assert sorted(ids := flat(flat(workers))) == list(range(50)) != ids


@pytest.mark.system
@pytest.mark.heavy
def test_two_multi_worker_mirrored_workers_see_each_record_once(tmp_path):
    write_release(tmp_path, [20, 3, 10])
    workers = [json.loads(line) for line in run_workers(2, WORKER, "multi", f"{tmp_path}@1")]
    for way in ("distribute", "native", "divided", "undivided"):
        steps = [worker[way] for worker in workers]
        assert sorted(flat(flat(step["ids"] for step in flat(steps)))) == list(range(33)), way
        assert [step["all"] for step in steps[0]] == [step["all"] for step in steps[1]], way
    assert [step["all"] for step in workers[0]["distribute"]] == [8, 8, 8, 7, 2]


@pytest.mark.system
def test_two_replicas_in_one_process(tmp_path):
    write_release(tmp_path, [20, 3, 10], "packed")
    found = printed("mirrored", tmp_path)
    for steps in (found["distribute"], found["native"]):
        assert [list(map(len, step["ids"])) for step in steps] == [[4, 4], [4, 4], [4, 4], [3, 4], [1, 1]]
        assert sorted(flat(flat(step["ids"] for step in steps))) == list(range(33))
