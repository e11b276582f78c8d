"""When a refit happens, and what it keeps. Most questions are put to `plan`, on copies of one release."""

import shutil

import numpy as np
import pytest

from examples.flights_data import daily_flights, write_drops
from shardline.errors import DataError, UsageError
from tests.helpers.flights import flights_spec
from tests.helpers.project import DAILY, Project

pytestmark = pytest.mark.heavy

COLUMNS = {
    "at": {"type": "date", "role": "ignore"},
    "x": {"type": "float", "transform": "zscore"},
    "w": {"type": "string", "transform": "vocabulary"},
    "y": {"type": "string", "transform": "vocabulary", "role": "label"},
    "part": {"type": "string", "role": "ignore"},
}


def day(project, number, count=100, x=0, w="ab", y="pq", part="train"):
    rows = (f"2024-01-0{number},{x + n % 2},{w[n % len(w)]},{y[n % len(y)]},{part}" for n in range(count))
    project.drop(f"{number}.csv", ",".join(COLUMNS), *rows)
    project.ingest()
    return project


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("first")).declare(COLUMNS, partition=DAILY, split={"column": "part"})
    day(project, 1).run()
    return project


@pytest.fixture
def released(first, tmp_path):
    return Project(shutil.copytree(first.folder, tmp_path / "copy")).declare(**first.raw)


def reasons(project, **flags):
    return [step["reason"] for step in project.plan(**flags)["work"] if step["action"] == "fit"]


def edited(project, name, **keys):
    project.declare(project.raw["columns"] | {name: project.raw["columns"][name] | keys}).ingest()
    return project


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ({}, []),
        ({"count": 1, "w": "c"}, []),
        ({"count": 2, "w": "c"}, ["w: 2.0% of its values would gain an id"]),
        ({"x": 9}, []),
        ({"x": 99, "w": "z", "part": "test"}, []),
        ({"count": 1, "y": "r", "part": "test"}, ["y has a new label: 'r'"]),
    ],
)
def test_drift(released, rows, expected):
    assert reasons(day(released, 2, **rows)) == expected


def test_a_number_is_refitted_for_drift_only_under_shift(released):
    released.declare(drift={"shift": 0.25})
    assert reasons(day(released, 2, x=0.2)) == []
    assert reasons(day(released, 2, x=0.3)) == ["x: its mean moved from 0.5 to 0.65, by 0.30 standard deviations"]


def test_an_edit_refits_the_numbers_that_it_has_moved_and_no_other_edit_does(released):
    day(released, 2, x=9).run()
    released.declare(max_quarantined=0.1).ingest()
    assert reasons(released) == []
    released.declare(where="x > 0").ingest()
    assert reasons(released) == ["x: its mean moved from 0.5 to 6.667, by 12.33 standard deviations"]


def test_always_follows_the_training_rows_alone(released):
    released.declare(refit="always")
    assert reasons(day(released, 2, part="test")) == []
    assert reasons(day(released, 3)) == ["the training rows changed, under `refit: always`"]


def test_never_refuses_a_new_label_until_asked(released):
    released.declare(refit="never")
    assert reasons(day(released, 2, x=9, w="z")) == []
    with pytest.raises(DataError, match="y has a new label: 'r'"):
        day(released, 3, y="r").publish()
    assert "a refit was asked for" in reasons(released, refit=True)


def test_a_refit_of_the_same_rows_publishes_nothing(released):
    assert not released.run(refit=True)["published"]


@pytest.mark.parametrize(
    ("name", "keys"),
    [("w", {"oov_buckets": 2}), ("w", {"tokens": ["a"]}), ("w", {"role": "label"}), ("y", {"oov_buckets": 1})],
)
def test_renumbering_needs_a_reset(released, name, keys):
    with pytest.raises(UsageError, match=rf"columns\.{name}: .*--reset-vocabulary"):
        edited(released, name, **keys).publish()
    assert released.plan(reset_vocabulary=True)["model"]["ids_change"]


def test_plan_tells_what_a_served_model_would_notice(released):
    assert day(released, 2, w="c").plan()["model"] == {
        "shapes_change": False,
        "ids_change": False,
        "ids_added": True,
        "changes": ["w goes from 4 to 5 ids"],
        "meanings_change": False,
    }
    released.declare(COLUMNS | {"x": "int"})  # not ingested yet
    assert released.plan()["model"]["changes"] == [
        "x changes from float32[] to int64[]",
        "w goes from 4 to 5 ids",
        "x changes its meaning, by columns.x.transform",
    ]


def test_a_refit_reads_no_staged_rows(released):
    day(released, 2, x=5, w="c")
    shutil.rmtree(released.dataset / "staged")
    with pytest.raises(DataError, match=r"staged/.* is missing"):
        released.publish()  # conversion needs the rows; the fit before it did not
    assert len(list(released.dataset.glob("transforms/*/transform.json"))) == 2


def test_ids_outlive_their_rows_and_their_column(released):
    from shardline.reader import open_release

    day(released, 2, w="ccca")
    without = {name: column for name, column in COLUMNS.items() if name != "w"}
    released.declare(without, window=1).run()
    released.declare(COLUMNS | {"w": COLUMNS["w"] | {"vocabulary": "renamed"}}).run()
    assert open_release(released.dataset).vocabulary("w") == [None, None, "b", "a", "c"]
    assert np.bincount([row["w"][0] for row in released.records()]).tolist() == [0, 0, 0, 25, 75]


@pytest.mark.system
def test_no_token_changes_its_id_in_sixty_nights_of_flights(project):
    """docs/concepts/increments.md states this number of refits."""
    from shardline.reader import open_release

    project.declare(**flights_spec())
    ids, refits, converted = {}, {}, 0
    for night, (name, rows) in enumerate(list(daily_flights().items())[:60], 1):
        write_drops(project.folder / "drops", {name: rows})
        report = project.run()
        assert report["version"] == night
        assert report["refit"] or report["partitions"]["converted"] == 1
        converted += report["partitions"]["converted"]
        if report["refit"]:
            refits[night] = report["notes"]
        release = open_release(project.dataset)
        for column in ("weekday", "carrier", "origin", "dest", "tailnum"):
            tokens = release.vocabulary(column)
            assert tokens[: len(ids.get(column, []))] == ids.get(column, [])
            ids[column] = tokens
    assert (list(refits), converted) == ([*range(1, 20), 43], 273)
    assert refits[43] == ["Refitted because route: 1.0% of its values would gain an id."]
