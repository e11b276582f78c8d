"""A few nights through the real command, each in a new process."""

import json
import os
import sqlite3

import pytest

from tests.helpers.project import DAILY, HEAVY, expectation


def night(project, day, x=1):
    return project.drop(f"{day}.csv", "at,x,w", *(f"2024-01-0{day},{x + n},w{n % 2}" for n in range(10)))


@pytest.fixture
def nightly(project):
    columns = {
        "at": {"type": "date", "role": "ignore"},
        "x": {"type": "float", "transform": "zscore"},
        "w": {"type": "string", "transform": "vocabulary"},
    }
    return project.declare(columns, partition=DAILY)


@pytest.mark.heavy
def test_nights(nightly):
    nightly.expect(expectation("column_values_to_be_between", column="x", max_value=100))
    files = [night(nightly, 1), night(nightly, 2)]
    first = nightly.cli("run", "data.yaml")
    assert (first.returncode, first.stderr) == (0, "")
    assert "Published data@1" in first.stdout

    os.utime(files[0], (0, 0))
    idle = nightly.cli("run", "data.yaml", "--json", watch=[*HEAVY, "pyarrow", "sqlalchemy"])
    assert idle.imported == {"sqlalchemy"}
    assert json.loads(idle.stdout).items() >= {"version": 1, "published": False, "refit": False}.items()

    night(nightly, 3)
    night(nightly, 4, x=500)
    assert nightly.cli("ingest", "data.yaml", watch=HEAVY).imported == {"great_expectations"}
    planned = nightly.cli("plan", "data.yaml", watch=HEAVY)
    assert (planned.returncode, planned.imported) == (3, set())
    assert "convert  2024-01-03  it is new" in planned.stdout
    blocked = nightly.cli("run", "data.yaml", "--json")
    report = json.loads(blocked.stdout)
    assert blocked.returncode == 3
    assert "2024-01-04 is blocked" in blocked.stderr
    assert report["partitions"] == {"converted": 1, "reused": 2, "blocked": ["2024-01-04"], "waiting": []}
    assert report["rows"] == {
        "read": 30,
        "written": 30,
        "quarantined": 0,
        "filtered": 0,
        "duplicate": 0,
        "unassigned": 0,
    }
    assert report["manifest"] == str(nightly.dataset / "releases/000002.json")
    assert nightly.shards(2)[:2] == nightly.shards(1)

    listing = nightly.cli("releases", "data", "--json", watch=HEAVY)
    assert ([r["version"] for r in json.loads(listing.stdout)["releases"]], listing.imported) == ([1, 2], set())
    with sqlite3.connect(nightly.root / "catalog.sqlite") as catalog:
        lineage = catalog.execute(
            "SELECT d.name, run.command, json_extract(s.checks, '$[0].success') FROM shardline_released_stagings r "
            "JOIN shardline_stagings s ON s.id = r.staging JOIN json_each(s.drops) j "
            "JOIN shardline_drops d ON d.id = j.value "
            "JOIN shardline_runs run ON run.id = s.run JOIN shardline_specs ON shardline_specs.id = run.spec "
            "WHERE r.first_version = 2"
        )
        assert lineage.fetchall() == [("drops/3.csv", "ingest", 1)]


def test_help_imports_nothing_heavy(project):
    assert project.cli("run", "--help", watch=[*HEAVY, "typer", "sqlalchemy"]).imported == {"typer"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nope.yaml"], "nope.yaml: cannot read the spec"),
        (["run", "data.yaml"], "no file matches"),
        (["run", "data.yaml", "--start", "yesterday"], "--start: 'yesterday' is not a date"),
        (["releases", "nope"], "has no dataset 'nope'"),
    ],
)
def test_a_bad_call_exits_2_without_a_traceback(nightly, arguments, message):
    result = nightly.cli(*arguments, "--json")
    assert result.returncode == 2
    assert message in result.stderr
    assert message in json.loads(result.stdout)["error"]
    assert "Traceback" not in result.stderr


def test_a_refused_file_exits_3_and_is_named(nightly):
    nightly.drop("bad.csv", "at,z,w", "2024-01-01,1,a")
    result = nightly.cli("run", "data.yaml", "--json")
    assert result.returncode == 3
    assert json.loads(result.stdout).items() >= {"version": None, "refused": ["drops/bad.csv"]}.items()
    assert "has no column 'x'" in result.stderr


def test_plan_creates_nothing(nightly):
    night(nightly, 1)
    assert "drops/1.csv" in nightly.cli("plan", "data.yaml").stdout
    assert not nightly.root.exists()
