"""Validate: stage every partition whose drops or settings have changed."""

from collections.abc import Collection
from datetime import datetime

from shardline.errors import RetryableError
from shardline.pipeline.extract import known_drops
from shardline.pipeline.survey import Survey, Target, survey
from shardline.pipeline.work import Work
from shardline.records import Drop, Staging
from shardline.store import paths

_MOST_ROUNDS = 20


def take_survey(work: Work, now: datetime) -> tuple[Survey, dict[str, Drop]]:
    # Partitions first: whoever swaps one in after this has at least the ledger that is read next.
    states = work.catalog.partitions()
    ledger = known_drops(work)
    return survey(work.spec, work.suite, ledger, states, now), ledger


def validate(work: Work, forced: Collection[str], *, allow_shrink: bool) -> list[Staging]:
    """Returns what this run staged. It looks again after each round, since other runs may overlap it."""
    work.catalog.mark_ingested(work.now)
    staged: dict[str, Staging] = {}

    def due(target: Target) -> bool:
        again = target.name in forced or (allow_shrink and target.blocked is not None)
        return (again and target.name not in staged) or (target.in_window and not target.attempted)

    for _ in range(_MOST_ROUNDS):
        found, ledger = take_survey(work, work.now)
        targets = [target for target in found.targets if due(target)]
        if not targets:
            relevant = (target for target in found.targets if target.in_window or target.name in forced)
            work.blocked = {target.name: target.blocked for target in relevant if target.blocked}
            return list(staged.values())
        from shardline.pipeline.stage import Stager  # Arrow and DuckDB, which an idle run does without

        stager = Stager(work)
        with work.progress.step("Validating", len(targets)) as advance:
            for target in targets:
                staging = stager.stage(target, ledger, allow_shrink=allow_shrink)
                work.save(paths.staging(staging.id), staging.model_dump_json())
                if work.catalog.swap_partition(staging, target.state):
                    staged[target.name] = staging
                else:
                    work.store.delete([paths.staging(staging.id)])
                advance(1)
    raise RetryableError("Other runs keep restaging the same partitions. Check that all use one spec, and run again.")
