import numpy as np
import pytest

from shardline import api
from tests.helpers.history import COLUMNS, SCRIPT
from tests.helpers.project import DAILY

pytestmark = pytest.mark.heavy


def test_diff(history):
    night = api.diff("data@1", "2", history.location).as_json()
    assert (night["partitions"]["added"], night["refit"], night["model"]["compatible"]) == (["2024-01-04"], [], True)
    found = api.diff("data@2", "data", history.location).as_json()
    assert found["partitions"]["changed"] == {"2024-01-02": {"written": [20, 20], "drops": ["drops/2.csv"]}}
    assert found["partitions"]["blocked"] == ["2024-01-05"]
    assert found["vocabularies"] == {SCRIPT: {"size": [4, 5], "added": ["b"], "removed": []}}
    assert (found["model"]["compatible"], found["model"]["ids_change"], found["model"]["ids_added"]) == (
        False,
        False,
        True,
    )
    now = np.array([x for x, split in history.staged("x", "split") if split == "train"])
    assert found["drift"]["x"]["mean"] == pytest.approx([(now % 10).mean(), now.mean()])
    assert found["drift"]["x"]["distance"] == pytest.approx((now >= 10).mean())
    history.declare(COLUMNS | {"x": {"type": "float", "transform": "minmax"}}).run()
    changed = api.diff("data@3", "data@4", history.location).as_json()
    assert (changed["spec"], changed["model"]["can_read"][:3]) == (["columns.x.transform"], "no:")


def test_an_edit_that_keeps_the_transform_can_still_spoil_a_model(history):
    history.declare(COLUMNS | {"id": {"type": "int", "from": "x"}}, split={"hash": "all"}, refit="never")
    change = "id changes its meaning, by columns.id.from"
    moves = "rows move between the splits, by split.hash, columns.id.from, so a trained model may have seen the new "
    moves += "test rows"
    assert history.plan()["model"]["changes"] == [change, moves]  # before an ingest, and after
    history.ingest()
    assert "meanings CHANGE" in history.cli("plan", history.spec).stdout
    assert not history.run()["refit"]
    model = api.diff("data@3", "4", history.location).model
    assert (model.compatible, model.can_read[:3], model.changes) == (False, "no:", [change, moves])


def test_an_inverted_label_a_reset_vocabulary_and_a_moved_boundary(project):
    def night(day, word, labels, **flags):
        columns = {"at": COLUMNS["at"], "w": COLUMNS[SCRIPT], "y": {"type": "int", "role": "label", "map": labels}}
        project.declare(columns, partition=DAILY, window=2, split={"dates": {"validation": "-1d"}})
        project.drop(f"{day}.csv", "at,w,y", f"2024-01-0{day},{word},yes")
        project.run(**flags)

    project.drop("1.csv", "at,w,y", "2024-01-01,a,no", "2024-01-01,b,no")
    night(2, "a", {"yes": 1, "no": 0})
    night(3, "c", {"yes": 0, "no": 1}, reset_vocabulary=True)
    printed = project.cli("diff", "data@1", "2").stdout
    assert "w: 4 -> 3; lost tokens such as b\n" in printed
    assert "the start of validation moved: 2024-01-02 -> 2024-01-03" in printed
    assert "No: its features have changed" in printed
    assert "y changes its meaning, by columns.y.map" in printed
