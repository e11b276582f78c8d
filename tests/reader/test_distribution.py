"""`shardline-reader` with a newer TensorFlow than the writer's, and `shardline-numpy` with none, each alone."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from shardline.reader import open_release
from tests.helpers.project import REPOSITORY, Project
from tests.helpers.releases import EVERY_KIND, LAYOUTS, VALUES, ids_of, write_release

pytestmark = pytest.mark.system

UV = Path(sys.executable).with_name("uv")
JOB = """
import importlib.util, json, sys
sys.modules["isal"] = None  # as on a platform without it
import tensorflow as tf
from shardline.reader import open_release

assert tf.__version__.startswith("2.22")
assert not any(map(importlib.util.find_spec, ["apache_beam", "tensorflow_transform", "pyarrow", "shardline.catalog"]))
releases = [open_release(f"data@{version}") for version in (1, 2)]
raw = {"id": [0, 1, 2], "city": ["Zürich", None, "Bern"], "Größe (m)": [1.5, None, 4]}
batches = [*(next(iter(r.dataset("train", 3))) for r in releases), releases[1].transform(raw, columns=list(raw))]

import keras
notes, words = open_release("notes/store/data"), keras.Input((None,), dtype="int64", name="words")
notes.export(keras.Model({"words": words}, keras.layers.Identity(name="ids")(words)), "model", lists="padded")
served = tf.saved_model.load("model").signatures["serving_raw"](at=tf.constant(["2024-03-01"]), text=tf.constant(["É"]))
assert [notes.vocabulary("words")[number] for number in served["ids"][0]] == ["friday", "é"]
print(json.dumps([sorted(zip(*(batch[name].numpy().tolist() for name in raw))) for batch in batches]))
"""
NUMPY_JOB = """
import importlib.util, multiprocessing, pickle, sys
import shardline.reader
from shardline.errors import UsageError
from shardline.reader import InputMeter, open_release


def rows(batches):
    return [{name: [getattr(v, "tolist", lambda: v)() for v in column] for name, column in b.items()} for b in batches]


def refusal(call):
    try:
        call()
    except UsageError as error:
        return str(error)


if __name__ == "__main__":
    assert not any(map(importlib.util.find_spec, ["tensorflow", "google", "pyarrow"]))
    sources = [open_release(f"{name}@1").batches("train", 3, worker=(1, 2)) for name in ("examples", "packed")]
    meter, release = InputMeter(), open_release("data")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        spawned = pool.map(rows, sources)
    found = {"here": [rows(meter.watch(source)) for source in sources], "metered": meter.steps, "spawned": spawned}
    found["cities"] = release.vocabulary("city")
    calls = lambda: release.dataset("train", 1), lambda: release.transform({}), lambda: shardline.reader.image
    sys.stdout.buffer.write(pickle.dumps(found | {"refusals": list(map(refusal, calls))}))
"""


def run_alone(folder, job, *requirements):
    """What a program prints, in a new environment."""
    python = folder / "env/bin/python"
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, folder / "env"], check=True)
    subprocess.run([UV, "pip", "install", "-q", "--python", python, *requirements], check=True)
    (folder / "job.py").write_text(job)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.check_output([python, "job.py"], cwd=folder, env=environment)


@pytest.mark.parametrize("numpy", ["numpy==1.26.*", "numpy"])
def test_both_layouts_are_read_without_tensorflow_also_in_a_spawned_process(built, tmp_path, numpy):
    shutil.copytree(built.dataset, tmp_path / "data")
    for layout in LAYOUTS:
        write_release(tmp_path / layout, [12, 1, 7], layout, features=EVERY_KIND)
    requirement = f"shardline-numpy @ git+{REPOSITORY.as_uri()}#subdirectory=reader-numpy"
    found = pickle.loads(run_alone(tmp_path, NUMPY_JOB, requirement, numpy))
    orders = [ids_of(open_release(f"{tmp_path / name}@1").dataset("train", 3, worker=(1, 2))) for name in LAYOUTS]
    expected = [[{name: list(map(VALUES[name], ids)) for name in EVERY_KIND} for ids in order] for order in orders]
    assert found["here"] == found["spawned"] == expected
    assert found["metered"] == 4
    assert found["cities"] == open_release(built.dataset).vocabulary("city")
    assert [text.split(" needs TensorFlow")[0] for text in found["refusals"]] == ["`dataset`", "`transform`", "`image`"]


def test_a_copied_folder_opens_with_tensorflow_and_the_reader_alone(built, tmp_path):
    shutil.copytree(built.dataset, tmp_path / "data")
    words = {"type": "string", "tokenize": "words", "transform": "vocabulary", "expr": "dayname(\"at\") || ' ' || text"}
    notes = Project(tmp_path / "notes").declare({"at": "date", "text": "string", "words": words})
    notes.drop("a.csv", "at,text", "2024-03-08,é")
    notes.run()
    requirement = f"shardline-reader @ git+{REPOSITORY.as_uri()}#subdirectory=reader"
    found = json.loads(run_alone(tmp_path, JOB, requirement, "tensorflow==2.22.*"))
    stored = [[row[name][0] for name in ("id", "city", "Größe (m)")] for row in built.records(version=1, by="id")]
    assert found == [stored] * 3


def test_the_wheel_builds_from_its_own_sdist(tmp_path):
    subprocess.run([UV, "build", "-q", "-o", tmp_path, REPOSITORY / "reader"], check=True)
    [wheel] = tmp_path.glob("*.whl")
    names = {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("shardline/reader/")}
    assert names == {
        file.relative_to(REPOSITORY / "etl").as_posix() for file in REPOSITORY.glob("etl/shardline/reader/**/*.py")
    }
