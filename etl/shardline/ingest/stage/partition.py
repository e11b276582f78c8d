"""Builds one partition from its fragments, in one work item. It needs the store, and never the catalog."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa

from shardline.columns.arrays import combined
from shardline.columns.schema import with_drop
from shardline.columns.spill import read_stored
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.formats.manifest import Rows
from shardline.images.join import ImageJoin
from shardline.ingest.quality.quarantine import Quarantine
from shardline.ingest.stage.candidates import Candidates, Deduplicator, PassingCandidates, gather_candidates
from shardline.ingest.stage.classes import misspelled
from shardline.ingest.stage.context import BuildContext
from shardline.ingest.stage.joins import Joins, JoinTally, save_joined_drops
from shardline.ingest.stage.parts import PartSorter, RepeatedRows, store_part
from shardline.ingest.stage.precision import Precision
from shardline.ingest.stage.splits import assign_splits, copy_columns, held_out_copies
from shardline.lookups.state import LookupState
from shardline.profiles.sketches import ColumnSketch
from shardline.spec.settings import BuildSettings
from shardline.store import Store
from shardline.store.records import Check, Drop, Measurements, Part, Record, Staging, new_id
from shardline.workers.job import Outcome

# What a partition is built from, what its steps count, and the staging that those add up to.


@dataclass(frozen=True)
class StagingPlan:
    """All that staging one partition depends on, besides the spec, the suite and the lookups."""

    staging: Staging
    """The record to fill in. It names the partition and the run."""
    drops: list[Drop]
    split_starts: dict[str, int | None]
    """The dated splits that reach the partition, and the epoch second at which each begins if that is inside it."""
    ordered: bool
    """Whether the source gives its rows in a fixed order, so that the later of two rows can win."""
    fingerprint: str
    """Of all this, the lookups, the columns, and the staging that it is to replace."""
    bytes: int
    """About how much memory its rows take."""

    @property
    def rows(self) -> int:
        """How many its fragments hold."""
        name = self.staging.partition
        return sum(drop.fragments[name].rows - drop.erased_in(name) for drop in self.drops)


class ValidationResult(Record):
    """What `key` and the suite found in all rows of a partition."""

    differing: int = 0
    checks: list[Check] = []


class RowCounts(Record):
    """Where some rows of a partition went."""

    rows: Rows
    bytes: int  # of those that stay
    training: int  # the sum of the training rows' hashes
    reasons: dict[str, int]
    example: str | None
    quarantines: list[str]
    precision: Precision = Precision()

    @classmethod
    def total(cls, slices: Sequence["RowCounts"]) -> Self:
        return cls(
            rows=Rows.total(one.rows for one in slices),
            bytes=sum(one.bytes for one in slices),
            training=sum(one.training for one in slices) % 2**64,
            reasons=sum((Counter(one.reasons) for one in slices), Counter[str]()),
            example=next((one.example for one in slices if one.example), None),
            quarantines=[file for one in slices for file in one.quarantines],
            precision=Precision.total([one.precision for one in slices]),
        )


class Built(Outcome):
    """A partition's rows and measurements, which the gate has yet to judge."""

    staging: Staging
    measured: Measurements
    sketches: dict[str, ColumnSketch] = {}

    def files(self) -> list[str]:
        one = self.staging
        wanted = {paths.validation: one.checks, paths.quarantine: one.reasons, paths.joined_drops: one.lookups}
        return [*part_files(one.parts), *(path(one.id) for path, has in wanted.items() if has)]


def part_files(parts: Sequence[Part]) -> list[str]:
    return [path(part.fingerprint) for part in parts for path in (paths.part, paths.profile)]


def add_up(
    plan: StagingPlan,
    staging_id: str,
    lookups: Mapping[str, LookupState],
    joins: Mapping[str, JoinTally],
    validation: ValidationResult,
    counts: RowCounts,
    parts: list[Part],
    repeats: RepeatedRows,
) -> Built:
    erased = sum(drop.erased_in(plan.staging.partition) for drop in plan.drops)
    outcome = {
        "id": staging_id,
        "rows": Rows.total([counts.rows, Rows(read=erased, filtered=erased)]),
        "differing": validation.differing,
        "fingerprint": digest([part.fingerprint for part in parts]),
        "training": digest(counts.training),
        "parts": parts,
        "checks": validation.checks,
        "lookups": {name: tally.record(lookups[name]) for name, tally in joins.items()},
        "reasons": counts.reasons,
        "precise": counts.precision.precise,
        "collapsed": counts.precision.collapsed,
    }
    measured = Measurements(
        example=counts.example,
        unmatched={name: tally.example for name, tally in joins.items()},
        conflict=next((tally.conflict for tally in joins.values() if tally.conflict), None),
        repeats=repeats.most_shared(),
    )
    return Built(staging=plan.staging.model_copy(update=outcome), measured=measured)


