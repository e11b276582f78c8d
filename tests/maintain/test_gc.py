import shutil

import pytest

from shardline import api

pytestmark = pytest.mark.heavy


def test_gc_keeps_the_tagged_the_newest_and_the_lately_superseded(on_both):
    (on_both.dataset / "tmp/left").mkdir()
    (on_both.dataset / "tmp/left/over").write_text("x")
    (on_both.dataset / "notes.txt").write_text("mine")
    api.tag("data@1", "prod", on_both.location)
    before = on_both.files()
    assert on_both.gc(grace_days=1, dry_run=True)["removed"] == []
    planned = on_both.gc(dry_run=True)
    assert on_both.files() == before
    assert on_both.gc() == planned | {"dry_run": False}
    after = on_both.files()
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
    assert content not in history.files().values()
    assert not list(history.dataset.glob("quarantine/*"))
    api.recover("data", history.location)
    assert not history.run()["published"]
