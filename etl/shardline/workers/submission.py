"""One pipeline that was handed to a runner: its name, its place, and how to cancel it."""

import json
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.request import Request, urlopen

import apache_beam as beam
from apache_beam.options.pipeline_options import JobServerOptions
from apache_beam.runners.portability.flink_runner import FlinkJarJobServer
from apache_beam.runners.portability.spark_runner import SparkJarJobServer
from apache_beam.utils.subprocess_server import pick_port

from shardline.errors import RetryableError, UsageError
from shardline.spec.runner import Runner
from shardline.telemetry.progress import Progress
from shardline.wording import Control, Message
from shardline.workers.beam_runner import pipeline_options

# The Java process through which Beam submits jobs to Flink or Spark.
# Beam would start one for each job, from the main thread alone, and leave it running if the driver ends abruptly.

_SERVERS = {"flink": FlinkJarJobServer, "spark": SparkJarJobServer}


@contextmanager
def job_server(runner: Runner) -> Iterator[dict[str, str]]:
    """Starts one if the runner needs it, and gives the options that send a job there."""
    without = runner.option("job_endpoint") or (runner.option(f"{runner.kind}_submit_uber_jar") or "").lower() == "true"
    if runner.kind not in _SERVERS or without:
        yield {}
        return
    options = pipeline_options(runner)
    own, jar_option = options.view_as(JobServerOptions), f"{runner.kind}_job_server_jar"
    if not shutil.which(own.job_server_java_launcher):
        raise UsageError(
            f"The {runner.name} runner needs Java on this machine, for Beam's job server. Install it, or give the "
            "`job_endpoint` of a job server that runs elsewhere."
        )
    [own.job_port] = pick_port(own.job_port)
    server = _SERVERS[runner.kind](options)
    try:
        try:
            server.start()
        except ValueError:
            raise UsageError(f"{jar_option}: {runner.option(jar_option)} is no file or URL. Correct it.") from None
        except (RuntimeError, OSError) as error:
            fault = f"Beam's job server for {runner.name} did not start ({str(error).strip().rstrip('.')[:300]}). "
            cure = f"If it cannot be downloaded here, give it as `{jar_option}`. "
            raise RetryableError(Message(fault, cure, Control("verbose"), " shows its output.")) from None
        yield {"job_endpoint": f"localhost:{own.job_port}"}
    finally:
        with suppress(AttributeError):  # Beam raises it if no process was started
            server.stop()


_PARTING_SECONDS = 10
_SUBMITTING_SECONDS = 90
_ADDRESSES = ("flink_master", "spark_master_url", "dask_client_address", "job_endpoint")
_ENDING_ON_FLINK = ("FINISHED", "CANCELLING", "CANCELED", "FAILED")


def job_name(runner: Runner, attempt: str) -> str:
    """A run has several jobs, and runs overlap. Dataflow refuses a name that a running job has."""
    return f"{runner.option('job_name') or 'shardline'}-{attempt[:8]}"


class Submission:
    """Runs the pipeline on a thread, since some runners return from `run` only when the job has ended, or never."""

    def __init__(self, pipeline: beam.Pipeline, runner: Runner, attempt: str, progress: Progress) -> None:
        self.attempt = attempt
        self.error: Exception | None = None
        self._pipeline, self._runner, self._progress = pipeline, runner, progress
        self._result: Any = None
        self._submitted = threading.Event()
        self.ended = threading.Event()  # a thread whose `join` was interrupted passes for ended
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        try:
            try:
                self._result = self._pipeline.run()
            finally:
                self._submitted.set()
            if self._is_elsewhere:
                self._progress.say(f"Started {self._described()}.")
            self._result.wait_until_finish()
        except Exception as error:
            self.error = error
        finally:
            self.ended.set()

    def end(self) -> None:
        """Waits a little for a job whose items are all done."""
        self.ended.wait(_PARTING_SECONDS)
        _in_time(self._disconnect, _PARTING_SECONDS)

    def cancel(self) -> None:
        if not self._is_elsewhere:
            _in_time(self._cancel, _PARTING_SECONDS)
            return
        self._submitted.wait(_SUBMITTING_SECONDS)
        if self.ended.is_set():
            _in_time(self._cancel, _PARTING_SECONDS)
        elif _in_time(self._cancel, _SUBMITTING_SECONDS + _PARTING_SECONDS):
            self._progress.say(f"Cancelled {self._described()}.")
        else:
            self._progress.say(f"Could not cancel {self._described()}. If it is still running, cancel it there.")

    @property
    def _is_elsewhere(self) -> bool:
        return self._runner.kind not in ("local", "direct")

    def _described(self) -> str:
        runner, result = self._runner, self._result
        place, job_id = next(filter(None, map(runner.option, _ADDRESSES)), "this machine"), None
        if runner.kind == "dataflow":
            place, job_id = f"{runner.option('project')}/{runner.option('region')}", result and result.job_id()
        elif runner.kind != "dask":
            job_id = getattr(result, "_job_id", None)
        name = f"{runner.option('job_name')} (id {job_id})" if job_id else runner.option("job_name")
        return f"the {runner.kind} job {name} on {re.sub('[^/]*@', '', place)}"

    def _cancel(self) -> None:
        master = self._runner.option("flink_master") or "[none]"  # Beam's names in brackets stand for no cluster
        try:
            if self._runner.kind == "flink" and not master.startswith("["):
                cancel_on_flink(master, self._runner.option("job_name"), self.ended)
            elif not self.ended.is_set():
                self._result.cancel()
        finally:
            self._disconnect()

    def _disconnect(self) -> None:
        """Beam opens a Dask client for each job, and with it perhaps a cluster, and never closes it."""
        if self._runner.kind == "dask" and self._result:
            self._result.client.close()


def cancel_on_flink(master: str, name: str | None, ended: threading.Event) -> None:
    """Beam's job server only stops waiting for a job that it is told to cancel, so Flink itself has to be told.

    A job that Flink has begun to receive starts even if its sender is gone, so this waits until the job is there.
    """
    base = (master if "://" in master else f"http://{master}").rstrip("/")
    deadline = time.monotonic() + _SUBMITTING_SECONDS
    while True:
        with urlopen(f"{base}/jobs/overview", timeout=_PARTING_SECONDS) as answer:
            jobs = [job for job in json.load(answer)["jobs"] if job["name"] == name]
        if jobs or ended.wait(0.25):
            break
        if time.monotonic() > deadline:
            raise TimeoutError
    for job in jobs:
        if job["state"] not in _ENDING_ON_FLINK:
            urlopen(Request(f"{base}/jobs/{job['jid']}?mode=cancel", method="PATCH"), timeout=_PARTING_SECONDS).close()


def _in_time(action: Callable[[], None], seconds: float) -> bool:
    """Whether the action succeeded in time. It runs on a thread, since a hung runner may hang in it too."""
    succeeded = threading.Event()

    def act() -> None:
        with suppress(Exception):
            action()
            succeeded.set()

    thread = threading.Thread(target=act, daemon=True)
    thread.start()
    thread.join(seconds)
    return succeeded.is_set()
