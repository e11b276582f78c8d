import json
import re
import sqlite3
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa
import yaml
from rich.console import Console

from examples.flights_data import data_file
from shardline import api
from shardline.cli.init import _show_draft
from shardline.errors import DataError, UsageError
from shardline.scaffold.source import portable_keys
from tests.helpers.servers import PASSWORD


def test_types_transforms_and_fills(project, draft):
    project.drop(
        "a.csv",
        "Monthly report",
        "Order ID;Day;ZIP;Price (€);paid;no;tags;Born",
        "1;13/01/2024;00501;1.234,5 €;yes;7;[1];03/04/1990",
        "2;01/02/2024;10001;2,5 €;;NA;[];05/06/1991",
    )
    report = draft(label="no")
    assert report["columns"] == {
        "order_id": {"type": "int", "role": "ignore"},
        "day": {"type": "date", "format": "%d/%m/%Y", "role": "ignore"},
        "day_weekday": {"type": "int", "transform": "vocabulary", "expr": "weekday(day)"},
        "zip": {"type": "string", "role": "ignore"},
        "price": {"type": "float", "transform": "zscore", "from": "Price (€)"},
        "paid": {"type": "bool", "fill": False},
        "paid_missing": {"type": "bool", "expr": "paid is null"},
        "no": {"type": "int", "role": "label", "on_null": "drop"},
        "tags": {"type": "list[int]"},
        "born": {"type": "string", "role": "ignore"},
    }
    title, doubt = report["notes"][:2]
    assert title.startswith("a.csv: skipped 1 line above the header as a title: 'Monthly report'.")
    assert doubt == 'born: dates? Then give its type, and the `format` "%d/%m/%Y" or "%m/%d/%Y".'
    assert project.staged("zip", "price", "day", "partition") == [("00501", 1234.5, date(2024, 1, 13), "2024-01")]


@pytest.mark.parametrize(
    ("user", "refit"),
    [(lambda n: n % 300, None), (lambda n: n % 300 if n % 20 else n + 300, "grow"), (lambda n: n % 1500, "grow")],
    ids=["all come often", "one in 20 comes once", "very many"],
)
def test_a_long_tailed_id_gets_refit_grow(project, draft, user, refit):
    project.drop("a.csv", "item_id,x", *(f"u{user(n)},{n % 7}" for n in range(6000)))
    assert draft()["columns"]["item_id"]["transform"] == "vocabulary"
    assert project.raw.get("refit") == refit


def test_a_file_without_a_header_loses_no_row(project, draft):
    project.drop("a.csv", "5.1,5.1,setosa", "4.9,3,setosa")
    draft()
    assert project.staged("column_2", "column_3") == [(3, "setosa"), (pytest.approx(5.1), "setosa")]


def test_ambiguous_numbers_are_not_guessed(project, draft):
    project.drop("a.csv", "a;x", "q;1.234")
    with pytest.raises(DataError, match=r"ambiguous.*--set"):
        draft()
    draft(options={"decimal": ",", "thousands": "."})
    assert project.staged("x") == [1234]
    project.drop("a.csv", "a,x", 'q,"1,234"')
    assert "`thousands`" in draft()["said"]


def test_parquet_keeps_its_types(project, draft):
    table = pa.table({"digits": ["1", "1"], "x": [1.0, 2.0], "xs": [[0.5], None], "nested": [{"a": 1}] * 2})
    pq.write_table(table, "a.parquet")
    report = draft("a.parquet")
    assert [keys["type"] for keys in report["columns"].values()] == ["string", "float", "list[float]", "int"]
    assert project.staged("nested_a") == [1, 1]


