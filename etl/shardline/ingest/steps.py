"""Ingest's two steps, extract and validate, and their results."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardline.dataset.ledger import known_drops
from shardline.dataset.runs import RunContext
from shardline.dataset.split_columns import pin_split
from shardline.dataset.status import load_status
from shardline.formats.manifest import Rows
from shardline.gate.approvals import Approvals
from shardline.ingest.extract.sync import Wanted
from shardline.ingest.extract.tables import ExtractResult, recut, sync_tables
from shardline.ingest.periods import CatchUp, Dates, Interval, catch_up, windows_in
from shardline.ingest.stage.due import stage_due_partitions
from shardline.results import Findings, RunResult, optional
from shardline.spec import ALL, Spec
from shardline.spec.source import SqlSource
from shardline.store.records import Staging
from shardline.wording import counted, listed


@dataclass(frozen=True, kw_only=True)
class IngestSummary:
    forgotten: list[str] | None = optional()
    drops: list[str]
    """The drops that were new or changed."""
    staged: list[str]
    rejected: list[str]
    """The partitions that this run tried to stage, and blocked."""
    rows: Rows
    differing: int
    """How many dropped duplicates had other values than the row that was kept."""
    unmatched: dict[str, int] | None = optional()
    """For each lookup, how many of the rows read found no match."""


@dataclass(frozen=True, kw_only=True)
class IngestResult(RunResult):
    ingest: IngestSummary

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {
            "partitions": {"blocked": list(self.findings.blocked), "waiting": self.findings.waiting}
        }


@dataclass(frozen=True, kw_only=True)
class ValidateResult(IngestResult):
    blocked_elsewhere: list[str]
    """The blocked partitions that another scheduled run reports. They are not among this run's problems."""


def ingest(context: RunContext, dates: Dates, approvals: Approvals) -> IngestResult:
    extracted = extract(context, dates, allow_shrink=approvals.allow_shrink)
    return validate(context, extracted, within_dates(context.spec, approvals, extracted.partitions))


def within_dates(spec: Spec, approvals: Approvals, dated: list[str] | None) -> Approvals:
    """A run's leave to shrink is for the partitions of its dates, if it has any."""
    return replace(approvals, dated=frozenset(dated)) if spec.partition and dated is not None else approvals


def extract(context: RunContext, period: Dates | Interval, *, allow_shrink: bool = False) -> ExtractResult:
    """`allow_shrink` is for the lookups' files. The source's rows are judged by partition, later."""
    if context.catalog.releases.newest():
        pin_split(context.spec, context.dataset)
    windows, partitioning, missed = windows_in(context, period), context.spec.partition, CatchUp()
    scheduled = period if isinstance(period, Interval) and period.scheduled else None
    if scheduled and partitioning and isinstance(context.spec.source, SqlSource):
        missed = catch_up(context, context.catalog.state.clock("schedule"), scheduled.start)
        windows = [*missed.windows, *scheduled.windows(partitioning)]
    result = sync_tables(
        context, Wanted(windows, isinstance(period, Interval) and period.backfill, allow_shrink=allow_shrink)
    )
    context.dataset.update_state("outcome", {"refused": result.findings.refused or None})
    context.dataset.update_state("clocks", {"schedule": scheduled.end.isoformat()} if scheduled else {})
    return replace(result, findings=Findings(missed.notes).followed_by(result.findings))


def forced_partitions(spec: Spec, dated: list[str] | None) -> set[str]:
    """The partitions that a run with dates stages again, whether or not they have changed."""
    return {ALL} if dated is not None and spec.partition is None else set(dated or ())


