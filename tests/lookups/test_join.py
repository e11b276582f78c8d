"""The values that rows get."""

import random
from collections import Counter
from datetime import date
from functools import reduce
from operator import or_

import pandas as pd
import pytest

from shardline import api
from shardline.columns import spill
from shardline.lookups import join
from shardline.spec import parse_spec
from tests.helpers.lookups import KEY, PLANES, Trips, seen_by
from tests.helpers.project import AT_AND_ID, DAILY, expectation


def test_rows_get_their_plane_and_the_newest_weather_within_reach(project):
    trips = Trips(project)
    project.drop("odd.csv", "at,id,plane,city", "2024-01-02T14:00,1,,Bern", "2024-01-02T14:00:01,2,P0,Bern")
    report = project.ingest()
    assert trips.values("seats") == {1: None, 2: None, 11: 101, 12: 101, 21: 102, 22: 102, 31: 103, 32: 103}
    assert trips.values("wind") == {1: 211, 2: None, 11: None, 12: 111, 21: 123, 22: 211, 31: 223, 32: 311}
    assert report["ingest"]["unmatched"] == {"planes": 2, "weather": 2}
    assert "Lookup planes: 2 of 8 rows (25.0%) found no match." in report["notes"]


@pytest.mark.parametrize(
    "as_of",
    [
        {},
        {"delay": 7},
        {"within": 0},
        {"within": 40, "delay": 5},
        {"within": 90, "delay": 1, "last": 4},
        {"within": 900, "delay": 1, "last": 1},
        {"within": 90, "delay": 1, "last": 3, "ties": "keep"},
    ],
    ids=str,
)
@pytest.mark.parametrize("match", [["a", "b"], []], ids=str)
def test_a_join_in_small_batches_equals_a_search_row_by_row(project, monkeypatch, as_of, match):
    monkeypatch.setattr(join, "BATCH_ROWS", 17)
    monkeypatch.setattr(spill, "MEMORY_BYTES", 2000)
    generator = random.Random(str(as_of))

    def draw():
        return generator.choice(["x", "xy", "it's"]), generator.randrange(2), generator.randrange(300)

    ours, theirs = [draw() for _ in range(200)], [draw() for _ in range(300)]
    # Its value is a function of the time, unless ties are kept, so that repeated rows agree.
    theirs = [(a, b, at, at * 10 + (generator.randrange(3) if "ties" in as_of else 0)) for a, b, at in theirs]
    lines = [f"{n},{a},{b},{at * 3600}" for n, (a, b, at) in enumerate(ours)]
    for index in range(3):
        project.drop(f"{index}.csv", "id,a,b,at", *lines[index::3])
        project.drop(f"t/{index}.csv", "a,b,t,v", *(f"{a},{b},{at * 3600},{v}" for a, b, at, v in theirs[index::3]))
    keys = {key: f"{value}h" if key in ("within", "delay") else value for key, value in as_of.items()}
    lookup = {"source": {"kind": "csv", "path": "drops/t"}, "match": match, "format": "epoch"}
    value = {"type": "list[int]" if "last" in as_of else "int", "lookup": "t", "role": "ignore"}
    columns = {"id": "int", "a": "string", "b": "int", "at": {"type": "timestamp", "format": "epoch"}, "v": value}
    project.declare(
        columns, partition=DAILY | {"grain": "week"}, lookups={"t": lookup | {"as_of": keys | {"column": "t"}}}
    )
    assert project.ingest()["problems"] == []
    limits = {key: value for key, value in as_of.items() if key != "ties"}
    expected = []
    for a, b, at in ours:
        files = (Counter(row for row in theirs[n::3] if not match or row[:2] == (a, b)) for n in range(3))
        found = seen_by(at, (row[2:] for row in reduce(or_, files).elements()), repeats="ties" in as_of, **limits)
        expected.append((found if "last" in as_of else found[0]) if found else None)
    assert [value for _, value in project.staged("id", "v")] == expected
    assert any(expected)


