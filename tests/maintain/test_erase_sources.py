"""Every kind of source loses her rows, and keeps the others with all their columns."""

import gzip
import io
import json
import shutil
import tempfile
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa
from deltalake import write_deltalake
from hypothesis import given
from hypothesis import strategies as st

from shardline import api
from shardline.dataset.dataset import Caller
from shardline.errors import UsageError
from shardline.reader import open_release
from shardline.sources import open_source
from shardline.sources.csv.copies import write_csv_without
from shardline.spec import load_spec
from tests.helpers.drawing import drawn, encoded, save, write_coco
from tests.helpers.project import DAILY, REPOSITORY, Project
from tests.helpers.record_files import record_file
from tests.helpers.tables import write_workbook
from tests.helpers.traces import ALICE, COLUMNS, HEADER, SECRETS, csv_lines, others, rows_of, traces
from tests.ingest.test_large_work import divided

pytestmark = pytest.mark.heavy

PLAIN = {"at": COLUMNS["at"], "user": "string", "email": "string", "n": "int"}
ROWS = [*rows_of(1, alice=2), *rows_of(2)]
LATER = [*rows_of(3, alice=1)[:-1], rows_of(3, alice=1)[-1] | {"n": "bad"}]


def text(rows):
    return "".join(f"{line}\r\n" for line in csv_lines(rows))


def parquet(rows):
    frame = pd.DataFrame(rows).astype({"user": "category", "n": str})
    return frame.to_parquet()


def zipped(rows):
    with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.csv", text(rows))
    return sink.getvalue()


def workbook(rows):
    sheets = {"rows": [HEADER, *(list(one.values()) for one in rows)], "people": [["who"], [ALICE]]}
    with tempfile.TemporaryDirectory() as folder:
        write_workbook(file := Path(folder, "a.xlsx"), **sheets)
        return file.read_bytes()


FORMATS = {
    "gzip": ("csv", lambda rows: gzip.compress(text(rows).encode("utf-16")), 8),
    "zip": ("csv", zipped, 8),
    "parquet": ("parquet", parquet, 7),
    "jsonl": ("jsonl", lambda rows: "\n".join(map(json.dumps, rows)).encode(), 7),
    "excel": ("excel", workbook, 8),
    "tfrecord": ("tfrecord", lambda rows: gzip.compress(record_file("tfrecord", rows)), 7),
    "ofrecord": ("ofrecord", lambda rows: record_file("ofrecord", rows), 7),
}


@pytest.mark.parametrize("form", FORMATS)
def test_files(project, form):
    kind, content, bad_row = FORMATS[form]
    project.declare(PLAIN, source={"kind": kind, "path": "drops/*"}, partition=DAILY, max_quarantined=0.3)
    first = project.drop("a", content(ROWS)).read_bytes()
    project.ingest()
    assert project.erase(ALICE, purge=True)["rows"]["filtered"] == 2
    assert traces(project.root) == []
    project.drop("b", content(LATER)), project.drop("copy", first)
    assert project.ingest()["ingest"]["rows"] == {
        "read": 7,
        "written": 5,
        "filtered": 1,
        "quarantined": 1,
        "duplicate": 0,
    }
    assert traces(project.root) == []
    shutil.rmtree(project.folder / "drops")
    result = project.declare(PLAIN | {"note": "string"}).ingest()
    assert (result["problems"], result["ingest"]["rows"]["filtered"]) == ([], 3)
    assert project.staged("n", "note") == others([*ROWS, *LATER[:-1]], "n", "note")
    project.erase("di")
    assert {found[:2] for found in project.quarantined()} == {("drops/b", bad_row)}


