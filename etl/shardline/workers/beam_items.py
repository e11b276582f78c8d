"""The linear Beam pipeline that runs work items. It has no shuffle and one branch, so any runner can run it."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam

from shardline.errors import DataError, UsageError, message_of
from shardline.formats import paths
from shardline.reader.core.cores import usable_cores
from shardline.spec.runner import Runner
from shardline.wording import Message
from shardline.workers.job import Job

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
