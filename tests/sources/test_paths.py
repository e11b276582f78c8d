"""Folders that give values, folders that are mirrored, and folders that are not plain files."""

import shutil
from datetime import date

import fsspec
import pytest

from shardline import api
from shardline.dataset.dataset import open_dataset
from shardline.errors import UsageError
from shardline.ingest.extract.sync import TableSync
from shardline.sources import Files
from tests.helpers.project import AT_AND_ID, DAILY, expectation
from tests.helpers.record_files import record_file
from tests.helpers.tables import json_lines, write_parquet, write_workbook

FOLDERS = ["day=2024-01-01/shop=007", "day=2024-01-02/shop=007", "day=2024-01-02/shop=2A"]
SOLD = [{"sold": 1}, {"sold": 2}]
WRITERS = {
    "parquet": lambda project, folder: write_parquet(project.folder / f"drops/{folder}/part-0.parquet", sold=[1, 2]),
    "csv": lambda project, folder: project.drop(f"{folder}/part-0.csv", "sold", "1", "2"),
    "jsonl": lambda project, folder: project.drop(f"{folder}/part-0.json", json_lines(SOLD)),
    "excel": lambda project, folder: write_workbook(project.folder / f"drops/{folder}/a.xlsx", [["sold"], [1], [2]]),
    "tfrecord": lambda project, folder: project.drop(f"{folder}/part-0", record_file("tfrecord", SOLD)),
    "ofrecord": lambda project, folder: project.drop(f"{folder}/part-0", record_file("ofrecord", SOLD)),
}
OPTIONAL = {"type": "string", "optional": True}
PARQUET = {"kind": "parquet", "path": "drops"}
MIRROR = {"kind": "csv", "path": "drops", "mirror": True}


@pytest.mark.parametrize("kind", WRITERS)
def test_folders_give_columns_and_equal_files_in_two_of_them_both_count(project, kind):
    for folder in FOLDERS:
        WRITERS[kind](project, folder)
    project.declare({"sold": "int", "shop": "string"}, source={"kind": kind, "path": "drops"}).ingest()
    assert project.staged("shop") == ["007"] * 4 + ["2A"] * 2
    shutil.rmtree(project.folder / "drops")  # so the stored copies serve
    project.declare({"sold": "int", "day": "date"}, partition={"column": "day", "grain": "day"}).ingest()
    assert project.states()["2024-01-01"].good.rows.written == 2
    assert project.states()["2024-01-02"].good.rows.written == 4


@pytest.mark.parametrize("kind", WRITERS)
def test_each_kind_serves_as_a_mirrored_lookup_in_a_bucket(project, s3_folder, kind):
    file, client = WRITERS[kind](project, "x"), fsspec.filesystem("s3", use_listings_cache=False)
    client.put_file(str(file), f"{s3_folder}/shop=007/{file.name}")
    project.drop("a.csv", "sold", "1", "3")
    lookup = {"source": {"kind": kind, "path": s3_folder, "mirror": True}, "match": ["sold"]}
    project.declare({"sold": "int", "shop": {"type": "string", "lookup": "shops"}}, lookups={"shops": lookup}).ingest()
    assert project.staged("sold", "shop") == [(1, "007"), (3, None)]
    client.mv(f"{s3_folder}/shop=007/{file.name}", f"{s3_folder}/shop=2A/{file.name}")
    assert project.ingest()["problems"] == []
    assert project.staged("sold", "shop") == [(1, "2A"), (3, None)]


def test_folder_values_are_unescaped_and_a_files_own_column_wins(project):
    project.drop("Shop Name=a%2Fb%3D/day=2024-01-01/a.csv", "id", "1")
    project.drop("Shop Name=__HIVE_DEFAULT_PARTITION__/day=2024-01-01/a.csv", "id,day", "2,2024-05-05")
    project.declare({"id": "int", "shop_name": "string", "day": "date"}, source={"kind": "csv", "path": "drops"})
    project.ingest()
    assert project.staged("id", "shop_name", "day") == [(1, "a/b=", date(2024, 1, 1)), (2, None, date(2024, 5, 5))]


@pytest.mark.parametrize(("shop", "staged", "value"), [({}, [], None), ({"shop": OPTIONAL}, ["all"], "007")])
def test_a_store_from_before_folders_gave_values_changes_only_where_it_lacked_them(
    project, monkeypatch, shop, staged, value
):
    project.drop(f"{FOLDERS[0]}/a.csv", "day", "2024-01-01")
    with monkeypatch.context() as earlier:
        earlier.setattr(Files, "path_cells", lambda self, name: {})
        project.declare({"day": "date"} | shop, source={"kind": "csv", "path": "drops"}).ingest()
    assert project.ingest()["ingest"]["staged"] == staged
    assert project.staged()[0].get("shop") == value


