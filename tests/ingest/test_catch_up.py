"""Scheduled runs after an outage. A run at 02:00 covers the day before."""

from datetime import UTC, date, datetime, timedelta

import pytest

from shardline import api
from shardline.dataset.dataset import Caller
from shardline.spec import load_spec
from tests.helpers.project import AT_AND_ID, DAILY
from tests.helpers.warehouses import execute

FIRST = date(2024, 1, 1)


@pytest.fixture
def shop(project):
    project.url = f"sqlite:///{project.folder}/shop.db"
    rows = ", ".join(f"('{FIRST + timedelta(n)} 12:00:00', {n})" for n in range(70))
    execute(project.url, "CREATE TABLE t (at timestamp, id int)", f"INSERT INTO t VALUES {rows}")
    source = {"kind": "sql", "url": project.url, "table": "t"}
    return project.declare(AT_AND_ID, source=source, partition=DAILY | {"start": FIRST})


def night(project, day, scheduled=True):
    """Returns the days that the run covered, counted from the first, and its notes."""
    start = datetime(2024, 1, 1, 2, tzinfo=UTC) + timedelta(day)
    spec, caller = load_spec(project.spec), Caller(project.location, dag_id="data_ingest", dag_run_id=str(day))
    extracted = api.extract(spec, caller, api.Interval(start, start + timedelta(1), scheduled))
    project.problems = api.validate(spec, caller, extracted, allow_shrink=False, backfill=not scheduled).problems
    project.notes = extracted.findings.notes
    monthly = spec.partition.grain == "month"
    return extracted.partitions if monthly else [(date.fromisoformat(p) - FIRST).days for p in extracted.partitions]


def test_missed_nights_are_read_once_and_no_others(shop):
    assert [night(shop, 3), night(shop, 4), night(shop, 6, scheduled=False)] == [[3], [4], [6]]
    assert night(shop, 9) == [5, 7, 8, 9]
    assert shop.notes == ["Also reading 2024-01-06, 2024-01-08, 2024-01-09, which no scheduled run has read."]
    assert [night(shop, 4), night(shop, 10), night(shop, 20, scheduled=False)] == [
        [4],
        [10],
        [20],
    ]  # the first, cleared
    assert shop.staged("id") == [*range(3, 11), 20]


def test_a_missed_night_that_is_blocked_is_red_and_is_read_again_when_the_run_is_cleared(shop):
    night(shop, 0)
    execute(shop.url, "UPDATE t SET id = 'one' WHERE id = 1")
    assert (night(shop, 3), [problem[:21] for problem in shop.problems]) == ([1, 2, 3], ["2024-01-02 is blocked"])
    execute(shop.url, "UPDATE t SET id = 1 WHERE id = 'one'")
    assert (night(shop, 3), shop.problems, shop.staged("id")) == ([1, 3], [], [0, 1, 2, 3])


def test_the_bound_is_fourteen_days_and_the_rest_is_named(shop):
    night(shop, 0)
    assert night(shop, 20) == list(range(6, 21))
    assert shop.notes[1].startswith("No run has read 2024-01-02 to 2024-01-06. A scheduled run catches up on 14 days")
    assert (night(shop, 21), shop.notes) == ([21], [])


@pytest.mark.parametrize(("day", "read"), [(4, [2, 3, 4]), (30, [30])])
def test_the_first_scheduled_run_joins_on_to_recent_rows(shop, day, read):
    night(shop, 1, scheduled=False)
    assert night(shop, day) == read


def test_recover_keeps_how_far_the_schedule_has_come(shop):
    night(shop, 1)
    (shop.root / "catalog.sqlite").unlink()
    api.recover("data", shop.location)
    assert night(shop, 30) == list(range(16, 31))


def test_lookback_counts_from_each_stretch(shop):
    shop.declare(partition=shop.raw["partition"] | {"lookback": 1})
    night(shop, 0)
    night(shop, 4, scheduled=False)
    execute(shop.url, "UPDATE t SET id = 400 WHERE id = 4")
    assert night(shop, 5) == [1, 2, 5]
    assert shop.staged("id") == [0, 1, 2, 3, 5, 400]


def test_a_month_whose_last_night_was_missed(shop):
    shop.declare(partition=shop.raw["partition"] | {"grain": "month"})
    assert [night(shop, 28), night(shop, 32), night(shop, 33)] == [[], ["2024-01"], []]


def test_dates_before_the_start_say_why_nothing_is_read(shop):
    (note,) = shop.ingest("2023-12-20", "2024-01-01")["notes"]
    assert note.startswith("The warehouse was not asked for 2023-12-20 to 2023-12-31, since `partition.start` is 2024")
    assert shop.staged("id") == [0]


def test_a_mistyped_year_leaves_no_empty_partitions_for_a_suite_to_block(shop):
    execute(shop.url, "INSERT INTO t VALUES ('2162-01-02 12:00:00', 99)")
    (note,) = shop.ingest("2162-01-01", "2162-01-02")["notes"]
    assert (note, list(shop.states())) == ("The warehouse has no rows for 1 partition: 2162-01-01.", ["2162-01-02"])
