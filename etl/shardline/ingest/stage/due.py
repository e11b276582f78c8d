"""Stages every partition whose drops or settings have changed, and swaps each into the catalog."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from shardline.dataset.runs import RunContext
from shardline.dataset.status import PartitionStatus, load_status
from shardline.errors import RetryableError
from shardline.formats import paths
from shardline.ingest import block_reasons
from shardline.ingest.block_reasons import ShrinkBaseline
from shardline.store.records import Drop, Staging

_MOST_ROUNDS = 20


@dataclass(frozen=True)
class StageResult:
    stagings: list[Staging]
    """The newest staging that this run made of each partition, blocked or not."""
    blocked: dict[str, str]
    """Why each partition is blocked, whichever run blocked it."""


def stage_due_partitions(context: RunContext, forced: Collection[str], *, allow_shrink: bool) -> StageResult:
    """Stages what is due, and the `forced` partitions. It looks again after each round, since runs may overlap."""
    context.catalog.mark_ingested(context.now)
    staged: dict[str, Staging] = {}

    def is_due(status: PartitionStatus) -> bool:
        again = status.name in forced or (allow_shrink and status.blocked is not None)
        return (again and status.name not in staged) or (status.in_window and not status.attempted)

    for _ in range(_MOST_ROUNDS):
        current = load_status(context, context.now)
        due = [status for status in current.partitions if is_due(status)]
        if not due:
            relevant = (status for status in current.partitions if status.in_window or status.name in forced)
            return StageResult(
                list(staged.values()), {status.name: status.blocked for status in relevant if status.blocked}
            )
        staged |= _stage_round(context, due, current.ledger, allow_shrink=allow_shrink)
    raise RetryableError("Other runs keep restaging the same partitions. Check that all use one spec, and run again.")


def _stage_round(
    context: RunContext, due: list[PartitionStatus], ledger: Mapping[str, Drop], *, allow_shrink: bool
) -> dict[str, Staging]:
    """Returns the stagings that were swapped in. One is discarded if another run staged its partition meanwhile."""
    # These import Arrow and DuckDB, which an idle run does without.
    from shardline.ingest.rules import RowRules
    from shardline.ingest.stage.partition import StagingTask, stage_partition

    rules, swapped = RowRules(context.spec, context.suite), {}
    with context.progress.step("Validating", len(due)) as advance:
        for status in due:
            staging = Staging(
                partition=status.name,
                settings=status.settings,
                inputs=status.inputs,
                drops={drop.name: drop.id for drop in status.drops},
                reason=block_reasons.unreadable(context.source, status.drops),
                run=context.run.id,
            )
            if staging.reason is None:
                baseline = None if allow_shrink else _shrink_baseline(status, ledger)
                task = StagingTask(staging, status.drops, status.starts, context.source.ordered, baseline)
                staging = stage_partition(context.store, rules, task)
            context.writer.write(paths.staging(staging.id), staging)
            if context.catalog.swap_partition(staging, status.state):
                swapped[status.name] = staging
            else:
                context.store.delete([paths.staging(staging.id)])
            advance(1)
    return swapped


def _shrink_baseline(status: PartitionStatus, ledger: Mapping[str, Drop]) -> ShrinkBaseline | None:
    """What the partition's new rows are compared with. Rows that `forget` or a spec edit removes are meant to go."""
    good = status.good
    if good is None or status.withdrawn:
        return None
    if good.settings == status.settings:
        return ShrinkBaseline("written", good.rows.written)
    redelivered = any(name in ledger and ledger[name].id != drop_id for name, drop_id in good.drops.items())
    return ShrinkBaseline("read", good.rows.read) if redelivered else None
