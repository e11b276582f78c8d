"""A native dataset leaves its process: for the tf.data service, and in a checkpoint."""

import json
import pickle
import subprocess
import sys

import pytest

from shardline.reader import open_release
from tests.helpers.project import REPOSITORY
from tests.helpers.releases import EVERY_KIND, ID, LAYOUTS, VALUES, flat, ids_of, rows_of, write_release
from tests.helpers.training_cluster import run_workers

pytestmark = pytest.mark.system

SERVED = """
import json, os, subprocess, sys
import tensorflow as tf
from shardline.reader import open_release

service = tf.data.experimental.service
dispatcher, workers, found = service.DispatchServer(service.DispatcherConfig(port=5050)), [], {}
releases = {layout: open_release(f"{sys.argv[1]}/{layout}@1") for layout in ("examples", "packed")}


def add_worker():
    command = [sys.executable, "tests/helpers/data_service.py", "127.0.0.1:5050"]
    workers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    workers[-1].stdout.readline()


def served(dataset, policy):
    batches = dataset.apply(service.distribute(policy, "grpc://127.0.0.1:5050"))
    return [list(zip(batch["id"].numpy().tolist(), batch["ints"].to_list())) for batch in batches]


add_worker()
for layout, release in releases.items():
    found[layout] = served(release.dataset("train", 4, native=True), service.ShardingPolicy.OFF)
add_worker()
shares = [release.dataset("train", 4, worker=(index, 3), native=True) for index in range(3)]
found["shares"] = served(tf.data.Dataset.from_tensor_slices(shares).flat_map(lambda s: s), "distributed_epoch")
print(json.dumps(found), flush=True)
os._exit(0)
"""
RESTORED = """
import pickle, sys
import tensorflow as tf
from shardline.reader import open_release
from tests.helpers.releases import rows_of

batches = iter(open_release(sys.argv[1]).dataset("train", 4, buffer_bytes=9000, native=True))
tf.train.Checkpoint(batches=batches).restore(sys.argv[2]).assert_consumed()
sys.stdout.buffer.write(pickle.dumps([{name: rows_of(column) for name, column in b.items()} for b in batches]))
"""


def test_the_data_service_reads_it_in_other_processes(tmp_path):
    for layout in LAYOUTS:
        write_release(tmp_path / layout, [20, 3, 10], layout, features=EVERY_KIND)
    [line] = run_workers(1, "-c", SERVED, tmp_path)
    found = json.loads(line)
    for layout in LAYOUTS:
        order = ids_of(open_release(tmp_path / layout).dataset("train", 4, native=True))
        assert found[layout] == [[[i, VALUES["ints"](i)] for i in ids] for ids in order]
    assert sorted(flat(found["shares"])) == [[i, VALUES["ints"](i)] for i in range(33)]


@pytest.mark.parametrize(("layout", "features"), [("examples", EVERY_KIND), ("packed", EVERY_KIND), ("packed", ID)])
def test_a_new_process_goes_on_from_a_checkpoint_within_an_epoch(tmp_path, layout, features):
    import tensorflow as tf

    write_release(tmp_path / "data", [300, 3, 100], layout, features=features)
    options = {"buffer_bytes": 9000, "native": True}
    dataset = open_release(tmp_path / "data").dataset("train", 4, **options)
    batches = iter(dataset)
    before = ids_of(next(batches) for _ in range(37))
    saved = tf.train.Checkpoint(batches=batches).save(tmp_path / "checkpoint")
    command = [sys.executable, "-c", RESTORED, tmp_path / "data", saved]
    after = pickle.loads(subprocess.check_output(command, cwd=REPOSITORY))
    assert before + ids_of(after) == ids_of(open_release(tmp_path / "data").dataset("train", 4, **options))
    assert after == [{name: rows_of(column) for name, column in batch.items()} for batch in batches]
