"""Every released format opens, whole, and goes on where it left off.

Each archive is a project as the first release of its format left it: specs, sources, store and catalog, with
`contents.json` for what the reader then gave. It is never edited or rebuilt.
"""

import json
from pathlib import Path

import pytest

import shardline
from shardline import api
from shardline.dataset.dataset import Caller, Location
from shardline.formats.manifest import FORMAT
from shardline.reader import open_release
from tests.helpers.contents import contents, unpack_store
from tests.helpers.drawing import save
from tests.helpers.project import Project

NEWEST = {"orders": 3, "visits": 1, "photos": 1}
STORE = Location("store")


@pytest.fixture(params=range(1, FORMAT + 1), autouse=True)
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return unpack_store(request.param, tmp_path)


def run(name):
    dates = {"start": "2024-01-01", "end": "2024-02-29"} if name == "visits" else {}
    return shardline.run(f"{name}.yaml", root="store", **dates)


@pytest.mark.heavy
def test_releases_read_as_they_did(expected):
    assert {release: contents(f"store/{release}") for release in expected} == expected
    assert [release for release in expected if not api.verify(release, Caller(STORE), deep=True).as_json()["ok"]] == []
    features = open_release("store/orders@prod").transform({"city": ["Zürich", "Lima"]}, columns=["city"])
    assert features["city"].numpy().tolist() == [3, 1]


def test_the_catalog_answers(tmp_path):
    def ask(*arguments):
        return json.loads(Project(tmp_path).cli(*arguments, "--json").stdout)

    assert [release["tags"] for release in ask("releases", "orders")["releases"]] == [[], ["prod"], []]
    assert ask("quarantine", "orders")["total"] == 2
    assert "2024-01-04" in ask("lineage", "orders")["blocked"]
    assert ask("diff", "orders@1", "orders@2")["partitions"]["added"] == ["2024-01-03"]
    ask("report", "orders", "--output", "report.html")
    assert "Zürich" in Path("report.html").read_text()


@pytest.mark.heavy
@pytest.mark.parametrize("name", NEWEST)
def test_unchanged_sources_publish_nothing_also_after_recover_and_gc(name):
    assert not run(name)["published"]
    Path("store/catalog.sqlite").unlink()
    assert api.recover(name, STORE).as_json()["releases"] == NEWEST[name]
    api.gc(name, STORE, keep=1, grace_days=0)
    assert run(name)["version"] == NEWEST[name]
    assert api.verify(name, Caller(STORE)).as_json()["ok"]


@pytest.mark.heavy
def test_new_rows_join_the_old_under_the_same_ids_and_splits(expected):
    Path("orders/5.csv").write_text("at,id,amount,city,note\n2024-01-05T12:00:00,500,5,Oslo,new\n")
    assert run("orders")["partitions"] == {"converted": 1, "reused": 3, "blocked": ["2024-01-04"], "waiting": []}
    restaged = shardline.run("orders.yaml", root="store", start="2024-01-01", end="2024-01-05")
    assert (len(restaged["ingest"]["staged"]), restaged["published"]) == (4, False)
    assert shardline.run("orders.yaml", root="store", refit=True)["refit"]
    assert contents("store/orders")["vocabularies"] == expected["orders@3"]["vocabularies"]
    save(Path("photos/train/cat/4.jpg"), 4)
    assert run("photos")["rows"]["written"] == 5


@pytest.mark.heavy
def test_lost_shards_are_rebuilt():
    manifest = json.loads(Path("store/orders/releases/000003.json").read_text())
    files = [Path("store/orders", shard["path"]) for split in manifest["splits"].values() for shard in split["shards"]]
    released = [file.read_bytes() for file in files]
    for file in files:
        file.unlink()
    assert (manifest["layout"], manifest["compression"]) == ("examples", "gzip")
    assert api.verify("orders", Caller(STORE), repair=True).ok
    assert [file.read_bytes() for file in files] == released
