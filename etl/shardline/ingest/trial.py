"""Gives a trial the stored drops, the erasures and the ids of its original, which is only read."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from shardline.dataset.baselines import baselines_of, store_baselines, stored_baselines
from shardline.dataset.dataset import Caller, Dataset
from shardline.dataset.ledger import give_same_cells, new_entry, record_entries
from shardline.dataset.releases import open_named
from shardline.dataset.revocations import Revocations, drops_called, forget_content
from shardline.dataset.runs import RunContext, RunWriter, erasures_of, open_run, recorded
from shardline.dataset.split_columns import pin_split
from shardline.dataset.trials import Trial, TrialRecord, load_trial, save_trial
from shardline.erasures.records import Erasures, PendingPurge, check_declared
from shardline.errors import DataError, UsageError
from shardline.formats import paths
from shardline.ingest.periods import Dates, windows_in
from shardline.results import Findings, RunResult
from shardline.spec import Spec
from shardline.spec.dataset import NAME, NAME_RULE
from shardline.store import Store
from shardline.store.records import Drop
from shardline.store.transforms import load_tokens
from shardline.wording import counted, listed

R = TypeVar("R", bound=RunResult)


def run_trial(spec: Spec, name: str, caller: Caller, dates: Dates, step: Callable[[RunContext], R]) -> R:
    """Runs a step in the trial `name` of the spec's own dataset."""
    location = caller.location
    with open_named(spec.name, location) as original:
        check_declared(spec, _erasures_to_adopt(original))
        _claim(name, original, location.store(name) if NAME.fullmatch(name) else None)

    def adopting(context: RunContext) -> R:
        # Under the original's lease, gc takes none of its files, and nobody is erased.
        with open_named(spec.name, location) as original, original.catalog.database.lease(spec.name, exclusive=False):
            context = _with_erasures(context, original)
            notes = _adopt_drops(context, original)
            if original.catalog.releases.newest():
                pin_split(spec, context.dataset, like=original)
            context = replace(context, trial=_with_ids(context, original))
        windows = windows_in(context, dates) if spec.partition else None
        names = None if windows is None else [window.name for window in windows]
        save_trial(context.store, TrialRecord(original=spec.name, partitions=names))
        only = None if names is None else frozenset(names)
        result = step(replace(context, trial=replace(context.trial or Trial(), partitions=only)))
        return replace(result, findings=Findings(notes).followed_by(result.findings))

    with open_run(spec.model_copy(update={"name": name}), "run", caller, "write", trial=Trial()) as context:
        return recorded(context, adopting)


def _claim(name: str, original: Dataset, store: Store | None) -> None:
    """Marks the trial's folder as one, unless the name is taken."""
    if store is None:
        raise UsageError(f"{name!r} cannot name a trial: {NAME_RULE}")
    if record := load_trial(original.store):
        raise UsageError(f"{original.name} is itself a trial. Name the spec {record.original}.")
    if (record := load_trial(store)) is None:
        if set(store.names("")) - {paths.TEMPORARY}:
            raise UsageError(f"{store.url} is no trial, and is left alone. Give the trial another name.")
        save_trial(store, TrialRecord(original=original.name))
    elif record.original != original.name:
        raise UsageError(f"{name} is a trial of {record.original}. Give this one another name.")
    elif record.discarded:
        raise UsageError(f"The removal of {name} was interrupted. Finish it with `shardline discard {name}`.")


def _erasures_to_adopt(original: Dataset) -> Erasures:
    erasures = erasures_of(original, finished=True)
    if original.catalog.releases.newest() in erasures.pending.releases:
        raise DataError(f"The newest release of {original.name} holds erased rows. Run that `shardline erase` again.")
    return erasures.model_copy(update={"pending": PendingPurge()})


def _with_erasures(context: RunContext, original: Dataset) -> RunContext:
    erasures, name = _erasures_to_adopt(original), context.dataset.name
    if len(erasures.requests) == len(context.erasures.requests):
        return context
    if context.catalog.ledger():
        raise DataError(
            f"An erasure in {original.name} was interrupted before it reached {name}. Run that `shardline erase` "
            f"again, or `shardline discard {name}`."
        )
    check_declared(context.spec, erasures)
    return context.with_erasures(erasures)


