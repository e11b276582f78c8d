import gzip
import hashlib
import json

import numpy as np
import pytest

from shardline import api

pytestmark = pytest.mark.heavy


def test_shards_split_at_their_size_under_each_compression(project):
    values = np.random.default_rng(0).integers(2**62, size=6000).tolist()
    project.declare({"x": "int"}).drop("a.csv", "x", *values)
    for compression, suffix in (("gzip", ".gz"), ("zlib", ".zz"), ("none", ".tfrecord")):
        report = project.declare(output={"compression": compression, "shard_size": "20KB"}).run()
        assert report["refit"] == (compression == "gzip")
        shards = project.shards()
        assert len(shards) > 3
        assert all(17_000 < shard["bytes"] <= 20_000 for shard in shards[:-1])
        for shard in shards:
            content = (project.dataset / shard["path"]).read_bytes()
            assert shard["path"].endswith(suffix)
            assert (len(content), hashlib.sha256(content).hexdigest()) == (shard["bytes"], shard["sha256"])
        assert project.column("x", by="x") == sorted(values)


@pytest.mark.parametrize(
    ("cell", "shrinks"), [(lambda random: random.bytes(3000), False), (lambda _: bytes(3000), True)]
)
def test_a_large_item_stores_what_does_not_shrink(project, monkeypatch, cell, shrinks):
    monkeypatch.setattr("shardline.publish.convert.shards._LARGE_ITEM_BYTES", 1)
    vectors = [np.frombuffer(cell(np.random.default_rng(n)), np.uint32) % 0x7F000000 for n in range(40)]
    rows = [{"id": n, "v": vector.view(np.float32).tolist()} for n, vector in enumerate(vectors)]
    (project.folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    project.declare(
        {"id": "int", "v": {"type": "list[float]", "shape": [750]}}, source={"kind": "jsonl", "path": "rows.jsonl"}
    ).run()
    content = (project.dataset / project.shards()[0]["path"]).read_bytes()
    assert (gzip.decompress(content)[:1000] not in content) == shrinks
    assert [record["v"] for record in project.records(by="id")] == [row["v"] for row in rows]


def test_a_shard_that_now_gives_other_bytes_is_repaired_as_a_new_release(project, monkeypatch):
    columns = {"x": "int", "city": {"type": "string", "transform": "vocabulary"}}
    project.declare(columns).drop("a.csv", "x,city", *(f"{n * n % 1009},c{n % 37}" for n in range(3000)))
    project.run()
    [shard], before = project.shards(), project.column("city", by="x")
    (project.dataset / shard["path"]).unlink()
    monkeypatch.setattr("shardline.publish.convert.shards._USUAL_LEVEL", 1)

    report = project.verify(repair=True, deep=True)
    assert (report["ok"], report["version"], report["repaired"]) == (True, 2, [shard["path"]])
    assert "published as release 2" in report["notes"][0]
    assert project.shards()[0]["sha256"] != shard["sha256"]
    assert project.column("city", by="x") == before
    assert [release.version for release in api.unannounced("data", project.location)] == [2]
    assert not project.run()["published"]
    assert "only the newest release" in project.verify(1, repair=True)["problems"][0]
