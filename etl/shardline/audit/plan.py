"""Tells what a run would do. Its ingest is rehearsed, on a scratch copy, where that is cheap."""

from dataclasses import replace

from shardline.dataset.rehearsal import rehearsal
from shardline.dataset.runs import RunContext
from shardline.dataset.status import DatasetStatus, PartitionStatus, load_status
from shardline.gate.approvals import Approvals
from shardline.ingest import steps as ingest_steps
from shardline.ingest.extract.tables import PendingDrops, pending_drops
from shardline.ingest.periods import Dates, windows_in
from shardline.ingest.stage.due import due_partitions, named
from shardline.publish.plan.builder import build_plan, serving_notes
from shardline.publish.plan.explain import PlannedStep, PlanResult, explain_plan
from shardline.publish.plan.inputs import RefitRequest
from shardline.publish.plan.load import load_inputs
from shardline.publish.recipe import column_settings
from shardline.results import Findings
from shardline.spec import Spec

REHEARSED_BYTES = 256_000_000


def plan_run(
    context: RunContext, dates: Dates, request: RefitRequest, approvals: Approvals, rehearse: bool | None
) -> PlanResult:
    """Writes nothing to the store or the catalog. Without a word on whether to `rehearse`, the size decides."""
    findings = Findings(_expression_warnings(context.spec))
    windows = windows_in(context, dates)
    tables = pending_drops(context, windows)
    pending = {label: reason for table in tables for label, reason in table.labelled.items()}
    now = max(context.now, context.catalog.state.clock("ingest") or context.now)
    before = load_status(context, now)
    dated = None if windows is None else [window.name for window in windows]
    forced = ingest_steps.forced_partitions(context.spec, dated)
    approvals = ingest_steps.within_dates(context.spec, approvals, dated)
    # A partition to accept may come with the drops that are not read yet.
    known = replace(approvals, accept=approvals.accept & {status.name for status in before.partitions})
    due = due_partitions(before, forced, known if pending else named(approvals, before))
    steps = [PlannedStep("read", name, reason) for name, reason in pending.items()]

    def explained(staged_in: RunContext, partitions: list[PartitionStatus], found: Findings, exact: bool) -> PlanResult:
        reasons = {one.name: one.key.difference(one.last_key) or "it is to be checked again" for one in partitions}
        validated = [PlannedStep("validate", name, reason) for name, reason in reasons.items()]
        inputs = load_inputs(staged_in, request, allow_shrink=approvals.lets_shrink(None))
        result = explain_plan(inputs, build_plan(inputs), steps + validated, exact=exact)
        return replace(result, findings=found.followed_by(result.findings))

    if not (pending or due or approvals.accept):
        return explained(context, [], findings, exact=True)
    if obstacle := _obstacle(context, tables, before, due, rehearse):
        note = f"The ingest was not rehearsed, since {obstacle} What it stages may add to this plan."
        notes = [*findings.notes, *_unserved(context.spec), note]
        return explained(context, due, replace(findings, notes=notes), exact=False)
    with rehearsal(context) as copy:
        extracted = ingest_steps.extract(copy, dates, allow_shrink=approvals.allow_shrink)
        unstaged = load_status(copy, now).partitions
        ingested = ingest_steps.validate(copy, extracted, approvals)
        tried = {*ingested.ingest.staged, *ingested.ingest.rejected}
        staged = [status for status in unstaged if status.name in tried]
        return explained(copy, staged, findings.followed_by(ingested.findings), exact=True)


def _expression_warnings(spec: Spec) -> list[str]:
    """Raises UsageError for an expression that a run would refuse."""
    if not spec.where and spec.given_columns.keys() == spec.columns.keys():
        return []
    from shardline.columns.expressions import Expressions  # Arrow and DuckDB, which other specs do without

    return list(Expressions(spec).warnings)


def _unserved(spec: Spec) -> list[str]:
    """The notes on serving that a fit would give."""
    from shardline.publish.derive.derivation import derivation_of  # Arrow and DuckDB, as above

    return serving_notes(column_settings(spec), derivation_of(spec))


def _obstacle(
    context: RunContext,
    tables: list[PendingDrops],
    status: DatasetStatus,
    due: list[PartitionStatus],
    rehearse: bool | None,
) -> str | None:
    """Why the ingest is not rehearsed."""
    if rehearse is False:
        return "--no-rehearse was given."
    if context.spec.images:
        return "it would have to load images."
    if rehearse is None:
        if (size := _bytes_to_read(context, tables, status, due)) is None:
            return "the size of what it would read is not known. Give --rehearse to read it all the same."
        if size > REHEARSED_BYTES:
            return f"it would read about {size / 1e6:,.0f} MB. Give --rehearse to read it all the same."
    for table in context.tables:
        if cause := table.source.out_of_reach():
            return f"the source cannot be read from here: {cause}"
    return None


def _bytes_to_read(
    context: RunContext, tables: list[PendingDrops], status: DatasetStatus, due: list[PartitionStatus]
) -> int | None:
    """About how much an ingest would read of the sources and of the store. None means that it cannot be told."""
    ledger, size = context.catalog.ledger(), 0
    # Which partitions a change of a lookup reaches shows only once it is read. Without times, it may be any.
    if any(found.reasons and found.table.lookup in _timeless(context.spec) for found in tables):
        due = [partition for partition in status.partitions if partition.in_window]
    for found in tables:
        lookup = found.table.lookup
        own = [drop for drop in ledger if drop.lookup == lookup]
        if (fresh := found.table.source.wanted_bytes(own, found.reasons) if found.reasons else 0) is None:
            return None
        stored = [drop for partition in due for drop in partition.drops] if lookup is None else []
        stored += status.lookups[lookup].drops if lookup in _timeless(context.spec) and lookup else []
        size += fresh + sum({drop.name: drop.bytes for drop in stored if drop.name not in found.reasons}.values())
    return size


def _timeless(spec: Spec) -> list[str]:
    return [name for name, lookup in spec.lookups.items() if not lookup.timing]
