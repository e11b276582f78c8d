"""A warehouse's rows survive edits of the spec, purges and odd spellings of their times."""

import pytest

from tests.helpers.house import House


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.heavy)])
def purged(request, project):
    """Ten days of ten rows are stored, and the warehouse has only the last three."""
    if request.param == "sqlite":
        house = House(project, f"sqlite:///{project.folder}/house.db")
    else:
        house = House(project, request.getfixturevalue("postgres").new_database())
    house.add(**{f"d{day}": range(day * 10 - 10, day * 10) for day in range(1, 11)})
    project.ingest()
    house.execute("DELETE FROM events WHERE id < 70")
    return house


@pytest.mark.parametrize("edit", [{"timezone": "Asia/Tokyo"}, {"grain": "week"}])
def test_an_edit_of_partition_and_its_undoing_keep_the_purged_rows(purged, project, edit):
    for partition in (edit, None, edit):
        purged.declare(partition=partition)
        result = project.ingest()
        assert result["problems"] == []
        assert "The warehouse no longer has 70 rows" in " ".join(result["notes"])
        assert project.releasable("id") == list(range(100))
        project.gc()


def test_a_new_column_needs_optional_where_rows_were_purged(purged, project):
    purged.execute("UPDATE events SET extra = 'x'")
    purged.declare({"extra": "string"})
    assert "Set `optional: true`" in project.ingest()["problems"][0]
    purged.declare({"extra": {"type": "string", "optional": True}})
    assert project.ingest()["problems"] == []
    assert project.staged("id", "extra") == [(n, "x" if n >= 70 else None) for n in range(100)]


def test_a_forgotten_window_stays_out_and_an_edit_that_may_bring_it_back_says_so(purged, project):
    project.forget("2024-01-09")
    kept = [n for n in range(100) if n // 10 != 8]
    assert project.ingest("2024-01-09", "2024-01-09")["notes"] == ["Passed over 2024-01-09, which was forgotten."]
    assert project.releasable("id") == kept
    purged.declare(partition={"grain": "week"})
    assert "2024-01-09 was forgotten under another `partition`" in " ".join(project.ingest()["notes"])
    purged.declare()
    project.ingest()
    assert project.releasable("id") == kept


@pytest.mark.parametrize("formats", [[], ["%Y/%m/%d %H:%M", "%Y-%m-%d %H:%M"]])
def test_text_times_in_any_spelling_are_counted(project, formats):
    house = House(project, f"sqlite:///{project.folder}/house.db")
    times = ["2024-01-01 10:00", "2024-01-02 10:00", "2024/01/02 11:00", "2024-1-2 13:00", "2024-01-03 09:00", "soon"]
    house.execute(*(f"""INSERT INTO events (id, "at") VALUES ({n}, '{time}')""" for n, time in enumerate(times)))
    house.declare({"at": {"type": "timestamp", "format": formats}})
    project.declare(max_quarantined=1).ingest()
    contents = project.plan_inputs().contents
    assert contents.rows.read + contents.unassigned == 6
    assert set(project.staged("id")) >= ({0, 1, 2, 3, 4} if formats else {0, 1, 4})
    assert project.ingest()["ingest"]["drops"] == []


def test_no_date_after_the_end_is_asked_for(project):
    house = House(project, f"sqlite:///{project.folder}/house.db")
    house.add(d1=[1], d2=[2], d3=[3])
    house.declare(partition={"end": "2024-01-02"})
    assert project.ingest()["notes"] == []
    assert "not asked for 2024-01-03, since `partition.end`" in project.ingest("2024-01-02", "2024-01-03")["notes"][0]
    assert project.staged("id") == [1, 2]
    house.declare(partition={"end": "2024-01-03"})
    assert project.ingest()["ingest"]["staged"] == ["2024-01-03"]
