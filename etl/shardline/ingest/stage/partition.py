"""Stages one partition from its fragments, in one work item. It needs the store, and never the catalog."""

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
from shardline.ingest.rules import RowRules
from shardline.ingest.stage.candidates import Candidates, gather_candidates
from shardline.ingest.stage.conclusion import Judgement, Sorting, StagingPlan, concluded, with_parts
from shardline.ingest.stage.dedupe import Deduplicator
from shardline.ingest.stage.joins import Joins, save_joined_drops
from shardline.ingest.stage.parts import PartSorter, prefix_bits, store_part
from shardline.ingest.stage.repeats import RepeatedRows
from shardline.ingest.stage.splits import assign_splits
from shardline.ingest.toolkit import Toolkit
from shardline.spec import Spec
from shardline.store import Store
from shardline.store.records import Staging, new_id


def stage_partition(store: Store, toolkit: Toolkit, plan: StagingPlan) -> Staging:
    """Stores a partition's parts, profiles and quarantine. They count only once the catalog holds the result."""
    rules, spec, staging_id = toolkit.rules, toolkit.spec, new_id()
    images, names = ImageJoin(store, spec, rules.indexes), list(plan.staging.drops)
    with store.scratch() as scratch:
        joins = Joins(rules, toolkit.database, toolkit.lookups, scratch)
        keys = Deduplicator(spec, plan.rows, scratch / "keys", ordered=plan.ordered) if spec.key else None
        tables = joins.completed(_fragments(store, plan, images))
        candidates, _, size = gather_candidates(tables, rules, scratch, keys.add if keys else None)
        tallies = joins.tallies()
        joins.save_answers(lambda lookup: paths.answers(staging_id, lookup))
        save_joined_drops(store, toolkit.lookups, tallies, staging_id)
        judgement = judge(store, rules if plan.drops else None, candidates, keys, paths.validation(staging_id))
        sorter = PartSorter(spec, prefix_bits(size), scratch / "sorted")
        sorting = sort(store, spec, candidates, sorter, names, plan.split_starts, scratch, paths.quarantine(staging_id))
        staging = concluded(plan, spec, toolkit.lookups, tallies, judgement, sorting)
        repeats, parts = RepeatedRows(names), []
        if staging.reason is None:
            parts = [store_part(store, spec, rows, repeats, scratch, images.locate) for rows in sorter.parts()]
    return with_parts(staging, staging_id, parts, repeats)


def judge(store: Store, rules: RowRules | None, rows: Candidates, keys: Deduplicator | None, results: str) -> Judgement:
    """Applies what needs all rows of a partition: its key, and then its suite, whose results go to `results`."""
    differing = 0
    if keys:
        lost, differing = keys.losers(rows.read)
        rows.drop_duplicates(lost)
    if not (rules and rules.gate):
        return Judgement(differing=differing)
    verdict = rules.gate.check(rows.live, rows.columns)
    rows.quarantine(verdict.failures)
    store.write(results, json.dumps(verdict.results).encode())
    return Judgement(differing=differing, checks=verdict.checks, blocking=verdict.blocking)


def sort(
    store: Store,
    spec: Spec,
    candidates: Candidates,
    sorter: PartSorter,
    drops: Sequence[str],
    split_starts: Mapping[str, int | None],
    scratch: Path,
    rejected: str,
) -> Sorting:
    """Gives the sorter the rows that stay, each with its split, and stores the quarantined ones at `rejected`."""
    quarantine = Quarantine(list(spec.columns), drops, scratch / "quarantine")
    for table in candidates.outcome():
        sorter.add(quarantine.take(assign_splits(table, spec, split_starts)))
    return Sorting(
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
