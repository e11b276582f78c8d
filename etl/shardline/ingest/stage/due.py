"""Stages every partition that is due, or that a run names, in rounds."""

from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace

from shardline.catalog.dataset import Swap
from shardline.dataset.ledger import new_entry, record_entries, without_overwritten
from shardline.dataset.lookups import check_embeddable
from shardline.dataset.runs import RunContext
from shardline.dataset.status import DatasetStatus, PartitionStatus, load_status, stray_notes
from shardline.errors import RetryableError, UsageError, suggest
from shardline.gate.approvals import Approvals
from shardline.gate.release import approve_losses
from shardline.gate.rollbacks import hold_releases, lifts_hold
from shardline.lookups.state import LookupState, forgotten_within
from shardline.results import Anomaly
from shardline.spec import ALL
from shardline.store.records import Staging
from shardline.wording import Control, Message

# Finds the partitions that a change of a plain lookup does not reach.


def _skip_unaffected_partitions(context: RunContext, current: DatasetStatus) -> bool:
    """Records the lookups' present states as good for such partitions. Returns whether there were any."""
    confirmed: dict[str, dict[str, str]] = {}
    for name, lookup in current.lookups.items():
        doubtful = {p.name: p.state for p in current.partitions if p.state and _may_be_spared(p, name, lookup)}
        if not doubtful:
            continue
        # These import Arrow and DuckDB, which an idle run does without.
        from shardline.lookups.answers import unreached
        from shardline.lookups.database import LookupDatabase
        from shardline.lookups.rows import LookupRows

        with (
            context.progress.step(f"Finding what the change of {name} reaches"),
            closing(LookupDatabase(context.store)) as database,
        ):
            spared = unreached(
                LookupRows(database, lookup), {partition: state.attempt.id for partition, state in doubtful.items()}
            )
        for state in map(doubtful.__getitem__, spared):
            known = confirmed.setdefault(state.attempt.id, dict(state.confirmed))
            known[name] = lookup.fingerprint(state.attempt.lookups[name].reach)
    context.dataset.record(confirmed=confirmed)
    return bool(confirmed)


def _may_be_spared(status: PartitionStatus, name: str, lookup: LookupState) -> bool:
    if not (status.state and status.in_window and name in status.changed_lookups):
        return False
    join = status.state.attempt.lookups[name]
    usable = lookup.rows > 0 and not lookup.unreadable
    # After `forget`, no staging may go on naming the drop.
    unforgotten = forgotten_within(lookup.tombstones, join.reach) <= join.forgotten
    return status.state.attempt.inputs == status.key.drops and join.answers and usable and unforgotten


_MOST_ROUNDS = 20


@dataclass
class StageResult:
    stagings: dict[str, Staging] = field(default_factory=dict)
    """The newest staging that this run made of each partition, blocked or not."""
    anomalies: dict[str, list[Anomaly]] = field(default_factory=dict)
    """For each of those, the ones that its last good rows lacked."""
    notes: list[str] = field(default_factory=list)
    blocked: dict[str, str] = field(default_factory=dict)
    """Every blocked partition, whichever run blocked it."""
    waiting: list[str] = field(default_factory=list)

    def add(self, swap: Swap) -> None:
        staging, before = swap.attempt, swap.expected
        known = before.good.anomalies if before and before.good else []
        self.stagings[staging.partition] = staging
        self.anomalies[staging.partition] = [anomaly for anomaly in staging.anomalies if anomaly not in known]
        if before and before.attempt.rollback and not any(one.kind == "rollback" for one in staging.findings):
            self.notes.append(f"The source of {staging.partition} has changed, which ends its rollback.")


