"""Late, corrected, copied, archived and withdrawn drops, and what a changed spec restages."""

import os
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from shardline.errors import DataError, UsageError
from tests.helpers.project import DAILY


@pytest.fixture
def daily(project):
    return project.declare({"at": "timestamp", "id": "int"}, partition=DAILY)


def deliver(project, name, **days):
    """deliver(project, "a.csv", d1=[1, 2]) gives 1 January the ids 1 and 2."""
    rows = (f"2024-01-{int(day[1:]):02d},{number},{number % 2}" for day, ids in days.items() for number in ids)
    return project.drop(name, "at,id,extra", *rows)


def staged_days(report):
    return [int(name[-2:]) for name in report["ingest"]["staged"]]


def test_a_late_file_restages_only_the_partitions_it_touches(daily):
    deliver(daily, "a.csv", d1=[1], d2=[2], d3=[3])
    assert staged_days(daily.ingest()) == [1, 2, 3]
    deliver(daily, "late.csv", d1=[4], d3=[5])
    assert staged_days(daily.ingest()) == [1, 3]
    assert daily.staged("id") == [1, 2, 3, 4, 5]
    assert staged_days(daily.ingest()) == []
    assert staged_days(daily.ingest("2024-01-02", "2024-01-03")) == [2, 3]


def test_a_correction_replaces_rows_whatever_its_size_and_time(daily):
    file = deliver(daily, "a.csv", d1=[1, 2])
    before = file.stat()
    daily.ingest()
    deliver(daily, "a.csv", d1=[1, 4])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    daily.ingest()
    assert daily.staged("id") == [1, 4]


def test_a_copy_counts_once_and_an_archived_file_keeps_its_rows(daily):
    file = deliver(daily, "a.csv", d1=[1, 2])
    daily.ingest()
    copy = shutil.copy(file, file.with_name("b.csv"))
    assert "drops/b.csv has the same bytes as drops/a.csv, and counts once." in daily.ingest()["notes"]
    file.unlink()
    copy.unlink()
    daily.ingest()
    assert daily.staged("id") == [1, 2]


def test_a_renamed_file_can_be_corrected_under_its_new_name(daily):
    file = deliver(daily, "a.csv", d1=[1, 2])
    daily.ingest()
    file.rename(file.with_name("b.csv"))
    daily.ingest()
    deliver(daily, "b.csv", d1=[1, 3])
    daily.ingest()
    assert daily.staged("id") == [1, 3]


def test_a_forgotten_file_stays_out_until_its_bytes_change(daily):
    deliver(daily, "a.csv", d1=[1])
    file = deliver(daily, "b.csv", d1=[2, 3, 4], d2=[5])
    daily.ingest()
    assert daily.forget("b.csv")["problems"] == []
    file.touch()
    daily.ingest()
    assert (daily.staged("id"), list(daily.planned().contents.partitions)) == ([1], ["2024-01-01"])
    deliver(daily, "b.csv", d1=[2])
    daily.ingest()
    assert daily.staged("id") == [1, 2]
    with pytest.raises(UsageError, match=r"Did you mean 'drops/a\.csv'"):
        daily.forget("drops/aa.csv")


def test_the_shrink_guard_keeps_the_last_good_rows(daily):
    deliver(daily, "a.csv", d1=range(10), d2=[20, 21])
    daily.ingest()
    deliver(daily, "a.csv", d1=range(4))
    report = daily.ingest()
    assert report["partitions"]["blocked"] == ["2024-01-01", "2024-01-02"]
    assert "shrink from 10 to 4 rows" in report["problems"][0]
    assert sum(partition.rows.written for partition in daily.planned().contents.partitions.values()) == 12
    assert daily.ingest()["problems"] == report["problems"]
    assert daily.ingest(allow_shrink=True)["problems"] == []
    assert daily.staged("id") == [0, 1, 2, 3]


