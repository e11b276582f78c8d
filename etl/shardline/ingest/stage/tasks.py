"""The work items that stage partitions. A small partition is one. A large one is cut into slices of its rows:

gather each slice -> validate all rows, if there is a key or a suite -> sort each slice by hash -> write each part
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardline.columns.schema import with_drop
from shardline.columns.spill import SpillBuffer, Spilled, read_stored
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.ingest.quality.quarantine import join_quarantines
from shardline.ingest.stage import partition
from shardline.ingest.stage.candidates import (
    Candidates,
    Deduplicator,
    PassingCandidates,
    Reason,
    gather_candidates,
    key_schema,
    shifted,
)
from shardline.ingest.stage.context import BuildContext
from shardline.ingest.stage.joins import Joins, JoinTally, save_joined_drops
from shardline.ingest.stage.partition import Built, RowCounts, StagingPlan, ValidationResult, part_files
from shardline.ingest.stage.parts import (
    PartSorter,
    RepeatedRows,
    RepeatTally,
    rows_with_prefix,
    store_part,
)
from shardline.lookups.answers import join_answers
from shardline.profiles.stored import sketch_staging
from shardline.store import Store
from shardline.store.records import Batch, Part, new_id
from shardline.workers.job import Outcome, T, Task


def _temporary() -> str:
    return paths.temporary(new_id())


@dataclass(frozen=True, kw_only=True)
class _StagingTask(Task[T]):
    estimate: float

    @property
    def id(self) -> str:
        return digest(type(self).__name__, self._inputs)

    @property
    def seconds(self) -> float:
        return self.estimate

    @property
    @abstractmethod
    def _inputs(self) -> object:
        """What decides the outcome. The name of a file that another task wrote stands for all of that task's."""


@dataclass(frozen=True, kw_only=True)
class BuildWhole(_StagingTask[Built]):
    outcome = Built

    plan: StagingPlan

    @property
    def _inputs(self) -> object:
        return self.plan.fingerprint

    def run(self, store: Store, context: BuildContext) -> Built:
        built = partition.build_partition(store, context, self.plan)
        if not (context.sketched and built.staging.parts):
            return built
        return built.model_copy(update={"sketches": sketch_staging(store, built.staging, context.sketched)})


@dataclass(frozen=True)
class SortRules:
    """What every slice of a partition is sorted by."""

    drops: list[str]
    split_starts: dict[str, int | None]
    slices: int
    rows: int  # of the whole partition


class Sorted(Outcome):
    counts: RowCounts
    rows: Spilled
    bits: int  # its rows lie by this many bits of their hash

    def files(self) -> list[str]:
        return [self.rows.path, *self.counts.quarantines]


class WaitingSlice(Outcome):
    """A slice's rows, while the whole partition is validated."""

    rows: Spilled
    keys: Spilled | None
    fates: str
    read: int

    def files(self) -> list[str]:
        return [self.rows.path, self.fates, *([self.keys.path] if self.keys else [])]


class Gathered(Outcome):
    joins: dict[str, JoinTally]
    answers: dict[str, str]
    result: WaitingSlice | Sorted

    def files(self) -> list[str]:
        return [*self.answers.values(), *self.result.files()]


@dataclass(frozen=True, kw_only=True)
class GatherSlice(_StagingTask[Gathered]):
    """Derives, looks up and filters. If no row's fate depends on the others, it sorts too."""

    outcome = Gathered

    fingerprint: str
    batches: list[tuple[int, Batch]]
    """Each with the index of its drop."""
    rules: SortRules

    @property
    def _inputs(self) -> object:
        return self.fingerprint, self.batches

    def run(self, store: Store, context: BuildContext) -> Gathered:
        spec = context.spec
        with store.scratch() as scratch:
            joins = Joins(context, scratch)
            keys: SpillBuffer[int] = SpillBuffer(scratch / "keys", key_schema(spec), compressed=False)
            tables, add_keys = joins.completed(self._fragments(store)), partial(keys.add, 0) if spec.key else None
            result: WaitingSlice | Sorted
            if context.needs_all_rows:
                candidates, rows = gather_candidates(tables, context, scratch, add_keys)
                store.write(fates := _temporary(), candidates.fates.tobytes())
                stored_keys = keys.put(store, _temporary()) if spec.key else None
                stored = rows.put(store, _temporary())
                result = WaitingSlice(rows=stored, keys=stored_keys, fates=fates, read=candidates.read)
            else:
                result = _sort(store, context, PassingCandidates(tables, context), self.rules, scratch)
            return Gathered(joins=joins.tallies(), answers=joins.save_answers(lambda _: _temporary()), result=result)

    def _fragments(self, store: Store) -> Iterator[pa.Table]:
        for index, batches in groupby(self.batches, itemgetter(0)):
            yield from (with_drop(table, index) for table in read_stored(store, (batch for _, batch in batches)))


