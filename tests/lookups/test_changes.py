"""A change redoes only what it reaches."""

import pytest

from shardline import api
from shardline.errors import RetryableError
from shardline.spec import load_spec
from tests.helpers.lookups import Trips, weather_rows
from tests.helpers.project import HEAVY

DAYS = range(1, 7)


def staged(project):
    report = project.ingest()
    assert report["problems"] == []
    return [int(name[-2:]) for name in report["ingest"]["staged"]]


def test_correcting_a_days_weather_restages_that_day_and_the_next(project):
    trips = Trips(project, DAYS)
    project.ingest()
    trips.weather(3, add=0.5)
    assert staged(project) == [3, 4]
    assert [trips.values("wind")[trip] for trip in (31, 32, 41, 42)] == [223, 311.5, 323.5, 411]


def test_so_does_correcting_it_within_one_file_of_all_days(project):
    Trips(project, DAYS, weather={"source": {"kind": "csv", "path": "drops/year/a.csv"}})
    project.drop("year/a.csv", "city,seen,wind", *(row for day in DAYS for row in weather_rows(day)))
    project.ingest()
    project.drop("year/a.csv", "city,seen,wind", *(row for day in DAYS[::-1] for row in weather_rows(day, day == 3)))
    assert staged(project) == [3, 4]


@pytest.mark.parametrize("as_of", [{"column": "seen", "within": "3h"}, {"column": "seen"}], ids=str)
def test_late_weather_corrects_its_day_and_touches_no_earlier_one(project, as_of):
    trips = Trips(project, DAYS, weather={"as_of": as_of})
    trips.trips(7)
    project.ingest()
    assert trips.values("wind")[72] == (None if "within" in as_of else 623)
    trips.weather(7)
    assert (staged(project), trips.values("wind")[72]) == ([7], 711)


def test_a_change_of_planes_restages_the_days_that_hold_them(project):
    trips = Trips(project, DAYS)
    project.ingest()
    trips.planes("P1,101", "P2,0", "P3,103", "P4,104", "P6,106", "new,1")
    assert (staged(project), staged(project)) == ([2, 5], [])
    trips.planes(*(f"P{day},{100 + day}" for day in DAYS))
    assert staged(project) == [2, 5]
    assert set(trips.values("seats").values()) == {100 + day for day in DAYS}


def test_a_change_reaches_the_rows_that_it_had_filtered(project):
    trips = Trips(project)
    trips.declare(where="seats <> 102").ingest()
    trips.planes("P1,101", "P2,0", "P3,103", "P4,0", "P5,0")
    assert (staged(project), trips.values("seats")[21]) == ([2], 0)


def test_a_recovered_catalog_costs_nothing_and_lost_answers_only_another_look(project):
    trips = Trips(project)
    project.ingest()
    trips.planes("new,1", name="new.csv")
    assert staged(project) == []
    api.recover("data", project.location)
    next(project.dataset.glob(f"joins/{project.states()['2024-01-02'].good.id}/*.arrow")).write_bytes(b"x")
    assert staged(project) == []
    trips.planes("newer,1", name="newer.csv")
    assert staged(project) == [2]


def test_a_partition_that_returns_to_the_window_gets_the_present_values(project):
    trips = Trips(project)
    project.ingest()
    trips.declare(window=1)
    trips.planes(*(f"P{day},{day}" for day in DAYS))
    assert staged(project) == [3]
    trips.declare(window=None)
    assert (staged(project), trips.values("seats")[11]) == ([1, 2], 1)


def test_no_release_mixes_two_versions_of_a_table(project):
    trips = Trips(project)
    project.ingest()
    trips.planes(*(f"P{day},{day}" for day in DAYS))
    api.extract(load_spec(project.spec), api.Caller(project.location), api.Dates())
    with pytest.raises(RetryableError, match=r"A lookup has changed since 2024-01-01, .* nothing was published"):
        project.publish()


def test_plan_names_the_lookup_and_writes_nothing(project):
    trips = Trips(project)
    project.ingest()
    trips.planes("P1,101", "P2,0", "P3,103", "P4,0", "P5,0")
    before = project.files()
    work = [tuple(step.values()) for step in project.plan()["work"] if step["action"] in ("read", "validate")]
    assert work == [
        ("read", "drops/planes/all.csv", "it is new, or has been touched"),
        ("validate", "2024-01-02", "the lookup planes changed"),
    ]
    assert project.files() == before


