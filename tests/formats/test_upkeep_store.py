"""A second store of format 1, with all that the first lacks. It too is never edited or rebuilt.

- `trips` has a window, dated splits, a shared vocabulary, and files that were compressed, corrected, copied, renamed
  and forgotten. `gc` has taken its release 1, and a killed run claimed release 5 without writing it.
- `scenes` is COCO with a missing image and a forgotten one, and `reviews` Parquet with a `preprocess` function.
- `points` came from Python, and `clicks` from a query with a row that has no time.
"""

import json
from pathlib import Path

import pytest

import shardline
from shardline import api
from shardline.dataset.dataset import Caller, Location
from shardline.reader import open_release
from shardline.spec import load_spec
from tests.helpers.contents import contents, unpack_store
from tests.helpers.traces import traces

pytestmark = pytest.mark.heavy
NEWEST = {"trips": 5, "scenes": 2, "reviews": 1, "points": 2, "clicks": 1}
STORE = Location("store")


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return unpack_store("1-upkeep", tmp_path)


def run(name):
    dates = {"start": "2024-01-01", "end": "2024-02-29"} if name == "clicks" else {}
    return shardline.run(f"{name}.yaml", root="store", **dates)


def test_releases_read_as_they_did(expected):
    assert {release: contents(f"store/{release}") for release in expected} == expected
    assert [release for release in expected if not api.verify(release, Caller(STORE), deep=True).as_json()["ok"]] == []


def test_a_saved_position_resumes():
    saved = json.loads(Path("position.json").read_text())
    options = {"worker": (1, 2), "seed": 3, "epochs": 2, "columns": ["id"], "buffer_bytes": 2000}
    batches = open_release("store/trips@4").batches("train", 4, resume=saved["position"], **options)
    assert [batch["id"].tolist() for batch in batches] == saved["ids"] != []


@pytest.mark.parametrize("name", NEWEST)
def test_unchanged_sources_publish_nothing_also_after_recover_and_gc(name):
    first = run(name)
    assert (first["published"], first["version"]) == (False, NEWEST[name])
    Path("store/catalog.sqlite").unlink()
    api.recover(name, STORE)
    api.gc(name, STORE, keep=1, grace_days=0)
    again = run(name)
    assert (again["published"], again["version"], again["rows"]) == (False, NEWEST[name], first["rows"])


@pytest.mark.parametrize("name", NEWEST)
def test_lost_shards_are_rebuilt_to_the_same_bytes(name):
    shards = {file: file.read_bytes() for file in Path("store", name).glob("shards/*/*")}
    for file in shards:
        file.unlink()
    repaired = api.verify(name, Caller(STORE), repair=True).as_json()
    assert (repaired["ok"], len(repaired["repaired"])) == (True, repaired["shards"])
    assert all(
        Path("store", name, path).read_bytes() == shards[Path("store", name, path)] for path in repaired["repaired"]
    )


def test_a_released_transform_takes_new_tokens():
    ids, numbers = open_release("store/trips").vocabulary("city"), range(3)
    with open("trips.yaml", "a") as spec:
        spec.write("refit: grow\ndrift: {shift: 9}\n")
    assert not run("trips")["published"]
    rows = [f"0{day}.03.2024 8:0{n};{day}9{n};1.000,5;1;ja;Oslo;Å" for day in (5, 6) for n in numbers]
    Path("trips/late.csv").write_text("\n".join(["at;id;fare;stops;cash;start;goal", *rows]))
    result, release = run("trips"), open_release("store/trips")
    assert (result["refit"], result["partitions"]["converted"], release.vocabulary("city")) == (True, 2, [*ids, "Å"])
    [batch] = release.batches("train", 99)
    assert [goal for id_, goal in zip(batch["id"], batch["goal"], strict=True) if id_ >= 590] == [len(ids)] * 3
    request = {"id": [1], "fare": [1.0], "stops": [1], "cash": [True], "city": ["Oslo"], "goal": ["Å"]}
    assert release.transform(request)["goal"].numpy().tolist() == [len(ids)]
    for file in Path("store/trips").glob("shards/*/*"):
        file.unlink()
    assert api.verify("trips", Caller(STORE), repair=True, deep=True).as_json()["ok"]


def test_its_stored_drops_serve_a_trial_and_an_erasure():
    trial = shardline.run("trips.yaml", root="store", trial="try")
    assert trial["rows"] == run("trips")["rows"]
    assert traces("store", ["Tromsø"])
    result = api.erase(load_spec("trips.yaml"), Caller(STORE), ["city", "goal"], ["Tromsø"], purge=True)
    assert (result.problems, result.rows.read, result.trials[0].rows) == ([], trial["rows"]["read"], result.rows)
    assert traces("store", ["Tromsø"]) == []
    assert api.verify("trips", Caller(STORE), deep=True).ok
