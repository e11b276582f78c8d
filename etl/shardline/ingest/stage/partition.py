"""Builds one partition from its fragments, in one work item. It needs the store, and never the catalog."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from shardline.columns.schema import with_drop
from shardline.columns.spill import read_stored
from shardline.formats import paths
from shardline.formats.manifest import Rows
from shardline.images.join import ImageJoin
from shardline.ingest.quality.quarantine import Quarantine
from shardline.ingest.stage.candidates import Candidates, gather_candidates
from shardline.ingest.stage.conclusion import Built, RowCounts, StagingPlan, ValidationResult, add_up
from shardline.ingest.stage.context import BuildContext
from shardline.ingest.stage.dedupe import Deduplicator
from shardline.ingest.stage.joins import Joins, save_joined_drops
from shardline.ingest.stage.parts import PartSorter, prefix_bits, store_part
from shardline.ingest.stage.repeats import RepeatedRows
from shardline.ingest.stage.splits import assign_splits
from shardline.spec import Spec
from shardline.store import Store
from shardline.store.records import new_id


def build_partition(store: Store, context: BuildContext, plan: StagingPlan) -> Built:
    """Stores a partition's parts, profiles and quarantine. They count only once the gate has admitted them."""
    spec, staging_id = context.spec, new_id()
    images, names = ImageJoin(store, spec, context.indexes), list(plan.staging.drops)
    with store.scratch() as scratch:
        joins = Joins(context, scratch)
        keys = Deduplicator(spec, plan.rows, scratch / "keys", ordered=plan.ordered) if spec.key else None
        tables = joins.completed(_fragments(store, plan, images))
        candidates, _, size = gather_candidates(tables, context, scratch, keys.add if keys else None)
        tallies = joins.tallies()
        joins.save_answers(lambda lookup: paths.answers(staging_id, lookup))
        save_joined_drops(store, context.lookups, tallies, staging_id)
        validation = validate_rows(
            store, context if plan.drops else None, candidates, keys, paths.validation(staging_id)
        )
        sorter = PartSorter(spec, prefix_bits(size), scratch / "sorted")
        counts = sort_rows(
            store, spec, candidates, sorter, names, plan.split_starts, scratch, paths.quarantine(staging_id)
        )
        repeats = RepeatedRows(names)
        parts = [
            store_part(store, spec, context.counted, rows, repeats, scratch, images.locate) for rows in sorter.parts()
        ]
    return add_up(plan, staging_id, context.lookups, tallies, validation, counts, parts, repeats)


def validate_rows(
    store: Store, context: BuildContext | None, rows: Candidates, keys: Deduplicator | None, results: str
) -> ValidationResult:
    """Applies what needs all rows of a partition: its key, and then its suite, whose results go to `results`."""
    differing = 0
    if keys:
        lost, differing = keys.losers(rows.read)
        rows.drop_duplicates(lost)
    if not (context and context.validator):
        return ValidationResult(differing=differing)
    verdict = context.validator.check(rows.live, rows.columns)
    rows.quarantine(verdict.failures)
    store.write(results, json.dumps(verdict.results).encode())
    return ValidationResult(differing=differing, checks=verdict.checks)


def sort_rows(
    store: Store,
    spec: Spec,
    candidates: Candidates,
    sorter: PartSorter,
    drops: Sequence[str],
    split_starts: Mapping[str, int | None],
    scratch: Path,
    rejected: str,
) -> RowCounts:
    """Gives the sorter the rows that stay, each with its split, and stores the quarantined ones at `rejected`."""
    quarantine = Quarantine(list(spec.columns), drops, scratch / "quarantine")
    for table in candidates.outcome():
        sorter.add(quarantine.take(assign_splits(table, spec, split_starts)))
    return RowCounts(
        rows=Rows(candidates.read, sorter.rows, quarantine.rows, candidates.filtered, candidates.duplicate),
        bytes=sorter.bytes,
        training=sorter.training,
        reasons=quarantine.reasons,
        example=quarantine.example,
        quarantines=quarantine.save(store, rejected),
    )


def _fragments(store: Store, plan: StagingPlan, images: ImageJoin) -> Iterator[pa.Table]:
    """The partition's rows, drop after drop."""
    for index, drop in enumerate(plan.drops):
        tables = read_stored(store, drop.batches_of([plan.staging.partition]))
        yield from (with_drop(images.measure(drop, table), index) for table in tables)
