"""Runs jobs on a Beam runner and goes by their receipts, since runners can hang, or report work that they skipped."""

import json
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import apache_beam as beam

from shardline.errors import DataError, RetryableError, UsageError, message_of
from shardline.formats import paths
from shardline.groups import in_groups
from shardline.reader.core.options import usable_cores
from shardline.spec.runner import Runner
from shardline.store.records import new_id
from shardline.telemetry.progress import Progress
from shardline.wording import Message, counted
from shardline.workers.beam_runner import make_pipeline
from shardline.workers.job import Job
from shardline.workers.submission import Submission, job_name, job_server

KeyedPayload = tuple[str, str]
"""An item's id and payload."""

stopped: dict[str, BaseException] = {}
"""Why each attempt of this process ended early. Beam rewraps what a DoFn raises; this keeps it as it was."""


class RunItems(beam.DoFn):
    """Runs a bundle of items on threads: Arrow, TensorFlow and the compressor all release the GIL."""

    def __init__(self, job: Job, threads: int, attempt: str, in_process: bool) -> None:
        self._job = job
        self._threads = threads
        self._attempt = attempt
        self._in_process = in_process

    def process(self, bundle: Sequence[KeyedPayload]) -> None:
        with ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(self._run_here if self._in_process else self._run_remotely, bundle))

    def _run_here(self, item: KeyedPayload) -> None:
        if self._attempt not in stopped:
            try:
                self._job.work(*item)
            except Exception as error:
                stopped.setdefault(self._attempt, error)

    def _run_remotely(self, item: KeyedPayload) -> None:
        if self._job.done([item[0]]):  # runners repeat a bundle of which any part failed
            return
        try:
            self._job.work(*item)
        except (DataError, UsageError) as error:  # no retry cures it, and the store is the one way back to the driver
            self._job.store.write(
                paths.refusal(self._attempt), json.dumps([error.exit_code, Message(message_of(error)).dumps()]).encode()
            )
            raise


def add_items(pipeline: beam.Pipeline, job: Job, payloads: Mapping[str, str], runner: Runner, attempt: str) -> None:
    items = list(payloads.items())
    threads = runner.threads or (usable_cores() if runner.in_process else 1)
    size = len(items) if runner.in_process else threads
    bundles = [items[start : start + size] for start in range(0, len(items), size)]
    work = RunItems(job, threads, attempt, runner.in_process)
    _ = pipeline | "Items" >> beam.Create(bundles) | "Work" >> beam.ParDo(work)


# Items travel inside the job's graph, whose size runners limit.
_ITEMS_PER_PIPELINE = 10_000
_BYTES_PER_PIPELINE = 6_000_000


class Terminated(BaseException):
    """SIGTERM, as an exception, so that the job is cancelled before the process ends."""


class Cluster:
    """One run's use of its runner. `close` leaves no job and no process of it behind."""

    def __init__(self, runner: Runner, progress: Progress) -> None:
        self._runner, self._progress = runner, progress
        self._open = ExitStack()
        self._submission: Submission | None = None
        self._endpoint: dict[str, str] | None = None
        self._sigterm: Any = None

    def finished(self, job: Job, payloads: Mapping[str, str], patience: int = 1) -> Iterator[set[str]]:
        """Runs the items, and gives the ids of those that have left a receipt, a few at a time."""
        waves = in_groups(payloads.items(), lambda item: len(item[1]), _ITEMS_PER_PIPELINE, _BYTES_PER_PIPELINE)
        for wave in map(dict, waves):
            with job.store.scratch() as scratch:
                attempt = new_id()
                runner = self._runner_for(attempt)
                add_items(pipeline := make_pipeline(runner, scratch), job, wave, runner, attempt)
                self._submission = Submission(pipeline, runner, attempt, self._progress)
                yield from self._watch(self._submission, job, set(wave), self._runner.watchdog * patience)
                self._submission.end()
                self._submission = None

    def close(self, error: BaseException | None) -> None:
        if self._sigterm is not None:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            with self._open:
                if self._submission:
                    stopped.setdefault(self._submission.attempt, Terminated())  # holds back this process's items
                    self._submission.cancel()
        finally:
            if self._sigterm is not None:
                signal.signal(signal.SIGTERM, self._sigterm)
        if isinstance(error, Terminated):
            signal.raise_signal(signal.SIGTERM)
            raise RetryableError("The run was told to stop. Run again: finished work is kept.") from None

    def _runner_for(self, attempt: str) -> Runner:
        """The runner with the options of one job: its name, and the job server that the run's jobs share."""
        if self._runner.in_process:
            return self._runner
        if self._endpoint is None:
            self._catch_sigterm()
            self._endpoint = self._open.enter_context(job_server(self._runner))
        own = self._endpoint | {"job_name": job_name(self._runner, attempt)}
        return self._runner.model_copy(update={"options": self._runner.options | own})

    def _catch_sigterm(self) -> None:
        def terminate(*_: object) -> None:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            raise Terminated

        handled = signal.getsignal(signal.SIGTERM) not in (signal.SIG_IGN, None)
        if handled and self._sigterm is None and threading.current_thread() is threading.main_thread():
            self._sigterm = signal.signal(signal.SIGTERM, terminate)

    def _watch(self, submission: Submission, job: Job, missing: set[str], seconds: float) -> Iterator[set[str]]:
        deadline, alive = time.monotonic() + seconds, True
        while missing and alive and time.monotonic() < deadline:
            alive = not submission.ended.wait(job.store.poll_seconds)
            if done := job.done(missing):
                missing -= done
                yield done
                deadline = time.monotonic() + seconds
        if missing:
            raise stopped.get(submission.attempt) or self._failure(submission, job, len(missing), seconds)

    def _failure(self, submission: Submission, job: Job, missing: int, seconds: float) -> Exception:
        if job.store.exists(refusal := paths.refusal(submission.attempt)):
            exit_code, message = json.loads(job.store.read(refusal))
            return (UsageError if exit_code == UsageError.exit_code else DataError)(Message.loads(message))
        if not submission.ended.is_set():
            cause = f"finished nothing for {seconds:g} seconds (`runner.watchdog`)"
        elif submission.error:
            last_line = str(submission.error).strip().rpartition("\n")[2]
            cause = f"failed ({type(submission.error).__name__}: {last_line[:500]})"
        else:
            cause = "ended early"
        return RetryableError(
            f"The {self._runner.name} runner {cause}, with {counted(missing, 'work item')} left. Check that its "
            "workers have Shardline and can reach the store, and run again: finished work is kept."
        )
