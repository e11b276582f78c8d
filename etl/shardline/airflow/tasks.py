"""What every task shares: where the store and the warehouses are, a log, and which faults are retried."""

import json
import logging
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import filterfalse
from typing import TYPE_CHECKING, Any, TypeVar

from airflow.sdk import Connection, get_current_context
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowNotFoundException, AirflowRuntimeError

from shardline.airflow.words import words_of_dags
from shardline.buckets import is_url
from shardline.errors import RetryableError, ShardlineError, UsageError, message_of
from shardline.results import RunResult
from shardline.spec import Spec, load_spec
from shardline.spec.source import SourceSection, SqlSource
from shardline.telemetry.progress import Advance, Progress, diverted, verbose
from shardline.wording import ranges, worded

if TYPE_CHECKING:
    from shardline import api

# Turns the Airflow Connections that a spec names into their warehouses' URLs.

_DIALECTS = {"postgres": "postgresql"}
_FOR_HOOKS = ("cursor", "iam", "redshift", "aws_conn_id")  # extras that no driver knows


def _with_connection(spec: Spec, *, needed: bool) -> Spec:
    """Puts each Connection's URL in the spec. Unless `needed`, they only serve lineage events, and may be missing."""

    def connected(source: SourceSection, key: str) -> dict[str, SourceSection]:
        if not isinstance(source, SqlSource) or source.connection is None:
            return {}
        try:
            return {"source": source.model_copy(update={"url": url_of(Connection.get(source.connection))})}
        except AirflowNotFoundException:
            if not needed:
                return {}
            raise UsageError(
                f"{spec.file}: {key}.connection: Airflow has no Connection {source.connection!r}. "
                "Add it under Admin > Connections."
            ) from None

    lookups = {
        name: lookup.model_copy(update=connected(lookup.source, f"lookups.{name}.source"))
        for name, lookup in spec.lookups.items()
    }
    return spec.model_copy(update={"lookups": lookups, **connected(spec.source, "source")})


def url_of(connection: Connection) -> str:
    """A Connection as a SQLAlchemy URL, with its password. `get_uri` gives none, and hooks need a provider each."""
    from sqlalchemy import URL

    extra = {key: value for key, value in connection.extra_dejson.items() if key not in _FOR_HOOKS}
    dialect = extra.pop("sqlalchemy_scheme", None) or _DIALECTS.get(connection.conn_type, connection.conn_type)
    if dialect == "postgresql" and connection.extra_dejson.get("redshift"):
        dialect = "redshift"
    extra |= extra.pop("sqlalchemy_query", {})
    host, database = connection.host, connection.schema
    if dialect in ("sqlite", "duckdb"):
        host, database = None, host or database
    elif dialect == "snowflake":
        extra = _for_snowflake(extra, connection)
        host = ".".join(filter(None, [extra.pop("account", None), extra.pop("region", None)])) or host
        if named := extra.pop("database", None):
            database = "/".join(filter(None, [named, database]))
        else:
            extra["schema"], database = database, None
    elif dialect in ("mysql", "mariadb", "mysql+pymysql", "mariadb+pymysql"):
        extra = _for_pymysql(extra, connection.conn_id)
    query = {key: str(value) for key, value in extra.items() if value not in (None, "") and value is not False}
    login, password = connection.login or None, connection.password or None
    url = URL.create(dialect or "generic", login, password, host or None, connection.port, database or None, query)
    return url.render_as_string(hide_password=False)


def _for_snowflake(given: dict[str, Any], connection: Any) -> dict[str, Any]:
    """The extras of Airflow's Snowflake provider, in the words of Snowflake's own driver."""
    extra = {key.removeprefix("extra__snowflake__"): value for key, value in given.items()}
    extra["private_key"] = extra.pop("private_key_content", None) or extra.get("private_key")
    if extra.get("refresh_token") or extra.get("azure_conn_id"):
        raise UsageError(
            f"Connection {connection.conn_id!r}: only Airflow's own hook logs in by `refresh_token` or "
            "`azure_conn_id`. Use a key pair, or `grant_type: client_credentials`."
        )
    if extra.pop("grant_type", None) == "client_credentials":
        extra |= {"authenticator": "oauth_client_credentials", "oauth_scope": extra.pop("scope", None)}
        extra |= {"oauth_client_id": connection.login, "oauth_client_secret": connection.password}
        extra["oauth_token_request_url"] = extra.pop("token_endpoint", None)
    return {key: json.dumps(value) if isinstance(value, dict | bool) else value for key, value in extra.items()}


