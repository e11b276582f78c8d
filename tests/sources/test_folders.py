"""A file under a source's folder is read, or is a known side file, or is named as a problem."""

import os

import pytest

from shardline.errors import UsageError
from shardline.ingest.extract import reading
from tests.helpers.tables import write_parquet

CSV = {"kind": "csv", "path": "drops"}


def test_hives_files_and_partitions_are_read_as_spark_reads_them(project):
    read = ["day=1/part-00000.snappy.parquet", "day=2/20240103_010203_00007_abcde_5f1c0a52", "day=3/000000_0"]
    read += ["ext=.tmp/a.parquet", "ext=.bak/a.parquet", "_day=4/a.parquet", "#5.parquet"]
    hidden = [
        "_temporary/0/a.parquet",
        ".hive-staging_1/000000_0",
        "day=1/_committed_1",
        "day=1/.a.crc",
        "a.parquet.tmp",
    ]
    for number, name in enumerate(read + hidden):
        write_parquet(project.folder / "drops" / name, id=[number])
    result = project.declare({"id": "int"}, source={"kind": "parquet", "path": "drops"}).ingest()
    assert (project.staged("id"), result["problems"]) == (list(range(len(read))), [])


def test_side_files_and_the_files_of_lookups_pass_without_a_word(project):
    project.drop("a.csv", "id", "1")
    for name in ("README", "LICENSE.md", "a.csv.md5", "a.done", "photos/1.JPG", "schema.json", "MD5SUMS", "load.py"):
        project.drop(name, "words")
    project.drop("flag.xyz", b"")
    write_parquet(project.folder / "drops/names.parquet", id=[1], name=["one"])
    lookups = {"names": {"source": {"kind": "parquet", "path": "drops/names.parquet"}, "match": ["id"]}}
    result = project.declare(
        {"id": "int", "name": {"type": "string", "lookup": "names"}}, source=CSV, lookups=lookups
    ).ingest()
    assert (result["problems"], result["notes"], project.staged("name")) == ([], [], ["one"])


@pytest.mark.heavy
def test_any_other_file_is_a_problem_until_it_is_settled(project):
    project.drop("a.csv", "id", "1")
    assert project.declare({"id": "int"}, source=CSV).run()["published"]
    for name in ("b.xlsx", "c.xlsx", "d.csv.1"):
        project.drop(name, "id", "2")
    for result in (project.plan(), project.run(), project.run()):
        first, second = result["problems"]
        assert first.startswith("drops/b.xlsx was refused: it lies among the source's files, like 1 more of its kind")
        assert "drops/d.csv.1" in second
        assert second.endswith("make `path` a glob, such as drops/*.csv.")
    assert project.declare(source=CSV | {"path": "drops/*.csv"}).run()["problems"] == []


def test_a_folder_of_nothing_but_other_files_names_one(project):
    project.drop("a.data", "id", "1")
    with pytest.raises(UsageError, match=r"no file matches .*drops/a.data is there"):
        project.declare({"id": "int"}, source=CSV).ingest()


@pytest.mark.parametrize("path", ["drops", "drops/*.csv"])
def test_a_name_that_is_not_utf8_is_refused_and_the_others_are_read(project, path):
    project.drop("good.csv", "id", "1")
    project.drop(os.fsdecode(b"caf\xe9.csv"), "id", "2")
    result = project.declare({"id": "int"}, source=CSV | {"path": path}).ingest()
    assert result["problems"] == [r"drops/caf\xe9.csv was refused: its name is not UTF-8. Rename it."]
    assert project.staged("id") == [1]


def test_a_csv_that_is_read_in_pieces_gets_its_folders_values(project, monkeypatch):
    monkeypatch.setattr(reading, "PIECE_BYTES", 300)
    project.drop("shop=A/big.csv", "id", *map(str, range(500)))
    project.declare({"id": "int", "shop": "string"}, source=CSV, runner={"threads": 2})
    assert project.ingest()["problems"] == []
    assert project.staged("id", "shop") == [(n, "A") for n in range(500)]
