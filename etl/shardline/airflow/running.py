"""What every task shares: where the store is, a catalog run, a log, and which faults are retried."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowRuntimeError

from shardline.airflow.connections import with_connection
from shardline.errors import RetryableError, ShardlineError
from shardline.progress import Advance, Progress
from shardline.spec import load_spec

if TYPE_CHECKING:
    from shardline.pipeline.dataset import Location
    from shardline.pipeline.work import Work

log = logging.getLogger("airflow.task.shardline")

_PROGRESS_SECONDS = 30
_GRACE_SECONDS = 60


def location() -> "Location":
    """From the environment. The root is absolute, since events carry paths to other processes."""
    from shardline.pipeline.dataset import Location

    root = Location().root_url
    return Location(root if "://" in root else os.path.abspath(root))


@contextmanager
def failing_for_good() -> Iterator[None]:
    """Leaves a retry to RetryableError and to Airflow's own faults. A killed or timed-out task is retried too."""
    try:
        yield
    except (RetryableError, AirflowException, AirflowRuntimeError):
        raise
    except ShardlineError as error:
        raise AirflowFailException(str(error)) from None
    except Exception as error:
        raise AirflowFailException(f"{type(error).__name__}: {error}") from error


@contextmanager
def working(spec: str, command: str) -> Iterator["Work"]:
    from shardline.pipeline.work import Caller, start_work

    context = get_current_context()
    run = context["dag_run"]
    with _killed_after(context["task"].execution_timeout), failing_for_good():
        caller = Caller(location(), _LoggedProgress(), run.dag_id, run.run_id)
        with start_work(with_connection(load_spec(spec), needed=command == "extract"), command, caller) as work:
            yield work
        for note in work.notes:
            log.info("%s", note)


@contextmanager
def _killed_after(timeout: timedelta | None) -> Iterator[None]:
    """Airflow's timeout is a signal, which Python cannot handle while a native driver waits for a query."""
    if timeout is None:
        yield
        return

    def kill() -> None:
        log.error("The task is past its timeout of %s and does not respond, so it is killed.", timeout)
        os.kill(os.getpid(), signal.SIGKILL)

    timer = threading.Timer(timeout.total_seconds() + _GRACE_SECONDS, kill)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class _LoggedProgress(Progress):
    @contextmanager
    def step(self, description: str, total: int | None = None) -> Iterator[Advance]:
        done, due = 0, 0.0

        def advance(count: int) -> None:
            nonlocal done, due
            done += count
            if total and done < total and time.monotonic() >= due:
                log.info("%s: %s of %s done.", description, done, total)
                due = time.monotonic() + _PROGRESS_SECONDS

        if total is None:
            log.info("%s.", description)
        yield advance
