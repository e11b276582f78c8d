"""The present state, as the tab opens on it. No release is needed for it."""

import csv
from datetime import UTC, datetime

import pytest

from shardline import api
from shardline.audit.health import load_health
from shardline.dataset.releases import open_named
from shardline.errors import UsageError
from tests.helpers import tab
from tests.helpers.project import AT_AND_ID, DAILY, expectation


def health(project, now=datetime(2024, 1, 10, 12, tzinfo=UTC), scheduled=True):
    with open_named("data", project.location) as dataset:
        return load_health(dataset, None, now, scheduled=scheduled)


@pytest.mark.parametrize(
    ("schedule", "hour", "overdue"),
    [(None, 12, []), ("0 2 * * *", 12, [7, 8, 9]), ("0 2 * * *", 2, [7, 8]), ("0 2 * * 1", 12, [7]), ("soon", 12, [])],
)
def test_missing_are_the_gaps_and_what_the_schedule_should_have_brought(project, schedule, hour, overdue):
    project.declare(AT_AND_ID, partition=DAILY, schedule=schedule)
    for day in (1, 2, 5, 6):
        project.day(day)
    project.day(20, 1, month=12)  # a mistyped date
    project.ingest()
    now = datetime(2024, 1, 10, hour, 30, tzinfo=UTC)
    assert health(project, now).missing == [f"2024-01-0{day}" for day in (3, 4, *overdue)]
    assert health(project, now, scheduled=False).missing == ["2024-01-03", "2024-01-04"]


def test_what_has_left_the_window_or_had_another_grain_is_no_problem(project):
    project.declare(AT_AND_ID, partition=DAILY, window=3).drop("bad.csv", "at,id", "2024-01-01,x")
    project.ingest()
    assert list(health(project).blocked) == ["2024-01-01"]
    for day in (3, 4, 5):
        project.day(day)
    project.ingest()
    assert health(project).is_well
    project.declare(partition=DAILY | {"grain": "month"}, window=None, max_quarantined=1).forget("bad.csv")
    project.ingest()
    assert (list(health(project).partitions), health(project).is_well) == (["2024-01"], True)


def test_a_refused_file_and_a_failed_run_show_until_they_are_cured(project):
    project.declare(AT_AND_ID, partition=DAILY).day(1)
    project.drop("other.csv", "what,else", "1,2")
    project.ingest()
    assert "1 drop refused\ndrops/other.csv: " in tab.text(project)
    with pytest.raises(UsageError):
        project.ingest(accept=["2024-02-30"])
    assert "The last ingest failed\n--accept: there is no partition" in tab.text(project)
    (project.folder / "drops/other.csv").unlink()
    project.ingest()
    assert tab.text(project).splitlines()[1:6] == [
        "data",
        "There is no release yet.",
        "Nothing is blocked, missing or unusual",
        "1 partition waits for the next release",
        "2024-01-01.",
    ]


