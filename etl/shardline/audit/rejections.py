"""The rules that a partition failed, each with a sample of its failing rows."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from shardline.audit.quarantine import QuarantinedRow, export_quarantine, key_columns, quarantined, rows_of
from shardline.columns.schema import REASON
from shardline.dataset.dataset import Dataset
from shardline.errors import UsageError
from shardline.store.records import Staging

_SAMPLE_ROWS = 10
_MOST_REASONS = 20


@dataclass(frozen=True)
class Rejection:
    rule: str
    """In words, with its bounds."""
    expectation: str | None
    """Great Expectations' name for it, if it is one of the suite's."""
    found: str
    blocks: bool
    count: int
    """The rows in quarantine for it. One that fails several rules is there once."""
    sample: list[QuarantinedRow]
    elsewhere: int = 0
    """How many of its rows are in quarantine for another rule."""


@dataclass(frozen=True)
class BlockedPartition:
    reason: str
    read: int
    rejections: list[Rejection]


def rejections_of(dataset: Dataset, staging: Staging) -> list[Rejection]:
    """The expectations that block come first, then the other reasons for quarantine, and last those that only warn."""
    failed = [check for check in staging.checks if not check.success]
    checks = {check.reason: check for check in staging.checks if check.unexpected and check.success}
    blocking = [check for check in failed if check.blocks]
    others = sorted(staging.reasons.keys() - {check.reason for check in blocking}, key=lambda r: -staging.reasons[r])
    others = others[:_MOST_REASONS]
    samples = _samples(dataset, staging, [*(check.reason for check in blocking[:_MOST_REASONS]), *others])
    of_suite = [
        Rejection(
            rule=check.rule or check.expectation,
            expectation=check.expectation,
            found=check.detail,
            blocks=check.blocks or check.raised,
            count=staging.reasons.get(check.reason, 0) if check.blocks else 0,
            sample=samples.get(check.reason, []) if check.blocks else [],
            elsewhere=check.unexpected - staging.reasons.get(check.reason, 0) if check.blocks and check.rule else 0,
        )
        for check in failed
    ]
    quarantines = [
        Rejection(
            rule=checks[reason].rule or reason if reason in checks else reason,
            expectation=reason if reason in checks else None,
            found=f"{staging.reasons[reason]:,} of {staging.rows.read:,} rows",
            blocks=False,
            count=staging.reasons[reason],
            sample=samples[reason],
        )
        for reason in others
    ]
    return sorted([*of_suite, *quarantines], key=lambda rejection: (not rejection.blocks, not rejection.count))


def blocked_partitions(dataset: Dataset, detailed: list[str]) -> dict[str, BlockedPartition]:
    """All that are blocked now. Only the `detailed` ones have their rejections."""
    attempts = (state.attempt for state in dataset.catalog.partitions().values())
    return {
        staging.partition: BlockedPartition(
            staging.reason, staging.rows.read, rejections_of(dataset, staging) if staging.partition in detailed else []
        )
        for staging in attempts
        if staging.reason
    }


def export_rejected(dataset: Dataset, staging_id: str, output: Path) -> str:
    """Writes a staging's quarantined rows as CSV, and returns its partition."""
    staging = dataset.catalog.history.stagings([staging_id]).get(staging_id)
    if staging is None or not staging.reasons:
        raise UsageError("These rows are no longer kept. Open the partition again, for those of its newest reading.")
    export_quarantine(dataset, [(staging.partition, staging.id)], output)
    return staging.partition


def _samples(dataset: Dataset, staging: Staging, reasons: list[str]) -> dict[str, list[QuarantinedRow]]:
    """Reads no further than the samples need."""
    history = dataset.catalog.history
    run = history.runs([staging.run]).get(staging.run)
    key = key_columns(history.spec_of(run))
    samples: dict[str, list[QuarantinedRow]] = {reason: [] for reason in reasons if reason in staging.reasons}
    for table in quarantined(dataset, [(staging.partition, staging.id)] if samples else []):
        for reason, rows in samples.items():
            rows += rows_of(table.filter(pc.equal(table[REASON], reason))[: _SAMPLE_ROWS - len(rows)], key)
        if all(len(rows) == min(staging.reasons[reason], _SAMPLE_ROWS) for reason, rows in samples.items()):
            break
    return samples
