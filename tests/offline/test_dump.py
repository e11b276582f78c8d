"""`dump`, ids and `counts` agree with the shards."""

from collections import Counter

import duckdb
import keras
import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from shardline import api
from shardline.errors import UsageError
from shardline.reader import open_release
from tests.helpers.project import DAILY, Project

pytestmark = pytest.mark.heavy
COLUMNS = {
    "id": {"type": "int", "role": "id"},
    "name": {"type": "string", "role": "id"},
    "at": {"type": "timestamp", "role": "ignore"},
    "split": {"type": "string", "role": "ignore"},
    "x": {"type": "float", "transform": "zscore"},
    "word": {"type": "string", "transform": "vocabulary"},
    "tags": {"type": "list[string]", "separator": "|", "transform": "vocabulary"},
    "box": {"type": "list[int]", "shape": [2, 2]},
    "y": {"type": "int", "role": "label"},
}


@pytest.fixture(scope="module", params=["examples", "packed"])
def data(request, tmp_path_factory):
    rows = (
        f"{n},n{n},2024-01-0{1 + n % 3}T12:00,{'test' if n % 5 == 0 else 'train'},{n if n % 4 else ''},{'aab'[n % 3]},"
        f'{"|".join("tuv"[: n % 4])},"[[{n},1],[2,3]]",{n % 2}'
        for n in range(300)
    )
    project = Project(tmp_path_factory.mktemp("dump"))
    project.drop("a.csv", ",".join(COLUMNS), *rows)
    output = {"layout": request.param, "shard_size": 2000, "compression": "none"}
    project.declare(COLUMNS, partition=DAILY, split={"column": "split"}, where="id <> 1", output=output).run()
    return project


def test_duckdb_finds_the_releases_rows_in_a_raw_dump(data):
    result = data.cli("dump", "data@1", "--raw", "--output", "raw.parquet")
    assert "The column split is written as split_." in result.stdout
    raw, expected = duckdb.read_parquet(str(data.folder / "raw.parquet")), Counter()
    for split, entry in data.manifest()["splits"].items():
        for shard in entry["shards"]:
            expected[shard["partitions"][0], split] += shard["records"]
    assert {row[:2]: row[2] for row in raw.aggregate("partition, split, count(*)").fetchall()} == expected
    assert raw.aggregate("count(*), count(x), sum((split = split_)::int)").fetchall() == [(299, 224, 299)]
    assert raw.filter("id = 7").project("name, x, word, tags, box, partition").fetchall() == [
        ("n7", 7, "a", ["t", "u", "v"], [7, 1, 2, 3], "2024-01-02")
    ]


def test_a_dump_has_the_features_that_training_gets(data):
    rows = pq.read_table(api.dump("data", data.location, str(data.folder / "d.parquet")).output).to_pylist()
    release = open_release(data.dataset)
    assert len(rows) == 299
    for split in release.splits:
        [batch] = release.batches(split, 999, columns=list(release.features))
        for row in (row for row in rows if row["split"] == split):
            [at] = np.flatnonzero(batch["id"] == row["id"])
            assert (row["name"], row["partition"]) == (f"n{row['id']}", f"2024-01-0{1 + row['id'] % 3}")
            assert all(np.array_equal(row[name], batch[name][at]) for name in ("x", "word", "tags", "box", "y"))
    for raw in (False, True):
        assert api.dump("data", data.location, str(data.folder / "d.parquet"), raw=raw, split="test").rows == 60
    with pytest.raises(UsageError, match="there is no split 'validation'"):
        api.dump("data", data.location, "unwritten.parquet", split="validation")


def test_counts_are_those_of_the_training_split(data):
    release, training = open_release(data.dataset), [n for n in range(300) if n % 5 and n != 1]
    words = Counter("aab"[n % 3] for n in training), Counter(tag for n in training for tag in "tuv"[: n % 4])
    for name, expected in zip(("word", "tags"), words, strict=True):
        assert release.counts(name).tolist() == [expected[token] for token in release.vocabulary(name)]
    with pytest.raises(UsageError, match="'x' holds no ids"):
        release.counts("x")


def test_an_id_reaches_no_model_unless_it_is_named(data, tmp_path):
    release = open_release(data.dataset)
    for read in (release.batches, release.dataset):
        assert {"id", "name"}.isdisjoint(next(iter(read("train", 4))))
        features, _ = next(iter(read("train", 4, label="y", columns=["name", "x"])))
        assert set(features) == {"name", "x"}
    inputs = {name: keras.Input((), name=name) for name in ("x", "id")}
    with pytest.raises(UsageError, match="'id' is an id, which no model takes"):
        release.export(keras.Model(inputs, inputs["x"] + inputs["id"]), tmp_path / "leaky")

    class OfAll(keras.Model):
        def call(self, features):
            return features["x"]

    release.export(OfAll(), tmp_path / "model", lists="padded")
    taken = tf.saved_model.load(str(tmp_path / "model")).signatures["serving_raw"].structured_input_signature[1]
    assert set(taken) == {"x", "word", "tags", "box"}


def test_an_id_is_no_news_to_a_trained_model_and_takes_no_transform(project):
    project.drop("a.csv", "id,x", "1,2")
    project.declare({"x": "int"}).run()
    assert project.declare({"x": "int", "id": {"type": "int", "role": "id"}}).plan()["model"]["changes"] == []
    with pytest.raises(UsageError, match="an id is written as it is"):
        project.declare({"x": "int", "id": {"type": "int", "role": "id", "transform": "vocabulary"}}).plan()
