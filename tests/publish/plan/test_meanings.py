from pathlib import Path

import pytest

from shardline.publish.plan.compatibility import FeatureChanges
from shardline.spec import parse_spec

COLUMNS = {
    "at": {"type": "timestamp", "role": "ignore", "format": "%d/%m/%Y %H"},
    "grade": {"type": "int", "role": "ignore", "map": {"low": 0, "high": 1}},
    "other": {"type": "int", "role": "ignore"},
    "double": {"type": "int", "role": "ignore", "expr": "GRADE * 2"},
    "score": {"type": "int", "expr": "double + 1"},
    "hour": {"type": "int", "expr": 'hour("at")'},
    "x": {"type": "float", "transform": "zscore"},
    "y": {"type": "int", "role": "label", "map": {"yes": 1, "no": 0}},
}
SOURCE = {"kind": "csv", "path": "a.csv"}


def noticed(**edits):
    """What a model notices of an edit, which is of a column or of one of the spec's own keys."""
    raw = {"name": "a", "source": SOURCE, "partition": {"column": "at"}, "columns": COLUMNS}
    columns = {name: keys | edits.pop(name, {}) for name, keys in COLUMNS.items()}
    old, new = (parse_spec(one, Path("a.yaml")) for one in (raw, raw | edits | {"columns": columns}))
    needs = {name: [name] for name in old.written_columns}
    return FeatureChanges().with_meanings({}, (old.describe(), new.describe()), needs)


@pytest.mark.parametrize(
    ("edits", "feature", "key"),
    [
        ({"y": {"map": {"yes": 0, "no": 1}}}, "y", "columns.y.map"),
        ({"x": {"from": "z"}}, "x", "columns.x.from"),
        ({"x": {"from": ["z", "x"]}}, "x", "columns.x.from"),
        ({"x": {"fill": 0}}, "x", "columns.x.fill"),
        ({"x": {"type": "timestamp"}}, "x", "columns.x.type"),
        ({"double": {"expr": "grade * 3"}}, "score", "columns.double.expr"),
        ({"grade": {"map": {"low": 1, "high": 0}}}, "score", "columns.grade.map"),
        ({"at": {"format": "%m/%d/%Y %H"}}, "hour", "columns.at.format"),
        ({"partition": {"column": "at", "timezone": "Asia/Tokyo"}}, "hour", "partition.timezone"),
    ],
)
def test_an_edit_that_changes_a_meaning_is_named(edits, feature, key):
    assert noticed(**edits) == FeatureChanges(
        meanings_change=True, changes=[f"{feature} changes its meaning, by {key}"]
    )


@pytest.mark.parametrize(
    "edits",
    [
        {"x": {"from": ["x", "X (new)"], "optional": True, "on_null": "drop"}},
        {"x": {"type": "int"}},
        {"at": {"format": ["%d/%m/%Y %H", "epoch"]}},
        {"other": {"map": {"a": 1}}},
        {"grade": {"fill": 0}},  # an expression sees the null
        {"where": "x > 0", "partition": {"column": "at", "grain": "month"}},
        {"source": {"kind": "csv", "files": [{"path": "b.csv"}, {"path": "c.csv", "split": "test"}]}},
    ],
)
def test_other_edits_change_none(edits):
    assert noticed(**edits) == FeatureChanges()


def test_another_way_to_read_the_source_may_change_any():
    assert noticed(source=SOURCE | {"decimal": ","}).changes == ["any value may change, by source.decimal"]
