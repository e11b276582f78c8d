import json

import pytest

from shardline.errors import UsageError
from shardline.spec import load_spec
from shardline.spec.settings import BuildSettings
from tests.helpers.lookups import PLANES, SEATS, WEATHER, Trips


def as_of(**keys):
    return {"weather": {"as_of": {"column": "seen"} | keys}}


@pytest.mark.parametrize(
    ("lookups", "columns", "words"),
    [
        ({}, {"seats": SEATS | {"lookup": "plane"}}, "columns.seats.lookup: 'plane' is not in `lookups`. Did you mean"),
        ({}, {"seats": "int"}, "lookups.planes: no column uses it"),
        ({"planes": {"match": ["plain"]}}, {}, "lookups.planes.match: 'plain' is not in `columns`. Did you mean"),
        ({"planes": {"match": []}}, {}, "lookups.planes.match: name the columns"),
        ({"planes": {"match": {"plane": "a", "city": "a"}}}, {}, "'a' is matched twice"),
        ({}, {"plane": "float"}, "'plane' has type float, which cannot be matched"),
        ({}, {"plane": "list[string]"}, "cannot be matched"),
        ({"planes": {"source": {"kind": "images", "path": "a"}}}, {}, "source.kind: a lookup reads a table"),
        ({"planes": {"source": {"kind": "csv"}}}, {}, "lookups.planes.source.path: give either"),
        ({"weather": {"embed": True}}, {}, "weather.embed: a table that changes with time cannot be embedded"),
        (as_of(within=3), {}, "as_of.within: give a number with a unit"),
        (as_of(delay="-1h"), {}, "as_of.delay: give a number with a unit"),
        (as_of(within="99999d"), {}, "which is the limit"),
        (as_of(last=3, delay="1s"), {}, "as_of.last: this key needs `within`"),
        (as_of(last=3, within="1d", delay="1s"), {}, "columns.wind: with `last`, weather gives a list"),
        (as_of(ties="keep"), {}, "as_of.ties: only a list"),
        (as_of(time="id"), {}, "as_of.time: this column must have type date or timestamp"),
        (as_of(time="when"), {}, "as_of.time: 'when' is not in `columns`"),
        ({}, {"seats": SEATS | {"expr": "1"}}, "seats.lookup: this key cannot go with `expr`"),
        ({}, {"w": {"type": "string", "role": "weight"}}, "w.role: a weight is an int, float or double"),
        ({}, {"w": {"type": "float", "role": "weight", "transform": "zscore"}}, "without a `transform`"),
        ({}, {"w": {"type": "float", "role": "weight", "on_null": "fill"}}, "a null weight"),
        ({}, {"w": {"type": "float", "role": "weight", "fill": -1}}, "a weight cannot be negative"),
        ({}, {"w": {"type": "int", "cut": "start"}}, "w.cut: this key is for `tokenize`, and lists"),
        ({}, {"w": {"type": "int", "count": False}}, "w.count: this key needs `transform: vocabulary`"),
        ({}, {"w": {"type": "int", "transform": "vocabulary", "count": False}}, "no column counts towards"),
    ],
)
def test_a_wrong_key_is_named(project, lookups, columns, words):
    Trips(project, **lookups).declare(columns)
    with pytest.raises(UsageError) as error:
        load_spec(project.spec)
    assert words in str(error.value)


def test_without_partitions_our_time_must_be_named(project):
    Trips(project).declare(partition=None)
    with pytest.raises(UsageError, match="without `partition`, name our time column with `time`"):
        load_spec(project.spec)


@pytest.mark.parametrize("command", ["ingest", "plan"])
@pytest.mark.parametrize(
    ("columns", "words"),
    [
        (
            {"plane": {"type": "string", "expr": "'P' || seats"}},
            "circle: plane, which needs the lookup planes, which needs plane",
        ),
        ({"plane": {"type": "string", "lookup": "weather"}, "city": {"type": "string", "lookup": "planes"}}, "circle"),
        ({"plane": {"type": "string", "lookup": "planes"}}, "the lookup planes, which needs the lookup planes"),
        ({"at": {"type": "timestamp", "expr": "to_timestamp(seats)"}}, "partition.column: rows are placed before"),
    ],
)
def test_columns_that_cannot_be_computed_in_any_order_are_refused(project, command, columns, words):
    Trips(project).declare(columns)
    with pytest.raises(UsageError, match=words):
        getattr(project, command)()
    assert not list(project.dataset.glob("stagings/*"))


def test_a_lookups_password_is_not_recorded(project):
    source = {"kind": "sql", "url": "postgresql://me:hunter2@127.0.0.1/db", "table": "planes"}
    Trips(project, planes={"source": source})
    spec = load_spec(project.spec)
    assert spec.describe()["lookups"]["planes"]["source"] == {"kind": "sql", "table": "planes"}
    assert "hunter2" not in json.dumps([spec.describe(), BuildSettings.of(spec, None), repr(spec)], default=str)


def test_other_spellings_of_a_lookup_stage_nothing_again(project):
    trips = Trips(project)
    project.ingest()
    weather = WEATHER | {"match": {"city": "city"}, "as_of": {"column": "seen", "within": "180m", "delay": 0}}
    trips.declare(lookups={"weather": weather, "planes": PLANES | {"match": "plane", "embed": True}})
    assert project.ingest()["ingest"]["staged"] == []