def build_partition(store: Store, context: BuildContext, plan: StagingPlan) -> Built:
    """Stores a partition's parts, profiles and quarantine. They count only once the gate has admitted them."""
    spec, staging_id = context.spec, new_id()
    images, names = ImageJoin(store, spec, context.indexes), list(plan.staging.drops)
    with store.scratch() as scratch:
        joins = Joins(context, scratch)
        keys = Deduplicator(spec, plan.rows, scratch / "keys", ordered=plan.ordered) if spec.key else None
        tables = joins.completed(_fragments(store, plan, images))
        if context.needs_all_rows:
            candidates, _ = gather_candidates(tables, context, scratch, keys.add if keys else None)
        else:
            candidates = PassingCandidates(tables, context)
        validation = validate_rows(
            store, context if plan.drops else None, candidates, keys, paths.validation(staging_id)
        )
        if context.settings.unites_copies:
            rows = candidates.columns(copy_columns(context.settings))
            candidates.drop_live_duplicates(held_out_copies(rows, context.settings))
        sorter = PartSorter(spec, plan.rows, scratch / "sorted")
        counts = sort_rows(
            store, context.settings, candidates, sorter, names, plan.split_starts, scratch, paths.quarantine(staging_id)
        )
        tallies = joins.tallies()
        joins.save_answers(lambda lookup: paths.answers(staging_id, lookup))
        save_joined_drops(store, context.lookups, tallies, staging_id)
        repeats = RepeatedRows(names)
        parts = [
            store_part(store, spec, context.counted, rows, repeats, scratch, images.locate) for rows in sorter.parts()
        ]
    return add_up(plan, staging_id, context.lookups, tallies, validation, counts, parts, repeats)


def validate_rows(
    store: Store, context: BuildContext | None, rows: Candidates, keys: Deduplicator | None, results: str
) -> ValidationResult:
    """Applies what needs all rows of a partition: its key, classes and suite, whose results go to `results`."""
    differing = 0
    if keys:
        lost, differing = keys.losers(rows.read)
        rows.drop_duplicates(lost)
    for name, known in context.classes.items() if context else ():
        rows.quarantine(misspelled(name, combined(rows.columns([name])[name]), known))
    if not (context and context.validator):
        return ValidationResult(differing=differing)
    verdict = context.validator.check(rows.live, rows.columns)
    rows.quarantine(verdict.failures)
    store.write(results, json.dumps(verdict.results).encode())
    return ValidationResult(differing=differing, checks=verdict.checks)


def sort_rows(
    store: Store,
    settings: BuildSettings,
    candidates: Candidates,
    sorter: PartSorter,
    drops: Sequence[str],
    split_starts: Mapping[str, int | None],
    scratch: Path,
    rejected: str,
) -> RowCounts:
    """Gives the sorter the rows that stay, each with its split, and stores the quarantined ones at `rejected`."""
    quarantine = Quarantine(list(settings.spec.columns), drops, scratch / "quarantine")
    precision = Precision()
    for table in candidates.outcome():
        sorter.add(rows := quarantine.take(assign_splits(table, settings, split_starts)))
        precision = precision.with_rows(settings.spec, rows)
    return RowCounts(
        rows=Rows(
            candidates.read, sorter.rows, quarantine.rows, candidates.filtered + sorter.gap, candidates.duplicate
        ),
        bytes=sorter.bytes,
        training=sorter.training,
        reasons=quarantine.reasons,
        example=quarantine.example,
        quarantines=quarantine.save(store, rejected),
        precision=precision,
    )


def _fragments(store: Store, plan: StagingPlan, images: ImageJoin) -> Iterator[pa.Table]:
    """The partition's rows, drop after drop."""
    for index, drop in enumerate(plan.drops):
        tables = read_stored(store, drop.batches_of([plan.staging.partition]))
        yield from (with_drop(images.measure(drop, table), index) for table in tables)
