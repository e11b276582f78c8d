import pytest

from shardline.errors import UsageError
from tests.helpers.project import DAILY, expectation

pytestmark = pytest.mark.heavy


@pytest.fixture(params=["together", "by column"])
def days(request, project, monkeypatch):
    """Day 1 holds x from 0 to 999, and day 2 from 0 to 9."""
    if request.param == "by column":
        monkeypatch.setattr("shardline.ingest.quality.validator._TOGETHER_CELLS", -1)
    project.declare({"at": "timestamp", "x": "int", "s": "string"}, partition=DAILY, max_quarantined=0.5)
    for day, count in ((1, 1000), (2, 10)):
        project.drop(f"{day}.csv", "at,x,s", *(f"2024-01-0{day},{x},{'ab'[x % 2]}" for x in range(count)))
    return project


def test_a_critical_failure_blocks_its_partition(days):
    report = days.expect(expectation("column_values_to_be_between", column="x", max_value=990)).ingest()
    assert report["partitions"]["blocked"] == ["2024-01-01"]
    assert "expect_column_values_to_be_between(x) failed: 9 of 1,000 rows, such as 991" in report["problems"][0]
    assert set(days.staged("partition")) == {"2024-01-02"}


def test_every_row_that_fails_within_mostly_is_quarantined(days):
    report = days.expect(expectation("column_values_to_be_between", column="x", max_value=699, mostly=0.6)).ingest()
    assert report["problems"] == []
    assert [row[:2] for row in days.quarantined()] == [("drops/1.csv", x + 2) for x in range(700, 1000)]
    assert max(days.staged("x")) == 699


def test_a_row_condition_narrows_what_fails(days):
    narrowed = {"row_condition": 's == "a"', "condition_parser": "pandas"}
    days.expect(expectation("column_values_to_be_between", column="x", max_value=995, mostly=0.9, **narrowed)).ingest()
    assert [row for _, row, _, _ in days.quarantined()] == [998, 1000]


def test_a_warning_is_only_reported(days):
    report = days.expect(expectation("column_values_to_be_between", "warning", column="x", max_value=500)).ingest()
    assert (report["problems"], report["ingest"]["rows"]["written"]) == ([], 1010)
    assert "Warning: expect_column_values_to_be_between(x) failed in 2024-01-01" in report["notes"][0]


def test_an_expectation_that_raises_blocks_at_any_severity(days):
    report = days.expect(expectation("column_values_to_not_be_null", "warning", column="y")).ingest()
    assert report["partitions"]["blocked"] == ["2024-01-01", "2024-01-02"]
    assert "raised: the spec has no column 'y'" in report["problems"][0]


def test_table_and_time_expectations(days):
    report = days.expect(
        expectation("table_columns_to_match_ordered_list", column_list=["at", "x", "s"]),
        expectation("column_values_to_be_between", column="at", min_value="2024-01-01"),
        expectation("compound_columns_to_be_unique", column_list=["x", "s"]),
        expectation("column_values_to_be_increasing", column="x"),
        expectation("table_row_count_to_be_between", min_value=11),
    ).ingest()
    assert report["problems"] == [
        "2024-01-02 is blocked: expect_table_row_count_to_be_between failed: observed 10. "
        "The rule: Must have greater than or equal to 11 rows. Correct the source or the suite."
    ]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (expectation("column_values_to_be_betwen", column="x"), "Did you mean 'expect_column_values_to_be_between'"),
        (expectation("column_values_to_be_between", column="x", max_valeu=1), "max_valeu"),
        (expectation("column_values_to_not_be_null", "fatal", column="x"), "fatal"),
    ],
)
def test_suites_load_strictly(project, entry, message):
    project.declare({"x": "int"}).expect(entry).drop("a.csv", "x", "1")
    with pytest.raises(UsageError, match=rf"suite\.json: expectations\[0\].*{message}"):
        project.ingest()


@pytest.mark.parametrize("partition", [DAILY, None])
def test_a_row_count_can_stop_a_file_without_rows(project, partition):
    project.declare({"at": "date"}, partition=partition).drop("a.csv", "at")
    report = project.expect(expectation("table_row_count_to_be_between", min_value=1)).ingest()
    assert "observed 0" in report["problems"][0]


def test_a_stricter_suite_restages_and_leaves_out_what_now_fails(days):
    days.ingest()
    days.expect(expectation("table_row_count_to_be_between", min_value=11))
    assert days.planned().contents.due == ["2024-01-01", "2024-01-02"]
    days.ingest()
    plan = days.planned().contents
    assert (list(plan.partitions), list(plan.blocked), plan.due) == (["2024-01-01"], ["2024-01-02"], [])
