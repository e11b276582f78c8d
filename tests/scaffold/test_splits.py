from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardline import api
from shardline.spec import load_spec


def deliver(project, name, *xs):
    if name.endswith(".parquet"):
        pq.write_table(pa.table({"x": xs, "y": [x % 2 for x in xs]}), project.drop(name, b""))
    else:
        project.drop(name, "x,y", *(f"{x},{x % 2}" for x in xs))


@pytest.mark.parametrize(
    ("names", "source"),
    [
        (["train.csv", "dev.csv", "test.csv"], "drops"),
        (["cars_Train.csv", "cars_Val.csv", "cars_Test.csv"], "drops/*.csv"),
        (["train/a.csv", "validation/b.csv", "test/c.csv"], "drops"),
        (["training/a.parquet", "valid/a.parquet", "testing/a.parquet"], "drops/*/*.parquet"),
        (["train-0-of-2.parquet", "validation-0-of-1.parquet", "test-0-of-1.parquet"], "drops"),
    ],
)
def test_the_names_of_files_fix_their_split(project, draft, names, source):
    for number, name in enumerate(names):
        deliver(project, name, 10 * number, 10 * number + 3)
    assert "fix the split: train, validation, test." in draft(source)["said"]
    assert dict(project.staged("x", "split")) == {
        x + step: split for x, split in ((0, "train"), (10, "validation"), (20, "test")) for step in (0, 3)
    }


def test_entries_take_in_later_files_and_are_relative_to_the_spec(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    for name in ("train-1.csv", "train-2.csv", "test-1.csv", "sample_submission.csv"):
        deliver(project, name, 1, 2)
    result = api.init("drops")
    assert [(entry.path, entry.split) for entry in load_spec(Path(result.spec)).source.files] == [
        ("../drops/train*.csv", "train"),
        ("../drops/test-1.csv", "test"),
    ]
    assert "Left out 1 file that no split is named for: sample_submission.csv." in result.notes


@pytest.mark.parametrize("name", ["{}/{}.csv", "{}/{}/a.csv", "part{}_{}.csv"])
def test_one_entry_stands_for_a_splits_numbered_files(project, draft, name):
    for year in (2021, 2022):
        deliver(project, name.format(year, "train"), year)
        deliver(project, name.format(year, "test"), -year)
    draft()
    assert len(project.raw["source"]["files"]) == 2
    assert project.staged("x", "split") == [(-2022, "test"), (-2021, "test"), (2021, "train"), (2022, "train")]


@pytest.mark.parametrize("names", [("train_delays.csv", "blood_test.csv"), ("train/a.csv", "train/latest.csv")])
def test_other_names_fix_no_split(project, drafted, names):
    for name in names:
        deliver(project, name, 1, 2)
    drafted()
    assert project.raw["source"]["path"] == "drops"


@pytest.mark.parametrize("label", ["y", None])
@pytest.mark.parametrize("lines", [("x", "7", "8"), ("x,y", "7,", "8,?")])
def test_a_test_file_without_the_label_is_left_out(project, draft, label, lines):
    deliver(project, "train.csv", 1, 2)
    project.drop("test.csv", *lines)
    report = draft(label=label)
    assert "Left out, since it has no y: drops/test.csv." in report["notes"]
    assert (report["columns"]["y"], project.staged("x")) == ({"type": "int", "role": "label"}, [1, 2])
    assert "hash" in project.raw["split"]


def test_each_split_keeps_its_own_title(project, draft):
    project.drop("train.csv", "1.5,4,a", "2.5,5,b")
    project.drop("test.csv", "Cross validator", "3.5,6,a", "4.5,7,b")
    draft()
    assert project.staged("column_1", "split") == [(1.5, "train"), (2.5, "train"), (3.5, "test"), (4.5, "test")]


def test_a_value_that_only_the_test_file_has_is_no_feature(table, drafted):
    table(file="train.csv", week=lambda n: f"w{n % 8}", shop=lambda n: f"s{n % 5}")
    table(file="test.csv", week=lambda n: f"w{8 + n % 2}", shop=lambda n: f"s{n % 5}")
    assert "never saw: week (100%)." in drafted()["said"]


def test_a_column_may_give_the_split(project, draft):
    project.drop("a.csv", "part,x", "TRAIN,1", "val,2", "test,4")
    draft()
    assert project.staged("x", "split") == [(1, "train"), (2, "validation"), (4, "test")]


def test_a_users_rows_stay_in_one_split_and_nothing_of_theirs_is_a_feature(project, table, draft):
    table(rows=600, id=str, userId=lambda n: n * 7 % 100, email=lambda n: f"m{n * 7 % 100}", item_id=lambda n: n % 31)
    columns = draft()["columns"]
    assert [name for name, keys in columns.items() if "role" not in keys] == ["item_id"]
    pairs = set(project.staged("user_id", "split"))
    assert len(pairs) == 100
    assert len(Counter(split for _, split in pairs)) == 3


def test_a_few_users_stay_a_feature(project, table, drafted):
    table(user_id=lambda n: n % 4, x=lambda n: n % 7)
    report = drafted()
    assert (report["columns"]["user_id"]["transform"], project.raw["split"]["hash"]) == ("vocabulary", "all")
    assert "Rows of one user_id may be in several" in report["said"]


@pytest.mark.parametrize("name", ["id", "individual"])
def test_the_visits_of_a_panel_stay_in_one_split(project, table, drafted, name):
    table(**{name: lambda n: n // 4}, x=lambda n: n % 7)
    drafted()
    assert project.raw["split"]["hash"] == [name]


def test_a_user_decides_the_split_before_a_bare_id(project, table, drafted):
    table(id=lambda n: n // 2, user_id=lambda n: n // 4, x=lambda n: n % 7)
    drafted()
    assert project.raw["split"]["hash"] == ["user_id"]


def test_an_id_with_a_blank_is_not_said_to_repeat(table, drafted):
    table(id=lambda n: f"k{n}" if n else "", x=lambda n: n % 7)
    assert "may be in several" not in drafted()["said"]