def test_a_copy_outside_the_folders_and_a_move_between_unread_ones_count_once(project):
    file = project.drop("status=new/a.csv", "id", "1")
    project.drop("backup/a.csv", "id", "1")
    project.declare({"id": "int"}, source={"kind": "csv", "path": "drops"}).ingest()
    file.parent.rename(project.folder / "drops/status=done")
    project.ingest()
    assert project.staged("id") == [1]


def test_forgetting_a_file_spares_its_equal_with_other_values(project):
    for folder in FOLDERS[1:]:
        WRITERS["parquet"](project, folder)
    project.declare({"sold": "int", "shop": "string"}, source=PARQUET).ingest()
    project.forget("shop=007/part-0.parquet")
    for folder in ("bad/shop=007", "shop=3B"):
        WRITERS["parquet"](project, folder)
    project.ingest()
    assert project.staged("shop") == ["2A", "2A", "3B", "3B"]


@pytest.mark.parametrize(
    ("mark", "data", "words"),
    [
        ("_delta_log/0.json", "day=1", "a Delta table.*`kind: delta`"),
        (".hoodie/hoodie.properties", "2024/01", "a Hudi table"),
        ("metadata/v1.metadata.json", "data/day=1", "an Iceberg table"),
    ],
)
def test_parquet_refuses_the_folder_of_a_table_with_a_log(project, mark, data, words):
    write_parquet(project.folder / f"drops/t/{data}/a.parquet", id=[1])
    project.drop(f"t/{mark}", "{}")
    for path in ("drops", "drops/t", f"drops/t/{data}/*.parquet"):
        with pytest.raises(UsageError, match=f"drops/t is the folder of {words}"):
            project.declare({"id": "int"}, source={"kind": "parquet", "path": path}).ingest()
    project.declare(source={"kind": "parquet", "path": f"drops/t/{data}/a.parquet"}).ingest()
    assert project.staged("id") == [1]


def overwrite(project, job, *parts, done=True):
    """As Spark writes a folder in its mode `overwrite`."""
    shutil.rmtree(project.folder / "drops", ignore_errors=True)
    for number, ids in enumerate(parts):
        write_parquet(project.folder / f"drops/part-{number:05d}-{job}.snappy.parquet", id=ids)
    if done:
        project.drop("_SUCCESS", b"")


def test_an_overwritten_folder_is_blocked_until_it_is_mirrored(project):
    overwrite(project, "aaa", [1, 2])
    project.declare({"id": "int"}, source=PARQUET | {"marker": "_SUCCESS"}).ingest()
    overwrite(project, "bbb", done=False)
    project.ingest()
    overwrite(project, "bbb", *([n] for n in range(2, 8)))
    [problem] = project.ingest()["problems"]
    assert ("`mirror: true`" in problem, project.staged("id")) == (True, [1, 2])
    project.declare(source=PARQUET | {"marker": "_SUCCESS", "mirror": True}).ingest()
    assert project.staged("id") == [2, 3, 4, 5, 6, 7]
    overwrite(project, "ccc", [7, 8, 9], done=False)
    result = project.ingest()
    assert (result["problems"], project.staged("id")) == ([], [2, 3, 4, 5, 6, 7])
    assert "All rows stay as they were until drops/part-00000-ccc" in " ".join(result["notes"])
    project.drop("_SUCCESS", b"")
    project.ingest()
    assert project.staged("id") == [7, 8, 9]


@pytest.mark.heavy
def test_an_empty_part_file_does_not_fail_the_suites_row_count(project):
    project.day(1, 0, "part-00000-aaa.csv")
    project.day(1, 1, "part-00001-aaa.csv")
    project.declare(AT_AND_ID, partition=DAILY).expect(expectation("table_row_count_to_be_between", min_value=1))
    result = project.ingest()
    assert (result["refused"], result["notes"], project.staged("id")) == ([], [], [1000])


