"""The gate's verdicts against those of Great Expectations itself, on the frame that pandas reads from the same file."""

import gc
import json
import weakref

import pandas as pd
import pytest

from shardline.errors import UsageError
from tests.helpers.project import expectation

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

BIG = 2**60
COLUMNS = {"id": "int", "at": "timestamp", "n": "int", "zip": "int", "big": "int", "ok": "bool", "day": "date"}
ROWS = [
    f"0,2024-01-01 00:30:00,1,10001,{BIG + 1},true,2024-01-01",
    f"1,2024-01-02 00:30:00,2,10002,{BIG + 2},false,2024-01-02",
    "2,2024-01-02 23:30:00,,,,,",
    f"3,2024-01-03 00:30:00,30,999,{BIG + 3},true,9999-12-31",
]
DAYS = ["2024-01-01", "2024-01-02", "9999-12-31"]
PARAMETERS = {"most": 15, "days": DAYS}


def where(condition, *ids):
    """Passes if the condition chooses exactly these rows."""
    parser = {"condition_parser": "pandas"} if isinstance(condition, str) else {}
    return expectation(
        "column_distinct_values_to_equal_set", column="id", value_set=list(ids), row_condition=condition, **parser
    )


GOOD = [
    expectation("column_values_to_be_of_type", column="n", type_="int64"),
    expectation("column_values_to_be_of_type", column="ok", type_="bool"),
    expectation("column_values_to_be_in_type_list", column="n", type_list=["Int64Dtype"]),
    expectation("column_values_to_match_regex", column="zip", regex=r"^\d+$"),
    expectation("column_value_lengths_to_be_between", column="zip", max_value=5),
    expectation("column_mean_to_be_between", column="zip", min_value=7000, max_value=7001),
    expectation("column_values_to_be_unique", column="big"),
    expectation("column_values_to_be_in_set", column="big", value_set=[BIG + 1, BIG + 2, BIG + 3]),
    expectation("column_values_to_be_in_set", column="day", value_set=DAYS),
    expectation("column_distinct_values_to_equal_set", column="day", value_set={"$PARAMETER": "days"}),
    expectation("column_values_to_be_between", column="n", max_value={"$PARAMETER": "most * 2"}),
    expectation("column_values_to_not_be_in_set", column="at", value_set=["2024-01-02 09:30:00"]),
    where('day == "2024-01-02"', 1),
    where("'2024-01-01' < day & id < 3", 1),
    where('`day` in ["2024-01-01", "9999-12-31"]', 0, 3),
    where({"type": "comparison", "column": {"name": "day"}, "operator": "<=", "parameter": "2024-01-02"}, 0, 1),
    where('at.between("2024-01-02", "2024-01-03")', 1, 2),
    where("ok", 0, 3),
]
BAD = [
    expectation("column_values_to_be_of_type", column="n", type_="str"),
    expectation("column_values_to_be_of_type", column="day", type_="int64"),
    expectation("column_values_to_match_regex", column="zip", regex=r"^\d{5}$"),
    expectation("column_values_to_not_match_regex", column="zip", regex="^999$"),
    expectation("column_values_to_be_in_set", column="big", value_set=[BIG + 1, BIG + 2]),
    expectation("column_values_to_be_in_set", column="day", value_set=DAYS[:2]),
    expectation("column_values_to_not_be_in_set", column="day", value_set=DAYS[2:]),
    expectation("column_values_to_not_be_in_set", column="at", value_set=["2024-01-02 00:30:00"]),
    expectation("column_values_to_be_between", column="n", max_value={"$PARAMETER": "most"}),
    expectation("column_values_to_be_null", column="n", row_condition='day == "2024-01-02"', condition_parser="pandas"),
]


def declared(project, *entries, parameters=PARAMETERS):
    columns = {name: {"type": kind, "role": "ignore"} for name, kind in COLUMNS.items()} | {"id": "int"}
    project.declare(columns, partition={"column": "at", "grain": "year", "timezone": "Asia/Tokyo"}).expect()
    suite = {"name": "suite", "expectations": entries, "suite_parameters": parameters}
    (project.folder / "suite.json").write_text(json.dumps(suite))
    if not (project.folder / "drops").exists():
        project.drop("a.csv", ",".join(COLUMNS), *ROWS)
    return project


