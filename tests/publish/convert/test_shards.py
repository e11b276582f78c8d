import hashlib

import numpy as np
import pytest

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


def test_a_large_item_takes_the_fast_level_which_later_releases_and_repairs_keep(project, monkeypatch):
    columns = {"x": "int", "city": {"type": "string", "transform": "vocabulary"}}
    project.declare(columns).drop("a.csv", "x,city", *(f"{n * n % 1009},c{n % 37}" for n in range(3000)))
    with monkeypatch.context() as patch:
        patch.setattr("shardline.publish.convert.shards._MANY_RECORDS", 3000)
        project.run()
    [shard] = project.shards()
    content = (file := project.dataset / shard["path"]).read_bytes()
    assert shard["compression_level"] == 3
    assert project.column("x", by="x") == sorted(n * n % 1009 for n in range(3000))

    assert project.declare(columns | {"city": columns["city"] | {"top_k": 100}}).run()["refit"]
    assert [(one["path"], one["compression_level"]) for one in project.shards()] == [(shard["path"], 3)]
    file.unlink()
    assert project.verify(repair=True)["repaired"] == [shard["path"]]
    assert file.read_bytes() == content

    project.declare(output={"shard_size": "1MB"}).run()
    [usual] = project.shards()
    assert "compression_level" not in usual
    assert usual["bytes"] < shard["bytes"]