def test_a_history_from_the_rows_own_files_never_holds_the_row_itself(project):
    project.drop(
        "a.csv", "at,id,user,film,stars", *(f"2024-01-0{n}T10:00,{n},u,f{n},{n % 3 or ''}" for n in range(1, 6))
    )
    seen = {"source": project.raw["source"], "match": "user"}
    history = {"type": "list[string]", "lookup": "seen", "from": "film"}
    columns = AT_AND_ID | {"user": "string", "film": "string", "films": history}
    columns |= {"newest": history | {"max_length": 2}, "oldest": history | {"max_length": 1, "cut": "end"}}
    columns |= {"given": {"type": "list[float]", "lookup": "seen", "from": "stars"}}
    as_of = {"column": "at", "within": "9d", "delay": "1s", "last": 3}
    project.declare(columns, partition=DAILY, lookups={"seen": seen | {"as_of": as_of}})
    assert project.ingest()["ingest"]["drops"] == ["drops/a.csv"]
    first, *_, last = project.staged("id", "films", "newest", "oldest", "given")
    assert first == (1, None, None, None, None)
    assert last == (5, ["f2", "f3", "f4"], ["f3", "f4"], ["f2"], [2, None, 1])


def test_expressions_and_lookups_use_each_other_in_any_order(project):
    trips = Trips(project, planes={"match": {"code": "plane"}})
    project.drop("planes/all.csv", "plane,seats,maker", "P1!,10,a", "P2!,20,b", "P3!,30,b")
    project.drop("makers/all.csv", "maker,country", "a,CH", "b,BR")
    makers = {"source": {"kind": "csv", "path": "drops/makers"}, "match": "maker"}
    columns = {
        "label": {"type": "string", "expr": "country || seats"},
        "country": {"type": "string", "lookup": "makers"},
        "maker": {"type": "string", "lookup": "planes"},
        "code": {"type": "string", "expr": "plane || '!'"},
    }
    trips.declare(columns, lookups={"makers": makers} | trips.lookups, where="seats < 30", key=["seats"])
    project.expect(expectation("column_values_to_be_in_set", column="country", value_set=["CH"]))
    assert project.ingest()["partitions"]["blocked"] == ["2024-01-02"]
    assert trips.values("label") == {12: "CH10"}


def test_every_type_is_a_value_and_all_but_floats_and_lists_are_keys(project):
    keys = {"i": "int", "s": "string", "y": "bytes", "b": "bool", "d": "date", "t": "timestamp"}
    project.drop("a.csv", "id,i,s,y,b,d,t", "1,007, Zoé ,x,yes,2024-01-02,2024-01-02T10:00:00.5")
    table = {"i": [7], "s": ["Zoe\u0301"], "y": [b"x"], "b": [True], "d": [date(2024, 1, 2)]}
    table |= {"t": [pd.Timestamp("2024-01-02T01:00:00.5Z")], 'a "b"': [[1.5, None]], "words": ["a|b"], "x": [0.1]}
    values = {f"their {name}": {"type": kind, "lookup": "t", "from": name} for name, kind in keys.items()}
    values |= {'a "b"': {"type": "list[float]", "lookup": "t"}, "x": {"type": "double", "lookup": "t"}}
    values |= {"words": {"type": "list[string]", "lookup": "t", "separator": "|", "map": {"a": "A"}}}
    raw = project.raw | {
        "columns": {"id": "int"} | keys | values,
        "partition": {"column": "t", "timezone": "Asia/Tokyo"},
    }
    raw |= {"lookups": {"t": {"source": pd.DataFrame(table), "match": list(keys)}}}
    report = api.ingest(parse_spec(raw, project.spec), api.Caller(project.location), api.Dates())
    assert report.ingest.unmatched == {"t": 0}
    [row] = project.staged()
    assert all(row[f"their {name}"] == row[name] for name in keys)
    assert (row['a "b"'], row["x"], row["words"]) == ([1.5, None], 0.1, ["A", "b"])


def test_a_day_before_a_date_is_a_midnight_across_a_change_of_the_clocks(project):
    days = ["2024-03-10", "2024-03-11", "2024-11-03", "2024-11-04"]
    project.drop("a.csv", "day", *days)
    project.drop("t/a.csv", "day,sold", *(f"{day},{n}" for n, day in enumerate(days)))
    lookup = {"source": {"kind": "csv", "path": "drops/t"}, "as_of": {"column": "day", "delay": "1d", "within": 0}}
    columns = {"day": "date", "sold": {"type": "float", "lookup": "t"}}
    project.declare(columns, partition={"column": "day", "timezone": "America/New_York"}, lookups={"t": lookup})
    project.ingest()
    assert [sold for _, sold in project.staged("day", "sold")] == [None, 0, None, 2]