def test_a_mirror_loses_a_whole_day_only_with_leave_and_gets_it_back(project):
    files = [project.day(1), project.day(2), project.day(2, count=3, name="late.csv")]
    project.declare(AT_AND_ID, source=MIRROR, partition=DAILY).ingest()
    files[2].unlink()
    files[0].unlink()
    result = project.ingest()
    assert "2 files that had been read have gone, with 13 rows" in result["notes"][0]
    assert (result["partitions"]["blocked"], len(project.staged())) == (["2024-01-01"], 20)
    project.ingest(allow_shrink=True)
    project.gc()
    assert len(list(project.dataset.glob("sources/*"))) == 1
    (project.root / "catalog.sqlite").unlink()
    api.recover("data", project.location)
    assert (project.ingest()["problems"], len(project.staged())) == ([], 10)
    project.day(1)
    project.ingest()
    assert len(project.staged()) == 20


@pytest.mark.heavy
def test_gc_frees_what_a_mirror_lost_outside_the_window(project):
    first = project.day(1)
    project.declare(AT_AND_ID, source=MIRROR, partition=DAILY, window=1).run()
    project.day(2)
    first.unlink()
    assert project.run()["problems"] == []
    project.gc()
    assert (list(project.states()), len(list(project.dataset.glob("sources/*")))) == (["2024-01-02"], 1)


@pytest.mark.heavy
def test_gc_leaves_a_blocked_mirror_its_rows_though_no_release_names_their_staging(project):
    whole = project.drop("a.csv", "id", "1", "2", "3")
    project.declare({"id": "int"}, source=MIRROR).run()
    whole.unlink()
    project.drop("b.csv", "id", "1")
    most = project.drop("c.csv", "id", "2", "3")
    assert not project.run()["published"]
    most.unlink()
    assert project.ingest()["partitions"]["blocked"] == ["all"]
    project.gc()
    assert project.releasable("id") == [1, 2, 3]


@pytest.mark.parametrize("marked", ["drops", "drops/day=1"])
def test_a_mirror_waits_while_spark_writes_whose_marker_may_be_above_the_partitions(project, marked):
    for day in (1, 2, 3):
        project.drop(f"day={day}/part-00000.csv", "id", day)
    markers = [project.folder / f"{marked.replace('1', day)}/_SUCCESS" for day in "123"]
    for marker in markers:
        marker.touch()
    project.declare({"id": "int"}, source=MIRROR | {"marker": "_SUCCESS"}).ingest()
    shutil.rmtree(project.folder / "drops/day=3")
    project.ingest()
    assert project.staged("id") == [1, 2]
    shutil.rmtree(project.folder / marked)
    (project.folder / marked / "_temporary").mkdir(parents=True)
    assert "until the `marker` is back" in project.ingest()["notes"][0]
    assert project.staged("id") == [1, 2]


def test_the_working_folder_as_a_path_gives_only_its_tables(project):
    project.drop("a.csv", "id", "1")
    project.declare({"id": "int"}, source={"kind": "csv", "path": "."}).ingest()
    assert (project.ingest()["problems"], project.staged("id")) == ([], [1])
    with pytest.raises(UsageError, match="a file of the store itself"):
        project.declare(source={"kind": "parquet", "path": "."}).ingest()


def test_a_folders_number_has_a_point_whatever_the_files_have(project):
    project.drop("rate=1.125/a.csv", "id;x", "1;1.125")
    source = {"kind": "csv", "path": "drops", "decimal": ",", "thousands": "."}
    project.declare({"x": "int", "rate": "double"}, source=source).ingest()
    assert project.staged("x", "rate") == [(1125, 1.125)]


def test_no_run_sees_a_mirrors_new_file_beside_the_one_that_it_replaces(project, monkeypatch):
    old = project.drop("a.csv", "id", "1", "2")
    project.declare({"id": "int"}, source=MIRROR).ingest()
    old.unlink()
    project.drop("b.csv", "id", "2", "3")
    monkeypatch.setattr(TableSync, "finish", lambda self: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        project.ingest()
    with open_dataset("data", project.location, "read") as dataset:
        assert [(drop.name, drop.state) for drop in dataset.catalog.ledger()] == [("drops/a.csv", "active")]


def test_a_slow_run_does_not_bring_back_a_file_that_a_later_one_saw_replaced(project, monkeypatch):
    first = project.drop("a.csv", "id", "1", "2")
    accept = TableSync._accept

    def overtaken(self, *arguments):
        monkeypatch.undo()
        first.unlink()
        project.drop("b.csv", "id", "2", "3")
        project.ingest()
        accept(self, *arguments)

    monkeypatch.setattr(TableSync, "_accept", overtaken)
    project.declare({"id": "int"}, source=MIRROR).ingest()
    assert project.staged("id") == [2, 3]
