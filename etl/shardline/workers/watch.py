"""Runs a job as a linear Beam pipeline, and watches its receipts."""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam

from shardline.errors import RetryableError
from shardline.progress import Advance, counted
from shardline.records import new_id
from shardline.spec.runner import Runner
from shardline.workers.job import Job
from shardline.workers.runner import local_pipeline

# Beam rewraps what a DoFn raises. In this process, the first error of each attempt is kept as it was.
_errors: dict[str, BaseException] = {}


class RunItems(beam.DoFn):
    """Runs a bundle of items on threads: Arrow, TensorFlow and the compressor all release the GIL."""

    def __init__(self, job: Job, threads: int, attempt: str) -> None:
        self._job = job
        self._threads = threads
        self._attempt = attempt

    def process(self, bundle: Sequence[tuple[str, str]]) -> None:
        with ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(self._run, bundle))

    def _run(self, item: tuple[str, str]) -> None:
        if self._attempt not in _errors:
            try:
                self._job.work(*item)
            except Exception as error:
                _errors.setdefault(self._attempt, error)
                raise


def run_watched(job: Job, payloads: Mapping[str, str], runner: Runner, advance: Advance) -> None:
    attempt = new_id()
    pipeline = local_pipeline()
    threads = runner.threads or _cores()
    _ = pipeline | beam.Create([list(payloads.items())]) | beam.ParDo(RunItems(job, threads, attempt))

    def run() -> None:
        try:
            pipeline.run().wait_until_finish()
        except Exception as error:
            _errors.setdefault(attempt, error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    missing, deadline = set(payloads), time.monotonic() + runner.watchdog
    try:
        while thread.is_alive() and time.monotonic() < deadline:
            thread.join(job.store.poll_seconds)
            if done := job.done(missing):
                missing -= done
                advance(len(done))
                deadline = time.monotonic() + runner.watchdog
    except BaseException as error:
        _errors.setdefault(attempt, error)  # stops the items that have not begun
        raise
    if missing := missing - job.done(missing):
        raise _errors.setdefault(
            attempt,
            RetryableError(f"{counted(len(missing), 'work item')} did not finish. Run again; finished ones are kept."),
        )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
