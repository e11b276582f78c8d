"""TFRecorder's calls, of both generations. A conversion takes seconds, so each serves several checks."""

import base64
import csv
import json
import logging
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfrecorder
from shardline.buckets import filesystem
from shardline.spec.runner import Runner
from tests.helpers.drawing import distance, drawn, encoded, save, upright
from tests.helpers.project import SHARED_DATA
from tfrecorder import input_schema, schema, types
from tfrecorder._cli import main

pytestmark = pytest.mark.heavy

SAMPLE = SHARED_DATA / "tfrecorder_test_data"
needs_sample = pytest.mark.skipif(not SAMPLE.exists(), reason="needs TFRecorder's sample in ../shared/data")
IMAGES = {
    "TRAIN/cat/a.jpg": encoded(drawn(0)),
    "TRAIN/goat/a.jpg": encoded(drawn(1, (20, 30))),
    "TRAIN/a, b/rgba.png": encoded(drawn(2).convert("RGBA"), "PNG"),
    "TRAIN/a, b/palette.png": encoded(drawn(3).convert("P"), "PNG"),
    "VALIDATION/cat/cmyk.jpg": encoded(drawn(4).convert("CMYK")),
    "TEST/okapi/gray.jpg": encoded(drawn(5).convert("L")),
}
LABELS = {"a, b": 0, "goat": 1, "cat": 2, "okapi": -1}


def rows_of(datasets):
    return [row for dataset in datasets.values() for row in dataset.as_numpy_iterator()]


def pixels_of(row):
    shape = (row["image_height"], row["image_width"], row["image_channels"])
    return np.frombuffer(base64.urlsafe_b64decode(row["image"]), np.uint8).reshape(shape)


def discarded(result):
    lines = Path(result["tfrecord_dir"], "discarded-data-00000-of-00001").read_text().splitlines()
    return [json.loads(line) for line in lines]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for name, data in (IMAGES | {"TRAIN/cat/broken.jpg": b"no", "train/cat/b.jpg": encoded(drawn())}).items():
        save(folder / name, data)
    return folder


@pytest.fixture(scope="module")
def converted(photos, tmp_path_factory):
    handlers = list(logging.root.handlers)
    result = tfrecorder.convert(photos, tmp_path_factory.mktemp("out"))
    assert logging.root.handlers == handlers
    return result


def test_convert_returns_and_lays_out_what_tfrecorder_did(converted):
    folder = Path(converted["tfrecord_dir"])
    assert re.fullmatch(r"tfrecorder-\d{8}-\d{6}-convert", folder.name)
    metrics = {"rows": 8, "good_images": 7, "bad_images": 1}
    assert converted == {"job_id": "DirectRunner", "metrics": metrics, "tfrecord_dir": str(folder)}
    shards = [f"{split}-00000-of-00001.tfrecord.gz" for split in ("train", "validation", "test")]
    assert set(os.listdir(folder)) == {*shards, "transform_fn", "transformed_metadata", "discarded-data-00000-of-00001"}
    assert [(Path(row["values"]["image_uri"]).name, row["reason"]) for row in discarded(converted)] == [
        ("broken.jpg", "image: not a JPEG, PNG, GIF, BMP, TIFF, WebP, AVIF, JPEG 2000 or PNM image"),
        ("b.jpg", "split: not TRAIN, VALIDATION or TEST"),
    ]


def test_load_gives_pixels_in_base64_and_labels_by_frequency(converted):
    datasets = tfrecorder.load(converted["tfrecord_dir"])
    assert list(datasets) == ["TRAIN", "VALIDATION", "TEST"]
    found = {(row["split"].decode(), row["label"], row["image_name"].decode()): row for row in rows_of(datasets)}
    assert len(found) == len(IMAGES)
    for name, data in IMAGES.items():
        split, label, file = name.split("/")
        expected = upright(data, "L")[..., None] if "gray" in file else upright(data)
        assert distance(pixels_of(found[split, LABELS[label], file]), expected) < (3 if "cmyk" in file else 0.5)


def test_tft_reads_the_transform(converted):
    import tensorflow as tf
    import tensorflow_transform as tft

    output = tft.TFTransformOutput(converted["tfrecord_dir"])
    assert output.vocabulary_by_name("vocab_compute_and_apply_vocabulary_vocabulary") == [b"a, b", b"goat", b"cat"]
    assert (
        output.transformed_feature_spec().keys()
        == tfrecorder.load(converted["tfrecord_dir"])["TEST"].element_spec.keys()
    )
    assert output.transform_raw_features({"label": tf.constant(["cat", "?"])})["label"].numpy().tolist() == [2, -1]