class Validated(Outcome):
    validation: ValidationResult
    results: str
    fates: list[str]  # for each slice
    reasons: list[Reason]

    def files(self) -> list[str]:
        return [*self.fates, *([self.results] if self.validation.checks else [])]


@dataclass(frozen=True, kw_only=True)
class ValidateRows(_StagingTask[Validated]):
    """Reads the keys and the suite's columns of all slices, so its verdicts are those of the whole partition."""

    outcome = Validated

    slices: list[WaitingSlice]
    ordered: bool

    @property
    def _inputs(self) -> object:
        return [one.fates for one in self.slices]

    def run(self, store: Store, context: BuildContext) -> Validated:
        spec, results = context.spec, _temporary()
        starts = [0, *accumulate(one.read for one in self.slices)]
        candidates = _candidates(store, context, [one.rows for one in self.slices], [one.fates for one in self.slices])
        with store.scratch() as scratch:
            keys = Deduplicator(spec, starts[-1], scratch / "keys", ordered=self.ordered) if spec.key else None
            for one, start in zip(self.slices, starts, strict=False):
                if keys and one.keys:
                    for table in one.keys.read(store, [0]):
                        keys.add(shifted(table, start))
            validation = partition.validate_rows(store, context, candidates, keys, results)
        files = [_temporary() for _ in self.slices]
        for file, fates in zip(files, np.split(candidates.fates, starts[1:-1]), strict=True):
            store.write(file, fates.tobytes())
        return Validated(validation=validation, results=results, fates=files, reasons=candidates.reasons)


@dataclass(frozen=True, kw_only=True)
class SortSlice(_StagingTask[Sorted]):
    outcome = Sorted

    slice: WaitingSlice
    fates: str
    reasons: list[Reason]
    rules: SortRules

    @property
    def _inputs(self) -> object:
        return self.fates

    def run(self, store: Store, context: BuildContext) -> Sorted:
        candidates = _candidates(store, context, [self.slice.rows], [self.fates], self.reasons)
        with store.scratch() as scratch:
            return _sort(store, context, candidates, self.rules, scratch)


class Written(Outcome):
    part: Part | None
    repeats: RepeatTally

    def files(self) -> list[str]:
        return part_files([self.part] if self.part else [])


@dataclass(frozen=True, kw_only=True)
class WritePart(_StagingTask[Written]):
    outcome = Written

    prefix: int
    bits: int
    rows: list[Spilled]
    """Of each slice, the batches in which hashes with that prefix may lie."""
    drops: list[str]

    @property
    def _inputs(self) -> object:
        return self.prefix, [one.path for one in self.rows]

    def run(self, store: Store, context: BuildContext) -> Written:
        found = (table for one in self.rows for table in one.read(store, one.batches))
        tables = [rows for table in found if len(rows := rows_with_prefix(table, self.prefix, self.bits))]
        repeats = RepeatedRows(self.drops)
        with store.scratch() as scratch:
            part = (
                store_part(store, context.spec, context.counted, pa.concat_tables(tables), repeats, scratch)
                if tables
                else None
            )
        return Written(part=part, repeats=repeats.tally)


class Collected(Outcome):
    staging_id: str


@dataclass(frozen=True, kw_only=True)
class CollectRecords(_StagingTask[Collected]):
    """Puts the slices' quarantines and answers, and the suite's results, where those of a staging belong."""

    outcome = Collected

    fingerprint: str
    quarantines: list[str]
    answers: dict[str, list[str]]
    joins: dict[str, JoinTally]
    results: str | None

    @property
    def _inputs(self) -> object:
        return self.fingerprint

    def run(self, store: Store, context: BuildContext) -> Collected:
        staging_id = new_id()
        join_quarantines(store, self.quarantines, paths.quarantine(staging_id))
        for lookup, files in self.answers.items():
            join_answers(store, files, paths.answers(staging_id, lookup))
        save_joined_drops(store, context.lookups, self.joins, staging_id)
        if self.results:
            store.write(paths.validation(staging_id), store.read(self.results))
        return Collected(staging_id=staging_id)


def _candidates(
    store: Store, context: BuildContext, rows: list[Spilled], fates: list[str], reasons: list[Reason] | None = None
) -> Candidates:
    def read(columns: Sequence[str] | None) -> Iterator[pa.Table]:
        return (table for one in rows for table in one.read(store, [0], columns))

    joined = np.concatenate([np.frombuffer(data, np.uint16) for data in store.read_all(fates)])
    return Candidates(context.settings, read, joined, reasons)


def _sort(store: Store, context: BuildContext, rows: Candidates, rules: SortRules, scratch: Path) -> Sorted:
    sorter = PartSorter(context.spec, rules.rows, scratch / "sorted")
    counts = partition.sort_rows(
        store, context.settings, rows, sorter, rules.drops, rules.split_starts, scratch, _temporary()
    )
    return Sorted(counts=counts, rows=sorter.buffer.put(store, _temporary()), bits=sorter.bits)