def test_paths_are_relative_to_the_spec_and_nothing_is_overwritten(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    with sqlite3.connect("shop.db") as database:
        database.executescript("CREATE TABLE Orders (at text, x int); INSERT INTO Orders VALUES ('2024-01-05', 3)")
    report = api.init("shop.db", options={"table": "Orders"}).as_json()
    raw = yaml.safe_load(Path(report["spec"]).read_text())
    assert (report["spec"], raw["source"]["url"]) == ("schemas/orders.yaml", "sqlite:///../shop.db")
    assert (raw["expectations"], raw["partition"]["start"]) == ("../expectations/orders.json", "2024-01-04")
    with pytest.raises(UsageError, match="--force"):
        api.init("shop.db", options={"table": "Orders"})


@pytest.mark.heavy
def test_a_warehouses_password_stays_out_of_the_spec(project, draft, postgres, monkeypatch):
    url = postgres.new_database()
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql(
            "CREATE TABLE t AS SELECT n, n * 1.5 AS x, ARRAY[n] AS xs, interval '1 day' AS span, "
            "timestamptz '2024-01-01 12:00Z' + n * interval '1 day' AS at FROM generate_series(1, 3) n"
        )
    monkeypatch.setenv("DATA_PASSWORD", PASSWORD)
    assert "DATA_PASSWORD" in draft(url, options={"table": "t"})["notes"][-1]
    assert PASSWORD not in project.spec.read_text()
    assert project.staged("n", "x", "xs", "partition")[2] == (3, 4.5, [3], "2024-01-04")


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        pytest.param("flights", 336_776, marks=pytest.mark.system),
        pytest.param("weather", 26_115, marks=pytest.mark.system),
        pytest.param("planes", 3_322, marks=pytest.mark.heavy),
    ],
)
def test_init_then_run_needs_no_edit(project, table, rows):
    drafted = project.cli("init", data_file(table))
    assert f"Next: shardline run schemas/{table}.yaml" in drafted.stdout, drafted.stderr
    project.spec = project.folder / f"schemas/{table}.yaml"
    report = project.run()
    assert (report["rows"]["read"], report["rows"]["written"]) == (rows, rows)
    assert report["problems"] == []
    assert report["notes"] == []


def test_lists_of_lists_get_their_shape_or_are_left_out(project, draft):
    even, uneven = [[[1, 2, 3], [4, 5, 6]]] * 2, [[[1, 2], [3]], [[4]]]
    table = pa.table({"even": even, "text": list(map(json.dumps, even)), "uneven": uneven})
    pq.write_table(table, project.drop("a.parquet", b""))
    report = draft()
    assert report["columns"] == {name: {"type": "list[int]", "shape": [2, 3]} for name in ("even", "text")}
    assert "no column type holds them: uneven (list" in report["said"]


def test_a_keys_passphrase_stays_out_of_the_draft(tmp_path):
    url = f"snowflake://me@account/db?private_key_file=key.p8&private_key_file_pwd={PASSWORD}"
    keys, [note] = portable_keys({"url": url}, "my-data", tmp_path)
    assert keys["url"] == url.replace(PASSWORD, "${MY_DATA_PRIVATE_KEY_FILE_PWD}")
    assert "Set MY_DATA_PRIVATE_KEY_FILE_PWD in" in note


def test_the_screen_of_a_wide_table_shows_its_label(project, table, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)
    table(rows=4, **{f"c{n}": str for n in range(40)})
    _show_draft(Console(), api.init("drops", label="c39"))
    assert re.search(r"c39 +int +label *\nand 9 more", capsys.readouterr().out)


def test_the_suite_and_the_spec_quote_nobody(project, drafted):
    people = [(f"Person{n}", f"123-45-678{n}", 900_100_200 + n) for n in range(4)]
    rows = (f"{','.join(map(str, people[n % 4]))},{n % 7},{('spam', 'ham')[n % 3 == 0]}" for n in range(200))
    project.drop("a.csv", "name,ssn,account,x,label", *rows)
    drafted(label="label")
    written = project.spec.read_text() + (project.folder / project.raw["expectations"]).read_text()
    assert [cell for person in people for cell in person if str(cell) in written] == []
    assert '"spam"' in written