@pytest.mark.parametrize("call", ["inspect", "check_tfrecords", "inspect command", "check-tfrecords command"])
def test_a_dump_keeps_images_of_one_name_apart(converted, call, tmp_path, capsys):
    folder, pattern = converted["tfrecord_dir"], f"{converted['tfrecord_dir']}/train-*"
    calls = {
        "inspect": lambda: tfrecorder.inspect(folder, num_records=9, output_dir=tmp_path),
        "check_tfrecords": lambda: tfrecorder.check_tfrecords(pattern, 9, tmp_path),
        "inspect command": lambda: main(["inspect", folder, "--num-records=9", "TRAIN", str(tmp_path)]),
        "check-tfrecords command": lambda: main(["check-tfrecords", "--file_pattern", pattern, "9", str(tmp_path)]),
    }
    dump = Path(calls[call]() or capsys.readouterr().out.strip())
    assert re.fullmatch(rf"{tmp_path}/check-tfrecords-\d{{8}}-\d{{6}}", str(dump))
    rows = list(csv.DictReader((dump / "data.csv").read_text().splitlines()))
    assert list(rows[0]) == ["image_channels", "image_height", "image_name", "image_width", "label", "split"]
    assert sorted(os.listdir(dump)) == ["a-2.jpg", "a.jpg", "data.csv", "palette.png", "rgba.png"]
    for label in ("cat", "goat"):
        [name] = [row["image_name"] for row in rows if row["label"] == str(LABELS[label])]
        assert distance(upright((dump / name).read_bytes()), upright(IMAGES[f"TRAIN/{label}/a.jpg"])) < 3


TABLE = pd.DataFrame(
    {
        "y": [1, 0, 1, 0, None, 1],
        "note": ["a, b", None, ' "c"\n', "", "x", "x"],
        "colour": ["red", "red", "blue", "green", "red", None],
        "size": [1.0, 3.0, None, 6.0, 9.0, 2.0],
        "count": [10, 30, 20, 0, 5, 20],
        "part": ["TRAIN", "TRAIN", "TRAIN", "TEST", "TRAIN", "TEST"],
        "unused": object(),
    },
    index=list("uvwxyz"),
)


def test_the_accessor_scales_inputs_and_deals_shards_whatever_the_order_of_columns(tmp_path):
    kinds = {
        "part": types.SplitKey,
        "count": types.IntegerInput,
        "size": types.FloatInput,
        "colour": types.CategoricalInput,
        "note": types.StringInput,
        "y": types.IntegerLabel,
    }
    result = TABLE.tensorflow.to_tfr(tmp_path, schema=input_schema.Schema(kinds), num_shards=3)
    assert result["tfrecord_dir"].endswith("-to-tfr")
    assert [(row["row"], row["reason"]) for row in discarded(result)] == [(5, "y: null")]
    names = sorted(file.name for file in Path(result["tfrecord_dir"]).glob("t*.gz"))
    assert names == [f"{split}-0000{index}-of-00003.tfrecord.gz" for split in ("test", "train") for index in range(3)]
    rows = pd.DataFrame(rows_of(tfrecorder.load(result["tfrecord_dir"]))).sort_values(["count", "part"])
    np.testing.assert_allclose(rows["count"], (np.array([0, 10, 20, 20, 30]) - 20) / np.std([10, 20, 30]), atol=1e-6)
    assert rows[["size", "colour", "y"]].to_numpy().tolist() == [
        [4, -1, 0],
        [-1, 0, 1],
        [0, -1, 1],
        [0, 1, 1],
        [1, 0, 0],
    ]
    assert rows["note"].tolist() == [b"", b"a, b", b"x", b' "c"\n', b""]


def test_create_tfrecords_writes_the_old_values_without_scale(tmp_path):
    kinds = {
        "part": schema.split_key,
        "n": schema.IntegerInputType,
        "x": schema.FloatInputType,
        "c": schema.CategoricalInputType,
    }
    (tmp_path / "rows.csv").write_text('007,1.5,TRAIN, 3\n"a,b",NA,TRAIN,4\n')
    arguments = (str(tmp_path / "rows.csv"), str(tmp_path), kinds, None, ["c", "x", "part", "n"])
    folder = tfrecorder.create_tfrecords(*arguments, compression=None, scale=False)["tfrecord_dir"]
    assert folder.endswith("-create-tfrecords")
    assert [file.name for file in Path(folder).glob("*.tfrecord*")] == ["train-00000-of-00001.tfrecord"]
    rows = sorted((row["n"], str(row["x"]), row["c"]) for row in rows_of(tfrecorder.load(folder)))
    assert rows == [(3, "1.5", b"007"), (4, "nan", b"a,b")]


