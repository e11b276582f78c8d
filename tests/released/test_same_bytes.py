"""A fresh build gives the fingerprints, shards and order that the first release gave.

Stores, `verify --repair` and saved positions all rely on that, so the digests below never change. A transform's id and
its shards' paths also tell of the expressions that it serves, so they are checked without that part of the recipe.
"""

import hashlib
import json
from dataclasses import replace

import pytest

import shardline
from examples.flights_data import daily_flights, write_drops
from shardline.formats.transform import Recipe

SPEC = {
    "name": "flights",
    "source": {"kind": "csv", "path": "drops", "null_values": ["NA"]},
    "partition": {"column": "time_hour", "grain": "day", "timezone": "America/New_York"},
    "columns": {
        "time_hour": {"type": "timestamp", "role": "ignore"},
        "flight": "int",
        "arr_delay": {"type": "float", "role": "ignore"},
        "dep_delay": {"type": "float", "transform": "zscore"},
        "distance": {"type": "int", "transform": "bucketize", "buckets": 8},
        "weekday": {"type": "int", "transform": "vocabulary", "expr": "isodow(time_hour)"},
        "carrier": {"type": "string", "transform": "vocabulary"},
        "dest": {"type": "string", "transform": "hash", "buckets": 64},
        "tailnum": {"type": "string", "transform": "vocabulary", "min_count": 5, "top_k": 1000},
        "late": {"type": "int", "role": "label", "expr": "arr_delay > 15"},
    },
    "where": "arr_delay is not null",
    "key": ["carrier", "flight", "time_hour"],
    "split": {"hash": ["carrier", "flight"]},
}
RELEASED = {
    "examples": {
        "transform": "f91e7851c8542585b815063d",
        "fingerprints": "e72df32f56ab7c38",
        "shards": "a0116a1b8e4699c4",
        "order": "1e1d7491a129ed35",
    },
    "packed": {
        "transform": "f91e7851c8542585b815063d",
        "fingerprints": "e72df32f56ab7c38",
        "shards": "3c031a5db7e27823",
        "order": "f1b8ca09d61a2dcc",
    },
}


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


@pytest.mark.heavy
def test_januarys_flights_in_both_layouts(tmp_path, monkeypatch):
    from shardline.reader import open_release

    monkeypatch.setattr(
        Recipe, "id", property(lambda recipe, id_of=Recipe.id.func: id_of(replace(recipe, derivation=None)))
    )
    monkeypatch.chdir(tmp_path)
    write_drops(tmp_path / "drops", {day: rows for day, rows in daily_flights().items() if day < "2013-02"})
    found = {}
    for layout in ("examples", "packed"):
        path = tmp_path / shardline.run(SPEC | {"output": {"layout": layout}})["manifest"]
        manifest = json.loads(path.read_text())
        batches = open_release(path).batches("train", 512, worker=(1, 3), seed=7, epochs=2, buffer_bytes=2**20)
        found[layout] = {
            "transform": manifest["transform"]["id"],
            "fingerprints": digest([partition["fingerprint"] for partition in manifest["partitions"].values()]),
            "shards": digest(
                [[s["path"], s["sha256"]] for split in manifest["splits"].values() for s in split["shards"]]
            ),
            "order": digest([{name: batch[name].tolist() for name in sorted(batch)} for batch in batches]),
        }
    assert found == RELEASED
