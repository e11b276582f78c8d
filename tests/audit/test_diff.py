import numpy as np
import pytest

from shardline import api
from tests.helpers.history import COLUMNS, SCRIPT

pytestmark = pytest.mark.heavy


def test_diff(history):
    night = api.diff("data@1", "2", history.location).as_json()
    assert (night["partitions"]["added"], night["refit"], night["model"]["compatible"]) == (["2024-01-04"], [], True)
    found = api.diff("data@2", "data", history.location).as_json()
    assert found["partitions"]["changed"] == {"2024-01-02": {"written": [20, 20], "drops": ["drops/2.csv"]}}
    assert found["partitions"]["blocked"] == ["2024-01-05"]
    assert found["vocabularies"] == {SCRIPT: {"size": [4, 5], "added": ["b"]}}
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
