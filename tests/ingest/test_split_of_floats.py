"""An id that is stored as a float is read in full, and rows that an earlier version has split stay in place."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardline.columns import schema
from shardline.dataset import split_columns, status
from shardline.sources.parquet import ParquetCopies


@pytest.mark.heavy
@pytest.mark.parametrize(("kind", "hashed"), [("float64", ["user"]), ("float32", "all")])
def test_no_row_changes_its_split_with_its_text(project, monkeypatch, kind, hashed):
    users = pa.array([*(float(2**34 + n * 2**12) for n in range(60)), 7.0, 1.5], kind)
    pq.write_table(pa.table({"user": users, "n": range(len(users))}), project.drop("a.parquet", b""))
    split = {"hash": hashed, "weights": {"train": 1, "test": 1}}
    project.declare({"user": "string", "n": "int"}, source={"kind": "parquet", "path": "drops"}, split=split)
    with monkeypatch.context() as earlier:
        earlier.setattr(schema, "_numbers_as_text", lambda values: values.cast(pa.string()))
        earlier.setattr(ParquetCopies, "_own_rules", [])
        for module in (split_columns, status):
            earlier.setattr(module, "hashed_floats", lambda spec, dataset: None)
        project.run()
    before = project.staged("n", "split")
    assert "e+10" in project.staged("n", "user")[0][1]

    project.run()
    assert (project.staged("n", "split"), project.staged("n", "user")[0][1]) == (before, str(2**34))


@pytest.mark.heavy
def test_a_new_dataset_splits_an_id_alike_in_every_file_and_type(project):
    users, staged = [2**34 + n for n in range(40)], []
    split = {"hash": ["user"], "weights": {"train": 1, "test": 1}}
    project.declare({"user": "string", "n": "int"}, source={"kind": "parquet", "path": "drops"}, split=split)
    for n, kind in enumerate(["float64", "int64"]):
        pq.write_table(pa.table({"user": pa.array(users, kind), "n": [n] * 40}), project.drop(f"{n}.parquet", b""))
        project.run()
        staged.append(project.staged("user", "split"))
    assert staged[1] == sorted(staged[0] * 2)
