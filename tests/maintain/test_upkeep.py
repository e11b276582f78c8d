"""verify, gc and recover."""

import json
import shutil

import pytest
import sqlalchemy as sa

from shardline.errors import DataError
from shardline.pipeline.lineage import lineage
from shardline.pipeline.recover import recover
from shardline.pipeline.tag import tag
from tests import servers
from tests.history import deliver
from tests.project import Project

pytestmark = pytest.mark.heavy


def files(project):
    return {file: file.read_bytes() for file in project.dataset.rglob("*") if file.is_file()}


def test_repair_restores_the_same_bytes(history):
    before, shards = files(history), [history.dataset / shard["path"] for shard in history.shards()]
    shards[0].unlink()
    shards[1].write_bytes(before[shards[1]][:-1])
    shards[2].write_bytes(before[shards[2]][::-1])
    (history.dataset / history.manifest()["transform"]["path"] / "transform_fn/assets/shardline_ids").write_text("")
    problems = "\n".join(history.verify()["problems"])
    assert all(text in problems for text in ("is missing", "bytes, not", "the hash", "shardline_ids has changed"))
    report = history.verify(repair=True, deep=True)
    assert (report["ok"], len(report["repaired"]), report["sampled"]) == (True, 4, 60)
    assert files(history) == before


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


def test_gc_keeps_the_tagged_the_newest_and_the_lately_superseded(on_both):
    (on_both.dataset / "tmp/left").mkdir()
    (on_both.dataset / "tmp/left/over").write_text("x")
    (on_both.dataset / "notes.txt").write_text("mine")
    tag("data@1", "prod", on_both.location)
    before = files(on_both)
    assert on_both.gc(grace_days=1, dry_run=True)["removed"] == []
    planned = on_both.gc(dry_run=True)
    assert files(on_both) == before
    assert on_both.gc() == planned | {"dry_run": False}
    after = files(on_both)
    assert (planned["removed"], planned["bytes"]) == ([2], sum(len(before[file]) for file in before.keys() - after))
    assert not (on_both.dataset / "tmp").exists()
    assert on_both.dataset / "notes.txt" in after
    assert all(on_both.verify(version, deep=True)["ok"] for version in (1, 3))
    assert on_both.gc()["files"] == 0
    shutil.rmtree(on_both.folder / "drops")
    assert on_both.declare(where="id > 100").run()["version"] == 4  # from the copies that gc kept


def test_gc_takes_its_defaults_from_the_spec_and_erases_a_forgotten_file(history):
    content = (history.folder / "drops/4.csv").read_bytes()
    history.declare(retention={"releases": 1, "grace_days": 0}).forget("4.csv")
    history.run()
    assert history.gc(keep=None, grace_days=None)["removed"] == [1, 2, 3]
    assert content not in files(history).values()
    assert not list(history.dataset.glob("quarantine/*"))
    recover("data", history.location)
    assert not history.run()["published"]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_an_empty_catalog_is_refused_and_recover_restores_it(request, history, kind):
    traced, states = lineage("data", history.location), history.states()
    replacement = f"sqlite:///{history.folder}/new.db"
    history.catalog = request.getfixturevalue("postgres").new_database() if kind == "postgres" else replacement
    with pytest.raises(DataError, match="shardline recover data") as raised:
        history.run()
    recover("data", history.location)
    assert (lineage("data", history.location), history.states()) == (traced, states)
    assert history.run()["ingest"]["staged"] == []
    deliver(history, 6)
    assert history.run()["version"] == 4
    assert not any(
        servers.PASSWORD.encode() in content for content in [*files(history).values(), str(raised.value).encode()]
    )
    history.catalog = None
    with pytest.raises(DataError, match="was written with another catalog"):
        history.run()


def test_a_catalog_from_a_backup_cannot_use_a_number_again(history):
    catalog = history.root / "catalog.sqlite"
    backup = catalog.read_bytes()
    deliver(history, 6)
    history.run()
    catalog.write_bytes(backup)
    with pytest.raises(DataError, match="holds release 4, which the catalog does not know"):
        history.run()


def test_a_removed_folder_needs_recover_to_begin_anew(history):
    shutil.rmtree(history.dataset)
    with pytest.raises(DataError, match="is empty, but the catalog knows"):
        history.ingest()
    recover("data", history.location)
    assert len(history.ingest()["ingest"]["staged"]) == 3


def test_a_copied_folder_verifies_without_its_catalog(history, tmp_path):
    elsewhere = Project(tmp_path / "elsewhere")
    shutil.copytree(history.dataset, elsewhere.dataset)
    assert elsewhere.verify()["ok"]


def test_the_catalog_grows_with_what_changed(on_both):
    on_both.declare(refit="never")
    for day in (6, 7, 8):
        deliver(on_both, day)
        on_both.run()
    engine = sa.create_engine(on_both.location.catalog_url, poolclass=sa.NullPool)
    with engine.connect() as connection:
        rows = connection.scalar(sa.text("SELECT count(*) FROM shardline_shards"))
        texts = connection.scalar(sa.text("SELECT count(unwritten) FROM shardline_releases"))
    assert (rows, texts) == (len({shard["path"] for v in range(1, 7) for shard in on_both.shards(v)}), 0)