@pytest.mark.heavy
def test_a_blocked_day_has_each_rule_with_its_bounds_and_its_rows_by_key(project, tmp_path):
    columns = AT_AND_ID | {"x": "float", "shop": "string"}
    project.declare(columns, partition=DAILY, key="id", max_quarantined=0.1).expect(
        expectation("column_values_to_be_between", column="x", min_value=0, max_value=2.5),
        expectation(
            "column_values_to_be_in_set",
            column="shop",
            value_set=["a", "b"],
            row_condition="x > 0",
            condition_parser="pandas",
        )
        | {"description": "We have two shops"},
        expectation("column_values_to_not_be_null", column="x"),
        expectation("table_row_count_to_be_between", min_value=100),
        expectation(
            "column_quantile_values_to_be_between",
            "warning",
            column="x",
            quantile_ranges={"quantiles": [0.5], "value_ranges": [[0, 1]]},
        ),
    )
    rows = [f"2024-01-01,{n},7,a" for n in range(12)] + [
        "2024-01-01,12,7,=cmd()",
        "2024-01-01,13,,a",
        "2024-01-01,14,no,a",
    ]
    project.drop("1.csv", "at,id,x,shop", *rows)
    (problem,) = project.ingest()["problems"]
    assert "The rule: x values must be greater than or equal to 0 and less than or equal to 2.5." in problem
    assert "1 of 14 rows, such as null" in problem

    shown = tab.text(project, "partition", partition="2024-01-01")
    for rule in [
        "less than or equal to 2.5.\n13 of 14 rows, such as 7.0. This blocks the partition.",
        "7 | 0 | drops/1.csv, row 2 |",
        "The download has all 12.",
        "If x > 0, then shop values must belong to this set: a, b. We have two shops.",
        "=cmd() | 12 | drops/1.csv, row 14 |",  # it fails the first rule too, which has rows enough
        "null | 13 | drops/1.csv, row 15 |",
        "Must have greater than or equal to 100 rows.\nObserved 14. This blocks",
        "x: not a valid float\n1 of 15 rows. They are in quarantine.",
        "'value_ranges': [[0, 1]]",
    ]:
        assert rule in shown
    listed = api.quarantine("data", project.location, reason="be null").as_json()["rows"]
    assert [(row["key"], row["row"]) for row in listed] == [({"id": "13"}, 15)]
    assert "id=13" in project.cli("quarantine", "data", "--reason", "be null").stdout

    staging = project.states()["2024-01-01"].attempt.id
    assert api.export_rejected("data", project.location, staging, tmp_path / "rows.csv") == "2024-01-01"
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig") as file:
        assert [row["shop"] for row in csv.DictReader(file)] == [*"a" * 12, "'=cmd()", "a", "a"]

    project.forget("1.csv")
    project.gc()
    assert project.quarantined() == []
    with pytest.raises(UsageError, match="no longer kept"):
        api.export_rejected("data", project.location, staging, tmp_path / "rows.csv")


@pytest.mark.heavy
def test_rows_that_block_do_not_count_against_max_quarantined_whatever_a_column_is_called(project):
    project.declare({"blocked": "int"}).expect(
        expectation("column_values_to_be_between", column="blocked", max_value=1)
    )
    project.drop("a.csv", "blocked", "5", "5", "no")
    (problem,) = project.ingest()["problems"]
    assert "1 of 3 rows (the limit is 5%) were quarantined, such as drops/a.csv row 4" in problem


@pytest.mark.heavy
def test_a_row_is_listed_under_a_rule_that_blocks_and_the_others_say_so(project):
    project.declare({"x": "int"}, max_quarantined=0.5).expect(
        expectation("column_values_to_be_between", column="x", max_value=5, mostly=0.5),
        expectation("column_values_to_not_be_in_set", column="x", value_set=[9]),
        expectation("column_values_to_be_in_set", column="x", value_set=[1]),
    )
    project.drop("a.csv", "x", "1", "1", "9")
    project.ingest()
    shown = tab.text(project, "partition", partition="all")
    assert "expect_column_values_to_not_be_in_set(x)\nvalue | file, row | x |\n9 | drops/a.csv, row 4 | 9 |" in shown
    assert "expect_column_values_to_be_in_set(x)\nRows that also fail another rule are listed there: 1." in shown


def test_a_forgotten_day_is_not_missing_and_its_page_says_why_it_is_empty(project):
    project.declare(AT_AND_ID, partition=DAILY)
    for day in (1, 2, 4):
        project.day(day)
    project.ingest()
    project.forget("01-02.csv")
    assert health(project).missing == ["2024-01-03"]
    shown = tab.text(project, "partition", partition="2024-01-02")
    assert ("came from drops/01-02.csv, which was forgotten" in shown, "Trigger" in shown) == (True, False)
    for name in ("2024-1-2", "9999-12-31"):
        with pytest.raises(UsageError, match=f"has no partition '{name}'"):
            tab.page(project, "partition", partition=name)


def test_earlier_rows_are_promised_to_stay_only_if_they_do(project):
    project.declare(AT_AND_ID, partition=DAILY).day(1)
    project.ingest()
    project.drop("bad.csv", "at,id", "2024-01-01,x")
    project.ingest()
    assert "is blocked its 10 earlier rows stay" in tab.text(project)
    project.declare(AT_AND_ID | {"id": "bool"}).ingest()
    shown = tab.text(project)
    assert ("releases leave it out" in shown, "Correct the edit, or the source." in shown) == (True, True)
    project.declare(AT_AND_ID).forget("01-01.csv")
    assert health(project).left_out == {"2024-01-01"}
