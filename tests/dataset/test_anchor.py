"""`window` and relative split dates count back from the newest partition of the real data."""

from datetime import UTC, datetime

import pytest

from tests.helpers.project import AT_AND_ID, DAILY


@pytest.fixture
def week(project):
    project.declare(AT_AND_ID, partition=DAILY, window=3)
    for day in range(1, 6):
        project.day(day, 100)
    project.ingest()
    return project


def days(project):
    return sorted({name[5:] for name in project.releasable("partition")})


@pytest.mark.parametrize("dates", [["2024-06-01"], ["2024-01-07", "2024-06-01", "2024-06-02"], ["2924-01-06"]])
def test_stray_dates_move_no_window_and_are_named(week, dates):
    week.drop("typos.csv", "at,id", *(f"{date}T12:00,1" for date in dates))
    for _ in range(2):
        [note] = week.ingest()["notes"]
        assert note.startswith(f"Stray dates: {', '.join(dates)}, with {len(dates)} row")
        assert "drops/typos.csv" in note
    assert len(week.releasable("id")) == 300
    week.day(6, 100)
    week.ingest()
    assert days(week)[-2:] == (["01-06", "01-07"] if "2024-01-07" in dates else ["01-05", "01-06"])


def test_a_stray_date_moves_no_split_and_can_be_corrected(week):
    week.declare(window=None, split={"dates": {"validation": "-2d"}}).drop("typo.csv", "at,id", "2024-06-01T12:00,1")
    assert "do not move the split dates" in week.ingest()["notes"][0]
    assert week.staged("split").count("validation") == 201
    week.drop("typo.csv", "at,id", "2024-01-01T12:00,1")
    result = week.ingest()
    assert (result["problems"], result["notes"]) == ([], [])
    assert week.staged("split").count("validation") == 200


def test_real_data_after_a_gap_moves_the_window(week):
    week.day(20, 100)
    assert week.ingest()["notes"] == []
    assert days(week) == ["01-20"]


def test_few_rows_that_keep_coming_after_a_gap_become_the_real_data(week):
    for day, expected in [(20, "01-05"), (21, "01-05"), (22, "01-22")]:
        week.day(day, 10)
        week.ingest()
        assert days(week)[-1] == expected


def test_cutting_the_newest_drop_to_its_header_blocks_it_and_moves_nothing(week):
    week.day(5, 0)
    assert week.ingest()["problems"][0].startswith("2024-01-05 is blocked: it would shrink from 100 to 0 rows")
    assert days(week) == ["01-03", "01-04", "01-05"]
    assert week.ingest(allow_shrink=True)["problems"] == []
    assert days(week) == ["01-02", "01-03", "01-04"]


def test_an_ingest_that_began_before_midnight_does_not_move_the_window_back(week):
    week.declare(split={"dates": {"validation": "-1d"}}).ingest()
    before = week.releasable("partition", "split")
    week.ingest_at(datetime(2024, 1, 5, 23, 59, tzinfo=UTC))
    assert week.releasable("partition", "split") == before
    assert before[-1] == ("2024-01-05", "validation")
