import os
import time

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardline.errors import UsageError
from shardline.ingest.extract import fragments
from tests.helpers.project import DAILY, REPOSITORY


def csv_source(**keys):
    return {"kind": "csv"} | keys


@pytest.mark.parametrize("path", ["drops/Q1 [old]/*.csv", "drops/Q1 [old]", "drops/**/*.csv", "./drops/"])
def test_paths_may_hold_spaces_brackets_and_capitals(project, path):
    project.drop("Q1 [old]/Sales (1).CSV", "x", "1")
    for skipped in (".hidden.csv", "~$open.csv", "b.csv.part", "notes.pdf"):
        project.drop(f"Q1 [old]/{skipped}", "x", "2")
    report = project.declare({"x": "int"}, source=csv_source(path=path)).ingest()
    assert report["ingest"]["drops"] == ["drops/Q1 [old]/Sales (1).CSV"]


def test_each_entry_of_files_has_its_own_options_and_split(project):
    project.drop("deep/er/train.csv", "1,NA")
    project.drop("test.csv", "|1x3 Cross validator", "2;1,5")
    files = [{"path": "drops/**/tr*.csv"}, {"path": "drops/test.csv", "split": "test", "skip_rows": 1, "decimal": ","}]
    source = csv_source(files=[*files, {"path": "typo.csv"}], names=["id", "x"], null_values=["NA"])
    assert project.declare({"id": "int", "x": "float"}, source=source).ingest()["notes"] == [
        "No file matches typo.csv."
    ]
    assert project.staged("id", "x", "split") == [(1, None, "train"), (2, 1.5, "test")]


def test_half_a_file_counts_once_when_it_is_whole(project):
    project.declare({"id": "int", "x": "string"}).drop("a.csv", "id,x", "1,")
    project.ingest()
    project.drop("a.csv", "id,x", "1,", "2,b")
    project.ingest()
    assert project.staged("id", "x") == [(1, None), (2, "b")]


@pytest.mark.parametrize("wait", [{"settle": 60}, {"marker": "{stem}.ok"}])
def test_half_a_file_is_never_read_with_settle_or_marker(project, wait):
    file = project.declare({"x": "int"}, source=csv_source(path="drops/*", **wait)).drop("a.csv", "x", "1")
    assert "left for the next run" in project.ingest()["notes"][0]
    assert project.states() == {}
    os.utime(file, (time.time() - 100,) * 2)
    if "marker" in wait:
        project.drop("a.ok", b"")
    assert project.ingest()["ingest"]["drops"] == ["drops/a.csv"]


def test_a_header_alone_is_stated(project):
    project.declare({"x": "int"}).drop("a.csv", b"x")
    assert project.ingest()["notes"] == ["drops/a.csv has no rows."]


@pytest.mark.parametrize("partition", [DAILY, None])
def test_a_column_of_ambiguous_dates_asks_for_format(project, partition):
    project.declare({"at": "date"}, partition=partition).drop("a.csv", "at", "03/04/2024", "05/04/2024")
    [problem] = project.ingest()["problems"]
    assert "row 2" in problem
    assert "`format`" in problem
    assert project.staged() == []
    project.declare({"at": {"type": "date", "format": "%d/%m/%Y"}}).ingest()
    assert [str(day) for day in project.staged("at")] == ["2024-04-03", "2024-04-05"]


def test_limits_refuse_the_drop(project, monkeypatch):
    monkeypatch.setattr(fragments, "MAX_PARTITIONS", 2)
    monkeypatch.setattr(fragments, "MAX_CELL_BYTES", 50)
    project.declare({"at": "date", "x": "string"}, partition=DAILY)
    project.drop("a.csv", "at,x", "2024-01-01,", "2024-01-02,", "2024-01-03,")
    project.drop("b.csv", "at,x", "2024-01-01," + "x" * 51)
    spread, large = project.ingest()["problems"]
    assert "over 2 partitions" in spread
    assert "row 2: x: the cell is larger than the limit" in large


