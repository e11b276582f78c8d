"""The whole year of real flights, against pandas and TFT's own analyzers."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest

from examples.flights_data import daily_flights, data_file, write_all_drops, write_drops, write_tables
from tests.helpers.flights import flights_spec
from tests.helpers.project import REPOSITORY, Project

pytestmark = pytest.mark.system

SPEC = flights_spec(lookups=True)


def flights_project(folder, **keys):
    project = Project(folder)
    shutil.copy(REPOSITORY / "expectations/flights.json", project.folder)
    return project.declare(**SPEC | keys | {"expectations": "flights.json"})


@pytest.fixture(scope="module")
def year(tmp_path_factory):
    project = flights_project(tmp_path_factory.mktemp("csv"))
    write_all_drops(project.folder / "drops")
    project.report = project.run(accept=["2013-12-31"])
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


def test_planes_and_weather_equal_the_merges_of_pandas(year):
    flights, planes, weather = (pd.read_csv(data_file(table)) for table in ("flights", "planes", "weather"))
    flights, weather = (
        rows.assign(time_hour=pd.to_datetime(rows.time_hour)).sort_values("time_hour", kind="stable")
        for rows in (flights, weather)
    )
    joined = pd.merge_asof(
        flights.merge(planes[["tailnum", "seats"]], on="tailnum", how="left"),
        weather[["origin", "time_hour", "wind_speed", "visib"]],
        on="time_hour",
        by="origin",
        tolerance=pd.Timedelta(hours=3),
    )
    assert year.report["ingest"]["unmatched"] == {
        "planes": joined.seats.isna().sum(),
        "weather": joined.visib.isna().sum(),
    }
    expected = joined[joined.arr_delay.notna()].drop_duplicates(SPEC["key"], keep="last")
    both = pd.DataFrame(year.staged()).merge(expected, on=SPEC["key"], suffixes=("", "_of_pandas"))
    assert len(both) == year.report["rows"]["written"]
    for ours, theirs in (("seats", "seats_of_pandas"), ("wind", "wind_speed"), ("visibility", "visib")):
        np.testing.assert_array_equal(both[ours].astype("f4"), both[theirs].astype("f4"))


def test_only_snowstorms_and_the_day_without_weather_are_anomalies(year):
    days = {anomaly["partition"] for anomaly in year.report["anomalies"]}
    assert days == {"2013-02-08", "2013-02-09", "2013-03-08", "2013-12-31"}


FAULTS = {
    "all labels 0": (lambda day: day.assign(arr_delay=day.arr_delay.clip(upper=15)), {"late"}),
    "other units": (lambda day: day.assign(distance=(day.distance * 1.609).round().astype(int)), {"distance"}),
    "all null": (lambda day: day.assign(tailnum=None), {"tailnum"}),
    "swapped": (lambda day: day.assign(origin=day.dest, dest=day.origin), {"origin", "dest", "route"}),
    "a third of the rows": (lambda day: day[::3], {None}),
    "a new spelling": (lambda day: day.assign(carrier=day.carrier.str.lower()), {"carrier"}),
}


def test_each_fault_in_one_day_is_named(tmp_path):
    """Each is put into another weekday, with sound days between them, and no suite."""
    days = {name: rows for name, rows in daily_flights().items() if "2013-09-10" <= name <= "2013-10-31"}
    project = Project(tmp_path).declare(**flights_spec(), anomalies="warn")
    write_drops(tmp_path / "drops", days)
    expected = set()
    for name, (ruin, columns) in zip(list(days)[21::5], FAULTS.values(), strict=False):
        ruin(pd.read_csv(file := tmp_path / f"drops/{name}.csv")).to_csv(file, index=False)
        expected |= {(name, column) for column in columns}
    assert len({name for name, _ in expected}) == len(FAULTS)
    assert {(anomaly["partition"], anomaly["column"]) for anomaly in project.ingest()["anomalies"]} == expected


def in_other_units(column, factor):
    return lambda day: day.assign(**{column: (day[column] * factor).round(0 if column == "distance" else 4)})


SEVERE = [
    ("late", FAULTS["all labels 0"][0]),
    *((column, lambda day, column=column: day.assign(**{column: None})) for column in ("dep_delay", "tailnum")),
    *((column, in_other_units(column, factor)) for column in ("dep_delay", "distance") for factor in (60, 1 / 60)),
    *((column, lambda day, c=column: day.assign(**{c: day[c].str.lower()})) for column in ("carrier", "tailnum")),
]


def test_night_by_night_only_the_day_without_weather_is_blocked_and_each_ruined_one_would_be(tmp_path):
    """The ruins are tried in the second week, on the day after a snowstorm, and in July. There is no suite."""
    project, days = Project(tmp_path).declare(**SPEC), {table: daily_flights(table) for table in ("flights", "weather")}
    write_all_drops(tmp_path / "drops", last="2013-01-01")
    for name in days["flights"]:
        for table, rows in days.items():
            write_drops(tmp_path / "drops" / table, {name: rows[name]} if name in rows else {})
        sound = (file := tmp_path / f"drops/flights/{name}.csv").read_bytes()
        for column, ruin in SEVERE if name in ("2013-01-08", "2013-03-09", "2013-07-04") else ():
            ruin(pd.read_csv(io.BytesIO(sound))).to_csv(file, index=False)
            result = project.ingest()
            assert result["partitions"]["blocked"] == [name]
            assert column in [anomaly["column"] for anomaly in result["anomalies"] if anomaly["severe"]]
        file.write_bytes(sound)
        assert project.ingest()["partitions"]["blocked"] == [name] * (name == "2013-12-31")


def test_sqlite_tables_give_the_same_shards(year, tmp_path):
    source = {"kind": "sql", "url": "sqlite:///warehouse.db", "table": "flights"}
    lookups = {name: keys | {"source": source | {"table": name}} for name, keys in SPEC["lookups"].items()}
    project = flights_project(tmp_path, source=source, lookups=lookups)
    write_tables(f"sqlite:///{tmp_path}/warehouse.db")
    assert project.run(accept=["2013-12-31"])["rows"] == year.report["rows"]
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
