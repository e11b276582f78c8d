"""Ingest's work items in other processes: what they are given, and what a fault of one costs."""

import base64
import itertools
import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
import zlib
from contextlib import closing

import pandas as pd
import psutil
import pytest

from shardline import api
from shardline.errors import RetryableError, UsageError
from shardline.ingest.stage import rounds
from shardline.sources.listing import Listing
from shardline.spec import parse_spec
from shardline.workers import job, processes, run
from shardline.workers.job import Job
from tests.helpers.project import AT_AND_ID, DAILY, REPOSITORY, expectation

ON_BEAM = {"name": "direct", "options": {"direct_num_workers": 1}}


@pytest.fixture
def days(project, monkeypatch):
    monkeypatch.setattr(run, "LOCAL_SECONDS", 0)
    project.declare(AT_AND_ID, partition=DAILY, runner={"threads": 2})
    for day in range(1, 7):
        project.day(day)
    return project


def finished(project):
    receipts = [json.loads(file.read_bytes()) for file in project.dataset.glob("receipts/run-*/*.json")]
    return {receipt["staging"]["id"] for receipt in receipts if "staging" in receipt}


def pool_processes():
    """The fork server, and then its workers."""
    children = psutil.Process().children(recursive=True)
    return [
        child for child in children if child.status() != psutil.STATUS_ZOMBIE and "fork_server" in str(child.cmdline())
    ]


def staging_ids(project):
    return {state.good.id for state in project.states().values()}


def fail_once_all_are_staged(project):
    def fail(*_):
        while len(finished(project)) < 6:
            time.sleep(0.01)
        raise RetryableError("the catalog is gone")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(RetryableError):  # noqa: PT012
        patch.setattr(rounds, "_swap_in", fail)
        project.ingest()
    return finished(project)


def test_a_small_night_starts_no_process_and_leaves_no_receipt(project, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    monkeypatch.setattr(Job, "sign", None)
    project.declare(AT_AND_ID, partition=DAILY, runner={"threads": 8}).day(1, 1000)
    assert project.ingest()["ingest"]["rows"]["written"] == 1000


@pytest.mark.parametrize(
    ("cpu", "memory", "count"),
    [("max 100000", "max", 17), ("250000 100000", "max", 4), ("100000 100000", "max", 1), ("max 100000", 2**32, 2)],
)
def test_a_containers_limits_bound_the_workers(tmp_path, monkeypatch, cpu, memory, count):
    monkeypatch.setattr(processes, "_LIMITS", tmp_path)
    monkeypatch.setattr(processes, "usable_cores", lambda: 16)
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 2**24, "SC_PAGE_SIZE": 4096}.get)
    (tmp_path / "cpu.max").write_text(f"{cpu}\n")
    (tmp_path / "memory.max").write_text(f"{memory}\n")
    assert processes.worker_count() == count


def test_workers_open_no_port_and_load_no_catalog(days, monkeypatch):
    seen, close = [], processes.ProcessPool.close

    def look(pool, **how):
        for process in pool_processes():
            seen.append((process.net_connections("inet"), [m for m in process.memory_maps() if "sqlalchemy" in m.path]))
        close(pool, **how)

    monkeypatch.setattr(processes.ProcessPool, "close", look)
    assert days.ingest()["ingest"]["rows"]["written"] == 60
    assert seen == [([], [])] * 3


@pytest.mark.system
def test_a_rerun_takes_over_what_was_finished_unless_its_files_or_inputs_are_gone(days):
    done = fail_once_all_are_staged(days)
    next(days.dataset.glob("staged/*")).unlink()
    days.ingest()
    assert len(staging_ids(days) & done) == 5
    assert len(days.staged()) == 60

    days.declare(where="id % 2 = 0")
    stale = fail_once_all_are_staged(days)
    days.declare(where="id % 5 = 0").ingest()
    assert not staging_ids(days) & stale
    assert len(days.staged()) == 12


@pytest.mark.system
def test_a_living_runs_receipts_are_left_to_it(days, monkeypatch):
    swap_in, rivals = rounds._swap_in, []

    def after_a_rival(*arguments):
        monkeypatch.setattr(rounds, "_swap_in", swap_in)
        rivals.append(finished(days))
        days.ingest()
        swap_in(*arguments)

    monkeypatch.setattr(rounds, "_swap_in", after_a_rival)
    days.ingest()
    assert rivals[0]
    assert not staging_ids(days) & rivals[0]
    assert {file.stem for file in days.dataset.glob("stagings/*")} == staging_ids(days)


