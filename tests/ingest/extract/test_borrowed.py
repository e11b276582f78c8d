"""Fragments that leave their floats in a Parquet copy give the rows of fragments that hold them."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardline.columns.borrowed import Borrowed
from tests.helpers.project import DAILY, Project
from tests.ingest.test_large_work import divided

ROWS = 300
COLUMNS = {
    "id": "int",
    "at": {"type": "timestamp", "role": "ignore"},
    "size": "float",
    "exact": "double",
    "vector": {"type": "list[float]", "shape": [4]},
    "ragged": "list[float]",
}


def deliver(project, **changed):
    random = np.random.default_rng(0)
    table = {
        "ID": range(ROWS),
        "at": ["2024-01-01T12:00"] * ROWS,
        "Size": pa.array([math.nan, -0.0, None, *random.random(ROWS - 3)], pa.float32()),
        "exact": random.random(ROWS),
        "vector": pa.FixedSizeListArray.from_arrays(random.random(4 * ROWS, np.float32), 4),
        "ragged": [None, [], [None, 1.5], *(random.random(n % 9).tolist() for n in range(ROWS - 3))],
    }
    (project.folder / "drops").mkdir()
    pq.write_table(pa.table(table | changed), project.folder / "drops/a.parquet", row_group_size=70)
    return project.declare(COLUMNS, source={"kind": "parquet", "path": "drops"}, partition=DAILY, runner={"threads": 2})


def borrows(project):
    files = list(project.dataset.glob("fragments/**/*.arrow"))
    return files and all(Borrowed.of(pa.ipc.open_file(file).schema) for file in files)


@pytest.fixture
def plain_and_bulky(tmp_path, monkeypatch):
    def build(**changed):
        (plain := deliver(Project(tmp_path / "plain"), **changed)).ingest()
        monkeypatch.setattr("shardline.sources.parquet._BULKY_BYTES", 0)
        monkeypatch.setattr("shardline.columns.borrowed._VALUES_AT_ONCE", 300)
        return plain, deliver(Project(tmp_path / "bulky"), **changed)

    return build


@pytest.mark.parametrize("in_pieces", [False, True])
def test_borrowed_floats_are_staged_as_held_ones(plain_and_bulky, in_pieces):
    plain, bulky = plain_and_bulky()
    if in_pieces:
        with divided():
            bulky.ingest()
    else:
        bulky.ingest()
    assert (borrows(bulky), borrows(plain)) == (True, False)
    assert len(plain.staged()) == ROWS
    assert bulky.staged() == plain.staged()


@pytest.mark.parametrize(
    "changed",
    [
        {"exact": [*range(ROWS - 1), math.inf]},
        {"at": ["2024-01-01T12:00"] * (ROWS - 20) + ["2024-01-02T12:00"] * 20},
        {"at": ["2024-01-01T12:00"] * (ROWS - 1) + [None]},
    ],
    ids=["a bad value", "two partitions", "no time"],
)
def test_other_rows_keep_their_own_floats(plain_and_bulky, changed):
    plain, bulky = plain_and_bulky(**changed)
    bulky.ingest()
    assert not borrows(bulky)
    assert (bulky.staged(), bulky.quarantined()) == (plain.staged(), plain.quarantined())


@pytest.mark.heavy
def test_they_outlast_gc_and_an_erasure(plain_and_bulky):
    projects = plain_and_bulky()
    for project in projects:
        project.run()
        (project.folder / "drops/a.parquet").unlink()
        project.gc()
        project.declare(where="id > 9").run(allow_shrink=True)
    assert borrows(projects[1])
    for project in projects:
        assert project.erase("123", column="id", purge=True)["purged"]
    assert projects[1].staged("id") == [n for n in range(10, ROWS) if n != 123]
    assert projects[1].staged() == projects[0].staged()


@pytest.mark.parametrize("summed", ["id", "exact"])
def test_the_datasets_own_lookup_reads_them(plain_and_bulky, summed):
    times = [f"2024-01-01T{n // 60:02d}:{n % 60:02d}" for n in range(ROWS)]
    plain, bulky = plain_and_bulky(at=times, exact=[float(n) for n in range(ROWS)])
    total = {"type": "float", "lookup": "past", "aggregate": "sum", "over": "2m", "from": summed}
    for project in (plain, bulky):
        project.declare(COLUMNS | {"total": total}, lookups={"past": {"source": "self", "as_of": {"column": "at"}}})
        project.ingest()
    assert borrows(bulky)
    assert bulky.staged("id", "total") == [(n, max(2 * n - 3, 0)) for n in range(ROWS)] == plain.staged("id", "total")
