"""Builds some partitions, has the gate judge each, and swaps them into the catalog."""

from collections.abc import Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from shardline.catalog.database import PendingWrites
from shardline.catalog.dataset import Swap
from shardline.columns.lookup_tables import judged_columns
from shardline.dataset.keys import drops_key
from shardline.dataset.runs import RunContext
from shardline.dataset.status import DatasetStatus, PartitionStatus
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.gate.approvals import Approvals
from shardline.gate.partitions import admit, unusable_inputs
from shardline.ingest.stage.context import BuildContext
from shardline.ingest.stage.dispatch import build_partitions
from shardline.ingest.stage.history import HistoryReader
from shardline.ingest.stage.partition import Built, StagingPlan
from shardline.lookups.state import EVERYTHING, times_in
from shardline.profiles.anomalies import FEWEST_PEERS
from shardline.spec import Spec
from shardline.store.records import Drop, Finding, Staging, timestamp


@dataclass
class Round:
    won: list[Swap] = field(default_factory=list)
    """The new stagings. One is discarded if another run staged its partition meanwhile."""
    notes: list[str] = field(default_factory=list)


def stage_round(
    context: RunContext,
    current: DatasetStatus,
    due: list[PartitionStatus],
    approvals: Approvals,
    refused: Mapping[str, str],
) -> Round:
    judged_now = [status.name for status in due]
    current = replace(current, lookups={name: state.judging(judged_now) for name, state in current.lookups.items()})
    spec, history = context.spec, HistoryReader(context, current, due)
    sketched = judged_columns(spec) if spec.partition and spec.anomalies != "ignore" else {}
    spans = [times_in(one.window) for one in due if one.window]
    tools = BuildContext(
        context.store, current.settings, current.lookups, spec.token_columns, sketched, history.classes, spans
    )
    result = Round(notes=list(tools.expressions.warnings))
    lookups = [
        [state.fingerprint(EVERYTHING), *(drop.id for drop in (*state.drops, *state.tombstones))]
        for state in current.lookups.values()
    ]
    # Profiles and sketches go by roles and transforms too.
    shared = digest(lookups, spec.settings("columns"), history.classes)
    unusable = {status.name: unusable_inputs(context.source, status, current.lookups, refused) for status in due}
    blanks = {status.name: _blank(context, current, status, unusable[status.name], history) for status in due}
    plans = [_plan(context, status, blanks[status.name], shared) for status in due if not unusable[status.name]]

    def judged(status: PartitionStatus, built: Built, *, only_severe: bool = False) -> Staging:
        known = history.of(status, built.staging, built.sketches)
        findings = admit(spec, status, built.staging, built.measured, known, approvals)
        kept = [finding for finding in findings if finding.severe or not only_severe]
        return _with_findings(spec, status, blanks[status.name], built.staging, kept)

    def rebuilt(status: PartitionStatus, drops: list[Drop]) -> Staging | None:
        """The last good rows, built from their own drops under the present settings. None if those block them."""
        key = status.key._replace(drops=drops_key(status.key.settings, drops, current.settings.rules))
        earlier = replace(status, drops=drops, overwritten=[], key=key)
        blank = _blank(context, current, earlier, None, history)
        [built] = build_partitions(context.workers, tools, [_plan(context, earlier, blank, shared)])
        known = replace(history.of(earlier, built.staging, built.sketches), rollback=None)
        findings = admit(spec, earlier, built.staging, built.measured, known, Approvals())
        staging = _with_findings(spec, earlier, blank, built.staging, findings)
        return None if staging.reason else staging

    swaps = PendingWrites(partial(_swap_in, context, result))
    first: dict[str, tuple[PartitionStatus, Built, Staging]] = {}
    stale: list[tuple[PartitionStatus, Staging, list[Drop]]] = []
    sharing = context.store.scratch() if spec.lookups and not context.workers.remote else nullcontext()
    with context.progress.step("Validating", len(due)) as advance, sharing as tools.shared, closing(tools), swaps:
        outcomes = build_partitions(context.workers, tools, plans)
        for status in due:
            staging = blanks[status.name]
            if not unusable[status.name]:
                staging = judged(status, built := next(outcomes))
                if history.lacks_peers(status) and not staging.reason and len(due) > FEWEST_PEERS:
                    first[status.name] = status, built, staging
                history.passed(status, staging)
            if staging.reason and (drops := _drops_of_stale_rows(context, current, status, staging)):
                stale.append((status, staging, drops))
            elif status.name not in first:
                swaps.add(Swap(staging, status.state))
            advance(1)
        next(outcomes, None)
        # The first partitions of a backfill had no peers. The later ones now tell whether one of them is ruined.
        for status, built, staging in first.values():
            again = judged(status, built, only_severe=True)
            swaps.add(Swap(again if again.reason else staging, status.state))
        for status, staging, drops in stale:
            good = rebuilt(status, drops)
            # `recover` takes the newest staging for the attempt.
            swaps.add(Swap(staging.model_copy(update={"created_at": timestamp()}), status.state, good))
    return result


