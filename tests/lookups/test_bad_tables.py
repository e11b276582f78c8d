"""A bad table gets a clear error, and the last good rows stay."""

import pytest

from shardline import api
from shardline.dataset import lookups
from shardline.errors import UsageError
from shardline.ingest.extract import sync
from tests.helpers.lookups import SEATS, Trips

BAD = {
    "another column": (["plane,sets", "P1,1"], "it has no column 'seats'. Did you mean 'sets'?"),
    "no key": (["tail,seats", "P1,1"], "it has no column 'plane'"),
    "not text": ([b"\x00\x01\x02\xff" * 50], ""),
    "no bytes": ([b""], "empty"),
    "no rows": (["plane,seats"], "it would leave the lookup empty"),
    "null keys": (["plane,seats", ",1"], "it would leave the lookup empty"),
    "bad cells": (["plane,seats", "P1,many"], "1 of 1 rows (the limit is 5%) do not parse, such as"),
    "one key twice": (["plane,seats", "P1,1", "P2,2", "P1,3"], "rows 2 and 4 have the same key (plane 'P1') and diff"),
}


@pytest.mark.parametrize(("lines", "words"), BAD.values(), ids=BAD)
def test_a_bad_file_is_refused_and_new_days_get_its_last_good_rows_only_if_accepted(project, lines, words):
    trips = Trips(project, days=[1])
    project.ingest()
    project.drop("planes/all.csv", *lines)
    trips.trips(2)
    for _ in range(2):
        refusal, block = project.ingest()["problems"]
        assert refusal.startswith("drops/planes/all.csv was refused: in the lookup planes, ")
        assert words in refusal
        assert block.startswith("2024-01-02 is blocked: the lookup planes may have rows for it in drops/planes/all.csv")
    assert trips.values("seats") == {11: 101, 12: 101}
    assert project.ingest(accept=["2024-01-02"])["partitions"]["blocked"] == []
    assert trips.values("seats") == {11: 101, 12: 101, 21: 102, 22: 102}


@pytest.mark.parametrize("fault", ["another column", "no rows", "one key twice"])
def test_without_any_good_rows_nothing_is_staged_until_they_come(project, fault):
    trips = Trips(project, days=[1])
    project.drop("planes/all.csv", *BAD[fault][0])
    report = project.run()
    assert (report["published"], report["refused"]) == (False, ["drops/planes/all.csv"])
    assert "2024-01-01 is blocked: the lookup planes is empty" in report["problems"][1]
    trips.planes("P1,5")
    assert project.ingest()["problems"] == []
    assert trips.values("seats") == {11: 5, 12: 5}


def test_a_path_that_matches_nothing_is_named_by_its_key(project):
    Trips(project, planes={"source": {"kind": "csv", "path": "plains.csv"}})
    with pytest.raises(UsageError, match=r"lookups\.planes\.source: no file matches .*plains\.csv"):
        project.ingest()


def test_keys_of_another_type_are_named_with_ours(project):
    Trips(project, planes={"match": {"id": "plane"}})
    problem = project.ingest()["problems"][0]
    assert "9 of 9 rows (the limit is 5%) have a key that cannot match our column 'id', of type int" in problem
    assert "row 2: planes.plane: not a valid int: 'P1'" in problem


def test_the_same_row_twice_counts_once(project):
    trips = Trips(project, days=[1])
    trips.planes("P1,101", "P1,101", name="more.csv")
    assert project.ingest()["problems"] == []
    assert project.staged("id", "seats") == [(11, 101), (12, 101)]


def test_a_new_file_that_contradicts_an_old_one_is_refused(project):
    trips = Trips(project, days=[1])
    project.ingest()
    project.drop("weather/0.csv", "city,seen,wind", "Bern,2024-01-01T11:00Z,5")
    [problem] = project.ingest()["problems"]
    assert problem.startswith(
        "drops/weather/0.csv was refused: in the lookup weather, row 2, and row 2 of drops/weather/1.csv, have the "
        "same key (city 'Bern', seen 2024-01-01 11:00:00+00:00) and different values."
    )
    project.forget("weather/1.csv")
    assert project.ingest()["problems"] == []
    assert trips.values("wind") == {11: None, 12: 5}


def test_a_key_may_move_to_another_file_as_it_changes(project):
    trips = Trips(project, days=[1])
    project.ingest()
    trips.planes("P1,7", name="a.csv")
    trips.planes(*(f"P{n},0" for n in range(2, 9)))
    assert project.ingest()["problems"] == []
    assert trips.values("seats") == {11: 7, 12: 7}


def test_a_file_that_contradicts_only_a_refused_one_is_taken(project):
    trips = Trips(project, days=[1])
    trips.planes("Q,1", "Q,2", name="b.csv")
    trips.planes("Q,3", name="c.csv")
    assert project.ingest()["refused"] == ["drops/planes/b.csv"]


def test_a_conflict_that_overlapping_extracts_let_in_blocks_the_partitions_with_its_key(project, monkeypatch):
    Trips(project).planes("P2,7", name="b.csv")
    monkeypatch.setattr(sync, "lookup_refusals", lambda *_, **__: {})
    [problem] = project.ingest()["problems"]
    assert problem.startswith("2024-01-02 is blocked: in drops/planes/b.csv of the lookup planes, row 2, and row 3 of")


def test_a_new_column_that_the_stored_table_lacks_holds_all_back_until_it_is_undone(project):
    trips = Trips(project)
    project.ingest()
    trips.declare({"engines": SEATS})
    report = project.ingest()
    assert len(report["partitions"]["blocked"]) == 3
    assert "cannot be read under the current spec: in the lookup planes, it has no column" in report["problems"][1]
    assert not project.planned().publishes
    trips.declare()
    assert project.ingest()["problems"] == []
    assert len(trips.values("seats")) == 6


def test_a_refused_delivery_beside_an_edit_leaves_the_stored_rows_usable(project):
    trips = Trips(project, days=[1])
    project.ingest()
    trips.planes("P1,1", "P1,2")
    trips.declare({"seats": SEATS | {"type": "float"}})
    assert project.ingest()["partitions"]["blocked"] == []
    assert trips.values("seats") == {11: 101, 12: 101}


def test_a_few_bad_rows_are_quarantined(project):
    trips = Trips(project)
    trips.planes("P1,many", *(f"P{n},{n}" for n in range(2, 40)))
    note = "Lookup planes: drops/planes/all.csv: 1 row quarantined: seats: not a valid int"
    assert note in project.ingest()["notes"]
    [row] = api.quarantine("data", project.location).rows
    assert (row.partition, row.file, row.row, row.value) == ("lookup:planes", "drops/planes/all.csv", 2, "many")
    assert trips.values("seats")[11] is None


@pytest.mark.parametrize("limit", ["MAX_EMBEDDED_ROWS", "MAX_EMBEDDED_BYTES"])
def test_a_table_too_large_to_embed_is_refused_before_anything_is_staged(project, monkeypatch, limit):
    trips = Trips(project, planes={"embed": True})
    monkeypatch.setattr(lookups, limit, 8)
    for command in (project.run, project.publish, project.plan):
        with pytest.raises(UsageError, match=r"lookups\.planes\.embed: the table is too large to embed. It has 9 rows"):
            command()
    assert project.states() == {}
    trips.lookups["planes"]["embed"] = False
    assert trips.declare().ingest()["problems"] == []
