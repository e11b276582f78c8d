"""Real PySpark writes, appends to and overwrites partitioned tables. Our rows equal those that it reads back."""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.helpers import engines
from tests.helpers.project import REPOSITORY
from tests.helpers.warehouses import environment_with

pytestmark = [pytest.mark.system, pytest.mark.engines]
ROWS = """
    SELECT id, timestamp'2024-01-01 00:00:00' + make_dt_interval(0, id * 7) AS at, (id / 4)::DECIMAL(12, 2) AS price,
        if(id % 9 = 0, NULL, concat('né "', id, '", x')) AS name, {nested}
        element_at(array('a/b', 'x=y %20', '.tmp', NULL, 'Zürich'), (id % 5 + 1)::INT) AS _shop, (id % 2)::INT AS day
    FROM range({first}, {last})
"""
NESTED = "array(id, id + 1) AS ids, map('home', named_struct('city', concat('c', id % 3))) AS places,"
COLUMNS = {"id": "int", "at": "timestamp", "price": "float", "name": "string", "day": "int"}
COLUMNS |= {"shop": {"type": "string", "from": "_shop"}}
NESTED_COLUMNS = {"ids": "list[int]", "city": {"type": "string", "from": "places.home.city"}}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    jars = ",".join(map(str, engines.fetch_jars("delta").glob("delta-*.jar")))
    folder = tmp_path_factory.mktemp("spark")
    python = environment_with(["pyspark==4.0.1"], folder)
    command = [python, "-P", REPOSITORY / "tests/helpers/spark_session.py", jars]
    settings = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": str(python)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=settings, text=True, **pipes) as session:

        def evaluate(code):
            print(code, file=session.stdin, flush=True)
            return json.loads(next(line for line in session.stdout if line.startswith("result "))[7:])

        yield evaluate


def writer(kind, first, last):
    rows = ROWS.format(first=first, last=last, nested="" if kind == "csv" else NESTED)
    options = "header=True, escape='\"'" if kind == "csv" else ""
    return f"spark.sql({rows!r}).write.format({kind!r}).options({options}).partitionBy('day', '_shop')"


def assert_same_rows(project, spark, kind, **more):
    names = project.raw["columns"]
    spelled = {"at": "unix_micros(at::TIMESTAMP)", "price": "price::DOUBLE", "id": "id::LONG", "shop": "_shop"}
    selection = [(spelled | {"city": "places.home.city"} | more).get(name, name) for name in names]
    reader = f"spark.read.format({kind!r}).options(header=True, escape='\"')"
    if kind == "json":  # which keeps no types
        reader += f".schema(spark.sql({ROWS.format(first=0, last=0, nested=NESTED)!r}).schema)"
    theirs = spark(f"{reader}.load({str(project.folder / 't')!r}).selectExpr(*{selection!r}).collect()")
    assert project.ingest(allow_shrink=True)["problems"] == []
    assert project.staged(*names) == sorted(
        (id_, EPOCH + timedelta(microseconds=at), *rest) for id_, at, *rest in theirs
    )
    return len(theirs)


@pytest.mark.parametrize("kind", ["parquet", "csv", "json", "delta"])
def test_a_table_is_followed_through_an_append_and_two_overwrites(project, spark, kind):
    source = {"kind": "jsonl" if kind == "json" else kind, "path": "t"} | ({} if kind == "delta" else {"mirror": True})
    columns = COLUMNS | {"name": {"type": "string", "optional": True}} | ({} if kind == "csv" else NESTED_COLUMNS)
    project.declare(columns, source=source)
    dynamic = "mode('overwrite').option('partitionOverwriteMode', 'dynamic')"
    steps = [
        (0, 60, "mode('error')"),
        (60, 100, "mode('append')"),
        (100, 103, dynamic),
        (200, 270, "mode('overwrite')"),
    ]
    counts = []
    for first, last, mode in steps:
        spark(f"{writer(kind, first, last)}.{mode}.save({str(project.folder / 't')!r})")
        counts.append(assert_same_rows(project, spark, kind))
    assert counts == [60, 100, 73, 70]


def test_a_delta_table_is_followed_through_deletion_vectors_wider_types_and_variants(project, spark):
    table = f"delta.`{project.folder / 't'}`"
    features = (
        "'delta.enableDeletionVectors' = true, 'delta.columnMapping.mode' = 'name', 'delta.enableTypeWidening' = true"
    )
    rows = f"SELECT *, id::INT AS code, parse_json(to_json(struct(id AS n))) AS extra FROM ({ROWS})"
    first, later = (rows.format(first=start, last=start + 40, nested=NESTED) for start in (0, 40))
    more = {"code": "string", "n": {"type": "int", "from": "extra.n"}}
    project.declare(COLUMNS | NESTED_COLUMNS | more, source={"kind": "delta", "path": "t"})
    for statement in (
        f"CREATE TABLE {table} USING delta PARTITIONED BY (day) TBLPROPERTIES ({features}) AS {first}",
        f"DELETE FROM {table} WHERE id % 7 = 0",
        f"ALTER TABLE {table} ALTER COLUMN code TYPE DECIMAL(12, 2)",
        f"INSERT INTO {table} BY NAME {later}",
        f"UPDATE {table} SET name = 'changed' WHERE id IN (3, 43)",
        f"OPTIMIZE {table}",
    ):
        spark(f"spark.sql({statement!r}).count()")
        count = assert_same_rows(
            project, spark, "delta", code="code::LONG::STRING", n="variant_get(extra, '$.n', 'long')"
        )
    assert count == 74
    assert list((project.folder / "t").rglob("deletion_vector_*"))
