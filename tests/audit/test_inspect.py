"""`inspect`, on a release with every type of column."""

import csv
import json

import pytest

from shardline import api
from shardline.cli.app import app

pytestmark = pytest.mark.heavy


def invoke(built, *arguments):
    from typer.testing import CliRunner

    return CliRunner().invoke(app, ["inspect", *map(str, arguments), "--root", str(built.root)])


@pytest.mark.parametrize("version", [1, 2])
def test_records_have_tokens_for_ids_and_times_as_text(built, version):
    records = {record["id"]: record for record in api.inspect(f"data@{version}", built.location).as_json()["records"]}
    shown = ("city", "tags", "kind", "point", "day", "at", "note")
    assert [[records[number][name] for name in shown] for number in range(3)] == [
        ["Zürich", ["a", "b"], "a", [1, 2], "2024-03-01", "2024-03-01T11:00:00Z", "é"],
        [None, [], "b", [3, 4], "2000-01-01", "2024-03-01T12:00:00Z", ""],
        ["Bern", ["b"], "b", [2.5, 2.5], "1969-12-31", "2024-06-30T22:00:00Z", "x"],
    ]


def test_the_command_shows_a_table_and_writes_csv(built, tmp_path):
    lines = invoke(built, "data", "--column", "city", "--column", "tags").stdout.splitlines()
    assert lines[0] == "data@2: 3 of the 3 records in train."
    assert ["Zürich", "[a,", "b]"] in [line.split()[1:] for line in lines]
    assert len(json.loads(invoke(built, "data", "--limit", 2, "--json").stdout)["records"]) == 2
    invoke(built, "data", "--output", tmp_path)
    with (tmp_path / "records.csv").open(encoding="utf-8-sig") as file:
        assert ("Zürich", '["a", "b"]') in [(row["city"], row["tags"]) for row in csv.DictReader(file)]
    for wrong in (["--split", "test"], ["--column", "town"], ["--limit", 0], ["--partition", "1999"]):
        assert invoke(built, "data", *wrong).exit_code == 2
