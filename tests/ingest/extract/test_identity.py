"""A drop is known by its content, however it is named or compressed."""

import bz2
import gzip
import shutil
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardline import api
from tests.helpers.project import AT_AND_ID, DAILY

FIRST = list(range(1000, 1010))
SECOND = list(range(2000, 2010))


@pytest.fixture
def folder(project):
    project.declare(AT_AND_ID, partition=DAILY, source={"kind": "csv", "path": "drops/**/*"})
    project.day(1, name="a.csv")
    project.day(2, name="b.csv")
    project.ingest()
    return project.folder / "drops"


def correct(file):
    file.write_text(file.read_text().replace(",10", ",70"))
    return list(range(7000, 7010))


def pack(file, suffix):
    packed = file.with_name(file.name + suffix)
    if suffix == ".zip":
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(file, file.name)
    else:
        packed.write_bytes({".gz": gzip, ".bz2": bz2}[suffix].compress(file.read_bytes()))
    file.unlink()


@pytest.mark.parametrize("copy", ["0 copy.csv", "z copy.csv"])
def test_a_deleted_copy_goes_with_the_correction_of_its_original(project, folder, copy):
    shutil.copy(folder / "a.csv", folder / copy)
    project.ingest()
    (folder / copy).unlink()
    project.ingest()
    corrected = correct(folder / "a.csv")
    assert project.ingest()["problems"] == []
    assert project.staged("id") == SECOND + corrected


def test_a_copy_that_outlives_a_correction_is_named(project, folder):
    shutil.copy(folder / "a.csv", folder / "copy.csv")
    project.ingest()
    corrected = correct(folder / "a.csv")
    [problem] = project.ingest()["problems"]
    assert "is blocked: drops/copy.csv has the rows that drops/a.csv had before it changed" in problem
    project.forget("copy.csv")
    assert project.staged("id") == SECOND + corrected


def test_a_file_that_each_night_repeats_the_newest_takes_no_rows_with_it(project, folder):
    shutil.copy(folder / "b.csv", folder / "latest.csv")
    project.ingest()
    (folder / "b.csv").unlink()
    shutil.copy(project.day(3, name="c.csv"), folder / "latest.csv")
    project.ingest()
    assert project.staged("id") == FIRST + SECOND + list(range(3000, 3010))


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".zip"])
def test_compressing_an_old_drop_changes_no_row(project, folder, suffix):
    pack(folder / "a.csv", suffix)
    result = project.ingest()
    assert result["notes"] == [f"drops/a.csv{suffix} has the same content as drops/a.csv, and counts once."]
    assert project.staged("id") == FIRST + SECOND


def test_a_folder_that_is_renamed_while_its_file_is_corrected_is_blocked(project, folder):
    (folder / "fixed").mkdir()
    correct((folder / "a.csv").rename(folder / "fixed/a.csv"))
    assert "drops/a.csv has gone and drops/fixed/a.csv has come" in project.ingest()["problems"][0]


def test_parquet_that_is_written_again_is_named_as_repeating_rows(project):
    project.declare({"id": "int"}, source={"kind": "parquet", "path": "*.parquet"})
    for codec in ("snappy", "zstd"):
        pq.write_table(pa.table({"id": FIRST}), project.folder / f"{codec}.parquet", compression=codec)
    [anomaly] = project.ingest()["anomalies"]
    assert anomaly["message"].startswith("all: 10 rows of zstd.parquet are in snappy.parquet too")


def test_rows_that_repeat_by_chance_are_not_named(project):
    project.declare({"x": "int"}).drop("a.csv", "x", *[1, 2, 3, 4] * 5)
    project.drop("b.csv", "x", 4, 3, 2, 1)
    assert project.ingest()["anomalies"] == []


def test_a_file_that_has_gone_is_named_once(project, folder):
    (folder / "a.csv").unlink()
    assert "has gone: drops/a.csv" in project.ingest()["notes"][0]
    assert project.ingest()["notes"] == []
    assert project.staged("id") == FIRST + SECOND


@pytest.mark.parametrize("upkeep", ["none", "gc", "gc and recover"])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_forgotten_file_stays_out_under_any_name(project, folder, upkeep, compressed):
    project.forget("a.csv")
    if "gc" in upkeep:
        project.gc()
    if "recover" in upkeep:
        api.recover("data", project.location)
    (folder / "bad").mkdir()
    moved = (folder / "a.csv").rename(folder / "bad/a.csv")
    if compressed:
        pack(moved, ".gz")
    for _ in range(2):
        [note] = project.ingest()["notes"]
        assert note.startswith("Passed over")
        assert "drops/bad/a.csv" in note
        assert project.staged("id") == SECOND
