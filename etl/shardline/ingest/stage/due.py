"""Stages every partition whose drops, lookups or settings have changed, and swaps each into the catalog."""

from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from shardline.catalog import ShrinkPermit
from shardline.dataset.lookups import check_embeddable
from shardline.dataset.runs import RunContext
from shardline.dataset.status import DatasetStatus, PartitionStatus, load_status, stray_notes
from shardline.errors import RetryableError, UsageError, suggest
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.ingest import block_reasons
from shardline.ingest.block_reasons import ShrinkBaseline
from shardline.ingest.pending import PendingWrites
from shardline.ingest.stage.lookup_changes import confirm_unreached, history_notes
from shardline.ingest.waivers import Waivers
from shardline.lookups.state import EVERYTHING
from shardline.results import Anomaly, Findings
from shardline.spec import Spec
from shardline.store.records import Drop, Staging

if TYPE_CHECKING:
    from shardline.ingest.stage.conclusion import StagingPlan

_MOST_ROUNDS = 20


@dataclass(frozen=True)
class StageResult:
    stagings: list[Staging]
    """The newest staging that this run made of each partition, blocked or not."""
    findings: Findings
    """It has every blocked partition, whichever run blocked it, but only the anomalies that are new."""


@dataclass
class _Staged:
    stagings: dict[str, Staging] = field(default_factory=dict)
    anomalies: list[Anomaly] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def stage_due_partitions(
    context: RunContext, forced: Collection[str], waivers: Waivers, refused: Mapping[str, str]
) -> StageResult:
    """Stages what is due, and the `forced` partitions. It looks again after each round, since runs may overlap."""
    now, staged = context.catalog.mark_ingested(context.now), _Staged()
    for _ in range(_MOST_ROUNDS):
        current = load_status(context, now)
        check_embeddable(context.spec, current.lookups)
        current = confirm_unreached(context, current)
        due = due_partitions(context.spec, current, forced, waivers, done=staged.stagings)
        if not due:
            break
        _stage_round(context, current, due, waivers, refused, staged)
    else:
        raise RetryableError(
            "Other runs keep restaging the same partitions. Check that all use one spec, and run again."
        )
    if waivers.allow_shrink:
        kept = (status.good for status in current.partitions if status.in_window and not status.stale)
        rows = sum(staging.rows.written for staging in kept if staging)
        context.catalog.permit_shrink(ShrinkPermit(context.catalog.releases.newest(), rows))
    relevant = (status for status in current.partitions if status.in_window or status.name in forced)
    findings = Findings(
        notes=[*dict.fromkeys(staged.notes), *stray_notes(context.spec, current)],
        blocked={status.name: status.blocked for status in relevant if status.blocked},
        anomalies=list(dict.fromkeys(staged.anomalies)),
    )
    return StageResult(list(staged.stagings.values()), findings)


def due_partitions(
    spec: Spec, current: DatasetStatus, forced: Collection[str], waivers: Waivers, done: Collection[str] = ()
) -> list[PartitionStatus]:
    """The partitions to stage. Those that this run has `done` are due again only if their inputs have changed."""
    _check_accepted(waivers, current)

    def is_due(status: PartitionStatus) -> bool:
        # A stray's old rows would go on counting towards the anchor.
        if not status.attempted and (status.in_window or (status.stray and status.good)):
            return True
        if status.name in done:
            return False
        if status.name in forced or status.name in waivers.accept or (waivers.allow_shrink and status.blocked):
            return True
        if status.state is None or not status.in_window:
            return False
        attempt = status.state.attempt
        unblocked = bool(attempt.reason and attempt.anomalies) and spec.anomalies != "block"
        return unblocked or (attempt.unended and status.ended)

    return list(filter(is_due, current.partitions))


def _check_accepted(waivers: Waivers, current: DatasetStatus) -> None:
    names = [status.name for status in current.partitions]
    for name in sorted(waivers.accept.difference(names)):
        blocked = [status.name for status in current.partitions if status.blocked]
        raise UsageError(f"--accept: there is no partition {name!r}. {suggest(name, blocked or names)}")


