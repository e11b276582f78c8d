"""With no `lookback`, rows that reach a warehouse late reach the dataset, and rows that it purges stay."""

from datetime import UTC, datetime, timedelta

import pytest

from shardline import api
from shardline.spec import load_spec
from tests.helpers.house import House


@pytest.fixture
def house(project):
    house = House(project, f"sqlite:///{project.folder}/house.db")
    house.add(**{f"d{day}": [day * 10, day * 10 + 1] for day in range(1, 13)})
    project.ingest()
    return house


def read_by(project, day, **kind):
    """The drops that Airflow's run for a day of January finds changed."""
    start, spec = datetime(2024, 1, day, tzinfo=UTC), load_spec(project.spec)
    extracted = api.extract(spec, api.Caller(project.location), api.Interval(start, start + timedelta(1), **kind))
    api.validate(spec, api.Caller(project.location), extracted, allow_shrink=False, backfill=False)
    return extracted.drops


def days(drops):
    return [int(name[-2:]) for name in drops]


def test_the_last_three_days_are_read_again(house, project):
    house.add(d8=[88], d11=[111 + 1], d12=[122])
    assert days(project.ingest()["ingest"]["drops"]) == [11, 12]
    house.add(d10=[102])
    assert days(project.ingest()["ingest"]["drops"]) == [10]


def test_it_goes_further_back_for_as_long_as_the_oldest_had_changed(house, project):
    house.execute("UPDATE events SET id = -id WHERE id >= 50")
    assert days(project.ingest()["ingest"]["drops"]) == list(range(5, 13))
    assert project.staged("id")[:2] == [-121, -120]


def test_the_same_rows_in_another_order_are_no_change(house, project):
    house.execute("CREATE TABLE other AS SELECT * FROM events ORDER BY id DESC", "DROP TABLE events")
    house.execute("ALTER TABLE other RENAME TO events")
    assert project.ingest()["ingest"]["drops"] == []


@pytest.mark.parametrize("before", ["2024-01-10T13", "2024-01-11T13", "2024-01-13"])
def test_what_the_warehouse_purges_stays(house, project, before):
    house.execute("""UPDATE events SET "at" = substr("at", 1, 10) || ' 14:00:00' WHERE id % 2""")
    project.ingest()
    rows = project.staged("id")
    house.execute(f"""DELETE FROM events WHERE "at" < '{before.replace("T", " ")}'""")
    for _ in range(2):
        assert (project.ingest()["problems"], project.staged("id")) == ([], rows)


def test_a_forgotten_day_is_not_read_again(house, project):
    project.forget("2024-01-12")
    house.add(d12=[122])
    assert project.ingest()["ingest"]["drops"] == []


def test_lookback_0_reads_nothing_again(house, project):
    house.declare(partition={"lookback": 0})
    house.add(d12=[122])
    assert project.ingest()["ingest"]["drops"] == []


def test_a_scheduled_run_reads_late_rows_and_asks_again_for_an_empty_day(house, project):
    assert days(read_by(project, 13, scheduled=True)) == [13]
    for day in range(14, 20):
        house.add(**{f"d{day}": [day * 10]})
        assert days(read_by(project, day, scheduled=True)) == [day]
    house.add(d13=[130], d19=[191], d20=[200])
    assert days(read_by(project, 20, scheduled=True)) == [13, 19, 20]


def test_a_backfill_and_earlier_dates_read_only_their_own(house, project):
    house.add(d4=[42], d12=[122], d13=[130])
    assert days(read_by(project, 13, backfill=True)) == [13]
    assert project.ingest(start="2024-01-05", end="2024-01-05")["ingest"]["drops"] == []
