"""Stages one partition from its fragments. It needs the store, and never the catalog."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardline.columns.schema import FILE
from shardline.columns.spill import read_batches
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.formats.manifest import Rows
from shardline.images.join import ImageJoin
from shardline.ingest import block_reasons
from shardline.ingest.block_reasons import ShrinkBaseline
from shardline.ingest.quality.quarantine import Quarantine
from shardline.ingest.rules import RowRules
from shardline.ingest.stage.candidates import Candidates
from shardline.ingest.stage.joins import Joins
from shardline.ingest.stage.parts import PartSorter, write_part
from shardline.ingest.stage.repeats import RepeatedRows
from shardline.ingest.stage.splits import assign_splits
from shardline.lookups.database import LookupDatabase
from shardline.lookups.state import LookupState
from shardline.profiles.stored import save_profile
from shardline.store import Store
from shardline.store.records import Drop, Staging


@dataclass(frozen=True)
class StagingTask:
    """All that staging one partition depends on, besides the spec and the suite."""

    staging: Staging
    """The record to fill in. It names the partition and the run."""
    drops: list[Drop]
    split_starts: dict[str, int | None]
    """The dated splits that reach the partition, and the epoch second at which each begins if that is inside it."""
    ordered: bool
    """Whether the source gives its rows in a fixed order, so that the later of two rows can win."""
    baseline: ShrinkBaseline | None
    lookups: Mapping[str, LookupState] = field(default_factory=dict)


def stage_partition(store: Store, rules: RowRules, task: StagingTask, shared: LookupDatabase | None = None) -> Staging:
    """Stores a partition's parts, profiles and quarantine. They count only once the catalog holds the result.

    Tasks that have the same `lookups` may share a database.
    """
    spec, staging = rules.spec, task.staging
    images = ImageJoin(store, spec, rules.indexes)
    with store.scratch() as scratch, nullcontext(shared) if shared else closing(LookupDatabase(store)) as database:
        joins = Joins(rules, database, task.lookups, scratch)
        expected_rows = sum(drop.fragments[staging.partition].rows for drop in task.drops)
        tables = joins.completed(_fragments(store, task, images))
        candidates = Candidates(tables, expected_rows, spec, rules.expressions, scratch, ordered=task.ordered)
        joined = joins.finish(staging.id)
        checks, blocking = [], []
        if rules.gate and task.drops:
            verdict = rules.gate.check(candidates.live, candidates.columns)
            checks, blocking = verdict.checks, verdict.blocking
            candidates.quarantine(verdict.failures)
            store.write(paths.validation(staging.id), json.dumps(verdict.results).encode())
        quarantine = Quarantine(list(spec.columns), list(staging.drops), scratch / "quarantine")
        repeats = RepeatedRows(list(staging.drops))
        sorter = PartSorter(spec, candidates.bytes, scratch / "sorted", repeats)
        for table in candidates.outcome():
            sorter.add(quarantine.take(assign_splits(table, spec, task.split_starts)))
        quarantine.save(store, staging.id)
        rows = Rows(candidates.read, sorter.rows, quarantine.rows, candidates.filtered, candidates.duplicate)
        reason = (
            joins.block_reason(joined, rows.read)
            or block_reasons.too_many_quarantined(spec, task.drops, rows, quarantine.example)
            or block_reasons.failed_suite(blocking)
            or block_reasons.shrunk(task.baseline, rows)
        )
        parts = []
        if reason is None:
            for part, table in sorter.parts():
                write_part(images.locate(table), scratch / "part")
                store.put(paths.part(part.fingerprint), scratch / "part")
                save_profile(store, part, table, spec.token_columns)
                parts.append(part)
    outcome = {
        "reason": reason,
        "rows": rows,
        "differing": candidates.differing,
        "fingerprint": digest([part.fingerprint for part in parts]),
        "training": sorter.training,
        "parts": parts,
        "checks": checks,
        "lookups": joined,
        "reasons": dict(quarantine.reasons),
        "anomalies": repeats.anomalies(staging.partition),
    }
    return staging.model_copy(update=outcome)


def _fragments(store: Store, task: StagingTask, images: ImageJoin) -> Iterator[pa.Table]:
    """The partition's rows, drop after drop, each with the index of its drop."""
    for index, drop in enumerate(task.drops):
        with store.open(paths.fragments(drop.fragment_file)) as file:
            for table in read_batches(file, drop.fragments[task.staging.partition].batches):
                table = images.measure(drop, table)
                yield table.append_column(FILE, pa.array(np.full(len(table), index, np.int32)))
