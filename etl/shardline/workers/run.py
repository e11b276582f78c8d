"""Runs a job's missing items. Beam is imported only if there are any."""

from collections.abc import Mapping

from shardline.spec.runner import Runner
from shardline.telemetry.library_logging import heavy_imports
from shardline.telemetry.progress import Advance
from shardline.workers.job import Job


def run_job(job: Job, payloads: Mapping[str, str], runner: Runner, advance: Advance) -> None:
    """Runs the items that have no receipt yet, and returns once all have one. `payloads` is by item id."""
    done = job.done(payloads)
    advance(len(done))
    if missing := {item: payload for item, payload in payloads.items() if item not in done}:
        with heavy_imports():
            from shardline.workers.watch import run_watched
        run_watched(job, missing, runner, advance)
