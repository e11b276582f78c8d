"""The whole build on real clusters. The driver cannot touch a row there: see `bare_driver`."""

import json
import re
import shutil
import signal

import pandas as pd
import pytest

from examples.flights_data import daily_flights, data_file
from tests.helpers.beam_cluster import started
from tests.helpers.flights import flights_spec
from tests.helpers.project import REPOSITORY, Project

pytestmark = pytest.mark.system

SMALL_PIECES = {"shardline.ingest.extract.reading.PIECE_BYTES": 2**21}
SMALL_SLICES = {"shardline.ingest.stage.dispatch.SLICE_BYTES": 2**21}


@pytest.fixture(scope="module")
def drops(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drops")
    for table in ("flights", "weather"):
        (folder / table).mkdir()
        pd.concat(daily_flights(table).values()).to_csv(folder / table / "2013.csv", index=False)
    shutil.copy(data_file("planes"), folder / "planes.csv")
    return folder


def flights(folder, drops, *, lookups=True, **keys):
    """The whole year by month, with its suite and an analyzer: an exact one, as sums depend on their order."""
    spec, project = flights_spec(lookups=lookups), Project(folder)
    shutil.copytree(drops if lookups else drops / "flights", folder / "drops")
    (folder / "own.py").write_text(
        "import tensorflow_transform as tft\n"
        "def preprocessing_fn(raw): return {'to_longest': tft.max(raw['dep_delay']) - raw['dep_delay']}"
    )
    suite = json.loads((REPOSITORY / "expectations/flights.json").read_text())["expectations"]
    suite[0]["kwargs"] = {"min_value": 20_000, "max_value": 31_000}  # which a month has, and no slice of one
    changes = {"partition": spec["partition"] | {"grain": "month"}, "runner": {"watchdog": 120}}
    return project.declare(**spec | changes | {"preprocess": "own.py:preprocessing_fn"} | keys).expect(*suite)


@pytest.fixture(scope="module")
def local(tmp_path_factory, drops):
    project = flights(tmp_path_factory.mktemp("local"), drops, runner={"threads": 1})
    rows = project.run()["rows"]
    table = pd.read_csv(drops / "flights/2013.csv")
    completed = table.dropna(subset="arr_delay")
    assert (rows["read"], rows["written"]) == (len(table), (completed.dep_delay <= 720).sum())
    return project


@pytest.fixture(scope="module")
def local_without_lookups(tmp_path_factory, drops):
    project = flights(tmp_path_factory.mktemp("plain"), drops, lookups=False, runner={"threads": 1})
    project.ingest()
    return project


@pytest.fixture(
    scope="module", params=["dask", *(pytest.param(name, marks=pytest.mark.engines) for name in ("flink", "spark"))]
)
def cluster(request):
    with started(request.param) as cluster:
        yield cluster


def fingerprints(manifest):
    return {name: (partition["fingerprint"], partition["rows"]) for name, partition in manifest["partitions"].items()}


def test_a_cluster_builds_the_local_release_in_a_bucket(cluster, local, drops, tmp_path):
    patches = SMALL_PIECES | (SMALL_SLICES if cluster.kind == "dask" else {})
    outcome = cluster.run(flights(tmp_path, drops), bucket=True, patches=patches)
    assert outcome["code"] == 0, outcome
    manifest, expected = outcome["manifest"], local.manifest()
    assert len(fingerprints(manifest)) == 12
    assert fingerprints(manifest) == fingerprints(expected)
    assert manifest["splits"] == expected["splits"]
    assert (outcome["job_servers"], outcome["left"]) == (0, [])
    assert not [note for note in outcome["report"]["notes"] if "analyzers" in note or "driver" in note]
    names = re.findall(rf"Started the {cluster.kind} job (\S+)", outcome["log"])
    assert len(set(names)) == len(names) >= 7
    if cluster.kind != "dask":
        assert {outcome["jobs"][name] for name in names} == {"FINISHED"}


@pytest.fixture
def struck(cluster, local_without_lookups, drops, tmp_path, monkeypatch):
    """Has a fault strike while partitions are staged, and checks that a rerun keeps the finished ones."""

    def strike(fault):
        project = flights(tmp_path, drops, lookups=False)
        outcome = cluster.run(project, command="ingest", fault=fault)
        assert 0 < len(outcome["finished"]) < 12
        assert outcome["job_servers"] == 0
        assert not {"RUNNING", "WAITING"} & set(outcome["jobs"].values())
        monkeypatch.setattr("shardline.workers.run.LOCAL_SECONDS", 0)
        project.ingest()
        staged, expected = ([state.good for state in one.states().values()] for one in (project, local_without_lookups))
        assert {staging.id for staging in staged} >= set(outcome["finished"])
        assert {s.partition: s.parts for s in staged} == {s.partition: s.parts for s in expected}
        return outcome

    return strike


def test_a_killed_worker_costs_nothing_that_was_finished(struck):
    outcome = struck("kill")
    assert outcome["code"] == 0 or (outcome["code"] == 1 and "finished work is kept" in outcome["report"]["error"])


def test_sigterm_cancels_the_job_and_ends_the_job_server(cluster, struck):
    outcome = struck("terminate")
    assert outcome["code"] == -signal.SIGTERM
    assert re.search(rf"Started (the {cluster.kind} job .* on \S+)\.\nCancelled \1\.\n$", outcome["log"])
