import json
import random
import shutil
import struct
import sys
import uuid
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, convert_to_deltalake, write_deltalake

from shardline.errors import ShardlineError, UsageError
from tests.helpers.project import SHARED_DATA, expectation
from tests.helpers.tables import mutated, write_parquet

DELTA = {"kind": "delta", "path": "t"}
Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def append(project, table="t", options=None, **columns):
    write_deltalake(project.folder / table, pa.table(columns), **{"mode": "append"} | (options or {}))
    return DeltaTable(project.folder / table)


def commit(table, *actions):
    log = table / "_delta_log"
    (log / f"{len(list(log.glob('*.json'))):020d}.json").write_text("\n".join(map(json.dumps, actions)))


def logged(table, kind):
    lines = (line for file in sorted(table.glob("_delta_log/*.json")) for line in file.read_text().splitlines())
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def delete_by_vector(table, rows):
    """Marks rows of the table's newest file as deleted, as Spark does. deltalake would write the file again."""
    bitmap = struct.pack(f"<IQIIIHHI{len(rows)}H", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16, *rows)
    name = uuid.UUID(int=len(rows))
    framed = b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (table / f"deletion_vector_{name}.bin").write_bytes(framed)
    encoded = "".join(Z85[word // 85**at % 85] for word in struct.unpack(">4I", name.bytes) for at in range(4, -1, -1))
    vector = {"storageType": "u", "pathOrInlineDv": encoded, "offset": 1, "sizeInBytes": len(bitmap)}
    old = logged(table, "add")[-1]
    removal = {"path": old["path"], "dataChange": True, "deletionVector": old.get("deletionVector")}
    commit(table, {"remove": removal}, {"add": old | {"deletionVector": vector | {"cardinality": len(rows)}}})


def scanned(table, *columns):
    return sorted(zip(*pa.table(DeltaTable(table).scan(list(columns))).to_pydict().values(), strict=True))


def test_each_run_follows_the_log_and_reads_only_its_new_files(project):
    partitioned = {"partition_by": ["shop"]}
    for _ in range(2):  # the same rows twice are twice in the table
        table = append(project, options=partitioned, id=[1, 2, 3, 4], shop=["007", "007", "a b/%", None])
    project.declare({"id": "int", "shop": "string"}, source=DELTA).ingest()
    assert project.staged("id", "shop") == sorted([(1, "007"), (2, "007"), (3, "a b/%"), (4, None)] * 2)
    table.update({"id": "id + 10"}, predicate="id = 3")
    table.delete("id = 1")
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert all("HIVE_DEFAULT" not in name for name in project.ingest()["ingest"]["drops"])
    assert project.staged("id") == [2, 2, 4, 4, 13, 13]
    assert project.ingest()["ingest"]["staged"] == []
    with pytest.raises(UsageError, match="Delete the rows in the table"):
        project.forget(table.file_uris()[0])


@pytest.mark.heavy
def test_a_compaction_publishes_nothing_and_losing_most_rows_is_held_back(project):
    for night in range(3):
        times = [datetime(2024, 1, 1 + n % 2, tzinfo=UTC) for n in range(30)]
        table = append(project, id=range(20 * night, 20 * night + 30), x=[night] * 30, at=[None, *times[1:]])
    columns = {"id": "int", "x": "int", "at": {"type": "timestamp", "role": "ignore"}}
    project.declare(columns, source=DELTA, key="id", partition={"column": "at", "grain": "day"}).run()
    table.optimize.z_order(["id"])
    table.create_checkpoint()
    result = project.run()
    assert len(result["ingest"]["drops"]) == 1
    assert (result["published"], result["anomalies"], project.manifest()["version"]) == (False, [], 1)
    project.gc()
    assert project.verify(deep=True)["problems"] == []
    table.delete("id > 3 or id = 0")
    assert "Nothing was published: the release would have 3 rows" in project.run()["problems"][0]


def test_rows_that_move_to_another_partition_are_not_left_behind(project):
    table = append(project, id=range(10), day=["2024-01-01"] * 10)
    project.declare({"id": "int", "day": "date"}, source=DELTA, partition={"column": "day"}).ingest()
    table.update({"day": "'2024-01-02'"}, predicate="id > 1")
    assert (project.ingest()["problems"], project.staged("id")) == ([], list(range(10)))


@pytest.mark.heavy
def test_a_deleted_day_leaves_though_the_suite_asks_for_rows(project):
    table = append(project, id=[1, 2, 3], day=["2024-01-01", "2024-01-02", "2024-01-02"])
    project.declare({"id": "int", "day": "date"}, source=DELTA, partition={"column": "day"})
    project.expect(expectation("table_row_count_to_be_between", min_value=1)).ingest()
    table.delete("id = 1")
    assert (project.ingest()["problems"], project.releasable("id")) == ([], [2, 3])


def test_a_file_that_was_forgotten_as_parquet_is_refused_in_the_table(project):
    write_parquet(project.folder / "t/a.parquet", id=[1])
    write_parquet(project.folder / "t/b.parquet", id=[2])
    project.declare({"id": "int"}, source={"kind": "parquet", "path": "t"}).ingest()
    project.forget("t/b.parquet")
    convert_to_deltalake(project.folder / "t")
    assert "t/b.parquet was refused: it was forgotten" in project.declare(source=DELTA).ingest()["problems"][0]
    assert project.staged("id") == [1]


def test_deletion_vectors_are_applied_in_a_folder_and_in_a_bucket(project, s3_folder):
    append(project, id=[-1], options={"configuration": {"delta.enableDeletionVectors": "true"}}).create_checkpoint()
    append(project, id=range(10))
    project.declare({"id": "int"}, source=DELTA).ingest()
    for rows in ([2], [0, 2, 5]):
        delete_by_vector(project.folder / "t", rows)
        project.ingest()
        assert project.staged("id") == [n for n in range(-1, 10) if n not in rows]
    assert [row[0] for row in scanned(project.folder / "t", "id")] == project.staged("id")
    (project.folder / "t/_delta_log" / f"{0:020d}.json").unlink()
    fsspec.filesystem("s3").put(str(project.folder / "t"), s3_folder, recursive=True)
    shutil.rmtree(project.root)
    project.declare(source={"kind": "delta", "path": s3_folder}).ingest()
    assert project.staged("id") == [-1, 1, 3, 4, 6, 7, 8, 9]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_and_renamed_columns_are_read_by_their_present_names(project, mode):
    options = {"partition_by": ["shop"], "configuration": {"delta.columnMapping.mode": mode}}
    append(project, options=options, a=[1, 2], b=[3, 4], shop=["x", "y"], home=[{"city": "Oslo"}, None])
    columns = {"a": "int", "shop": "string", "city": {"type": "string", "from": "home.city"}}
    project.declare(columns, source=DELTA).ingest()
    assert project.staged("a", "shop", "city") == [(1, "x", "Oslo"), (2, "y", None)]
    [metadata] = logged(project.folder / "t", "metaData")
    swapped = metadata["schemaString"].replace('"a"', '"old"').replace('"b"', '"a"')
    commit(project.folder / "t", {"metaData": metadata | {"schemaString": swapped}})
    project.ingest()
    assert project.staged("a") == [3, 4]


@pytest.mark.parametrize("folder", ["ann@corp.com", "env=prod", "data (1)", "a+b", "zürich", "50%25"])
def test_deletion_vectors_are_applied_under_any_path(project, folder):
    append(project, id=range(4), options={"configuration": {"delta.enableDeletionVectors": "true"}})
    delete_by_vector(project.folder / "t", [1])
    (project.folder / folder).mkdir()
    shutil.move(project.folder / "t", project.folder / folder / "t")
    project.declare({"id": "int"}, source={"kind": "delta", "path": f"{folder}/t"}).ingest()
    assert project.staged("id") == [0, 2, 3]


def test_a_damaged_deletion_vector_refuses_its_file(project):
    append(project, id=range(4), options={"configuration": {"delta.enableDeletionVectors": "true"}})
    delete_by_vector(project.folder / "t", [1])
    [file] = (project.folder / "t").glob("deletion_vector_*")
    file.write_bytes(file.read_bytes()[:-6] + b"\2" + file.read_bytes()[-5:])
    assert (
        "its deletion vector is missing or damaged"
        in project.declare({"id": "int"}, source=DELTA).ingest()["problems"][0]
    )


def by_hand(folder, features, fields, tables, **configuration):
    """A table with reader features that deltalake does not write."""
    (folder / "_delta_log").mkdir(parents=True)
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    about = {"id": "x", "format": {"provider": "parquet", "options": {}}, "partitionColumns": []}
    about |= {"schemaString": json.dumps({"type": "struct", "fields": fields}), "configuration": configuration}
    files = [write_parquet(folder / f"{number}.parquet", **table) for number, table in enumerate(tables)]
    keys = {"partitionValues": {}, "modificationTime": 1, "dataChange": True}
    adds = ({"add": {"path": file.name, "size": file.stat().st_size} | keys} for file in files)
    commit(folder, {"protocol": protocol}, {"metaData": about}, *adds)


def delta_field(name, kind, metadata=None):
    return {"name": name, "type": kind, "nullable": True, "metadata": metadata or {}}


@pytest.mark.parametrize(
    ("old", "new", "kinds", "text"),
    [
        (pa.array([7], pa.int32()), pa.array([Decimal("7.00")]), ("integer", "decimal(12,2)"), "7"),
        (pa.array([0.1], pa.float32()), pa.array([0.10000000149011612]), ("float", "double"), "0.10000000149011612"),
        (
            pa.array([date(2024, 1, 2)]),
            pa.array([datetime(2024, 1, 2)]),
            ("date", "timestamp_ntz"),
            "2024-01-02 00:00:00",
        ),
    ],
)
def test_a_widened_type_gives_a_value_one_text(project, old, new, kinds, text):
    field = delta_field("x", kinds[1], {"delta.typeChanges": [{"fromType": kinds[0], "toType": kinds[1]}]})
    by_hand(project.folder / "t", ["typeWidening", "timestampNtz"], [field], [{"x": old}, {"x": new}])
    project.declare({"x": "string"}, source=DELTA).ingest()
    assert project.staged("x") == [text, text]


def test_a_mapped_struct_in_a_map_and_a_variant_have_their_fields(project):
    def mapped(name, kind, number):
        names = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"c{number}"}
        return delta_field(name, kind, names)

    place = {"type": "struct", "fields": [mapped("city", "string", 3)]}
    places = {"type": "map", "keyType": "string", "valueType": place, "valueContainsNull": True}
    cells = pa.array([{"home": {"c3": "Bern"}}], pa.map_(pa.string(), pa.struct({"c3": pa.string()})))
    variant = {"value": bytes([2, 1, 0, 0, 2, 12, 9]), "metadata": bytes([1, 1, 0, 1]) + b"n"}  # {"n": 9}
    fields, mode = [mapped("places", places, 1), mapped("v", "variant", 2)], {"delta.columnMapping.mode": "name"}
    by_hand(project.folder / "t", ["columnMapping", "variantType"], fields, [{"c1": cells, "c2": [variant]}], **mode)
    columns = {"city": {"type": "string", "from": "places.home.city"}, "n": {"type": "int", "from": "v.n"}}
    project.declare(columns, source=DELTA).ingest()
    assert project.staged("city", "n") == [("Bern", 9)]


@pytest.mark.heavy
def test_a_rewritten_file_is_quarantined_from_and_erased_from(project):
    users, homes = [f"u{n}" for n in range(40)], [{"city": "x"}] * 40
    table = append(project, user=users, amount=["bad", *map(str, range(39))], home=homes, tags=[["a"]] * 40)
    table.delete("user = 'u7'")
    assert project.declare({"user": "string", "amount": "float"}, source=DELTA).run()["rows"]["quarantined"] == 1
    assert project.erase("u4")["erased"] == 1
    table.update({"amount": "'99'"}, predicate="user = 'u1'")
    assert project.run()["published"]
    amounts = dict(project.staged("user", "amount"))
    assert (amounts["u1"], set(users) - set(amounts)) == (99, {"u0", "u4", "u7"})


def test_a_column_that_the_table_gained_is_null_in_older_files_and_a_mistyped_one_is_refused(project):
    append(project, id=[1])
    project.declare({"id": "int"}, source=DELTA).ingest()
    append(project, options={"schema_mode": "merge"}, id=[2], city=["Oslo"])
    project.declare({"id": "int", "city": "string"}).ingest()
    assert project.staged("id", "city") == [(1, None), (2, "Oslo")]
    with pytest.raises(UsageError, match=r"t: it has no column 'cty'. Did you mean 'city'"):
        project.declare({"id": "int", "cty": "string"}).ingest()


def test_sparks_int96_times_are_instants(project):
    noon = pa.table({"at": [datetime(2024, 1, 1, 12, tzinfo=UTC)]})
    [file] = append(project, at=noon["at"]).file_uris()
    pq.write_table(noon, file, use_deprecated_int96_timestamps=True, store_schema=False)
    partition = {"column": "at", "grain": "day", "timezone": "Asia/Tokyo"}
    project.declare({"at": "timestamp"}, source=DELTA, partition=partition).ingest()
    assert project.staged("at") == noon["at"].to_pylist()


def test_a_lost_file_is_refused_by_name_and_no_part_of_that_version_is_taken(project):
    table = append(project, id=range(4))
    project.declare({"id": "int"}, source=DELTA).ingest()
    table.delete("id = 0")
    shutil.move(file := table.file_uris()[0], project.folder / "aside")
    append(project, id=[9])
    [problem] = project.ingest()["problems"]
    assert f"{Path(file).name} was refused: the table's log names it, but it is missing" in problem
    assert project.staged("id") == [0, 1, 2, 3]
    shutil.move(project.folder / "aside", file)
    project.ingest()
    assert project.staged("id") == [1, 2, 3, 9]


def test_a_lookup_follows_an_update_of_its_table(project):
    table = append(project, id=[1, 2], seats=[10, 20])
    project.drop("a.csv", "id", "1", "2")
    columns = {"id": "int", "seats": {"type": "int", "lookup": "planes"}}
    project.declare(columns, lookups={"planes": {"source": DELTA, "match": ["id"]}}).ingest()
    table.update({"seats": "21"}, predicate="id = 2")
    assert project.ingest()["problems"] == []
    assert project.staged("id", "seats") == [(1, 10), (2, 21)]


def test_what_cannot_be_read_as_delta_is_named(project, monkeypatch):
    write_parquet(project.folder / "t/a.parquet", id=[1])
    with pytest.raises(UsageError, match="t has no _delta_log"):
        project.declare({"id": "int"}, source=DELTA).ingest()
    append(project, id=[1])
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["later"], "writerFeatures": ["later"]}
    commit(project.folder / "t", {"protocol": protocol})
    with pytest.raises(UsageError, match="later"):
        project.ingest()
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[delta\]'"):
        project.ingest()


