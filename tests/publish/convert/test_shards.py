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