@given(
    st.lists(st.tuples(st.booleans(), st.text('ab",\r\n é', max_size=4)), min_size=1, max_size=12),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
def test_any_csv_keeps_the_other_rows_and_their_numbers(tmp_path_factory, rows, ending, irregular):

    project = Project(tmp_path_factory.getbasetemp() / "any").declare({"n": "int", "text": "string"})
    lines = ['{},"{}"'.format(n, cell.replace('"', '""')) for n, (_, cell) in enumerate(rows)]
    file = project.drop("a.csv", ending.join(["A title", "n,text", *lines, *['99,5" nail'] * irregular]).encode())
    source = open_source(load_spec(project.spec))
    before = [one for table in source.read("a", file) for one in table.to_pylist()]
    gone = [one["__row"] for one, (is_gone, _) in zip(before, rows, strict=False) if is_gone]
    write_csv_without(
        file, source.spec.source, source.spec.columns, pa.array(gone, "int64").to_numpy(), out := project.folder / "out"
    )
    after = [one for table in source.read("a", out) for one in table.to_pylist()]
    assert after == [one for one in before if one["__row"] not in gone]


@pytest.mark.system
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_large_drops_on_other_processes(project, kind):
    rows = [one for day in range(1, 29) for one in rows_of(day, alice=day % 2)]
    project.declare(PLAIN, source={"kind": kind, "path": "drops/*"}, runner={"threads": 2}, max_quarantined=0.1)

    def deliver(name, rows):
        rows = [*rows, rows[0] | {"n": "bad"}]
        frame = pd.DataFrame(rows).astype({"n": str})
        project.drop(name, text(rows).encode() if kind == "csv" else frame.to_parquet(row_group_size=20))

    with divided(processes=True):
        deliver("a", rows[:90])
        project.ingest()
        project.erase(ALICE, purge=True)
        deliver("b", rows[90:])
        counts = project.ingest()["ingest"]["rows"]
    assert list(project.dataset.glob("fragments/*/1.arrow"))
    assert (counts["read"], counts["filtered"], project.staged("n")) == (184, 14, others(rows, "n"))
    assert {found[1] - (kind == "csv") for found in project.quarantined()} == {91, 93}
    assert traces(project.root) == []


def test_a_parquet_file_keeps_its_types(project):
    times = [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (1, 2)]
    table = pa.table({"user": [ALICE, "bob"], "at": times, "inner": [{"at": at, "tags": ["a"]} for at in times]})
    pq.write_table(table, project.drop("a.parquet", b""), use_deprecated_int96_timestamps=True, store_schema=False)
    columns = {"user": "string", "at": "timestamp"}
    source = {"kind": "parquet", "path": "drops"}
    project.declare(columns, source=source, partition={"column": "at", "timezone": "Asia/Tokyo"}).ingest()
    project.erase(ALICE)
    more = {"inner": {"type": "timestamp", "from": "inner.at"}, "tags": {"type": "list[string]", "from": "inner.tags"}}
    project.declare(columns | more).ingest()
    assert project.staged("at", "inner", "tags") == [(times[1], times[1], ["a"])]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_warehouse(project, request, database):
    url = f"sqlite:///{project.folder}/house.db"
    url = url if database == "sqlite" else request.getfixturevalue("postgres").new_database()
    engine = sa.create_engine(url, poolclass=sa.NullPool)

    def add(rows):
        pd.DataFrame(rows).astype({"at": "datetime64[us]"}).to_sql("events", engine, if_exists="append", index=False)

    add(ROWS)
    source = {"kind": "sql", "url": url, "query": f"SELECT * FROM events WHERE n > 0 OR \"user\" = '{ALICE}'"}
    project.declare(COLUMNS, source=source, partition=DAILY | {"start": "2024-01-01", "end": "2024-01-05"}).run()
    project.declare(source={"kind": "sql", "url": url, "table": "events"}).run()
    project.declare(partition=project.raw["partition"] | {"grain": "week"}).run()
    assert project.erase(ALICE, purge=True)["erased"] == 2
    assert traces(project.root) == []
    add(rows_of(3, alice=1))
    assert project.run(start="2024-01-01", end="2024-01-05")["rows"]["filtered"] == 3
    with engine.begin() as connection:
        connection.execute(sa.text("DELETE FROM events"))
    project.declare(partition=project.raw["partition"] | {"grain": "day"}).run()
    assert project.column("n", by="n") == others([*ROWS, *rows_of(3, 1)], "n")
    assert traces(project.root) == []


def test_a_warehouses_history_of_its_own_table_is_named_until_it_has_her_column(project):
    source = {"kind": "sql", "url": f"sqlite:///{project.folder}/house.db", "table": "events"}
    engine = sa.create_engine(source["url"], poolclass=sa.NullPool)
    pd.DataFrame(ROWS).astype({"at": "datetime64[us]"}).to_sql("events", engine, index=False)
    columns = COLUMNS | {"before": {"type": "list[string]", "lookup": "past", "from": "email"}}
    history = {"column": "at", "within": "9d", "delay": "1s", "last": 9, "ties": "keep"}
    past = {"source": source, "match": ["city"], "as_of": history}
    days = DAILY | {"start": "2024-01-01", "end": "2024-01-05"}
    project.declare(columns, source=source, partition=days, lookups={"past": past}).run()
    result = project.erase(ALICE, purge=True)
    assert ("The lookup past has no value of user" in result["problems"][0], result["purged"]) == (True, False)
    assert traces(project.root)
    project.declare(columns | {"who": {"type": "list[string]", "lookup": "past", "from": "user", "role": "ignore"}})
    project.run()
    assert project.erase(ALICE, purge=True)["purged"]
    assert traces(project.root) == []


def test_a_dataframe(project):
    project.declare(PLAIN, source={"kind": "memory"}).run(source=pd.DataFrame(ROWS))
    project.erase(ALICE, purge=True)
    assert project.run(source=pd.DataFrame([*ROWS, *rows_of(3, 1)]))["rows"]["filtered"] == 3
    assert traces(project.root) == []


@pytest.mark.parametrize("kind", ["delta", "parquet"])
def test_files_that_are_named_after_her(project, kind):
    def add(rows):
        if kind == "delta":
            write_deltalake(project.folder / "drops", pa.Table.from_pylist(rows), partition_by="user", mode="append")
        else:
            pq.write_to_dataset(pa.Table.from_pylist(rows), project.folder / "drops", ["user"])

    add(ROWS)
    project.declare(PLAIN, source={"kind": kind, "path": "drops"}, partition=DAILY).run()
    assert project.erase(ALICE, purge=True)["problems"] == []
    assert traces(project.root) == []
    add(rows_of(3, alice=1))
    assert "Passed over 2 files named after an erased value." in project.run()["notes"]
    assert project.column("n", by="n") == others([*ROWS, *rows_of(3, 1)], "n")
    assert traces(project.root) == []


def test_a_plugins_format_keeps_the_declared_columns(project, monkeypatch):
    (installed := project.folder / "site/plugin-1.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[shardline.sources]\nlines = jsonl_source:JsonLines\n")
    monkeypatch.syspath_prepend(installed.parent)
    monkeypatch.syspath_prepend(REPOSITORY / "examples")
    project.drop("a.jsonl", *map(json.dumps, ROWS))
    project.declare(PLAIN, source={"kind": "lines", "path": "drops"}).ingest()
    project.erase(ALICE, "di", purge=True)
    assert traces(project.root) == []
    project.declare({"who": {"type": "string", "from": "user"}, "n": "float"}).ingest()
    assert project.staged("who") == [user for user in others(ROWS, "user") if user != "di"]
    assert (
        "has only the columns that were declared then"
        in project.declare(PLAIN | {"note": "string"}).ingest()["problems"][0]
    )


@pytest.mark.parametrize("kind", ["paths", "inline", "folder", "coco"])
def test_images(project, kind):
    users = ["bob", ALICE, "cy", "bob"]
    files = [encoded(drawn(n)) for n in range(len(users))]
    names = [f"{user}/{n}.jpg" for n, user in enumerate(users)]
    columns, keys = {"user": "string", "image": "image"}, {}
    for name, file in zip(names, files, strict=True):
        save(project.folder / "photos" / name, file)
    if kind == "paths":
        project.drop("a.csv", "at,user,image", *(f"2024-01-0{n + 1},{users[n]},photos/{names[n]}" for n in range(4)))
        columns, keys = columns | {"at": "date"}, {"partition": DAILY}
    elif kind == "inline":
        project.drop("a.parquet", pd.DataFrame({"user": users, "image": files}).to_parquet())
        keys = {"source": {"kind": "parquet", "path": "drops"}}
    elif kind == "folder":
        keys = {"source": {"kind": "images", "path": "photos", "pattern": "{user}/*"}}
    else:
        write_coco(project.folder / "photos/a.json", {name: {} for name in names}, [(names[1], 1, [1, 1, 4, 4], 0)])
        columns["user"] = {"type": "string", "expr": "split_part(image, '/', 1)"}
        keys = {"source": {"kind": "coco", "path": "photos/a.json"}}
    project.declare(columns, **keys).run()
    project.declare(**({"window": 1} if kind == "paths" else {})).run(allow_shrink=True)
    assert traces(project.root, [files[1]])
    with pytest.raises(UsageError, match="image_sha256 is measured from an image"):
        project.erase("a", column="image_sha256")
    assert project.erase(ALICE, purge=True)["problems"] == []
    assert traces(project.root, [*SECRETS, files[1]]) == []
    project.declare(window=None).run(refit=True)
    assert traces(project.root, [*SECRETS, files[1]]) == []
    assert sorted(one["image"][0] for one in project.records()) == sorted([files[0], *files[2:]])
    assert project.verify(deep=True)["ok"]


def with_lookups(project):
    people = ["id,name,friend", f"{ALICE},SECRET name,bob", "bob,Bob,cy", "cy,Cy,bob", "di,Di,cy", "ed,Ed,cy"]
    (project.folder / "people.csv").write_text("\n".join(people))
    (project.folder / "cities.csv").write_text("city,size\nOslo,1\nLima,2\n")
    own, history = project.raw["source"], {"column": "at", "within": "9d", "delay": "1s", "last": 9, "ties": "keep"}
    lookups = {
        "people": {"source": {"kind": "csv", "path": "people.csv"}, "match": {"user": "id"}, "embed": True},
        "cities": {"source": {"kind": "csv", "path": "cities.csv"}, "match": ["city"]},
        "local": {"source": own, "match": ["city"], "as_of": history},
    }
    looked_up = {
        "name": {"type": "string", "lookup": "people", "transform": "vocabulary"},
        "size": {"type": "int", "lookup": "cities"},
        "notes": {"type": "list[string]", "lookup": "local", "from": "note"},
    }
    project.drop("a.csv", *csv_lines(rows_of(1, alice=2))), project.drop("b.csv", *csv_lines(rows_of(2)))
    return project.declare(COLUMNS | looked_up, lookups=lookups, partition=DAILY)


def test_lookups_embedded_tables_and_other_peoples_histories(project, tmp_path):
    with_lookups(project).run()
    assert any("embedded" in name for name in traces(project.root))
    result = project.erase(ALICE, purge=True)
    assert (result["lookups"], result["problems"]) == ({"people": 1, "local": 2}, [])
    assert traces(project.root) == []
    fresh = with_lookups(Project(tmp_path / "fresh"))
    fresh.drop("a.csv", *(line for line in csv_lines(rows_of(1, alice=2)) if ALICE not in line))
    fresh.ingest()
    assert project.staged("n", "name", "notes") == fresh.staged("n", "name", "notes")
    assert project.verify(deep=True)["ok"]
    with (project.folder / "people.csv").open("a") as file:
        file.write("\nfay,Fay,cy")
    shutil.rmtree(project.folder / "drops")
    assert project.run()["published"]
    assert traces(project.root) == []
    served = open_release(project.dataset).transform(
        {"user": [ALICE], "email": [""], "city": ["Oslo"], "n": [1], "size": [1], "notes": [[]]}
    )
    assert list(served["name"]) == [0]


def test_a_looked_up_column_needs_one_of_the_source(project):
    with pytest.raises(UsageError, match=r"so the source's own rows would stay.*such as user"):
        with_lookups(project).erase("Bob", column="name")


@pytest.mark.system
@pytest.mark.parametrize("bucket", ["s3_folder", "gcs_folder"])
def test_a_store_in_a_bucket_with_a_trial(project, request, bucket):
    root, catalog = request.getfixturevalue(bucket), f"sqlite:///{project.folder}/copy/catalog.sqlite"
    caller = Caller(api.Location(root, catalog))
    project.declare(COLUMNS, partition=DAILY).drop("a.csv", *csv_lines(ROWS))
    api.run(load_spec(project.spec), caller, api.Dates(), api.RefitRequest())
    shutil.rmtree(project.folder / "drops")
    edited = load_spec(project.declare(COLUMNS | {"note": "string"}).spec)
    assert api.run(edited, caller, api.Dates(), api.RefitRequest(), trial="try").rows.written == 14
    result = api.erase(load_spec(project.declare(COLUMNS).spec), caller, ["user"], [ALICE], purge=True)
    assert [one.rows.written for one in (result, *result.trials)] == [12, 12]
    files = fsspec.filesystem(root[:2], use_listings_cache=False)
    for number, path in enumerate(files.find(root)):  # one by one, since the emulator drops parallel requests
        save(project.folder / "copy" / f"{number}-{Path(path).name}", files.cat_file(path))
    assert len(traces(project.folder / "copy", ["bob"])) > 10
    assert traces(project.folder / "copy") == []
    api.discard("try", caller.location)
    assert not files.find(f"{root}/try")