def test_parquet_files_are_read_or_refused_by_name(project):
    project.declare({"id": "int", "tag": "string", "xs": "list[float]"}, source={"kind": "parquet", "path": "drops"})
    folder = project.drop("cut.parquet", b"PAR1").parent
    table = pa.table({"ID": [2**53 + 1, 2], "tag": pa.array(["a", ""]).dictionary_encode(), "xs": [[1], []]})
    pq.write_table(table, folder / "good.parquet")
    pq.write_table(table.set_column(1, "tag", pa.array([{"a": 1}] * 2)), folder / "nested.parquet")
    cut, nested = project.ingest()["problems"]
    assert "cut.parquet was refused: it cannot be read as Parquet" in cut
    assert "'tag' has type struct" in nested
    assert project.staged("id", "tag", "xs") == [(2, None, []), (2**53 + 1, "a", [1.0])]


def test_the_example_plugin_is_found_by_its_entry_point(project, monkeypatch):
    installed = project.folder / "site/shardline_jsonl-1.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Name: shardline-jsonl\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[shardline.sources]\nevents = jsonl_source:JsonLines\n")
    monkeypatch.syspath_prepend(installed.parent)
    monkeypatch.syspath_prepend(REPOSITORY / "examples")
    project.drop("a.jsonl", '{"id": 1, "body": {"id": 7, "tags": ["a"]}}', '{"id": 2, "body": {"id": 8}}')
    project.declare({"id": "int"}, source={"kind": "events", "path": "drops"}).ingest()
    assert project.staged("id") == [1, 2]
    project.declare({"id": "int", "tags": "list[string]"}, source={"kind": "events", "path": "drops", "under": "body"})
    project.ingest()
    assert project.staged("id", "tags") == [(7, ["a"]), (8, None)]
    with pytest.raises(UsageError, match=r"data.yaml:\d+: source.undr: unknown key. Did you mean 'under'"):
        project.declare(source={"kind": "events", "path": "drops", "undr": "body"}).ingest()


@pytest.mark.system
@pytest.mark.parametrize("bucket", ["s3_folder", "gcs_folder"])
def test_drops_in_a_bucket(project, request, monkeypatch, bucket):
    folder = request.getfixturevalue(bucket)
    client = fsspec.filesystem(folder[:2], use_listings_cache=False)
    project.declare({"x": "int"}, source=csv_source(path=f"{folder}/in/*.csv", marker="{name}.ok"))
    with pytest.raises(UsageError, match=f"no file matches {folder}"):
        project.ingest()
    for name, text in {"a [1].csv": "x\n1", "b.csv": "x\n2", "_c.csv": "x\n3", "deep/d.csv": "x\n4"}.items():
        client.pipe_file(f"{folder}/in/{name}", text.encode())
    client.pipe_file(f"{folder}/in/a [1].csv.ok", b"ok")
    assert project.ingest()["ingest"]["drops"] == [f"{folder}/in/a [1].csv"]
    client.pipe_file(f"{folder}/in/a [1].csv", b"x\n5")
    for name in ("a [1]", "b"):
        client.pipe_file(f"{folder}/in/{name}.csv.ok", b"ok")
    project.ingest()
    assert project.staged("x") == [2, 5]

    with monkeypatch.context() as patch:
        listings, find = [], client.find
        patch.setattr(client, "find", lambda *a, **k: listings.append(a) or find(*a, **k))
        patch.setattr(client, "get_file", lambda *a: pytest.fail("an idle run downloads nothing"))
        assert project.ingest()["ingest"]["drops"] == []
        assert len(listings) == 1

    files = [{"path": f"{folder}/in/deep", "split": "test"}, {"path": f"{folder}/in/b.csv", "split": "validation"}]
    project.declare(source=csv_source(files=files)).ingest()
    project.forget("a [1].csv")
    assert project.staged("x", "split") == [(2, "validation"), (4, "test")]
