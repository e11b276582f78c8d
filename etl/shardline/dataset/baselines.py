"""What the gate compares a partition's new rows with: the counts, drops and approvals of its last good ones."""

from collections.abc import Iterable
from functools import cache

from shardline.catalog import PartitionState
from shardline.dataset.dataset import Dataset
from shardline.dataset.revocations import Revocations
from shardline.spec import Partitioning
from shardline.spec.windows import partitioning_of
from shardline.store.records import Baseline, Drop
from shardline.wording import Message


def baselines_of(
    dataset: Dataset, states: Iterable[PartitionState], revocations: Revocations, known: Iterable[Drop] = ()
) -> list[Baseline]:
    """One for each state. `known` has entries of the ledger that need not be read again."""
    history, states, drops = dataset.catalog.history, list(states), {drop.id: drop for drop in known}
    stagings = [staging for state in states for staging in (state.attempt, state.good) if staging]
    drops |= history.drops(one for staging in stagings for one in staging.drops.values() if one not in drops)
    runs = history.runs(staging.run for staging in stagings)

    @cache
    def partitioning(spec_id: str | None) -> Partitioning | None:
        return partitioning_of(history.spec(spec_id).spec)

    def baseline(state: PartitionState) -> Baseline:
        good, name, run = state.good, state.attempt.partition, runs.get((state.good or state.attempt).run)
        window = (section := partitioning(run.spec if run else None)) and section.window_named(name)
        span = (window.start, window.end) if window else None
        rollback = state.attempt.rollback and state.attempt.rollback.model_copy(update={"remedy": Message()})
        place = Baseline(partition=name, span=span, rollback=rollback)
        copies = {drops[one].sha256 for one in state.attempt.drops.values() if one in drops}
        if good is None:
            return place.model_copy(update={"held": sorted(copies)})
        revoked = {key for key, revocation in revocations.of_drops(good).items() if revocation.is_binding}
        own = [drops[one] for one in good.drops.values() if one in drops]
        staying = [drop for drop in own if drop.name not in revoked]
        gone = sum(drop.fragments[name].rows for drop in own if drop.name in revoked)
        counts = {
            "settings": good.settings,
            "origin": own[0].origin if own else "",
            "copies": [drop.sha256 for drop in staying],
            "held": sorted(copies.difference(drop.sha256 for drop in own)),
            "read": good.rows.read - gone,
            "written": good.passed - gone,
            "erased": sum(drop.erased_in(name) for drop in staying),
            "revoked": bool(revocations.causes(good)),
            "approvals": [one.model_copy(update={"text": Message()}) for one in good.findings if one.accepted],
        }
        return place.model_copy(update=counts)

    return list(map(baseline, states))


def stored_baselines(dataset: Dataset) -> dict[str, Baseline]:
    """By partition, those whose stagings gc has taken, or that a trial has of its original."""
    return {name: Baseline(**fields) for name, fields in dataset.catalog.state.of("baselines").items()}


def store_baselines(dataset: Dataset, baselines: Iterable[Baseline]) -> None:
    dataset.update_state("baselines", {one.partition: one.model_dump(mode="json") for one in baselines})
