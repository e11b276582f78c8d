from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import shardline
from shardline import api
from shardline.dataset.dataset import Caller
from shardline.errors import UsageError
from shardline.spec import parse_spec

COLUMNS = {"id": "int", "x": "float", "tag": "string"}
ARRAYS = {"id": np.array([1, 2**53 + 1]), "x": np.array([0.5, np.nan], ">f4"), "tag": np.array(["a", ""])}
FRAME = pd.DataFrame({"id": ARRAYS["id"], "X": ["0.5", None], "tag": pd.Categorical(["a", None]), "other": object()})
PIXELS = {"id": "int", "pixels": {"type": "list[int]", "shape": [2, 3]}}


def ingest(project, columns, data, **keys):
    spec = parse_spec({"name": "data", "columns": columns} | keys, Path("spec"), data=data)
    return api.ingest(spec, Caller(project.location), api.Dates()).as_json()


@pytest.mark.parametrize(
    "data",
    [
        ARRAYS,
        FRAME,
        FRAME.set_index("id"),
        FRAME.assign(X=[0.5, " "]),
        pa.table({"id": [1, 2**53 + 1], "x": [0.5, None], "tag": ["a", ""]}),
    ],
)
def test_data_gives_the_same_rows_in_any_container(project, data):
    ingest(project, COLUMNS, data)
    assert project.staged(*COLUMNS) == [(1, 0.5, "a"), (2**53 + 1, None, None)]
    assert ingest(project, COLUMNS, None, source=data)["ingest"]["drops"] == []


def test_a_name_adds_a_drop_and_the_same_name_replaces_it(project):
    for name, value in (("monday", 1), ("tuesday", 2), ("monday", 3)):
        ingest(project, {"id": "int"}, {"id": [value]}, source={"kind": "memory", "name": name})
    assert project.staged("id") == [2, 3]


def test_arrays_keep_their_order_of_elements(project):
    pixels = np.asfortranarray(np.arange(12, dtype=np.uint8).reshape(2, 2, 3))
    ingest(project, PIXELS, {"id": np.arange(2), "pixels": pixels})
    assert project.staged("id", "pixels") == [(0, [0, 1, 2, 3, 4, 5]), (1, [6, 7, 8, 9, 10, 11])]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"id": np.arange(2), "pixels": np.zeros((2, 3, 2))}, r"`shape: \[3, 2\]`"),
        ({"id": np.arange(3), "pixels": np.zeros((2, 6))}, "id has 3, pixels has 2"),
        ({"id": np.arange(2)}, "no column 'pixels'"),
        ({"id": 1, "pixels": np.zeros((1, 6))}, "a single value"),
        ("data.csv", "Give a DataFrame"),
    ],
)
def test_data_of_the_wrong_form_is_refused(project, data, message):
    with pytest.raises(UsageError, match=message):
        ingest(project, PIXELS, data)


@pytest.mark.heavy
def test_run_takes_data_in_place_of_a_spec_files_source(project):
    data = {"id": np.arange(2), "pixels": np.arange(12).reshape(2, 2, 3)}
    report = shardline.run(project.declare(PIXELS).spec, source=data, root=project.root)
    assert report["rows"]["written"] == 2
    assert project.records(by="id")[1] == {"id": [1], "pixels": [6, 7, 8, 9, 10, 11]}
