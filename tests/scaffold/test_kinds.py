"""init finds the kind of what it is given, and its draft reads that."""

import gzip
import json
from datetime import datetime, timedelta

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from PIL import Image

from shardline.errors import ShardlineError
from tests.helpers.project import SHARED_DATA
from tests.helpers.record_files import record_file
from tests.helpers.tables import json_lines, write_parquet, write_workbook

ROWS = [{"price": n * 7 % 13 + 0.5, "home": {"city": ["Oslo", "Bern"][n % 2]}} for n in range(60)]
COLUMNS = {"price": [row["price"] for row in ROWS], "home": [row["home"] for row in ROWS]}
FLAT = [["price", "home city"], *([row["price"], row["home"]["city"]] for row in ROWS)]


def as_delta(folder):
    write_deltalake(folder, pd.DataFrame([*ROWS, ROWS[0] | {"price": -1.0}]))
    DeltaTable(folder).delete("price < 0")


def as_records(kind, folder):
    rows = [{"price": price, "home/city": city.encode()} for price, city in FLAT[1:]]
    as_text(folder / "data-00000-of-00001", record_file(kind, rows))
    (folder / "dataset_info.json").write_text('{"name": "sales"}')


def as_text(file, data):
    file.parent.mkdir()
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("kind", "write"),
    [
        ("jsonl", lambda folder: as_text(folder / "a.json", json_lines(ROWS))),
        ("jsonl", lambda folder: as_text(folder / "000000_0", gzip.compress(json_lines(ROWS)))),
        ("parquet", lambda folder: write_parquet(folder / "000000_0", **COLUMNS)),
        ("excel", lambda folder: write_workbook(folder / "a.xlsx", Notes=[["Read me"]], Sales=[["May"], [], *FLAT])),
        ("delta", as_delta),
        ("tfrecord", lambda folder: as_records("tfrecord", folder)),
        ("ofrecord", lambda folder: as_records("ofrecord", folder)),
    ],
)
def test_each_kind_is_found_and_drafted(project, draft, kind, write):
    write(project.folder / "drops")
    report = draft()
    assert project.raw["source"]["kind"] == kind
    assert {name: keys["transform"] for name, keys in report["columns"].items()} == {
        "price": "zscore",
        "home_city": "vocabulary",
    }
    assert project.staged("price", "home_city") == sorted(map(tuple, FLAT[1:]))
    assert ("not 'Notes'" in report["said"]) == (kind == "excel")


def test_hive_folders_give_the_partition_and_keep_their_codes(project, draft):
    for day in range(4):
        for shop in ("007", "010"):
            date = datetime(2024, 1, 1) + timedelta(day)
            write_parquet(project.folder / f"drops/day={date:%F}/shop={shop}/part-0.parquet", sold=range(10))
    assert draft()["partition"]["column"] == "day"
    assert project.staged("shop") == ["007"] * 40 + ["010"] * 40


def test_the_working_folder_is_drafted_without_the_drafts_own_files(project, draft):
    (project.folder / "a.jsonl").write_bytes(json_lines(ROWS))
    draft(".")
    assert (project.raw["source"]["path"], project.ingest()["problems"]) == ("*.jsonl", [])


def test_what_json_lines_leave_out_is_said(project, drafted):
    rows = [{"x": n % 7, "items": [{"id": n}, n]} for n in range(60)]
    project.drop("a.jsonl", json_lines(rows) + b'{"x": \n')
    said = drafted()["said"]
    assert "left out items, for holding objects" in said
    assert "1 of 61 sampled rows cannot be read" in said


def test_a_damaged_record_is_counted(project, drafted):
    data = record_file("tfrecord", [{"x": n % 7} for n in range(60)])
    project.drop("a.tfrecord", data[:-1] + bytes([data[-1] ^ 1]))
    assert "1 of 60 sampled rows cannot be read" in drafted()["said"]


def test_the_unsampled_rows_of_a_delta_table_are_mentioned(project, drafted, monkeypatch):
    monkeypatch.setattr("shardline.sources.sample.MOST_ROWS", 20)
    monkeypatch.setattr("shardline.sources.parquet_batches._BATCH_ROWS", 20)
    as_delta(project.folder / "drops")
    assert "Sampled only the first rows of part-" in drafted()["said"]


def test_a_parquet_file_of_structs_alone_is_drafted_by_its_fields(project, draft):
    write_parquet(project.folder / "drops/a.parquet", home=COLUMNS["home"])
    assert draft()["columns"]["home_city"]["from"] == "home.city"


def test_a_json_array_and_the_files_of_a_delta_table_get_their_cause(project, drafted):
    project.drop("a.json", json.dumps(ROWS, indent=1))
    with pytest.raises(ShardlineError, match="begins with a JSON array"):
        drafted()
    as_delta(project.folder / "t")
    with pytest.raises(ShardlineError, match="t is the folder of a Delta table"):
        drafted("t/*.parquet")


@pytest.mark.parametrize("indent", [None, 1])
def test_coco_files_are_drafted_with_their_image_folders_and_splits(project, draft, indent):
    for number, split in enumerate(("train2017", "val2017")):
        (project.folder / "drops" / split).mkdir(parents=True)
        Image.new("RGB", (8, 4), (number * 99, 0, 0)).save(project.folder / f"drops/{split}/a.jpg")
        document = {
            "images": [{"id": 1, "file_name": "a.jpg"}],
            "annotations": [{"image_id": 1, "category_id": 1, "bbox": [2, 0, 4, 2]}],
            "categories": [{"id": 1, "name": "cat"}],
        }
        for task in ("instances", "captions"):
            project.drop(
                f"annotations/{task}_{split}.json", json.dumps(document | {"info": task + split}, indent=indent)
            )
    assert "captions_train2017.json" in draft("drops/annotations")["said"]
    assert project.staged("split", "boxes") == [(split, [0, 0.25, 0.5, 0.75]) for split in ("train", "validation")]


@pytest.mark.skipif(not (SHARED_DATA / "lake").is_dir(), reason="the tables that Spark wrote are not here")
@pytest.mark.parametrize(("name", "rows"), [("delta-0.8.0-partitioned", 7), ("delta-2.2.0-partitioned-types", 3)])
def test_sparks_own_tables_are_drafted_as_delta(project, draft, name, rows):
    draft(str(SHARED_DATA / "lake" / name))
    assert (project.raw["source"]["kind"], len(project.staged())) == ("delta", rows)