def test_a_wrong_table_is_an_anomaly_that_can_block(project):
    trips = Trips(project, days=[1])
    project.drop("1.csv", "at,id,plane,city", *(f"2024-01-01T12:00,{n},P{n},Bern" for n in range(200)))
    trips.planes(*(f"P{n},{100 + n}" for n in range(200)))
    trips.declare(anomalies="block").ingest()
    trips.planes(*(f"P{n},{n * 1000}" for n in range(200)))
    report = project.ingest()
    assert (report["partitions"]["blocked"], report["anomalies"][0]["column"]) == (["2024-01-01"], "seats")


def test_a_corrected_table_does_not_block_a_day_for_what_was_let_through_before(project):
    trips = Trips(project, days=[1])
    for day in range(1, 6):
        rows = (f"2024-01-0{day}T12:00,{n},P{day if n == 0 else 1},Oslo" for n in range(200 if day < 5 else 20))
        project.drop(f"{day}.csv", "at,id,plane,city", *rows)
    assert "rows" in [found["kind"] for found in project.ingest()["anomalies"]]
    trips.declare(anomalies="block")
    trips.planes(*(f"P{day},{100 + day + (day == 5)}" for day in DAYS))
    assert staged(project) == [5]


def test_other_weather_is_no_anomaly_but_none_is(project):
    trips = Trips(project, DAYS)
    for day in range(1, 8):
        rows = (f"2024-01-0{day}T12:00,{n},P1,Bern" for n in range(100))
        project.drop(f"{day}.csv", "at,id,plane,city", *rows)
        project.drop(f"weather/{day}.csv", "city,seen,wind", f"Bern,2024-01-0{day}T11:00,{20 if day == 6 else 10}")
    (project.folder / "drops/weather/7.csv").unlink()
    anomalies = trips.project.ingest()["anomalies"]
    assert [(found["partition"], found["kind"]) for found in anomalies] == [("2024-01-07", "nulls")]


@pytest.mark.heavy
def test_a_run_with_nothing_to_do_imports_no_large_library(project):
    Trips(project, planes={"embed": True})
    project.run()
    result = project.cli("run", project.spec, watch=(*HEAVY, "pyarrow", "duckdb"))
    assert (result.returncode, result.imported) == (0, set())
    assert "Nothing to publish" in result.stdout


def test_a_history_that_is_added_later_sees_the_archived_files_but_no_forgotten_one(project):
    trips = Trips(project)
    project.ingest()
    project.forget("drops/2.csv")
    for file in project.folder.glob("drops/*.csv"):
        file.unlink()
    as_of = {"column": "at", "within": "9d", "delay": "1s", "last": 9}
    seen = {"seen": {"source": project.raw["source"], "as_of": as_of}}
    trips.declare({"before": {"type": "list[int]", "lookup": "seen", "from": "id"}}, lookups=trips.lookups | seen)
    assert project.ingest()["problems"] == []
    assert (trips.values("before")[32], staged(project)) == ([11, 12, 31], [])


def test_a_corrected_table_moves_no_row_to_another_split(project):
    trips = Trips(project, DAYS)
    split = {"hash": "all", "weights": {"train": 1, "test": 1}}
    trips.declare({"half": {"type": "float", "expr": "seats / 2"}}, split=split).ingest()
    before = trips.values("split")
    trips.planes(*(f"P{day},{day}" for day in DAYS))
    assert (staged(project), trips.values("split"), len(set(before.values()))) == (list(DAYS), before, 2)


def test_a_renamed_lookup_keeps_its_archived_files_and_a_moved_one_names_them(project):
    trips = Trips(project)
    project.ingest()
    (project.folder / "drops/weather/1.csv").unlink()
    renamed = {"planes": trips.lookups["planes"], "air": trips.lookups["weather"]}
    trips.declare({"wind": {"type": "float", "lookup": "air"}}, lookups=renamed).ingest()
    assert trips.values("wind")[12] == 111
    renamed["sky"] = renamed.pop("air") | {"source": {"kind": "csv", "path": "drops/weather/[23].csv"}}
    notes = trips.declare({"wind": {"type": "float", "lookup": "sky"}}, lookups=renamed).ingest()["notes"]
    assert notes[0].startswith("Lookup sky: Warning: drops/weather/1.csv, which the lookup")
