import json
import shutil

import pytest

from tests.helpers.project import Project

pytestmark = pytest.mark.heavy


def test_repair_restores_the_same_bytes(history):
    before, shards = history.files(), [history.dataset / shard["path"] for shard in history.shards()]
    shards[0].unlink()
    shards[1].write_bytes(before[shards[1]][:-1])
    shards[2].write_bytes(before[shards[2]][::-1])
    (history.dataset / history.manifest()["transform"]["path"] / "transform_fn/assets/shardline_ids").write_text("")
    problems = "\n".join(history.verify()["problems"])
    assert all(text in problems for text in ("is missing", "bytes, not", "the hash", "shardline_ids has changed"))
    report = history.verify(repair=True, deep=True)
    assert (report["ok"], len(report["repaired"]), report["sampled"]) == (True, 4, 60)
    assert history.files() == before


def test_repair_says_when_it_cannot(history):
    (history.dataset / history.shards()[0]["path"]).unlink()
    shutil.rmtree(history.dataset / "staged")
    assert "cannot be rebuilt: its staged rows are lost too" in history.verify(repair=True)["problems"][0]


@pytest.mark.parametrize("layout", ["examples", "packed"])
def test_counts_are_checked_against_the_files(history, layout):
    history.declare(output={"layout": layout}).run()
    assert history.verify(deep=True)["ok"]
    manifest = history.manifest()
    first, second = manifest["splits"]["train"]["shards"][:2]
    first["records"], second["records"] = first["records"] + 1, second["records"] - 1
    (history.dataset / f"releases/{manifest['version']:06d}.json").write_text(json.dumps(manifest))
    assert history.verify()["damaged"] == [first["path"], second["path"]]


def test_deep_finds_shards_of_another_transform(history):
    manifest = history.manifest()
    manifest["splits"]["train"]["shards"][0] = stray = history.manifest(2)["splits"]["train"]["shards"][0]
    (history.dataset / "releases/000003.json").write_text(json.dumps(manifest))
    assert history.verify()["ok"]
    assert history.verify(deep=True)["damaged"] == [stray["path"]]


def test_a_copied_folder_verifies_without_its_catalog(history, tmp_path):
    elsewhere = Project(tmp_path / "elsewhere")
    shutil.copytree(history.dataset, elsewhere.dataset)
    assert elsewhere.verify()["ok"]