def stage_due_partitions(
    context: RunContext, dated: Collection[str], approvals: Approvals, refused: Mapping[str, str]
) -> StageResult:
    """Stages what is due, and the `dated` partitions. It looks again after each round, since runs may overlap."""
    result, clock = StageResult(), context.catalog.state.clock("ingest")
    now, doubted = max(context.now, clock or context.now), set[str]()
    for attempt in range(_MOST_ROUNDS):
        current = load_status(context, now)
        check_embeddable(context.spec, current.lookups)
        # Publish goes by this clock, so that both agree on which partitions have ended.
        if any(one.window and (clock is None or clock < one.window.end <= now) for one in current.partitions):
            context.dataset.record(clocks={"ingest": (clock := now).isoformat()})
        context.dataset.record(stagings=current.rekeyed)
        if _skip_unaffected_partitions(context, current):
            current = load_status(context, now)
        if not attempt:
            ends_hold, approvals = lifts_hold(approvals, current), named(approvals, current)
        due = due_partitions(current, dated, approvals, done=result.stagings)
        if not due and approvals.accept:  # those that are like an accepted one pass with it
            due = [one for one in current.partitions if one.name not in doubted and _is_blocked_as_odd(one)]
            doubted.update(one.name for one in due)
        if not due:
            break
        from shardline.ingest.stage.rounds import stage_round  # Arrow and DuckDB, which an idle run does without

        staged = stage_round(context, current, due, approvals, refused)
        result.notes += staged.notes
        for swap in staged.won:
            result.add(swap)
    else:
        raise RetryableError(
            "Other runs keep restaging the same partitions. Check that all use one spec, and run again."
        )
    if ends_hold:
        hold_releases(context.dataset, {})
    approve_losses(context.dataset, current, approvals)
    _release_overwritten(context, current)
    relevant = (
        status for status in current.partitions if status.in_window or (status.name in dated and not status.waiting)
    )
    result.blocked = {status.name: status.blocked for status in relevant if status.blocked}
    result.notes += stray_notes(context.spec, current)
    result.waiting = current.waiting
    context.dataset.update_state("outcome", {"waiting": result.waiting or None})
    return result


def named(approvals: Approvals, current: DatasetStatus) -> Approvals:
    """With the blocked partitions in place of `all`, unless that is the name of the only one."""
    if ALL not in approvals.accept or any(status.window is None for status in current.partitions):
        return approvals
    blocked = (status.name for status in current.partitions if status.blocked)
    return replace(approvals, accept=approvals.accept.union(blocked) - {ALL})


def _is_blocked_as_odd(status: PartitionStatus) -> bool:
    findings = status.state.attempt.findings if status.state and not status.waiting else []
    return any(one.blocks and one.column for one in findings)


def _release_overwritten(context: RunContext, current: DatasetStatus) -> None:
    """Lets gc have the earlier versions of files that every partition has passed without."""
    versions = (drop for drop in current.ledger.values() if drop.is_earlier_version)
    _, earlier = without_overwritten(context.spec, versions)
    if not earlier:
        return
    waiting = {one.name for one in current.partitions if one.due or one.blocked}
    lost = (drop for drop in earlier if waiting.isdisjoint(drop.fragments))
    record_entries(context, [new_entry(context, drop, state="replaced") for drop in lost])


def due_partitions(
    current: DatasetStatus, dated: Collection[str], approvals: Approvals, done: Collection[str] = ()
) -> list[PartitionStatus]:
    """Those whose key has changed, and once each those that the run names or may approve."""
    names = [status.name for status in current.partitions]
    for name in sorted(approvals.accept.difference(names)):
        blocked = [status.name for status in current.partitions if status.blocked]
        raise UsageError(
            Message(Control("accepted"), f": there is no partition {name!r}. {suggest(name, blocked or names)}")
        )

    def is_wanted(status: PartitionStatus) -> bool:
        if status.waiting:
            return False
        # A stray's old rows would go on counting towards the anchor.
        if status.due and (status.in_window or (status.stray and status.good)):
            return True
        is_named = status.name in dated or status.name in approvals.accept
        return status.name not in done and (is_named or (approvals.lets_shrink(status.name) and bool(status.blocked)))

    return list(filter(is_wanted, current.partitions))
