import hashlib

import pytest

from shardline import api

pytestmark = pytest.mark.heavy


def test_lineage_leads_back_to_files_suite_transform_and_runs(on_both):
    traced = api.lineage("data", on_both.location).as_json()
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
    assert (
        api.lineage("data@1", on_both.location).as_json()["partitions"]["2024-01-02"]["drops"][0]["sha256"]
        != drop["sha256"]
    )


def test_lineage_leads_forward_from_each_version_of_a_file(on_both):
    def releases(file):
        return [
            version["releases"] for version in api.file_lineage("data", file, on_both.location).as_json()["versions"]
        ]

    assert releases("2.csv") == [[1, 2], [3]]
    assert [v["state"] for v in api.file_lineage("data", "2.csv", on_both.location).as_json()["versions"]] == [
        "replaced",
        "active",
    ]
    assert releases(str(on_both.folder / "drops/4.csv")) == [[2, 3]]
    assert releases("drops/5.csv") == [[]]
