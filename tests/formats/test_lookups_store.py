"""A third store of format 1, as commit d1a28a6 left it. It too is never edited or rebuilt.

- `shop` has a plain, an embedded, an as-of and a history lookup, `refit: grow`, a forgotten file, an accepted anomaly
  on 6 March, and a truncated 8 March with its last good rows. One erasure is purged, and one is not. A change of the
  plain lookup reached no partition, and release 6 is not announced. `try` is its trial, of `wider.yaml`.
- `lake` is a mirror that was overwritten, with a `preprocess` that imports a module.
- `cut` has a refused file, a schedule's mark, and leave to shrink that no publish has used.
"""

import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

import shardline
from shardline import api
from shardline.dataset.dataset import Caller, Location, open_dataset
from shardline.spec import load_spec
from shardline.spec.base import PARSE, STEP_VERSIONS
from tests.helpers.contents import contents, copy_catalog, unpack_store
from tests.helpers.traces import traces

pytestmark = pytest.mark.heavy
STORE = Location("store")
TRUNCATED = "2024-03-08 is blocked: it would shrink from 105 to 9 rows. Deliver it whole, or run with --a"


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = unpack_store("1-lookups", tmp_path)
    os.utime("lake/_SUCCESS")
    return found


@pytest.fixture(params=["sqlite", "postgres", "lost"])
def catalog(request, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("SHARDLINE_CATALOG", url := request.getfixturevalue("postgres").new_database())
        copy_catalog("store/catalog.sqlite", url, "0005")
    if request.param == "lost":
        Path("store/catalog.sqlite").unlink()
        for name in ("shop", "try", "lake", "cut"):
            api.recover(name, STORE)
    return request.param


def run(name, **options):
    return shardline.run(f"{name}.yaml", root="store", **options)


def problems(result):
    return [problem[: len(TRUNCATED)] for problem in result["problems"]]


def test_releases_read_as_they_did(expected):
    assert {release: contents(f"store/{release}") for release in expected} == expected
    newest = ("shop", "try", "lake", "cut")
    assert [name for name in newest if not api.verify(name, Caller(STORE), deep=True).ok] == []


def test_unchanged_sources_are_staged_once_and_publish_nothing_also_after_gc_and_recover(catalog):
    assert not api.plan(load_spec("shop.yaml"), Caller(STORE), api.Dates(), api.RefitRequest()).publish
    for is_first in (True, False):  # the first run reads the times of the lookups by the present rules
        results = [run("shop"), run("wider", trial="try"), run("lake")]
        assert [(one["version"], one["published"], problems(one)) for one in results] == [
            (6, False, [TRUNCATED]),
            (2, False, [TRUNCATED]),
            (2, False, []),
        ]
        assert [one["ingest"]["drops"] for one in results] == [[]] * 3
        assert [len(one["ingest"]["staged"]) for one in results] == [7 * is_first, 7 * is_first, 0]
        assert results[0]["ingest"]["rejected"] == ["2024-03-08"] * is_first
        for name in ("shop", "try", "lake"):
            api.gc(name, STORE, keep=1, grace_days=0)
            api.recover(name, STORE)


def test_a_restage_converts_nothing_and_keeps_the_acceptance_and_the_last_good_rows(catalog):
    result = run("shop", start="2024-03-01", end="2024-03-08")
    assert (len(result["ingest"]["staged"]), result["published"], problems(result)) == (7, False, [TRUNCATED])
    with open_dataset("shop", STORE, "read") as dataset:
        states = dataset.catalog.partitions()
    assert [(one.kind, one.accepted) for one in states["2024-03-06"].good.anomalies] == [("rows", True)]
    assert states["2024-03-08"].good.rows.written == 105


@pytest.mark.parametrize("catalog", ["sqlite", "postgres"], indirect=True)
def test_what_only_the_old_catalog_knew_reaches_the_store_with_the_first_write(catalog):
    assert not run("shop")["published"]
    api.mark_announced("cut", STORE, [1])
    for name in ("shop", "cut"):
        api.recover(name, STORE)
    assert [one.version for one in api.unannounced("shop", STORE)] == [6]
    assert not api.publish(load_spec("shop.yaml"), Caller(STORE), api.RefitRequest()).published
    with open_dataset("cut", STORE, "read") as dataset:
        assert dataset.catalog.state.clock("schedule") == datetime(2024, 3, 2, 2, tzinfo=UTC)
        assert list(dataset.catalog.state.of("outcome")["refused"]) == ["cut/bad.csv"]
    assert api.publish(load_spec("cut.yaml"), Caller(STORE), api.RefitRequest()).rows.written == 2


def test_edits_that_went_unnoticed_are_noticed_in_it():
    assert not run("lake")["published"]
    Path("rates.py").write_text("FACTOR = 3.0\n")
    assert run("lake")["refit"]
    Path("shop.yaml").write_text(Path("shop.yaml").read_text().replace(", on_null: quarantine", ""))
    assert len(api.ingest(load_spec("shop.yaml"), Caller(STORE), api.Dates()).ingest.staged) == 7


def test_its_open_erasure_can_be_purged():
    assert traces("store", ["user18"])
    result = api.erase(load_spec("shop.yaml"), Caller(STORE), ["user"], ["user18"], purge=True)
    assert (result.holding, traces("store", ["user18", "user19"])) == ([], [])
    assert api.verify("shop", Caller(STORE), deep=True).ok
    assert run("shop", start="2024-03-01", end="2024-03-07")["partitions"]["blocked"] == ["2024-03-08"]


def test_an_erasure_comes_first_though_every_copy_is_to_be_parsed_again(monkeypatch):
    monkeypatch.setitem(STEP_VERSIONS, PARSE, STEP_VERSIONS[PARSE] + 1)
    result = api.erase(load_spec("shop.yaml"), Caller(STORE), ["user"], ["user18"], purge=True)
    assert (result.holding, traces("store", ["user18"]), list(result.findings.blocked)) == ([], [], ["2024-03-08"])