def _for_pymysql(extra: dict[str, Any], conn_id: str) -> dict[str, Any]:
    """Spreads `ssl` over parameters, with the mode that MySQL's own client would take. `client` names a driver."""
    rest = {key: value for key, value in extra.items() if key not in ("client", "ssl")}
    try:
        ssl = json.loads(extra["ssl"] or "null") if isinstance(extra.get("ssl"), str) else extra.get("ssl")
    except ValueError:
        raise UsageError(f"Connection {conn_id!r}: `ssl` in its extra is no JSON. Give an object.") from None
    if not ssl:
        return rest
    settings = {f"ssl_{key}": value for key, value in ssl.items()} if isinstance(ssl, dict) else {}
    mode = "VERIFY_CA" if settings.get("ssl_ca") or settings.get("ssl_capath") else "REQUIRED"
    if settings.pop("ssl_check_hostname", False):
        mode = "VERIFY_IDENTITY"
    return settings | rest | {"ssl_mode": rest.get("ssl_mode") or mode}


# What every task shares: where the store is, a log, and which faults are retried.

R = TypeVar("R", bound=RunResult)

log = logging.getLogger("airflow.task.shardline")

_PROGRESS_SECONDS = 30
_GRACE_SECONDS = 60
_MOST_LIBRARY_LINES = 200
_TENSORFLOW_NOTICE = re.compile(r"[IWE]0000 00:00:|WARNING: All log messages before absl")


def location() -> "api.Location":
    """The store and catalog that the environment names. The root is absolute, since events carry its paths."""
    from shardline import api

    root = api.Location().root_url
    return api.Location(root if is_url(root) else os.path.abspath(root))


def partition_ranges(spec_file: str, names: list[str]) -> str:
    partitioning = load_spec(spec_file).partition
    return ranges(sorted(names), partitioning.follows, 10) if partitioning else ", ".join(names)


def for_dags(message: str) -> str:
    """In the words of the present task's DAGs."""
    return str(worded(message, words_of_dags(get_current_context()["dag_run"].dag_id.rpartition("_")[0])))


@contextmanager
def failing_for_good() -> Iterator[None]:
    """Leaves a retry to RetryableError and to Airflow's own faults. A killed or timed-out task is retried too."""
    try:
        yield
    except (AirflowException, AirflowRuntimeError):
        raise
    except ShardlineError as error:
        kind = RetryableError if error.retryable else AirflowFailException
        raise kind(for_dags(message_of(error))) from None
    except Exception as error:
        raise AirflowFailException(f"{type(error).__name__}: {error}") from error


@contextmanager
def as_task(spec_file: str, *, reads_source: bool = False) -> Iterator[tuple[Spec, "api.Caller"]]:
    """What one of `api`'s commands needs to run as the present task."""
    from shardline import api

    context = get_current_context()
    run = context["dag_run"]
    with _killed_after(context["task"].execution_timeout), _library_output(), failing_for_good():
        spec = _with_connection(load_spec(spec_file), needed=reads_source)
        yield spec, api.Caller(location(), _LoggedProgress(), run.dag_id, run.run_id)


def call(command: Callable[[Spec, "api.Caller"], R], spec_file: str, *, reads_source: bool = False) -> R:
    """Runs a command that takes a spec, and logs its notes."""
    with as_task(spec_file, reads_source=reads_source) as (spec, caller):
        result = command(spec, caller)
    for note in result.findings.notes:
        log.info("%s", for_dags(note))
    for anomaly in result.findings.anomalies:
        log.warning("Anomaly in %s", anomaly.summary)
    return result


def names_in(field: str | None) -> list[str]:
    return (field or "").replace(",", " ").split()


@contextmanager
def _library_output() -> Iterator[None]:
    """Airflow calls every line of standard error an error. This logs them as information, except TensorFlow's."""
    if verbose():
        yield
        return
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        try:
            with diverted(sys.stderr, file):
                yield
        finally:
            file.seek(0)
            for line in deque(filterfalse(_TENSORFLOW_NOTICE.match, filter(str.strip, file)), _MOST_LIBRARY_LINES):
                log.info("%s", line.rstrip())


@contextmanager
def _killed_after(timeout: timedelta | None) -> Iterator[None]:
    """Kills a task that outlives its timeout. Python cannot handle Airflow's signal while a native driver waits."""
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
    def say(self, message: str) -> None:
        log.info("%s", message)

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
