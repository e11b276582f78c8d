"""One spec, the same shards: on Beam's own portable runner, and in every store that one machine can run."""

import json
import os

import pytest

import shardline
from examples.flights_data import data_file
from shardline import api
from shardline.dataset.dataset import Caller, Location
from tests.helpers.beam_cluster import started
from tests.helpers.drawing import FOLDER, LABELLED, save
from tests.helpers.flights import flights_spec
from tests.helpers.project import Project
from tests.helpers.users import Visits

pytestmark = pytest.mark.system


def flights(folder):
    """The whole year, by month."""
    spec = flights_spec()
    changes = {"runner": {"watchdog": 45}}
    changes |= {
        "source": spec["source"] | {"path": str(data_file())},
        "partition": spec["partition"] | {"grain": "month"},
    }
    return Project(folder).declare(**spec | changes)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    project = flights(tmp_path_factory.mktemp("local"))
    assert project.run()["rows"]["read"] == 336_776
    return project


@pytest.fixture(scope="module")
def portable():
    with started("portable") as cluster:
        yield cluster


def test_a_cluster_loads_images(portable, project):
    files = [save(project.folder / f"photos/train/cat/{number}.jpg", number) for number in range(3)]
    outcome = portable.run(project.declare(LABELLED, source=FOLDER))
    assert outcome["code"] == 0, outcome
    assert sorted(row["image"][0] for row in project.records()) == sorted(file.read_bytes() for file in files)


def test_a_killed_worker_costs_no_finished_shard(portable, local, tmp_path):
    project = flights(tmp_path)
    project.ingest()
    outcome = portable.run(project, command="publish", fault="kill")
    assert 0 < len(outcome["finished"]) < 12
    if outcome["code"]:
        assert (outcome["code"], "finished work is kept" in outcome["report"]["error"]) == (1, True), outcome
        assert not list(project.dataset.glob("releases/*"))
    finished = {file: file.stat().st_mtime_ns for file in project.dataset.glob("receipts/*/*")}
    project.run()
    assert project.shards() == local.shards()
    assert finished == {file: file.stat().st_mtime_ns for file in finished}


@pytest.mark.parametrize("kind", ["s3", "gcs"])
def test_a_bucket_holds_the_local_shards(request, local, tmp_path, kind):
    root = request.getfixturevalue(f"{kind}_folder")
    location = Location(root, f"sqlite:///{tmp_path}/catalog.db")
    report = shardline.run(local.spec, root=root, catalog=location.catalog)
    assert report["manifest"] == f"{root}/data/releases/000001.json"
    assert json.loads(location.store("data").read("releases/000001.json"))["splits"] == local.manifest()["splits"]
    assert api.gc("data", location).as_json()["files"] == 12 + 1  # the receipts, and the journal's entry
    os.remove(tmp_path / "catalog.db")
    assert api.verify("data", Caller(Location(root))).as_json()["ok"]
    assert api.recover("data", location).as_json()["partitions"] == 12
    assert not shardline.run(local.spec, root=root, catalog=location.catalog)["published"]
    location.store("data").delete([local.shards()[0]["path"]])
    assert api.verify("data", Caller(location), repair=True, deep=True).as_json()["repaired"] == [
        local.shards()[0]["path"]
    ]


@pytest.mark.parametrize("kind", ["s3", "gcs"])
def test_a_vocabulary_grows_in_a_bucket(request, tmp_path, kind):
    project = Visits(tmp_path, refit="grow")
    location = Location(request.getfixturevalue(f"{kind}_folder"), f"sqlite:///{tmp_path}/catalog.db")
    for day, users in enumerate([("ab", "c"), ("abc",), ("ad",)], 1):
        project.night(day, *users).run()
        shardline.run(project.spec, root=location.root, catalog=location.catalog)
    store = location.store("data")
    assert json.loads(store.read("releases/000003.json"))["splits"] == project.manifest()["splits"]
    assert api.gc("data", location, keep=1, grace_days=0).as_json()["removed"] == [1, 2]
    store.delete([lost := project.paths()[1, "validation"]])
    assert api.verify("data", Caller(location), repair=True, deep=True).as_json()["repaired"] == [lost]