def test_another_time_than_the_partitions_reaches_what_its_rows_do(project):
    trips = Trips(project, weather={"as_of": {"column": "seen", "time": "booked", "within": "3h"}})
    trips.declare({"booked": {"type": "timestamp", "expr": '"at" - interval 2 day'}})
    project.ingest()
    trips.weather(1, add=50)
    assert project.ingest()["ingest"]["staged"] == ["2024-01-03"]
    assert trips.values("wind") == dict.fromkeys([11, 12, 21, 22, 31]) | {32: 161}


def test_a_row_may_be_valid_from_the_year_one(project):
    trips = Trips(project, days=[1], weather={"as_of": {"column": "seen"}})
    project.drop("weather/0.csv", "city,seen,wind", "Bern,0001-01-01,5")
    assert project.ingest()["problems"] == []
    assert trips.values("wind") == {11: 5, 12: 111}


def test_images_find_their_labels_by_a_derived_name(project):
    from PIL import Image

    (project.folder / "photos").mkdir()
    for name in "ab":
        Image.new("RGB", (2, 2), "red" if name == "a" else "blue").save(project.folder / f"photos/{name}.png")
    project.drop("labels.csv", "file,label", "b.png,sky", "a.png,rose")
    columns = {"image": "image", "file": KEY | {"expr": "parse_filename(image)"}, "label": KEY | {"lookup": "labels"}}
    labels = {"source": {"kind": "csv", "path": "drops/labels.csv"}, "match": "file"}
    project.declare(columns, source={"kind": "images", "path": "photos", "pattern": "*"}, lookups={"labels": labels})
    project.ingest()
    assert project.staged("file", "label") == [("a.png", "rose"), ("b.png", "sky")]


def test_a_dataset_without_partitions_looks_up_as_of_its_own_time(project):
    trips = Trips(project, days=[1], weather={"as_of": {"column": "seen", "time": "at"}})
    trips.declare(partition=None)
    project.ingest()
    trips.weather(2)
    assert project.ingest()["ingest"]["staged"] == []
    assert trips.values("wind") == {11: None, 12: 111}


@pytest.mark.parametrize(("policy", "fate"), [("drop", "filtered"), ("quarantine", "quarantined")])
def test_no_match_is_a_null_for_on_null(project, policy, fate):
    Trips(project).declare({"wind": {"type": "float", "lookup": "weather", "on_null": policy}}, max_quarantined=1)
    rows = project.ingest()["ingest"]["rows"]
    assert (rows["written"], rows[fate]) == (5, 1)


def test_too_many_rows_without_a_match_block_their_partition_until_the_rows_come(project):
    trips = Trips(project, planes={"max_unmatched": 0.4})
    trips.planes("P1,1", "P3,3")
    assert project.ingest()["problems"] == [
        "2024-01-02 is blocked: 2 of 2 rows (the limit is 40%) found no match in the lookup planes, such as plane P2. "
        "Deliver its missing rows, or raise `max_unmatched`."
    ]
    trips.planes("P2,2", name="late.csv")
    report = project.ingest()
    assert (report["ingest"]["staged"], report["problems"]) == (["2024-01-02"], [])


def test_a_parquet_lookup_of_ints_matches_our_text(project):
    project.drop("a.csv", "id,plane", "1,7")
    pd.DataFrame({"plane": [7.0, None], "seats": [70, 0]}).to_parquet(project.folder / "planes.parquet")
    lookup = PLANES | {"source": {"kind": "parquet", "path": "planes.parquet"}}
    project.declare(
        {"id": "int", "plane": KEY, "seats": {"type": "int", "lookup": "planes"}}, lookups={"planes": lookup}
    )
    assert project.ingest()["notes"] == ["Lookup planes: planes.parquet: nothing can match 1 row with a null key."]
    assert project.staged("seats") == [70]
