"""Columns that hold one value or none in training."""

from dataclasses import replace

import pytest

from shardline.formats.transform import FittedTransform, Recipe
from shardline.publish.plan.builder import build_plan
from shardline.publish.plan.load_refit import with_refit
from tests.helpers.project import DAILY

COLUMNS = {
    "at": {"type": "date", "role": "ignore"},
    "part": {"type": "string", "role": "ignore"},
    "x": {"type": "float", "transform": "zscore"},
}


def deliver(project, day, *values, part="train"):
    project.drop(f"{day}.csv", "at,part,x", *(f"2024-01-0{day},{part},{value}" for value in values))
    project.ingest()
    return project


def declared(project, **keys):
    return project.declare(COLUMNS | {"x": COLUMNS["x"] | keys}, partition=DAILY, split={"column": "part"})


def planned_after(project, recipe: Recipe):
    """The plan for what is staged, as if a transform had been fitted to `recipe`."""
    fitted = FittedTransform(recipe.id, recipe, {}, {}, {}, [], [], "")
    inputs = replace(project.plan_inputs(), fitted=fitted)
    return build_plan(with_refit(project.location.store("data"), inputs, save_profiles=False))


@pytest.mark.heavy
def test_every_row_gets_zero_and_the_run_says_so(project):
    scaled = {
        f"{kind}_{transform}": (transform, kind) for kind in ("one", "none") for transform in ("zscore", "minmax")
    }
    columns = {
        name: {"type": "int", "from": kind, "transform": transform} for name, (transform, kind) in scaled.items()
    }
    columns |= {
        "many": {"type": "list[int]", "from": "one", "separator": " ", "transform": "zscore"},
        "flag": {"type": "int", "transform": "zscore", "fill": 0},
    }
    project.declare({"id": "int", "part": COLUMNS["part"], **columns}, split={"column": "part"})
    project.drop("a.csv", "id,part,one,none,flag", "0,train,5,,4", "1,train,5,,", "2,test,900000,-70,4")
    notes = project.run()["notes"]
    assert project.records("test") == [{"id": [2], "flag": [0]} | {name: [0] for name in [*scaled, "many"]}]
    assert project.column("flag") == [0, -1]
    [note] = [note for note in notes if "every row gets 0" in note]
    assert note.startswith("one_zscore, one_minmax, none_zscore, none_minmax, many: ")
    assert note in project.cli("plan", project.spec).stdout.replace("\n", "")
    assert not project.run(refit=True)["published"]


@pytest.mark.parametrize(
    ("keys", "values", "note"),
    [
        ({}, [1, 2], None),
        ({"transform": "log"}, [7, 7], None),
        ({"fill": 0}, [7, ""], None),
        ({"fill": 0.1}, [0.1, ""], "every row gets 0"),
        ({"fill": 3}, ["", ""], "every row gets 0"),
        ({"transform": "bucketize", "buckets": 4}, [7, 7], "the buckets tell little apart"),
        ({"type": "string", "transform": "vocabulary"}, ["", ""], "no token got an id"),
        ({"type": "string", "transform": "vocabulary", "min_count": 2}, ["a", "b"], "no token got an id"),
        ({"type": "string", "transform": "vocabulary"}, ["a", "a"], None),
    ],
)
def test_the_plan_names_a_column_with_nothing_to_learn_from(project, keys, values, note):
    notes = deliver(declared(project, **keys), 1, *values).plan()["notes"]
    assert [found.startswith("x: ") and note in found for found in notes] == ([True] if note else [])


@pytest.mark.parametrize(
    ("keys", "first", "later", "part", "refits"),
    [
        ({}, 7, 7, "train", False),
        ({}, 7, 8, "test", False),
        ({}, 7, 7.001, "train", True),
        ({"transform": "minmax"}, "", 1, "train", True),
        ({"fill": 0}, 7, "", "train", True),
        ({"fill": -1}, "", 0, "train", True),
    ],
)
def test_a_column_that_starts_to_vary_is_fitted_again(project, keys, first, later, part, refits):
    recipe = deliver(declared(project, **keys), 1, *[first] * 100).planned().refit.recipe
    assert bool(planned_after(deliver(project, 2, later, part=part), recipe).refit) == refits


def test_a_released_transform_stays_and_its_note_names_the_cure(project):
    recipe = deliver(declared(project), 1, 7, 7).planned().refit.recipe
    released = replace(recipe, scales={"x": replace(recipe.scales["x"], unit=None)})
    plan = planned_after(project, released)
    assert (plan.refit, plan.transform) == (None, released.id)
    assert released.id != recipe.id
    assert "written unscaled, however large. Run once with --refit." in plan.notes[0]
