"""What a partition is built from, what its steps count, and the staging that those add up to."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.formats.manifest import Rows
from shardline.ingest.stage.joins import JoinTally
from shardline.ingest.stage.repeats import RepeatedRows
from shardline.lookups.state import LookupState
from shardline.profiles.sketches import ColumnSketch
from shardline.store.records import Check, Drop, Measurements, Part, Record, Staging
from shardline.workers.tasks import Outcome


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

    @classmethod
    def total(cls, slices: Sequence["RowCounts"]) -> Self:
        return cls(
            rows=Rows.total(one.rows for one in slices),
            bytes=sum(one.bytes for one in slices),
            training=sum(one.training for one in slices) % 2**64,
            reasons=sum((Counter(one.reasons) for one in slices), Counter[str]()),
            example=next((one.example for one in slices if one.example), None),
            quarantines=[file for one in slices for file in one.quarantines],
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
    }
    measured = Measurements(
        example=counts.example,
        unmatched={name: tally.example for name, tally in joins.items()},
        conflict=next((tally.conflict for tally in joins.values() if tally.conflict), None),
        repeats=repeats.most_shared(),
    )
    return Built(staging=plan.staging.model_copy(update=outcome), measured=measured)
