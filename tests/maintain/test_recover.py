import shutil
from datetime import UTC, datetime

import pytest

from shardline import api
from shardline.errors import DataError, UsageError
from shardline.spec import load_spec
from tests.helpers import servers, tab
from tests.helpers.history import COLUMNS, deliver
from tests.helpers.project import Project

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_an_empty_catalog_is_refused_and_recover_restores_it(request, history, kind):
    traced, states = api.lineage("data", history.location).as_json(), history.states()
    replacement = f"sqlite:///{history.folder}/new.db"
    history.catalog = request.getfixturevalue("postgres").new_database() if kind == "postgres" else replacement
    with pytest.raises(DataError, match="shardline recover data") as raised:
        history.run()
    api.recover("data", history.location)
    assert (api.lineage("data", history.location).as_json(), history.states()) == (traced, states)
    assert history.run()["ingest"]["staged"] == []
    deliver(history, 6)
    assert history.run()["version"] == 4
    assert not any(
        servers.PASSWORD.encode() in content for content in [*history.files().values(), str(raised.value).encode()]
    )
    history.catalog = None
    with pytest.raises(DataError, match="was written with another catalog"):
        history.run()


def test_a_removed_folder_needs_recover_to_begin_anew(history):
    shutil.rmtree(history.dataset)
    with pytest.raises(DataError, match="is empty, but the catalog knows"):
        history.ingest()
    api.recover("data", history.location)
    assert len(history.ingest()["ingest"]["staged"]) == 3


def answers(project):
    """What every command that only looks has to say, and the tab's pages."""
    location, newest = project.location, project.manifest()["version"]
    versions = [release["version"] for release in api.releases("data", location).as_json()["releases"]]
    results = [
        api.releases("data", location),
        *(api.lineage(f"data@{version}", location) for version in versions),
        *(api.file_lineage("data", file, location) for file in ("1.csv", "2.csv", "5.csv", "kinds.csv")),
        api.quarantine("data", location),
        api.diff(f"data@{versions[0]}", str(newest), location),
        api.gc("data", location, keep=1, grace_days=0, dry_run=True),
        api.inspect("data", location),
        api.verify("data", api.Caller(location)),
        api.dag_run_outcome("data", location, "data_ingest", "night"),
        *api.unannounced("data", location),
    ]
    pages = [tab.text(project, view, partition="2024-01-05") for view in ("health", "releases", "release", "partition")]
    return results, pages, project.plan(), project.plan(rehearse=False), project.states(), project.report()


@pytest.mark.parametrize("upkeep", [None, "gc", "purge"])
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_after_recover_every_command_answers_as_before(request, history, kind, upkeep):
    lookups = {"kinds": {"source": {"kind": "csv", "path": "drops/lookup/kinds.csv"}, "match": ["id"]}}
    history.drop("lookup/kinds.csv", "id,kind", "100,a")
    history.declare(
        COLUMNS | {"kind": {"type": "string", "lookup": "kinds"}}, lookups=lookups, schedule="0 2 * * *"
    ).run()
    api.tag("data@2", "prod", history.location)
    api.mark_announced("data", history.location, [1, 2])
    history.forget("4.csv")
    history.run()
    if upkeep:
        api.tag("data", "prod", history.location, delete=upkeep == "purge")
        history.gc(keep=2) if upkeep == "gc" else history.erase("101", column="id", purge=True)
    history.drop("lookup/kinds.csv", "id,kind", "100,a", "7,reaches no partition")
    history.drop("bad.csv", "other", "1")
    (history.folder / "drops/1.csv").touch()
    (history.folder / "drops/2.csv").unlink()
    spec, caller = load_spec(history.spec), api.Caller(history.location, dag_id="data_ingest", dag_run_id="night")
    night = api.Interval(datetime(2024, 1, 5, 2, tzinfo=UTC), datetime(2024, 1, 6, 2, tzinfo=UTC), scheduled=True)
    api.validate(spec, caller, api.extract(spec, caller, night), allow_shrink=False, backfill=False)
    with pytest.raises(UsageError):
        history.ingest(accept=["typo"])

    before, twin = answers(history), Project(shutil.copytree(history.folder, history.folder.with_name("twin")))
    assert api.unannounced("data", history.location)
    (history.root / "catalog.sqlite").unlink()
    history.catalog = request.getfixturevalue("postgres").new_database() if kind == "postgres" else None
    api.recover("data", history.location)
    for now, then in zip(answers(history), before, strict=True):
        assert now == then
    assert history.publish() | {"manifest": ""} == twin.publish() | {"manifest": ""}
    assert history.run()["ingest"] == twin.run()["ingest"]
