"""Windows are read on several connections at once. SQLite calls back into the test from within each query."""

import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

from shardline.errors import UsageError
from shardline.sources.base import Archive, Request
from shardline.sources.sql import Warehouse, spans
from shardline.spec import load_spec
from tests.helpers.house import House

PATIENCE = 60
"""Seconds after which a wait that should have ended fails the test."""
# Times kept as text are asked for from the day before, and a probe's bounds have a time of day.
QUERY = """SELECT reading(id, :start) AS id, "at" FROM events
    WHERE date("at") = date(:start, iif(length(:start) = 10, '+1 day', '+0 days'))"""


@pytest.fixture
def house(project):
    house = House(project, f"sqlite:///{project.folder}/house.db")
    house.add(**{f"d{day}": [day] for day in range(1, 10)})
    return house


@pytest.fixture
def server(house):
    """Counts the connections to the house, and calls `on_read(day)` within the query for that day's window."""
    server = SimpleNamespace(opened=[], on_read=lambda day: None)

    def reading(day, start):
        if len(start) == len("2024-01-01"):
            server.on_read(day)
        return day

    def connected(connection, _):
        if (
            isinstance(connection, sqlite3.Connection)
            and "house" in connection.execute("PRAGMA database_list").fetchone()[2]
        ):
            server.opened.append(connection)
            connection.create_function("reading", 2, reading)

    sa.event.listen(sa.Engine, "connect", connected)
    yield server
    sa.event.remove(sa.Engine, "connect", connected)


def offers(project, days):
    spec = load_spec(project.spec)
    windows = list(spec.partition.windows(datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, days, 12, tzinfo=UTC)))
    request = Request({}, windows, datetime.now(UTC), project.folder, archive=Archive(None, []))
    return Warehouse(spec).offers(request)


def test_the_limit_is_reached_and_never_passed_and_offers_come_in_order_and_stay_valid(house, project, server):
    three = threading.Barrier(3, timeout=PATIENCE)
    server.on_read = lambda day: three.wait()
    house.declare(query=QUERY, connections=3)
    held = list(offers(project, 9))
    assert len(server.opened) == 3
    assert [(offer.name, pq.read_table(offer.file)["id"].to_pylist()) for offer in held] == [
        (f"2024-01-0{day}", [str(day)]) for day in range(1, 10)
    ]
    for connection in server.opened:
        with pytest.raises(sqlite3.ProgrammingError, match="closed"):
            connection.execute("SELECT 1")


def test_reading_runs_no_further_ahead_than_the_limit(house, project, server, monkeypatch):
    started, start = [], spans.Readers.start
    monkeypatch.setattr(spans.Readers, "start", lambda self, read: started.append(read) or start(self, read))
    house.declare(query=QUERY, connections=3)
    assert [len(started) for _ in offers(project, 6)] == [3, 4, 5, 6, 6, 6]


def test_one_query_needs_one_connection(house, project, server):
    assert len(list(offers(project, 9))) == 9
    assert len(server.opened) == 1


def test_the_windows_before_a_fault_come_first_and_a_stuck_query_is_not_waited_for(house, project, server, monkeypatch):
    stuck, failed, released, ended = (threading.Event() for _ in range(4))

    def on_read(day):
        if day == 1:
            failed.wait(PATIENCE)
        elif day == 3:
            stuck.wait(PATIENCE)
            failed.set()
            raise OSError
        elif day == 4:
            stuck.set()
            released.wait(PATIENCE)
            ended.set()

    monkeypatch.setattr(spans, "_GRACE_SECONDS", 0)
    server.on_read = on_read
    house.declare(query=QUERY)
    with closing(offers(project, 9)) as coming:
        assert [next(coming).name, next(coming).name] == ["2024-01-01", "2024-01-02"]
        with pytest.raises(UsageError, match="user-defined function"):
            next(coming)
    assert not ended.is_set()
    released.set()


def test_an_interrupt_does_not_wait_for_a_stuck_query(house, project, server, monkeypatch):
    stuck, released, ended, daemons = threading.Event(), threading.Event(), threading.Event(), []

    def on_read(day):
        if day == 2:
            daemons.append(threading.current_thread().daemon)
            stuck.set()
            released.wait(PATIENCE)
            ended.set()

    monkeypatch.setattr(spans, "_GRACE_SECONDS", 0)
    server.on_read = on_read
    house.declare(query=QUERY)
    coming = offers(project, 2)
    next(coming)
    assert stuck.wait(PATIENCE)
    with pytest.raises(KeyboardInterrupt):
        coming.throw(KeyboardInterrupt)
    assert (ended.is_set(), daemons) == (False, [True])
    released.set()


def test_the_limit_is_in_no_fingerprint(house, project):
    now = datetime(2024, 1, 2, 12, tzinfo=UTC)
    house.declare(partition={"lookback": 1})
    assert project.ingest_at(now)["ingest"]["staged"] == ["2024-01-01"]
    before = load_spec(project.spec).describe()
    house.declare(partition={"lookback": 1}, connections=1)
    assert load_spec(project.spec).describe() == before
    assert project.ingest_at(now)["ingest"]["staged"] == []
