"""The whole year of real flights, against pandas and TFT's own analyzers."""

import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

from examples.flights_data import daily_flights, data_file, write_drops, write_table
from tests.helpers.project import REPOSITORY, Project

pytestmark = pytest.mark.heavy

SPEC = yaml.safe_load((REPOSITORY / "schemas/flights.yaml").read_text()) | {"name": "data"}


def flights_project(folder, source):
    project = Project(folder)
    shutil.copy(REPOSITORY / "expectations/flights.json", project.folder)
    return project.declare(**SPEC | {"source": source, "expectations": "flights.json"})


@pytest.fixture(scope="module")
def year(tmp_path_factory):
    project = flights_project(tmp_path_factory.mktemp("csv"), SPEC["source"] | {"path": "drops"})
    write_drops(project.folder / "drops", daily_flights())
    project.report = project.run()
    return project


def test_all_flights_are_accounted_for(year):
    flights = pd.read_csv(data_file())
    landed = flights[flights.arr_delay.notna()]
    distinct = landed.drop_duplicates(SPEC["key"], keep="last")
    assert year.report["problems"] == []
    assert year.report["partitions"]["converted"] == 365
    assert year.report["rows"] == {
        "read": 336_776,
        "written": (distinct.dep_delay <= 720).sum(),
        "quarantined": (distinct.dep_delay > 720).sum(),
        "filtered": len(flights) - len(landed),
        "duplicate": len(landed) - len(distinct),
        "unassigned": 0,
    }
    per_day = flights.groupby(["month", "day"]).size().tolist()
    counts = [partition["rows"] for partition in year.manifest()["partitions"].values()]
    assert [rows["read"] for rows in counts] == per_day
    assert all(2 * rows["read"] == sum(rows.values()) for rows in counts)


def test_a_sqlite_table_gives_the_same_shards(year, tmp_path):
    project = flights_project(tmp_path, {"kind": "sql", "url": "sqlite:///warehouse.db", "table": "flights"})
    write_table(f"sqlite:///{tmp_path}/warehouse.db")
    assert project.run()["rows"] == year.report["rows"]
    assert project.shards() == year.shards()
    assert not project.run()["published"]


def test_plain_tensorflow_reads_what_tfts_analyzers_would_give(year, tmp_path):
    import tensorflow as tf
    import tensorflow_transform as tft

    from shardline.reader import open_release
    from tests.helpers.oracle import analyze

    manifest = year.manifest()
    output = tft.TFTransformOutput(str(year.dataset / manifest["transform"]["path"]))
    files = [str(year.dataset / shard["path"]) for shard in manifest["splits"]["train"]["shards"]]
    [records] = tf.data.TFRecordDataset(files, "GZIP").batch(400_000)
    stored = tf.io.parse_example(records, output.transformed_feature_spec())
    raw = pd.DataFrame(year.staged()).query("split == 'train'")
    inputs = {
        "dep_delay": raw.dep_delay.to_numpy("f4"),
        "distance": raw.distance.to_numpy(),
        "dest": raw.dest.to_numpy(object),
    }

    def preprocessing_fn(columns):
        tft.vocabulary(columns["dest"], vocab_filename="dest", store_frequency=True)
        return {name: tft.scale_to_z_score(columns[name]) for name in ("dep_delay", "distance")}

    oracle = analyze(inputs, preprocessing_fn, tmp_path)
    tensors = {name: tf.constant(values) for name, values in inputs.items()}
    for name, expected in oracle.transform_raw_features(tensors).items():
        np.testing.assert_allclose(stored[name], expected, rtol=1e-4, atol=1e-4)
    release = open_release(year.dataset)
    counts = zip(np.bincount(stored["dest"])[2:], release.vocabulary("dest")[2:], strict=True)
    assert [f"{count} {token}".encode() for count, token in counts] == oracle.vocabulary_by_name("dest")
    for name, served in output.transform_raw_features(tensors).items():
        np.testing.assert_array_equal(served, stored[name])
    labels = [late for _, late in release.dataset("train", batch_size=8192, label="late")]
    assert np.concatenate(labels).sum() == (raw.arr_delay > 15).sum()