def test_a_small_bad_file_blocks_by_its_own_share(daily):
    deliver(daily, "a.csv", d1=range(100))
    daily.ingest()
    daily.drop("b.csv", "at,id", "2024-01-01,100", "2024-01-01,x")
    assert "in drops/b.csv, 1 of 2 rows (the limit is 5%) do not parse" in daily.ingest()["problems"][0]
    assert len(daily.staged()) == 100
    assert daily.forget("b.csv")["problems"] == []


def test_a_refused_correction_leaves_the_earlier_rows(daily):
    deliver(daily, "a.csv", d1=[1])
    daily.ingest()
    daily.drop("a.csv", "at,id", "01/02/2024,2")
    deliver(daily, "b.csv", d2=[3])
    report = daily.ingest()
    assert report["refused"] == ["drops/a.csv"]
    assert "`format`" in report["problems"][0]
    assert daily.staged("id") == [1, 3]


def test_a_changed_spec_restages_from_the_stores_copies(daily):
    deliver(daily, "a.csv", d1=[1, 2], d2=[3])
    daily.ingest()
    shutil.rmtree(daily.folder / "drops")
    daily.declare({"at": "timestamp", "id": "int", "extra": "bool"}, partition={"column": "at", "grain": "month"})
    daily.ingest()
    assert [staging.partition for staging in daily.planned().contents.stagings] == ["2024-01"]
    daily.declare(where="extra")
    with pytest.raises(DataError, match="Run `shardline ingest"):
        daily.publish()
    assert daily.ingest()["ingest"]["rows"]["written"] == 2
    assert daily.declare(schedule="@daily", refit="never").ingest()["ingest"]["staged"] == []


def test_a_copy_that_lacks_a_new_column_blocks_its_partitions(daily):
    daily.drop("old.csv", "at,id", "2024-01-01,1")
    deliver(daily, "new.csv", d2=[2])
    daily.ingest()
    report = daily.declare({"at": "timestamp", "id": "int", "extra": "float"}).ingest()
    assert (report["refused"], list(daily.planned().contents.partitions)) == (["drops/old.csv"], ["2024-01-02"])
    daily.declare({"at": "timestamp", "id": "int", "extra": {"type": "float", "optional": True}})
    assert daily.ingest()["problems"] == []


def test_the_window_ends_at_the_newest_partition_that_has_ended(daily):
    deliver(daily, "a.csv", d1=[1], d2=[2], d4=[4], d5=[5])
    daily.drop("future.csv", "at,id", f"{datetime.now(UTC) + timedelta(1):%Y-%m-%d},9")
    daily.declare(window=4).ingest()
    assert list(daily.planned().contents.partitions) == ["2024-01-02", "2024-01-04", "2024-01-05"]
    assert staged_days(daily.declare(window=5).ingest()) == [1]


def test_relative_splits_redo_only_the_partitions_that_cross(daily):
    daily.declare(split={"dates": {"validation": "-3d", "test": "-1d"}})
    deliver(daily, "a.csv", **{f"d{day}": [day] for day in range(1, 7)})
    daily.ingest()
    assert [split[:2] for _, split in daily.staged("id", "split")] == ["tr", "tr", "tr", "va", "va", "te"]
    deliver(daily, "b.csv", d7=[7])
    assert staged_days(daily.ingest()) == [4, 6, 7]
    assert [split[:2] for _, split in daily.staged("id", "split")] == ["tr", "tr", "tr", "tr", "va", "va", "te"]


def test_one_changed_row_changes_one_part(project, monkeypatch):
    monkeypatch.setattr("shardline.ingest.stage.parts.PART_BYTES", 1100)
    project.declare({"id": "int"}).drop("a.csv", "id", *range(1000))
    project.ingest()
    before = project.states()["all"].good.parts
    project.drop("b.csv", "id", 1000)
    project.ingest()
    after = project.states()["all"].good.parts
    assert (len(after), sum(part not in before for part in after)) == (8, 1)
