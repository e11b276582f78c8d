"""What ingest makes of rows: expressions, keys, nulls, splits and their accounting."""

import pytest

from shardline.errors import UsageError
from tests.helpers.project import DAILY, Project


def test_every_row_is_accounted_for(project):
    project.declare(
        {"at": "timestamp", "id": "int", "x": "float", "big": {"type": "bool", "role": "label", "expr": "x > 1"}},
        partition=DAILY,
        where="id != 4",
        key="id",
        max_quarantined=0.5,
    )
    rows = ["1,1", "2,2", "2,3", "3,oops", "4,1", "5,"]
    project.drop("a.csv", "at,id,x", *(f"2024-01-01,{row}" for row in rows), "never,6,1")
    report = project.ingest()
    assert report["ingest"]["rows"] == {"read": 6, "written": 2, "quarantined": 2, "filtered": 1, "duplicate": 1}
    assert project.planned().contents.unassigned == 1
    assert project.staged("id", "x", "big") == [(1, 1, False), (2, 3, True)]
    assert [(file, row, reason.split(" (")[0], value) for file, row, reason, value in project.quarantined()] == [
        ("drops/a.csv", 5, "x: not a valid float", "oops"),
        ("drops/a.csv", 7, "big: null", None),
        ("drops/a.csv", 8, "at: not a valid timestamp", "never"),
    ]


def test_null_policies(project):
    columns = {
        "id": "int",
        "kept": "int",
        "filled": {"type": "int", "fill": 0},
        "dropped": {"type": "float", "on_null": "drop"},
        "ignored": {"type": "int", "role": "ignore"},
        "text": "string",
    }
    project.declare(columns, max_quarantined=1)
    project.drop("a.csv", ",".join(columns), "1,,1,1,1,a", "2,1,,1,,", "3,,1,,1,a")
    assert project.ingest()["ingest"]["rows"] == {
        "read": 3,
        "written": 1,
        "quarantined": 1,
        "filtered": 1,
        "duplicate": 0,
    }
    assert project.staged("id") == [2]


def test_an_expression_that_fails_quarantines_its_row_alone(project):
    project.declare(
        {"s": "string", "n": {"type": "float", "expr": "s::int"}, "m": {"type": "int", "expr": "n * 2"}},
        max_quarantined=0.5,
    )
    project.drop("a.csv", "s", "1", "x", "3")
    project.ingest()
    assert project.staged("m") == [2, 6]
    assert project.quarantined() == [("drops/a.csv", 3, "n: `expr` fails on this row", None)]


@pytest.mark.parametrize(
    "expr", ["nope + 1", "x +", "sum(x)", "random()", "row_number() over ()", "(select 1 from 'a.csv')"]
)
def test_an_expression_must_depend_on_its_row_alone(project, expr):
    project.declare({"x": "int", "y": {"type": "float", "expr": expr}}).drop("a.csv", "x", "1")
    with pytest.raises(UsageError, match=r"data\.yaml: columns\.y\.expr"):
        project.ingest()


def test_the_greatest_order_by_wins_then_the_later_file_and_row(project):
    project.declare({"k": "string", "rev": "float", "v": "int"}, key="k", order_by="rev")
    project.drop("b.csv", "k,rev,v", "a,1,1", "b,1,2", "c,1,3", "c,1,4", "d,,5", "e,1,6", ",1,7")
    project.drop("a.csv", "k,rev,v", "a,2,11", "b,1,12", "d,0,15", "e,1,6", ",1,7")
    report = project.ingest()
    assert project.staged("k", "v") == [(None, 7), (None, 7), ("a", 11), ("b", 2), ("c", 4), ("d", 15), ("e", 6)]
    assert (report["ingest"]["rows"]["duplicate"], report["ingest"]["differing"]) == (5, 4)
    assert "5 duplicates dropped, of which 4 differed from the row kept." in report["notes"]


def test_a_hash_split_follows_its_weights_and_keeps_groups_together(project):
    project.declare({"user": "int", "n": "int"}, split={"hash": "user", "weights": {"train": 3, "test": 1}})
    project.drop("a.csv", "user,n", *(f"{n // 2},{n}" for n in range(8000)))
    project.ingest()
    users = set(project.staged("user", "split"))
    assert len(users) == 4000
    assert {split for _, split in users} == {"train", "test"}
    assert sum(split == "test" for _, split in users) == pytest.approx(1000, abs=80)


def test_a_column_split_takes_any_case(project):
    project.declare({"part": "string"}, split={"column": "part"}, max_quarantined=0.5)
    project.drop("a.csv", "part", "TRAIN", "Validation", "test", "dev")
    project.ingest()
    assert project.staged("part", "split") == [("TRAIN", "train"), ("Validation", "validation"), ("test", "test")]
    assert project.quarantined() == [("drops/a.csv", 5, "part: not train, validation or test", "dev")]


def test_a_date_split_cuts_at_local_midnight_inside_a_partition(project):
    partition = {"column": "at", "grain": "month", "timezone": "America/New_York"}
    project.declare(
        {"at": "timestamp"}, partition=partition, split={"dates": {"validation": "2024-01-10", "test": "2024-02-01"}}
    )
    project.drop("a.csv", "at", "2024-01-10T04:59:59Z", "2024-01-10T05:00:00Z", "2024-02-01T04:00:00Z", "2024-02-02")
    project.ingest()
    assert [row[1:] for row in project.staged("at", "partition", "split")] == [
        ("2024-01", "train"),
        ("2024-01", "validation"),
        ("2024-01", "validation"),
        ("2024-02", "test"),
    ]


def test_order_files_and_spilling_change_no_fingerprint(tmp_path, monkeypatch):
    monkeypatch.setattr("shardline.ingest.stage.parts.PART_BYTES", 4000)
    rows = [f"{n % 900},w{n % 900 % 7}" for n in range(1000)]
    one, other = (
        Project(tmp_path / name).declare({"id": "int", "w": "string"}, key="id", split={"hash": "all"}) for name in "ab"
    )
    one.drop("a.csv", "id,w", *rows)
    one.ingest()
    monkeypatch.setattr("shardline.columns.spill.MEMORY_BYTES", 100)
    monkeypatch.setattr("shardline.columns.spill.BATCH_ROWS", 64)
    monkeypatch.setattr("shardline.ingest.stage.candidates._BUCKET_ROWS", 300)
    other.drop("a.csv", "id,w", *rows[:500:-1])
    other.drop("b.csv", "id,w", *rows[:501])
    other.ingest()
    first, second = (project.states()["all"].good for project in (one, other))
    assert len(first.parts) == 4
    assert (first.parts, first.rows) == (second.parts, second.rows)
    assert one.staged() == other.staged()
