"""What the reading of a drop has to say reaches the run's notes, under the drop's name."""

import pytest

from shardline.columns import parse


@pytest.fixture(autouse=True)
def in_2026(monkeypatch):
    monkeypatch.setattr(parse, "time", lambda: 1_780_000_000)


def test_a_skipped_title_is_noted_by_the_run_that_reads_it(project):
    source = {"kind": "csv", "files": [{"path": "drops/a.csv", "split": "test", "quote": "none"}]}
    project.declare({"id": "int", "x": "string"}, source=source).drop("a.csv", "Sales", "id,x", '1,"a')
    [note] = project.ingest()["notes"]
    assert note.startswith("drops/a.csv: skipped 1 line above the header as a title: 'Sales'.")
    assert project.staged("id", "x") == [(1, '"a')]
    assert project.ingest()["notes"] == []


@pytest.mark.parametrize("kind", ["date", "timestamp"])
def test_two_digit_years_in_the_future_are_noted(project, kind):
    project.declare({"born": {"type": kind, "format": ["%d/%m/%y", "%d/%m/%Y"]}})
    project.drop("a.csv", "born", "01/02/95", "01/02/2050", "01/02/45", "01/02/68", '""')
    project.drop("b.csv", "born", "01/02/69", "01/02/26", "01/02/2045")
    [note] = project.ingest()["notes"]
    assert note.startswith("drops/a.csv: born: `%y`")
    assert "2 dates in the future (row 4: '01/02/45' is in 2045)" in note