def checks(project):
    project.ingest()
    return project.states()["2024"].attempt.checks


def verdicts_of_gx(entries, frame):
    import great_expectations as gx
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

    batch = gx.get_context(mode="ephemeral").data_sources.pandas_default.read_dataframe(frame)
    expectations = (ExpectationConfiguration(**entry).to_domain_obj() for entry in entries)
    return [batch.validate(one, expectation_parameters=PARAMETERS).success for one in expectations]


def test_nulls_dates_and_parameters_get_the_verdicts_of_gx(project):
    found = checks(declared(project, *GOOD, *BAD))
    frame = pd.read_csv(project.folder / "drops/a.csv", dtype_backend="numpy_nullable")
    expected = [True] * len(GOOD) + [False] * len(BAD)
    assert [check.success for check in found] == verdicts_of_gx(GOOD + BAD, frame) == expected
    assert " raised: " not in project.states()["2024"].attempt.reason
    assert found[len(GOOD) + 5].detail == "1 of 4 rows, such as 9999-12-31"


def test_a_suite_written_for_another_frame_passes_too(project):
    """pandas reads dates as text or as times, and ints with a null as floats."""
    entries = [
        expectation("column_values_to_be_of_type", column="n", type_="float64"),
        expectation("column_values_to_be_of_type", column="day", type_="datetime64"),
        expectation("column_values_to_be_between", column="day", min_value="2024-01-01T00:00:00"),
        where("day.dt.day == 2", 1),
        where("n != 2", 0, 2, 3),
    ]
    released = [
        expectation("column_values_to_be_of_type", column="day", type_="object"),
        expectation("column_values_to_be_between", column="day", min_value="2024-01-01", max_value="9999-12-31"),
        expectation("column_min_to_be_between", column="day", max_value="2024-01-01"),
    ]
    assert [check.expectation for check in checks(declared(project, *entries, *released)) if not check.success] == []
    assert all(verdicts_of_gx(entries, pd.read_csv(project.folder / "drops/a.csv", parse_dates=["day"])))


def test_a_large_partition_has_one_expectations_columns_in_memory_at_a_time(project, monkeypatch):
    from shardline.ingest.quality import validator

    frames, alive = [], []

    def watched(*arguments, make=validator.SuiteValidator._frame):
        alive.append(sum(earlier() is not None for earlier in frames))
        frames.append(weakref.ref(frame := make(*arguments)))
        return frame

    monkeypatch.setattr(validator, "_TOGETHER_CELLS", 0)
    monkeypatch.setattr(validator.SuiteValidator, "_frame", watched)
    gc.disable()
    try:
        checks(declared(project, *GOOD[3:7]))
    finally:
        gc.enable()
    assert alive == [0, 0, 0, 0]


def test_a_changed_parameter_validates_again(project):
    entry = expectation("column_values_to_be_between", column="n", max_value={"$PARAMETER": "most"})
    assert declared(project, entry, parameters={"most": 30}).ingest()["problems"] == []
    assert declared(project, entry, parameters={"most": 30, "unused": 1}).ingest()["ingest"]["staged"] == []
    assert "such as 30" in declared(project, entry, parameters={"most": 29}).ingest()["problems"][0]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (
            expectation("column_values_to_be_between", column="n", max_value={"$PARAMETER": "least"}),
            r'No value found for \$PARAMETER least\. .*"suite_parameters"',
        ),
        (expectation("column_values_to_be_in_set", column="day", value_set=["soon"]), "'soon' is no date"),
    ],
)
def test_what_cannot_be_judged_is_a_fault_of_the_suite(project, entry, message):
    with pytest.raises(UsageError, match=rf"suite\.json: expectations\[0\]: .*{message}"):
        declared(project, entry).ingest()