def test_any_damage_gives_rows_or_our_own_error(project):
    append(project, options={"partition_by": ["shop"]}, id=[1, 2], shop=["a", "b"], home=[{"city": "Oslo"}, None])
    files = {file: file.read_bytes() for file in sorted((project.folder / "t").rglob("*.*"))}
    project.declare({"id": "int", "shop": "string", "city": {"type": "string", "from": "home.city"}}, source=DELTA)
    generator, outcomes = random.Random(19), set()
    for file in [*files] * 8:
        file.write_bytes(mutated(files[file], generator))
        shutil.rmtree(project.root, ignore_errors=True)
        try:
            outcomes.add("refused" if project.ingest()["refused"] else "read")
        except ShardlineError:
            outcomes.add("error")
        file.write_bytes(files[file])
    assert outcomes >= {"refused", "error"}


@pytest.mark.skipif(not (SHARED_DATA / "lake").is_dir(), reason="the tables that Spark wrote are not here")
@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("simple_table", {"id": "int"}),
        ("delta-0.8.0-partitioned", {"value": "string", "year": "string", "day": "string"}),
        ("delta-2.2.0-partitioned-types", {"c1": "int", "c2": "string", "c3": "int"}),
    ],
)
def test_sparks_own_tables_give_the_rows_that_deltalake_scans(project, name, columns):
    table = SHARED_DATA / "lake" / name
    project.declare(columns, source={"kind": "delta", "path": str(table)}).ingest()
    assert [row[1:] for row in project.staged("split", *columns)] == scanned(table, *columns)