@pytest.mark.system
def test_a_killed_worker_exits_1_and_the_rerun_reads_only_the_rest(days, monkeypatch):
    work, calls, done = processes._Worker.work, itertools.count(1), threading.Semaphore(0)

    def work_or_die(worker, *item):
        if (call := next(calls)) == 5:
            # The other worker may have overtaken the one with the first item.
            assert all(done.acquire(timeout=60) for _ in range(4))
            for process in pool_processes()[1:]:
                process.kill()
        receipt = work(worker, *item)
        if call < 5:
            done.release()
        return receipt

    monkeypatch.setattr(processes._Worker, "work", work_or_die)
    with pytest.raises(RetryableError, match=r"A worker process was killed \(Killed\).* finished work is kept"):
        days.ingest()
    assert not pool_processes()
    assert 0 < len(days.ingest()["ingest"]["drops"]) < 6
    assert len(days.staged()) == 60


@pytest.mark.system
def test_workers_end_with_a_killed_driver(days):
    code = (
        "import sys, time; from shardline.workers import run; from shardline.ingest.stage import rounds\n"
        "from tests.helpers.project import Project; run.LOCAL_SECONDS = 0\n"
        "rounds._swap_in = lambda *_: (print(flush=True), time.sleep(60)); Project(sys.argv[1]).ingest()"
    )
    with subprocess.Popen([sys.executable, "-c", code, days.folder], stdout=subprocess.PIPE, cwd=REPOSITORY) as driver:
        driver.stdout.readline()
        workers = psutil.Process(driver.pid).children(recursive=True)
        os.kill(driver.pid, signal.SIGKILL)
    assert len(workers) == 3
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, 10)[1])


@pytest.mark.heavy
def test_a_workers_error_reaches_the_user_as_it_is(days):
    days.declare(runner=ON_BEAM).expect(expectation("nothing"))
    with pytest.raises(UsageError, match=r"suite.json: expectations\[0\]: unknown expectation"):
        days.ingest()


@pytest.mark.heavy
def test_the_driver_copies_the_drops_that_workers_cannot_see(days, monkeypatch):
    monkeypatch.setattr("shardline.ingest.extract.tasks.Listing", lambda base, wanted: Listing(days.root, wanted))
    report = days.declare(runner=ON_BEAM).ingest()
    assert "The workers could not read drops/01-01.csv" in report["notes"][0]
    assert len(days.staged()) == 60


@pytest.mark.heavy
def test_no_password_and_no_dataframe_travels_in_a_job(project, monkeypatch):
    sent, perform = [], job.perform

    def recorded(store, payload, setup):
        sent.append(zlib.decompress(base64.b64decode(payload)) + zlib.decompress(setup))
        return perform(store, payload, setup)

    monkeypatch.setattr(job, "perform", recorded)
    with closing(sqlite3.connect(project.folder / "s3cret.db")) as database:
        database.executescript("CREATE TABLE t AS SELECT 1 AS id, 5 AS x")
    source = {"kind": "sql", "url": "sqlite:///s3cret.db", "table": "t"}
    frame = pd.DataFrame({"id": [1], "z": [7], "undeclared": ["s3cret"]})
    spec = {
        "name": "data",
        "source": source,
        "lookups": {"a": {"source": source, "match": ["id"]}, "b": {"source": frame, "match": ["id"]}},
        "columns": {"id": "int", "x": {"type": "int", "lookup": "a"}, "z": {"type": "int", "lookup": "b"}},
        "runner": {"name": "direct", "options": {"direct_num_workers": 1, "labels": "s3cret"}},
    }
    api.ingest(parse_spec(spec, project.spec), api.Caller(project.location), api.Dates())
    assert project.staged("id", "x", "z") == [(1, 5, 7)]
    assert len(sent) == 4
    assert not any(b"s3cret" in job for job in sent)


def test_the_driver_imports_ahead_only_if_it_waits_for_processes(days, monkeypatch):
    imported = []
    monkeypatch.setattr(run, "import_heavy", imported.append)
    monkeypatch.setattr(run.Workers, "run", lambda *_: sys.exit())  # where the conversion would begin
    monkeypatch.setattr("shardline.publish.steps.fit", lambda *_: [])
    with pytest.raises(SystemExit):
        days.run()
    assert imported[0] == "shardline.publish.convert.worker"

    imported.clear()
    monkeypatch.setattr(run, "LOCAL_SECONDS", 60)
    days.day(7)
    with pytest.raises(SystemExit):
        days.run()
    assert imported == []
