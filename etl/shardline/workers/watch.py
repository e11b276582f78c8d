"""Runs a job's pipeline and goes by its receipts, since runners can hang, or report work that they skipped."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import apache_beam as beam

from shardline.errors import DataError, RetryableError
from shardline.formats import paths
from shardline.spec.runner import Runner
from shardline.store.records import new_id
from shardline.telemetry.progress import Advance
from shardline.wording import counted
from shardline.workers.beam_items import add_items, stopped
from shardline.workers.beam_runner import make_pipeline
from shardline.workers.job import Job

_ITEMS_PER_PIPELINE = 10_000  # items travel inside the job's graph, whose size runners limit
_PARTING_SECONDS = 10


def run_watched(job: Job, payloads: Mapping[str, str], runner: Runner, advance: Advance) -> None:
    items = iter(payloads.items())
    while wave := dict(islice(items, _ITEMS_PER_PIPELINE)):
        with job.store.scratch() as scratch:
            attempt, pipeline = new_id(), make_pipeline(runner, scratch)
            add_items(pipeline, job, wave, runner, attempt)
            _watch(_Running(pipeline), job, set(wave), runner, attempt, advance)


class _Running(threading.Thread):
    def __init__(self, pipeline: beam.Pipeline) -> None:
        super().__init__(daemon=True)
        self._pipeline = pipeline
        self._result: Any = None
        self.error: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            self._result = self._pipeline.run()
            self._result.wait_until_finish()
        except Exception as error:
            self.error = error

    def cancel(self) -> None:
        def cancel() -> None:
            with suppress(Exception):
                self._result.cancel()

        if self.is_alive() and self._result is not None:
            thread = threading.Thread(target=cancel, daemon=True)  # a hung runner may hang here too
            thread.start()
            thread.join(_PARTING_SECONDS)


def _watch(running: _Running, job: Job, missing: set[str], runner: Runner, attempt: str, advance: Advance) -> None:
    deadline, alive = time.monotonic() + runner.watchdog, True
    try:
        while missing and alive and time.monotonic() < deadline:
            running.join(job.store.poll_seconds)
            alive = running.is_alive()
            if done := job.done(missing):
                missing -= done
                advance(len(done))
                deadline = time.monotonic() + runner.watchdog
        if missing:
            raise stopped.get(attempt) or _failure(running, job, len(missing), runner, attempt)
    except BaseException as error:
        stopped.setdefault(attempt, error)  # holds back this process's items that have not begun
        running.cancel()
        raise
    running.join(_PARTING_SECONDS)


def _failure(running: _Running, job: Job, missing: int, runner: Runner, attempt: str) -> Exception:
    if job.store.exists(paths.refusal(attempt)):
        return DataError(job.store.read(paths.refusal(attempt)).decode())
    if running.is_alive():
        cause = f"finished nothing for {runner.watchdog:g} seconds (`runner.watchdog`)"
    elif running.error:
        last_line = str(running.error).strip().rpartition("\n")[2]
        cause = f"failed ({type(running.error).__name__}: {last_line[:500]})"
    else:
        cause = "ended early"
    return RetryableError(
        f"The {runner.name} runner {cause}, with {counted(missing, 'work item')} left. Check that its workers "
        "have Shardline and can reach the store, and run again: finished shards are kept."
    )
