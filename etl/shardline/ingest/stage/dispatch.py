"""Has the workers stage partitions, the large ones slice by slice, and gives each one's staging in order."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from shardline.columns.spill import Spilled
from shardline.ingest.stage.context import BuildContext
from shardline.ingest.stage.joins import JoinTally
from shardline.ingest.stage.partition import Built, RowCounts, StagingPlan, ValidationResult, add_up
from shardline.ingest.stage.parts import RepeatedRows, keys_with_prefix, prefix_bits
from shardline.ingest.stage.tasks import (
    BuildWhole,
    Collected,
    CollectRecords,
    Gathered,
    GatherSlice,
    Sorted,
    SortRules,
    SortSlice,
    Validated,
    ValidateRows,
    WaitingSlice,
    WritePart,
    Written,
)
from shardline.workers.job import T, Task, delete_all
from shardline.workers.run import Workers

SLICE_BYTES = 32 * 2**20
_MOST_SLICES = 256  # every part reads from every slice
_BYTES_A_SECOND = 80e6
_SECONDS_A_PARTITION = 0.015
_SECONDS_AN_ENGINE = 0.02  # for a suite, and for each lookup


def build_partitions(workers: Workers, context: BuildContext, plans: Sequence[StagingPlan]) -> Iterator[Built]:
    def each(groups: Sequence[Sequence[Task[T]]]) -> Iterator[list[T]]:
        """Runs all groups as one job."""
        outcomes = workers.perform([task for group in groups for task in group], context)
        yield from (list(islice(outcomes, len(group))) for group in groups)
        next(outcomes, None)

    large = {index: _SlicedPartition(plans[index], context) for index in _to_slice(workers, context, plans)}
    sliced = list(large.values())
    for one, gathered in zip(sliced, each([one.gather() for one in sliced]), strict=True):
        one.gathered = gathered
    waiting = [one for one in sliced if one.waiting]
    for one, [validated] in zip(waiting, each([[one.validate()] for one in waiting]), strict=True):
        one.validated = validated
    for one, resorted in zip(waiting, each([one.sort() for one in waiting]), strict=True):
        one.sorted_later = resorted
    last: list[list[Task[Any]]] = [
        large[index].write() if index in large else [BuildWhole(plan=plan, estimate=_seconds(plan, context))]
        for index, plan in enumerate(plans)
    ]
    for index, outcomes in enumerate(each(last)):
        yield large[index].built(*outcomes) if index in large else outcomes[0]
    # Only now, since a runner may repeat an item until its job has ended.
    delete_all(context.store, [file for one in sliced for file in one.files()])


def _seconds(plan: StagingPlan, context: BuildContext) -> float:
    engines = len(context.lookups) + bool(context.settings.suite)
    return _SECONDS_A_PARTITION + engines * _SECONDS_AN_ENGINE + plan.bytes / _BYTES_A_SECOND


def _to_slice(workers: Workers, context: BuildContext, plans: Sequence[StagingPlan]) -> list[int]:
    """Slices go through the store, so a partition is cut only if the others cannot keep the workers busy."""
    if context.spec.images or not workers.shares(sum(_seconds(plan, context) for plan in plans)):
        return []
    fair = sum(plan.bytes for plan in plans) / (2 * workers.width) if workers.width else 0
    return [index for index, plan in enumerate(plans) if plan.rows and plan.bytes > max(2 * SLICE_BYTES, fair)]


class _SlicedPartition:
    """Makes each step's tasks from the outcomes of the steps before."""

    def __init__(self, plan: StagingPlan, context: BuildContext) -> None:
        self._plan, self._context, self._seconds = plan, context, _seconds(plan, context)
        name = plan.staging.partition
        self._batches = [(index, batch) for index, drop in enumerate(plan.drops) for batch in drop.batches_of([name])]
        count = min(math.ceil(plan.bytes / SLICE_BYTES), _MOST_SLICES, len(self._batches))
        self._rules = SortRules(list(plan.staging.drops), plan.split_starts, count, plan.rows)
        self.gathered: list[Gathered] = []
        self.validated: Validated | None = None
        self.sorted_later: list[Sorted] = []

    @property
    def waiting(self) -> list[WaitingSlice]:
        return [one.result for one in self.gathered if isinstance(one.result, WaitingSlice)]

    def gather(self) -> list[GatherSlice]:
        count, total = self._rules.slices, len(self._batches)
        return [
            GatherSlice(
                fingerprint=self._plan.fingerprint,
                batches=self._batches[index * total // count : (index + 1) * total // count],
                rules=self._rules,
                estimate=self._seconds / count,
            )
            for index in range(count)
        ]

    def validate(self) -> ValidateRows:
        return ValidateRows(slices=self.waiting, ordered=self._plan.ordered, estimate=self._seconds)

    def sort(self) -> list[SortSlice]:
        assert self.validated
        reasons, estimate = self.validated.reasons, self._seconds / self._rules.slices / 2
        return [
            SortSlice(slice=one, fates=fates, reasons=reasons, rules=self._rules, estimate=estimate)
            for one, fates in zip(self.waiting, self.validated.fates, strict=True)
        ]

    def write(self) -> list[Task[Any]]:
        counts, slices = self._counts, self._sorted
        collect = CollectRecords(
            fingerprint=self._plan.fingerprint,
            quarantines=counts.quarantines,
            answers={name: [one.answers[name] for one in self.gathered] for name in self.gathered[0].answers},
            joins=self._joins,
            results=self.validated.results if self.validated and self.validated.validation.checks else None,
            estimate=0,
        )
        bits, drops = prefix_bits(counts.bytes), self._rules.drops
        rows = ([_holding(one, prefix, bits) for one in slices] for prefix in range(2**bits))
        estimate = self._seconds / 2**bits / 2
        parts = (WritePart(prefix=n, bits=bits, rows=one, drops=drops, estimate=estimate) for n, one in enumerate(rows))
        return [collect, *parts]

    def built(self, collected: Collected, *written: Written) -> Built:
        repeats, parts = RepeatedRows(self._rules.drops), [one.part for one in written if one.part]
        for one in written:
            repeats.add(one.repeats)
        validation, lookups = self.validated.validation if self.validated else ValidationResult(), self._context.lookups
        return add_up(self._plan, collected.staging_id, lookups, self._joins, validation, self._counts, parts, repeats)

    def files(self) -> list[str]:
        """What its tasks left for each other."""
        return [file for one in (*self.gathered, self.validated, *self.sorted_later) if one for file in one.files()]

    @property
    def _sorted(self) -> list[Sorted]:
        return self.sorted_later or [one.result for one in self.gathered if isinstance(one.result, Sorted)]

    @property
    def _counts(self) -> RowCounts:
        return RowCounts.total([one.counts for one in self._sorted])

    @property
    def _joins(self) -> dict[str, JoinTally]:
        return {name: JoinTally.total([one.joins[name] for one in self.gathered]) for name in self.gathered[0].joins}


def _holding(one: Sorted, prefix: int, bits: int) -> Spilled:
    """The batches of a slice in which hashes with a prefix of so many bits may lie."""
    keys, batches = keys_with_prefix(prefix, bits, one.bits), one.rows.batches
    return Spilled(path=one.rows.path, batches={key: batches[key] for key in keys if key in batches})