def _with_ids(context: RunContext, original: Dataset) -> Trial:
    if context.catalog.releases.newest() or (newest := original.newest()) is None:
        return Trial()
    fitted = original.fitted(newest)
    return Trial(transform=fitted, tokens=load_tokens(original.store, fitted))


def _adopt_drops(context: RunContext, original: Dataset) -> list[str]:
    """Enters what the original has read since the trial's last run. Returns notes."""
    own = {(drop.origin, drop.name): drop for drop in context.catalog.ledger()}
    ledger = original.catalog.ledger()
    newest = {drop.id for drop in ledger}
    earlier = [d for d in original.catalog.tombstones() if d.id not in newest and (d.origin, d.name) not in own]
    drops = [*earlier, *(drop for drop in ledger if _is_news(drop, own.get((drop.origin, drop.name))))]
    active = [drop for drop in drops if drop.state == "active"]
    with context.progress.step(f"Taking over the drops of {original.name}", len(active)) as advance:
        for drop in active:
            for path in _stored_files(original.store, drop):
                context.store.adopt(original.store, path)
            advance(1)
    # Each entry goes on naming the run that read its drop, whose spec tells how.
    for run in original.catalog.history.runs(drop.run for drop in drops).values():
        document = original.catalog.history.spec(run.spec)
        RunWriter(context.store, run, document).store_run()
        context.catalog.save_run(run, document)
    entries = []
    for drop in drops:
        read_at = max(drop.read_at, own.get((drop.origin, drop.name), drop).read_at)
        example = drop.example if drop.state == "active" else None
        entries.append(new_entry(context, drop, run=drop.run, read_at=read_at, example=example))
    record_entries(context, entries)
    _forget_as_in(original, context)
    states = original.catalog.partitions().values()
    baselines = baselines_of(original, states, Revocations.load(original), ledger)
    passed = {baseline.partition: baseline for baseline in baselines if baseline.settings}
    store_baselines(
        context.dataset, ({one.partition: one for one in baselines} | stored_baselines(original) | passed).values()
    )
    if not entries:
        return []
    notes = [f"Took over {counted(len(active), 'stored drop')} of {original.name}."] if active else []
    if blocked := sorted(name for name, state in original.catalog.partitions().items() if state.attempt.reason):
        notes.append(f"{original.name} has blocked {listed(blocked)}. A trial has only the newest drops to go by.")
    return notes


def _forget_as_in(original: Dataset, context: RunContext) -> None:
    """A trial may read a file for a table that the original lacks, and so has no tombstone for."""
    forgotten = [drop for drop in original.catalog.ledger() if drop.state == "forgotten"]
    active = [drop for drop in context.catalog.ledger() if drop.state == "active"] if forgotten else []
    for gone in forgotten:
        for drop in [*drops_called(context, gone.label, active), *(one for one in active if one.sha256 == gone.sha256)]:
            if (
                not drop.is_history
                and drop.read_at < gone.read_at
                and give_same_cells(context.source, drop.name, gone.name)
            ):
                forget_content(context, drop)


def _is_news(drop: Drop, own: Drop | None) -> bool:
    """Whether the original's entry tells more than the trial's own of that name."""
    if own is None or drop.state == "replaced":
        return drop.state in ("active", "forgotten")
    if drop.sha256 != own.sha256 or (drop.state == "active" and own.state == "removed"):
        return drop.read_at > own.read_at
    has_other_images = drop.images not in (None, own.images) and drop.recorded_at > own.recorded_at
    return own.state == "active" and (drop.state != "active" or has_other_images)


def _stored_files(store: Store, drop: Drop) -> Iterator[str]:
    yield drop.copy_path
    yield from (file.path for file in store.walk(paths.pieces(drop.fragment_file)))
    yield from filter(store.exists, (path(drop.fragment_file) for path in (paths.fragments, paths.quarantine)))
    if drop.images:
        from shardline.ingest.extract.images import image_files  # Arrow, which an idle run does without

        yield from filter(store.exists, image_files(store, drop))