def validate(context: RunContext, extracted: ExtractResult, approvals: Approvals) -> IngestResult:
    """Stages what the extract changed, the partitions that it was given dates for, and whatever else is due."""
    forced = forced_partitions(context.spec, extracted.partitions)
    if context.trial:  # its original may have let the same rows pass since
        forced |= {
            name
            for name, state in context.catalog.partitions().items()
            if state.attempt.reason and context.trial.covers(name)
        }
    staged = stage_due_partitions(context, forced, approvals, extracted.findings.refused)
    context.workers.end_processes()
    stagings = [staging for _, staging in sorted(staged.stagings.items())]
    anomalies = [anomaly for staging in stagings for anomaly in staged.anomalies[staging.partition]]
    good = [staging for staging in stagings if staging.reason is None]
    summary = IngestSummary(
        drops=extracted.drops,
        staged=[staging.partition for staging in good],
        rejected=[staging.partition for staging in stagings if staging.reason],
        rows=Rows.total(staging.rows for staging in good),
        differing=sum(staging.differing for staging in good),
        unmatched={name: sum(s.lookups[name].unmatched for s in good) for name in context.spec.lookups} or None,
    )
    notes = [*staged.notes, *_unmatched_notes(context.spec, summary), *_notes(good)]
    findings = extracted.findings.followed_by(
        Findings(notes, blocked=staged.blocked, anomalies=anomalies, waiting=staged.waiting)
    )
    return IngestResult(dataset=context.spec.name, ingest=summary, findings=findings)


def restage(context: RunContext, notes: Sequence[str] = ()) -> IngestResult:
    """Stages what is due, without reading any source. The `notes` come first in the result."""
    recut(context.tables)
    nothing_new = ExtractResult(dataset=context.spec.name, partitions=None, drops=[], findings=Findings(list(notes)))
    return validate(context, nothing_new, Approvals())


def validate_scheduled(
    context: RunContext, extracted: ExtractResult, approvals: Approvals, *, backfill: bool
) -> ValidateResult:
    """Validates for one of a scheduler's many runs, which each report only the blocked partitions of their own.

    Those are the partitions of its dates. Outside a backfill, where each partition has a run, they are also the ones
    that its drops, of any table, or a changed spec have blocked, since no later run would report them.
    """
    if context.spec.partition is None:
        extracted = replace(extracted, partitions=None)
    before = load_status(context, context.now).partitions if extracted.partitions is not None and not backfill else []
    result = validate(context, extracted, approvals)
    blocked = result.findings.blocked
    own = set(blocked if extracted.partitions is None else extracted.partitions)
    if extracted.partitions is not None and not backfill:
        ledger = known_drops(context)
        own.update(name for drop in extracted.drops if drop in ledger for name in ledger[drop].fragments)
        own.update(result.ingest.rejected if extracted.drops else ())
        edited = (one for one in before if one.last_key and one.last_key.settings != one.key.settings)
        own.update(one.name for one in edited if one.name in result.ingest.rejected)
    return ValidateResult(
        dataset=result.dataset,
        ingest=result.ingest,
        findings=replace(result.findings, blocked={name: reason for name, reason in blocked.items() if name in own}),
        blocked_elsewhere=[name for name in blocked if name not in own],
    )


def _unmatched_notes(spec: Spec, summary: IngestSummary) -> list[str]:
    """That nothing follows a row, or lies in its window, is a value like any other."""
    read = summary.rows.read
    return [
        f"Lookup {name}: {count:,} of {counted(read, 'row')} ({count / read:.1%}) found no match."
        for name, count in (summary.unmatched or {}).items()
        if count and not (spec.lookups[name].after or spec.aggregated(name))
    ]


def _notes(stagings: list[Staging]) -> list[str]:
    """Sums up the rows that were quarantined or dropped, and the expectations that only warn."""
    reasons = sum((Counter(staging.reasons) for staging in stagings), Counter[str]())
    notes = [f"{counted(count, 'row')} quarantined: {reason}" for reason, count in reasons.most_common(5)]
    if duplicates := sum(staging.rows.duplicate for staging in stagings):
        differing = sum(staging.differing for staging in stagings)
        notes.append(f"{counted(duplicates, 'duplicate')} dropped, of which {differing:,} differed from the row kept.")
    warnings: dict[str, list[str]] = {}
    for staging in stagings:
        for check in staging.checks:
            if not check.success:
                warnings.setdefault(check.expectation, []).append(f"{staging.partition} ({check.detail})")
    return notes + [f"Warning: {name} failed in {listed(places, 1)}." for name, places in warnings.items()]
