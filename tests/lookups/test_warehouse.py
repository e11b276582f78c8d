"""Lookups in a warehouse."""

from datetime import UTC, datetime

import pytest

from shardline import api
from shardline.errors import UsageError
from tests.helpers.house import House
from tests.helpers.project import AT_AND_ID


@pytest.fixture(params=["sqlite", "postgres"])
def house(request, project):
    url = f"sqlite:///{project.folder}/house.db"
    house = House(project, request.getfixturevalue("postgres").new_database() if request.param == "postgres" else url)
    house.execute("CREATE TABLE users (id bigint, age bigint)", "CREATE TABLE rates (seen timestamp, rate float)")
    house.execute("INSERT INTO users VALUES (1, 10), (2, 20), (3, 30)")
    house.add(d1=[1], d2=[2], d3=[3])
    source = {"kind": "sql", "url": house.url}
    lookups = {
        "users": {"source": source | {"table": "users"}, "match": "id"},
        "rates": {"source": source | {"table": "rates"}, "as_of": {"column": "seen", "within": "20h"}},
    }
    columns = {"age": {"type": "float", "lookup": "users"}, "rate": {"type": "float", "lookup": "rates"}}
    project.declare(AT_AND_ID | columns, lookups=lookups)
    rate(house, "2023-12-01 00", -1)
    rate(house, "2023-12-31 20", 0)
    return house


def rate(house, hour, value):
    house.execute(f"INSERT INTO rates VALUES ('{hour}:00:00', {value})")


def test_only_the_windows_that_rows_can_reach_are_read_and_late_rows_correct_them(house, project):
    rate(house, "2024-01-02 01", 2)
    drops = project.ingest()["ingest"]["drops"]
    assert drops[3:] == ["users:all", "rates:2023-12-31", "rates:2024-01-02"]
    assert project.staged("id", "age", "rate") == [(1, 10, 0), (2, 20, 2), (3, 30, None)]
    assert project.ingest()["ingest"]["staged"] == []
    rate(house, "2024-01-02 23", 3)
    house.execute("UPDATE users SET age = 11 WHERE id = 1")
    assert project.ingest()["ingest"]["staged"] == ["2024-01-02", "2024-01-03"]
    assert project.staged("id", "age", "rate") == [(1, 10, 0), (2, 20, 2), (3, 30, 3)]


def test_a_run_for_one_date_reads_what_it_reaches_and_what_came_late(house, project):
    project.ingest("2024-01-01", "2024-01-01")
    assert project.staged("rate") == [0]
    project.ingest("2024-01-02", "2024-01-02")
    project.ingest("2024-01-03", "2024-01-03")
    rate(house, "2024-01-02 01", 2)
    assert project.ingest("2024-01-09", "2024-01-09")["ingest"]["staged"] == ["2024-01-02", "2024-01-09"]
    assert project.staged("id", "rate") == [(1, 0), (2, 2), (3, None)]


def test_files_before_start_and_in_a_partition_that_has_not_ended_find_their_rows(house, project):
    now = datetime.now(UTC)
    rate(house, f"{now:%Y-%m-%d %H}", 7)
    project.drop("a.csv", "id,at", "1,2023-12-01T05:00", f"2,{now.isoformat()}")
    partition = {"column": "at", "grain": "month", "start": "2024-01-01"}
    project.declare(source={"kind": "csv", "path": "drops"}, partition=partition).ingest()
    assert project.staged("id", "rate") == [(1, -1), (2, 7)]


def test_purged_days_of_a_month_stay(house, project):
    project.declare(partition=project.raw["partition"] | {"grain": "month"})
    rate(house, "2024-01-02 01", 2)
    rate(house, "2024-01-20 01", 20)
    project.ingest()
    house.execute("DELETE FROM rates WHERE rate < 20")
    project.ingest()
    assert project.staged("id", "rate") == [(1, 0), (2, 2), (3, None)]


def test_an_emptied_table_is_refused(house, project):
    project.ingest()
    house.execute("DELETE FROM users")
    assert project.ingest()["refused"] == ["users:all"]
    assert project.staged("age") == [10, 20, 30]


def test_a_window_is_forgotten_by_its_lookups_name(house, project):
    rate(house, "2024-01-02 01", 2)
    project.ingest()
    assert project.forget("rates:2024-01-02")["ingest"]["forgotten"] == ["rates:2024-01-02"]
    project.ingest()
    assert project.staged("id", "rate") == [(1, 0), (2, None), (3, None)]
    assert api.file_lineage("data", "rates:2024-01-02", project.location).versions[-1].state == "forgotten"


def test_a_forgotten_day_leaves_the_histories_that_the_same_table_gives(house, project):
    as_of = {"column": "at", "within": "9d", "delay": "1s", "last": 5}
    before = {"type": "list[int]", "lookup": "seen", "from": "id"}
    project.declare(AT_AND_ID | {"before": before}, lookups={"seen": {"source": project.raw["source"], "as_of": as_of}})
    project.ingest()
    assert project.forget("2024-01-02")["ingest"]["forgotten"] == ["2024-01-02", "seen:2024-01-02"]
    assert project.releasable("id", "before") == [(1, None), (3, [1])]


def test_a_missing_column_is_named_with_its_lookup(house, project):
    project.declare(project.raw["columns"] | {"ages": {"type": "int", "lookup": "users"}})
    with pytest.raises(UsageError, match=r"lookups\.users\.source: it has no column 'ages'"):
        project.ingest()
