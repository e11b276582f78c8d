"""Results that come quickly share a transaction, and each still stands or falls by itself."""

from types import SimpleNamespace

import pytest

from shardline.catalog import Catalog, database
from shardline.catalog.dataset import Swap
from shardline.dataset.dataset import open_dataset
from shardline.errors import RetryableError
from shardline.ingest.stage import partition
from tests.helpers.project import AT_AND_ID, DAILY


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(database, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    return now


@pytest.fixture
def days(project, clock):
    project.declare(AT_AND_ID, partition=DAILY)
    for day in (1, 2, 3):
        project.day(day)
    return project


def test_items_are_written_once_a_second_has_passed_and_at_the_end(clock):
    written = []
    with database.PendingWrites(written.append) as writes:
        for item in range(6):
            clock.seconds += 0.25
            writes.add(item)
    assert written == [[0, 1, 2, 3], [4, 5]]


def test_quick_drops_and_partitions_take_one_transaction_each(days, monkeypatch):
    sizes = []
    for name in ("add_drops", "swap_partitions"):
        real = getattr(Catalog, name)
        monkeypatch.setattr(Catalog, name, lambda own, some, real=real: (sizes.append(len(some)), real(own, some))[1])
    assert days.ingest()["ingest"]["rows"]["written"] == 30
    assert sizes == [3, 3]


def test_a_fault_keeps_the_partitions_before_it(days, monkeypatch):
    def fail_on_the_third(store, toolkit, plan, real=partition.build_partition):
        if plan.staging.partition == "2024-01-03":
            raise RetryableError("the disk is gone")
        return real(store, toolkit, plan)

    monkeypatch.setattr(partition, "build_partition", fail_on_the_third)
    with pytest.raises(RetryableError):
        days.ingest()
    assert sorted(days.states()) == ["2024-01-01", "2024-01-02"]


def test_a_partition_that_another_run_staged_loses_alone(days):
    days.ingest()
    before = days.states()
    days.ingest("2024-01-02", "2024-01-02")
    rival = days.states()["2024-01-02"]
    swaps = [Swap(state.good.model_copy(update={"id": f"new-{name}"}), state) for name, state in before.items()]
    with open_dataset("data", days.location, "write") as dataset:
        assert dataset.catalog.swap_partitions(swaps) == {"2024-01-01", "2024-01-03"}
    ids = {name: state.good.id for name, state in days.states().items()}
    assert ids == {"2024-01-01": "new-2024-01-01", "2024-01-02": rival.good.id, "2024-01-03": "new-2024-01-03"}


def test_of_several_entries_of_one_name_the_latest_reading_counts(days):
    days.ingest()
    with open_dataset("data", days.location, "write") as dataset:
        first, second, third = dataset.catalog.ledger()
        readings = [(first, "late", "2999"), (first, "early", "2998"), (second, "outdated", "2000")]
        dataset.catalog.add_drops([drop.model_copy(update={"id": id_, "read_at": at}) for drop, id_, at in readings])
        assert [drop.id for drop in dataset.catalog.ledger()] == ["late", second.id, third.id]
