"""What a partition is staged from, what its steps find, and the staging that those add up to."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from shardline.formats.digest import digest
from shardline.formats.manifest import Rows
from shardline.ingest import block_reasons
from shardline.ingest.block_reasons import ShrinkBaseline
from shardline.ingest.stage.joins import JoinTally, join_block_reason
from shardline.ingest.stage.repeats import RepeatedRows
from shardline.lookups.state import LookupState
from shardline.spec import Spec
from shardline.store.records import Check, Drop, Part, Record, Staging, is_blocking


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
    baseline: ShrinkBaseline | None
    fingerprint: str
    """Of all this, the lookups, the columns, and the staging that it is to replace."""
    bytes: int
    """About how much memory its rows take."""

    @property
    def rows(self) -> int:
        """How many its fragments hold."""
        name = self.staging.partition
        return sum(drop.fragments[name].rows - drop.erased_in(name) for drop in self.drops)


class Judgement(Record):
    differing: int = 0
    checks: list[Check] = []
    blocking: list[str] = []


class Sorting(Record):
    """Where some rows of a partition went."""

    rows: Rows
    bytes: int  # of those that stay
    training: int  # the sum of the training rows' hashes
    reasons: dict[str, int]
    example: str | None
    quarantines: list[str]

    @classmethod
    def total(cls, slices: Sequence["Sorting"]) -> Self:
        return cls(
            rows=Rows.total(one.rows for one in slices),
            bytes=sum(one.bytes for one in slices),
            training=sum(one.training for one in slices) % 2**64,
            reasons=sum((Counter(one.reasons) for one in slices), Counter[str]()),
            example=next((one.example for one in slices if one.example), None),
            quarantines=[file for one in slices for file in one.quarantines],
        )


def concluded(
    plan: StagingPlan,
    spec: Spec,
    lookups: Mapping[str, LookupState],
    joins: Mapping[str, JoinTally],
    judgement: Judgement,
    sorting: Sorting,
) -> Staging:
    """The staging as far as it is known before its parts are written, which they are only if it has no reason."""
    erased = sum(drop.erased_in(plan.staging.partition) for drop in plan.drops)
    rows = Rows.total([sorting.rows, Rows(read=erased, filtered=erased)])
    rejected = sum(count for reason, count in sorting.reasons.items() if not is_blocking(reason))
    reason = (
        join_block_reason(spec, joins, rows.read)
        or block_reasons.too_many_quarantined(spec, plan.drops, rejected, rows.read, sorting.example)
        or block_reasons.failed_suite(judgement.blocking)
        or block_reasons.shrunk(plan.baseline, rows)
    )
    outcome = {
        "reason": reason,
        "rows": rows,
        "differing": judgement.differing,
        "training": digest(sorting.training),
        "checks": judgement.checks,
        "lookups": {name: tally.record(lookups[name]) for name, tally in joins.items()},
        "reasons": sorting.reasons,
    }
    return plan.staging.model_copy(update=outcome)


def with_parts(staging: Staging, staging_id: str, parts: list[Part], repeats: RepeatedRows) -> Staging:
    fingerprint, anomalies = digest([part.fingerprint for part in parts]), repeats.anomalies(staging.partition)
    return staging.model_copy(
        update={"id": staging_id, "fingerprint": fingerprint, "parts": parts, "anomalies": anomalies}
    )
