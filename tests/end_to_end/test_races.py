"""Runs that overlap, on both databases: at chosen moments, and all at once."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardline.errors import RetryableError
from shardline.ingest.extract import fragments
from shardline.ingest.stage import partition
from shardline.publish import steps
from tests.helpers.history import deliver

pytestmark = pytest.mark.heavy


@pytest.fixture
def racing(on_both):
    on_both.declare(refit="never", expectations=None).run()
    assert on_both.manifest()["version"] == 4
    return on_both


def before_first_call(monkeypatch, owner, name, rival):
    original = getattr(owner, name)

    def interrupted(*arguments, **keywords):
        monkeypatch.setattr(owner, name, original)
        rival()
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, interrupted)


def ids(project):
    return sorted(row["id"][0] for split in project.manifest()["splits"] for row in project.records(split))


def days(*numbers):
    return [day * 100 + n for day in numbers for n in range(20)]


def test_the_publisher_that_loses_plans_again(racing, monkeypatch):
    def rival():
        deliver(racing, 7)
        racing.run()
        deliver(racing, 8)
        racing.ingest()

    deliver(racing, 6)
    before_first_call(monkeypatch, steps, "commit", rival)
    report = racing.run()
    assert (report["version"], report["partitions"]["converted"], racing.manifest()["parent"]) == (6, 1, 5)
    assert ids(racing) == days(1, 2, 4, 5, 6, 7, 8)


def test_a_slow_ingest_cannot_put_back_older_rows(racing, monkeypatch):
    def rival():
        deliver(racing, 6, x=7)
        racing.ingest()

    for x, module, step in ((117, fragments, "cut_rows"), (121, partition, "build_partition")):
        deliver(racing, 6, x=x)
        before_first_call(monkeypatch, module, step, rival)
        racing.ingest()
        assert {x for name, x in racing.staged("partition", "x") if name == "2024-01-06"} == {7, 8, 9, 10}


def test_gc_gives_way_to_a_publisher(racing, monkeypatch):
    def rival():
        with pytest.raises(RetryableError, match="is running"):
            racing.gc()

    deliver(racing, 6)
    before_first_call(monkeypatch, steps, "commit", rival)
    assert racing.run()["published"]
    racing.gc()
    assert racing.verify()["ok"]


def test_a_dead_process_holds_no_lease(racing):
    code = (
        "import sys, time; from shardline.dataset.dataset import *\n"
        "with open_dataset('data', Location(*sys.argv[1:]), 'write'): print(flush=True); time.sleep(60)"
    )
    command = [sys.executable, "-c", code, racing.root, racing.location.catalog_url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(RetryableError):
            racing.gc()
        holder.kill()
    assert collect_when_free(racing)["removed"] == [1, 2, 3]


def collect_when_free(project):
    for _ in range(1200):
        try:
            return project.gc()
        except RetryableError:
            time.sleep(0.05)
    raise AssertionError("the lease was never free")


def test_many_at_once_lose_and_repeat_nothing(racing):
    def night(day):
        rows = (f"2024-01-09,{day * 100 + n},1,a" for n in range(20))  # all of one partition
        racing.drop(f".{day}", ",".join(racing.raw["columns"]), *rows).rename(racing.folder / f"drops/late{day}.csv")
        return racing.run()

    with ThreadPoolExecutor(6) as pool:
        runs = [pool.submit(night, day) for day in (11, 12, 13, 14)]
        sweeps = [pool.submit(collect_when_free, racing) for _ in range(2)]
        versions = sorted(run.result()["version"] for run in runs if run.result()["published"])
        assert all(sweep.result() for sweep in sweeps)
    assert versions == list(range(5, 5 + len(versions)))
    assert ids(racing) == days(1, 2, 4, 5, 11, 12, 13, 14)
    assert racing.verify()["ok"]