def _drops_of_stale_rows(
    context: RunContext, current: DatasetStatus, status: PartitionStatus, blocked: Staging
) -> list[Drop]:
    """Those of a blocked partition's last good rows, where a moving split or a rollback would else lose them."""
    good, split = status.good, context.spec.split
    if not good or status.publishable or status.revoked or not (blocked.rollback or (split and split.is_relative)):
        return []
    found = context.catalog.history.drops(good.drops.values())
    drops = [found[one] for one in good.drops.values()]
    is_readable = all(drop.settings == context.source.settings(drop.name) for drop in drops)
    has_other_drops = [drop.sha256 for drop in drops] != [drop.sha256 for drop in status.drops]
    has_lookups = all(state.rows and not state.unreadable for state in current.lookups.values())
    return drops if is_readable and has_other_drops and has_lookups else []


def _with_findings(
    spec: Spec, status: PartitionStatus, blank: Staging, built: Staging, findings: list[Finding]
) -> Staging:
    # An interrupted run may have built it.
    own: dict[str, object] = {"findings": findings, "run": blank.run, "created_at": blank.created_at}
    if any(finding.blocks for finding in findings):
        own["parts"] = []
    if spec.anomalies != "ignore" and built.rows.read:
        own["unended"] = not (status.ended or any(one.blocks and not one.is_anomaly for one in findings))
    return built.model_copy(update=own)


def _blank(
    context: RunContext,
    current: DatasetStatus,
    status: PartitionStatus,
    unusable: Finding | None,
    history: HistoryReader,
) -> Staging:
    """A staging without rows. One that cannot be built is due again with any change of a lookup."""
    held = filter(None, [unusable, history.rollback_of(status)] if unusable else [])
    return Staging(
        partition=status.name,
        settings=status.key.settings,
        inputs=status.key.drops,
        drops={drop.name: drop.id for drop in status.drops},
        findings=[finding.model_copy(update={"partition": status.name}) for finding in held],
        lookups={name: lookup.join(EVERYTHING) for name, lookup in current.lookups.items()} if unusable else {},
        run=context.run.id,
    )


def _plan(context: RunContext, status: PartitionStatus, blank: Staging, shared: str) -> StagingPlan:
    name, replaced = status.name, status.state and status.state.attempt.id
    # A drop may have fragments for thousands of other partitions, which need not travel with this one.
    drops = [drop.model_copy(update={"fragments": {name: drop.fragments[name]}}) for drop in status.drops]
    row_bytes = 8 * len(context.spec.columns)
    size = sum(drop.fragments[name].rows * max(row_bytes, drop.bytes // max(drop.rows, 1)) for drop in drops)
    fingerprint = digest(name, status.key.drops, blank.drops, shared, replaced)
    return StagingPlan(blank, drops, status.starts, context.source.ordered, fingerprint, size)


def _swap_in(context: RunContext, result: Round, swaps: list[Swap]) -> None:
    for staging in (staging for swap in swaps for staging in swap.stagings):
        context.writer.write(paths.staging(staging.id), staging)
    won = context.catalog.swap_partitions(swaps)
    result.won += [swap for swap in swaps if swap.attempt.partition in won]
    if lost := [staging for swap in swaps if swap.attempt.partition not in won for staging in swap.stagings]:
        context.store.delete(paths.staging(staging.id) for staging in lost)
