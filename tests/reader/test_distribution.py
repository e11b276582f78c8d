"""`shardline-reader`, in an environment with nothing else but a newer TensorFlow than the writer's."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.helpers.project import REPOSITORY, Project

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


def test_a_copied_folder_opens_with_tensorflow_and_the_reader_alone(built, tmp_path):
    shutil.copytree(built.dataset, tmp_path / "data")
    words = {"type": "string", "tokenize": "words", "transform": "vocabulary", "expr": "dayname(\"at\") || ' ' || text"}
    notes = Project(tmp_path / "notes").declare({"at": "date", "text": "string", "words": words})
    notes.drop("a.csv", "at,text", "2024-03-08,é")
    notes.run()
    python, requirement = (
        tmp_path / "env/bin/python",
        f"shardline-reader @ git+{REPOSITORY.as_uri()}#subdirectory=reader",
    )
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([UV, "pip", "install", "-q", "--python", python, requirement, "tensorflow==2.22.*"], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    found = json.loads(subprocess.check_output([python, "-c", JOB], cwd=tmp_path, env=environment))
    stored = [[row[name][0] for name in ("id", "city", "Größe (m)")] for row in built.records(version=1, by="id")]
    assert found == [stored] * 3


def test_the_wheel_builds_from_its_own_sdist(tmp_path):
    subprocess.run([UV, "build", "-q", "-o", tmp_path, REPOSITORY / "reader"], check=True)
    [wheel] = tmp_path.glob("*.whl")
    names = {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("shardline/reader/")}
    assert names == {
        file.relative_to(REPOSITORY / "etl").as_posix() for file in REPOSITORY.glob("etl/shardline/reader/**/*.py")
    }