def test_convert_and_load_reads_a_csv_without_a_header(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text(f"TRAIN,{os.path.relpath(photos)}/TRAIN/cat/a.jpg,NA\nTEST,lost.jpg,cat\n")
    [row] = rows_of(tfrecorder.convert_and_load("rows.csv", schema=schema.image_csv_schema, header=None))
    assert (row["split"], row["image_name"], row["label"]) == (b"TRAIN", b"a.jpg", 0)
    assert len(os.listdir("tfrecords")) == 1


@pytest.mark.parametrize("command", ["convert", "create-tfrecords"])
def test_the_command_converts(command, tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("7,TRAIN\n8,other\n")
    kinds = '{"part": "SplitKey", "y": "IntegerLabel"}'
    flags = [
        f"--input_data={tmp_path}/rows.csv",
        "--names=[y,part]",
        "--job-label",
        "1",
        "--num_shards=2",
        "--compression=None",
    ]
    main([command, str(tmp_path), kinds, *flags, "None"])
    out, err = capsys.readouterr()
    printed = dict(line.split(": ", 1) for line in out.splitlines())
    assert "Discarded 1 row." in err
    assert Path(printed["tfrecord_dir"], "train-00001-of-00002.tfrecord").exists()
    assert rows_of(tfrecorder.load(printed["tfrecord_dir"])) == [{"part": b"TRAIN", "y": 7}]
    with pytest.raises(SystemExit, match="2"):
        main([command, f"{tmp_path}/rows.csv", str(tmp_path)])
    assert "has no column 'split'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        (lambda frame: frame.drop(columns="label"), {}, "no column 'label'"),
        (lambda frame: frame.assign(split="TEST"), {}, "No row has TRAIN"),
        (None, {}, r"Every TRAIN row was discarded, such as row 1: image: the file is missing \(lost.jpg\)"),
        (None, {"runner": "SparkRunner"}, "Give DirectRunner or DataflowRunner"),
        (None, {"runner": "DataflowRunner"}, "needs `project` and `region`"),
        (None, {"runner": "DataflowRunner", "project": "p", "region": "r"}, "cannot reach"),
        (None, {"schema_map": {"label": schema.string_label, "image_uri": schema.image_uri}}, "exactly one SplitKey"),
        (None, {"compression": "zip"}, "Give 'gzip' or None"),
    ],
)
def test_a_bad_call_raises_attribute_error_and_leaves_nothing(change, keywords, message, tmp_path):
    frame = pd.DataFrame({"split": ["TRAIN"], "image_uri": ["lost.jpg"], "label": ["cat"]})
    with pytest.raises(AttributeError, match=message):
        (change(frame) if change else frame).tensorflow.to_tfr(tmp_path, **keywords)
    assert os.listdir(tmp_path) == []


def test_a_folder_of_another_layout_is_explained(photos, tmp_path):
    with pytest.raises(AttributeError, match=r"must hold <SPLIT>/<label>/<image>.* lie as cat/cmyk.jpg"):
        tfrecorder.convert(photos / "VALIDATION", tmp_path)


@needs_sample
def test_our_records_match_those_that_tfrecorder_wrote(tmp_path):
    frame = pd.read_csv(SAMPLE / "data.csv")
    frame["image_uri"] = frame["image_uri"].str.replace("tfrecorder/test_data", str(SAMPLE))
    folders = (frame.tensorflow.to_tfr(tmp_path)["tfrecord_dir"], SAMPLE / "sample_tfrecords")
    ours, theirs = (sorted(rows_of(tfrecorder.load(f)), key=lambda row: row["image_name"]) for f in folders)
    assert len(ours) == 6
    for one, other in zip(ours, theirs, strict=True):
        assert one | {"image": None} == other | {"image": None}
        assert distance(pixels_of(one), pixels_of(other)) < 1
    assert len({Path(folder, "transformed_metadata/schema.pbtxt").read_text() for folder in folders}) == 1


@pytest.mark.system
def test_dataflow_gets_its_options_and_everything_may_be_in_a_bucket(gcs_folder, monkeypatch):
    """Dataflow itself cannot be reached, so its pipelines run in this process."""
    from shardline.workers import beam_runner, cluster

    asked = list[Runner]()
    monkeypatch.setattr(cluster, "make_pipeline", lambda it, _: asked.append(it) or beam_runner.local_pipeline())
    filesystem(gcs_folder).pipe({f"{gcs_folder}/photos/{name}": data for name, data in IMAGES.items()})
    running = ("DataflowRunner", "shop", "europe-west1", "tfrecorder-2.0-py3-none-any.whl", {"max_num_workers": 4})
    with pytest.warns(UserWarning, match="is not used"):
        result = tfrecorder.convert(
            f"{gcs_folder}/photos", f"{gcs_folder}/out", schema.image_csv_schema, "infer", None, *running
        )
    folder = result["tfrecord_dir"]
    assert list(result) == ["job_id", "dataflow_url", "tfrecord_dir"]
    assert [it.kind for it in asked] == ["dataflow"] * 3  # loading images, analyzing, and converting
    assert asked[0].option("job_name").startswith(f"{result['job_id']}-")
    assert beam_runner._flags(asked[0])[0] == [
        *("--project=shop", "--region=europe-west1", f"--job_name={asked[0].option('job_name')}"),
        *(f"--temp_location={folder}/work/beam", "--max_num_workers=4"),
    ]
    assert not filesystem(folder).find(f"{folder}/work")
    assert len(rows_of(tfrecorder.load(folder))) == len(IMAGES)
    dump = tfrecorder.inspect(folder, "TEST", 1, f"{gcs_folder}/dump")
    assert sorted(name.rpartition("/")[2] for name in filesystem(dump).find(dump)) == ["data.csv", "gray.jpg"]
