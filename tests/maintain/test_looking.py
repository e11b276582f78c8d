import csv
import hashlib
import json

import numpy as np
import pytest

from shardline.errors import UsageError
from shardline.pipeline import look
from shardline.pipeline.diff import diff
from shardline.pipeline.lineage import forward, lineage
from shardline.pipeline.quarantine import quarantine
from shardline.pipeline.tag import tag
from tests.history import COLUMNS, SCRIPT
from tests.project import HEAVY

pytestmark = pytest.mark.heavy


def test_lineage_leads_back_to_files_suite_transform_and_runs(on_both):
    traced = lineage("data", on_both.location)
    assert {name: p["since"] for name, p in traced["partitions"].items()} == {
        "2024-01-01": 1,
        "2024-01-02": 3,
        "2024-01-04": 2,
    }
    day = traced["partitions"]["2024-01-02"]
    [drop] = day["drops"]
    assert (drop["name"], drop["sha256"]) == (
        "drops/2.csv",
        hashlib.sha256((on_both.folder / "drops/2.csv").read_bytes()).hexdigest(),
    )
    assert [(check["expectation"], check["success"]) for check in day["checks"]] == [
        ("expect_column_values_to_be_between(x)", True)
    ]
    assert day["run"] == traced["run"] == traced["transform"]["run"]
    assert [run["status"] for run in traced["runs"].values()] == ["done", "blocked", "blocked"]
    assert traced["blocked"]["2024-01-05"].startswith("expect_column_values_to_be_between(x) failed")
    assert traced["spec"]["spec"]["split"] == {"hash": ["id"]}
    assert lineage("data@1", on_both.location)["partitions"]["2024-01-02"]["drops"][0]["sha256"] != drop["sha256"]


def test_lineage_leads_forward_from_each_version_of_a_file(on_both):
    def releases(file):
        return [version["releases"] for version in forward("data", file, on_both.location)["versions"]]

    assert releases("2.csv") == [[1, 2], [3]]
    assert [v["state"] for v in forward("data", "2.csv", on_both.location)["versions"]] == ["replaced", "active"]
    assert releases(str(on_both.folder / "drops/4.csv")) == [[2, 3]]
    assert releases("drops/5.csv") == [[]]


def test_quarantine_lists_by_reason_and_exports_inert_cells(history, tmp_path):
    found = quarantine("data", history.location, output=tmp_path / "bad.csv")
    assert (found["total"], found["reasons"]["x: not a valid float"]) == (3, 2)
    with (tmp_path / "bad.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["partition"], row["row"], row["value"], row["id"]) for row in csv.DictReader(file)]
    assert rows == [
        ("2024-01-04", "22", SCRIPT, "1"),
        ("2024-01-04", "23", "'=1+1", "2"),
        ("unassigned", "24", "soon", "-3"),
    ]
    assert quarantine("data@1", history.location)["total"] == 0
    assert [row["value"] for row in quarantine("data@2", history.location, reason="DATE")["rows"]] == ["soon"]


def test_diff(history):
    night = diff("data@1", "2", history.location)
    assert (night["partitions"]["added"], night["refit"], night["model"]["compatible"]) == (["2024-01-04"], [], True)
    found = diff("data@2", "data", history.location)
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
    changed = diff("data@3", "data@4", history.location)
    assert (changed["spec"], changed["model"]["can_read"][:3]) == (["columns.x.transform"], "no:")


def test_moving_a_tag_rolls_back(history):
    tag("data", "prod", history.location)
    assert tag("data@1", "prod", history.location)["previous"] == 3
    assert [(r["version"], r["tags"]) for r in look.releases("data@prod", history.location)["releases"]] == [
        (1, ["prod"])
    ]
    for reference, name in (("data@9", "prod"), ("data", "7"), ("data", "../x")):
        with pytest.raises(UsageError):
            tag(reference, name, history.location)
    tag("data", "prod", history.location, delete=True)
    with pytest.raises(UsageError, match="no release 'prod'"):
        look.releases("data@prod", history.location)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["lineage", "data", "--partition", "2024-01-04"], "pass   expect_column_values_to_be_between(x)"),
        (["lineage", "data", "--file", "2.csv"], "drops/2.csv is in 3 releases"),
        (["quarantine", "data"], "drops/4.csv:22"),
        (["diff", "data@1", "data@3"], "After its embeddings have grown"),
        (["verify", "data"], "data@3 is whole"),
        (["tag", "data@2", "prod"], "data@prod is now release 2"),
        (["gc", "data", "--keep", "1", "--grace-days", "0", "--dry-run"], "Would remove 2 releases (1-2)"),
        (["recover", "data"], "3 releases, 4 partitions, 4 drops"),
        (["report", "data"], "Wrote data-3.html"),
    ],
)
def test_each_command_prints_its_answer_without_heavy_imports(history, arguments, text):
    result = history.cli(*arguments, watch=HEAVY)
    assert (result.returncode, result.imported) == (0, set()), result.stderr[-2000:]
    assert text in result.stdout


def test_damage_exits_3_and_names_the_file(history):
    path = history.shards()[0]["path"]
    (history.dataset / path).unlink()
    result = history.cli("verify", "data", "--json")
    assert (result.returncode, json.loads(result.stdout)["damaged"]) == (3, [path])
    assert f"{path} is missing" in result.stderr