def _stage_round(
    context: RunContext,
    current: DatasetStatus,
    due: list[PartitionStatus],
    waivers: Waivers,
    refused: Mapping[str, str],
    staged: _Staged,
) -> None:
    """Adds to `staged`. A staging is discarded if another run staged its partition meanwhile."""
    # These import Arrow and DuckDB, which an idle run does without.
    from shardline.ingest.stage.anomalies import AnomalyCheck
    from shardline.ingest.stage.dispatch import stage_partitions
    from shardline.ingest.toolkit import Toolkit

    toolkit = Toolkit(context.store, context.spec, context.suite, current.lookups)
    check = AnomalyCheck(context.store, context.spec, current.partitions, waivers)
    staged.notes += [*toolkit.rules.expressions.warnings, *history_notes(context.spec, due)]
    unusable = block_reasons.unusable_lookup(current.lookups, refused)
    blanks = [_blank(context, current, status, refused, unusable) for status in due]
    lookups = [[drop.id for drop in (*state.drops, *state.marks)] for state in current.lookups.values()]
    shared = digest(lookups, context.spec.settings("columns"))  # profiles and sketches go by roles and transforms too
    stageable = [(status, blank) for status, blank in zip(due, blanks, strict=True) if blank.reason is None]
    earlier = {status.name: _earlier_drops(context, status) for status, _ in stageable}
    plans = []
    for status, blank in stageable:
        unguarded = waivers.allow_shrink or context.source.transactional
        baseline = None if unguarded else _shrink_baseline(status, earlier[status.name], current.ledger)
        plans.append(_plan(context, status, blank, baseline, shared))
    swaps = PendingWrites(partial(_swap_in, context, staged))
    with context.progress.step("Validating", len(due)) as advance, closing(toolkit), swaps:
        stagings = stage_partitions(context.workers, toolkit, plans)
        for status, staging in zip(due, blanks, strict=True):
            if staging.reason is None:
                outcome = next(stagings)
                # An interrupted run may have begun it.
                own = outcome.staging.model_copy(update={"run": staging.run, "created_at": staging.created_at})
                staging = check.judge(own, status, earlier[status.name], outcome.sketches)
            swaps.add((staging, status))
            advance(1)
        next(stagings, None)


def _blank(
    context: RunContext,
    current: DatasetStatus,
    status: PartitionStatus,
    refused: Mapping[str, str],
    unusable: str | None,
) -> Staging:
    """A staging without rows. It has a reason if the partition is blocked before any row is read."""
    staging = Staging(
        partition=status.name,
        settings=status.settings,
        inputs=status.inputs,
        drops={drop.name: drop.id for drop in status.drops},
        reason=block_reasons.unreadable(context.source, status.drops, refused),
        run=context.run.id,
    )
    if staging.reason is None and unusable and status.delivered:
        joins = {name: lookup.join(EVERYTHING) for name, lookup in current.lookups.items()}
        return staging.model_copy(update={"reason": unusable, "lookups": joins})
    return staging


def _plan(
    context: RunContext, status: PartitionStatus, blank: Staging, baseline: ShrinkBaseline | None, shared: str
) -> "StagingPlan":
    from shardline.ingest.stage.conclusion import StagingPlan

    name, replaced = status.name, status.state and status.state.attempt.id
    # A drop may have fragments for thousands of other partitions, which need not travel with this one.
    drops = [drop.model_copy(update={"fragments": {name: drop.fragments[name]}}) for drop in status.drops]
    row_bytes = 8 * len(context.spec.columns)
    size = sum(drop.fragments[name].rows * max(row_bytes, drop.bytes // max(drop.rows, 1)) for drop in drops)
    fingerprint = digest(name, status.inputs, blank.drops, baseline, shared, replaced)
    return StagingPlan(blank, drops, status.starts, context.source.ordered, baseline, fingerprint, size)


def _swap_in(context: RunContext, staged: _Staged, swaps: list[tuple[Staging, PartitionStatus]]) -> None:
    for staging, _ in swaps:
        context.writer.write(paths.staging(staging.id), staging)
    won = context.catalog.swap_partitions([(staging, status.state) for staging, status in swaps])
    for staging, status in swaps:
        if status.name in won:
            staged.stagings[status.name] = staging
            known = status.good.anomalies if status.good else []
            staged.anomalies += [anomaly for anomaly in staging.anomalies if anomaly not in known]
        else:
            context.store.delete([paths.staging(staging.id)])


def _earlier_drops(context: RunContext, status: PartitionStatus) -> list[Drop]:
    """The drops that the partition's last good rows came from."""
    ids = set(status.good.drops.values()) if status.good else set()
    kept = [drop for drop in status.drops if drop.id in ids]
    return [*kept, *context.catalog.history.drops(ids.difference(drop.id for drop in kept)).values()]


def _shrink_baseline(status: PartitionStatus, earlier: list[Drop], ledger: Mapping[str, Drop]) -> ShrinkBaseline | None:
    """What the partition's new rows are compared with. Rows that `forget` or a spec edit removes are meant to go."""
    good = status.good
    if good is None or status.withdrawn or status.stray:
        return None
    if good.id in status.erased:  # erased rows still count as read, unless their drop went with them
        gone = sum(old.fragments[status.name].rows for old in earlier if _is_erased_whole(ledger.get(old.name)))
        return ShrinkBaseline("read", good.rows.read - gone)
    if good.settings == status.settings:
        return ShrinkBaseline("written", good.rows.written)
    pairs = ((old, ledger.get(old.name)) for old in earlier)
    same_origin = ((old, new) for old, new in pairs if new and new.origin == old.origin)
    redelivered = any(new.sha256 != old.sha256 or new.state == "removed" for old, new in same_origin)
    return ShrinkBaseline("read", good.rows.read) if redelivered else None


def _is_erased_whole(drop: Drop | None) -> bool:
    return drop is not None and drop.state == "erased"
