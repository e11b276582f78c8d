"""Releases with lookups, as the commands that trace and maintain them see them."""

import hashlib
import shutil

import pytest

from shardline import api
from tests.helpers.lookups import WEATHER, Trips
from tests.helpers.project import Project

pytestmark = pytest.mark.heavy

PLANES = [f"P{day},{100 + day}" for day in range(1, 10)]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    trips = Trips(Project(tmp_path_factory.mktemp("trips")), planes={"embed": True, "max_unmatched": 0.5})
    trips.project.run()
    return trips


@pytest.fixture
def trips(released, project):
    shutil.copytree(released.project.root, project.root)
    return Trips(project, planes=released.lookups["planes"])


def names(project, partition, version=""):
    found = api.lineage(f"data{version}", project.location).as_json()["partitions"][partition]["drops"]
    return {drop["name"].removeprefix("drops/"): (drop.get("lookup"), drop["sha256"]) for drop in found}


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def test_correcting_one_plane_converts_only_the_partitions_that_hold_it(trips, project):
    file = trips.planes("P1,101", "P2,7", *PLANES[2:])
    report = project.run()
    assert (report["refit"], report["ingest"]["staged"]) == (False, ["2024-01-02"])
    assert report["partitions"] == {"converted": 1, "reused": 2, "blocked": [], "waiting": []}
    assert project.column("seats") == [101, 101, 7, 7, 103, 103]
    assert {names(project, f"2024-01-0{day}")["planes/all.csv"] for day in (1, 2, 3)} == {("planes", sha256(file))}
    assert names(project, "2024-01-01", "@1")["planes/all.csv"] != ("planes", sha256(file))
    diff = api.diff("data@1", "2", project.location).as_json()
    assert diff["partitions"]["changed"]["2024-01-02"]["drops"] == ["drops/planes/all.csv"]
    assert diff["lookups"] == {"planes": ["drops/planes/all.csv"], "weather": []}
    assert diff["model"]["compatible"]
    versions = api.file_lineage("data", "planes/all.csv", project.location).versions
    assert [(v.state, v.releases, len(v.partitions)) for v in versions] == [("replaced", [1], 3), ("active", [2], 3)]


def test_a_partition_names_the_drops_that_it_reaches(trips, project):
    assert list(names(project, "2024-01-03")) == ["3.csv", "planes/all.csv", "weather/2.csv", "weather/3.csv"]
    assert api.file_lineage("data", "weather/1.csv", project.location).versions[0].partitions == [
        "2024-01-01",
        "2024-01-02",
    ]
    assert "lookup     weather: 3 drops; 1 of 6 rows found no match" in project.cli("lineage", "data").stdout
    assert "<td>embedded</td>" in project.report()


def test_a_new_plane_is_a_release_for_serving_and_converts_nothing(trips, project):
    trips.planes(*reversed(PLANES))
    trips.weather(9)
    assert not project.run()["published"]
    trips.planes("new,1", name="new.csv")
    assert project.plan()["work"][-1] == {
        "action": "commit",
        "subject": "release 2",
        "reason": "the lookup planes changed",
    }
    report = project.run()
    assert (report["version"], report["partitions"]["converted"], report["ingest"]["staged"]) == (2, 0, [])


def test_gc_frees_a_tables_earlier_versions_and_recover_finds_the_rest(trips, project):
    old = sha256(project.folder / "drops/planes/all.csv")
    trips.planes("P1,101", "P2,7", *PLANES[2:])
    project.run()
    lineage = names(project, "2024-01-02")
    project.gc()
    assert not (project.dataset / f"sources/{old}").exists()
    assert [len(list(project.dataset.glob(f"{folder}/*"))) for folder in ("embedded", "joins")] == [1, 3]
    (project.root / "catalog.sqlite").unlink()
    api.recover("data", project.location)
    assert names(project, "2024-01-02") == lineage
    shutil.rmtree(project.folder / "drops")
    report = project.run()
    assert (report["published"], report["ingest"]["staged"]) == (False, [])
    assert not project.run(start="2024-01-01", end="2024-01-03")["published"]


def test_a_blocked_partition_keeps_its_values_and_the_drop_that_gave_them(trips, project):
    old = sha256(project.folder / "drops/planes/all.csv")
    trips.planes("P1,1", *PLANES[2:])
    assert project.run()["partitions"] == {"converted": 1, "reused": 2, "blocked": ["2024-01-02"], "waiting": []}
    project.gc()
    assert (project.dataset / f"sources/{old}").exists()
    assert [names(project, f"2024-01-0{day}")["planes/all.csv"][1] == old for day in (1, 2, 3)] == [False, True, False]
    assert project.verify(deep=True)["ok"]


@pytest.mark.parametrize("window", [None, 1])
def test_a_forgotten_file_leaves_the_release_and_then_the_store(trips, project, window):
    content = sha256(project.folder / "drops/weather/2.csv")
    trips.declare(window=window)
    assert project.forget("weather/2.csv")["ingest"]["staged"] == ["2024-01-02", "2024-01-03"][bool(window) :]
    assert "Lookup weather: Passed over drops/weather/2.csv, which was forgotten." in project.run()["notes"]
    project.gc()
    assert not (project.dataset / f"sources/{content}").exists()
    assert not {211, 223} & set(project.staged("wind"))


def test_forgetting_a_file_that_gave_no_value_still_takes_it_out_of_the_release(trips, project):
    file = project.drop("weather/far.csv", "city,seen,wind", "Oslo,2024-01-02T11:00,1")
    trips.trips(4)
    project.run()
    project.forget("far.csv")
    assert project.run()["partitions"]["converted"] == 0
    project.gc()
    assert not (project.dataset / f"sources/{sha256(file)}").exists()


def test_a_damaged_table_is_found_and_rebuilt(trips, project):
    [table] = project.dataset.glob("embedded/*")
    content = table.read_bytes()
    table.write_bytes(content[:-1])
    assert project.verify()["damaged"] == [f"embedded/{table.name}"]
    report = project.verify(repair=True, deep=True)
    assert (report["ok"], report["derived"], table.read_bytes()) == (True, ["seats"], content)


def test_another_reach_changes_a_features_meaning(trips, project):
    trips.declare(lookups=trips.lookups | {"weather": WEATHER | {"as_of": {"column": "seen", "delay": "2h"}}})
    assert project.plan()["model"]["changes"] == ["wind changes its meaning, by lookups.weather.as_of"]


def test_a_trial_of_some_dates_differs_only_in_the_drops_that_those_reach(trips, project):
    dates = {"trial": "try", "start": "2024-01-01", "end": "2024-01-01"}
    project.run(**dates)
    assert api.diff("data", "try", project.location).lookups == {"planes": [], "weather": []}
    trips.planes("P1,7", *PLANES[1:])
    project.run(**dates)
    assert api.diff("data", "try", project.location).lookups == {"planes": ["drops/planes/all.csv"], "weather": []}
