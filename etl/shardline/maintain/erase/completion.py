"""Completes the erasures that were made without `--purge`, once their grace period has passed."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from shardline.dataset.dataset import Access, Caller
from shardline.dataset.releases import has_dataset, open_named
from shardline.dataset.runs import RunContext, open_run
from shardline.dataset.trials import Trial, TrialRecord, load_trial, trials_of
from shardline.erasures.records import Erasure, Erasures, load_erasures
from shardline.errors import DataError
from shardline.maintain.erase.proof import in_words
from shardline.maintain.erase.purge import purge
from shardline.maintain.gc import GcResult, collect_garbage, grace_of, protected_releases
from shardline.spec import Spec
from shardline.spec.load import restore_spec
from shardline.spec.suite import Suite
from shardline.store.base import StoredFile
from shardline.store.records import INGESTING
from shardline.wording import listed


class _Completion(NamedTuple):
    remains: Sequence[str] = ()
    """Why an erasure stays incomplete."""
    releases: Sequence[int] = ()
    files: Sequence[StoredFile] = ()


def collect_and_complete(
    name: str, caller: Caller, *, keep: int | None, grace_days: float | None, dry_run: bool
) -> GcResult:
    """`gc`. A dataset's trials have its erasures too."""
    location, own, remains = caller.location, _Completion(), list[str]()
    with open_named(name, location) as dataset:
        grace, erasures = grace_of(dataset, grace_days), load_erasures(dataset.store)
    datasets = {**trials_of(name, location), name: load_trial(location.store(name))} if _due(erasures, grace) else {}
    for one, record in datasets.items():
        if record and record.discarded:
            raise DataError(f"The removal of the trial {one} was interrupted. Finish it: `shardline discard {one}`.")
        with ExitStack() as stack:
            if context := open_as_last_run(stack, one, record, None, caller, "read" if dry_run else "exclusive"):
                done = _complete(context, grace, dry_run=dry_run)
                own, remains = done if one == name else own, [*remains, *done.remains]
    with open_named(name, location, "read" if dry_run else "exclusive") as dataset:
        result = collect_garbage(dataset, keep=keep, grace=grace, without=own.releases, dry_run=dry_run)
    return replace(
        result,
        removed=sorted({*result.removed, *own.releases}),
        files=result.files + len(own.files),
        bytes=result.bytes + sum(file.bytes for file in own.files),
        remains=remains,
    )


def unpurged(name: str, places: list[str], *, is_explained: bool) -> str:
    """`is_explained` says that another problem names the cause."""
    step = "" if is_explained else " Run `shardline erase` for it with --purge, which names the cells that have it."
    return f"{name} is not purged: a search has found an erased value in {in_words(places)}.{step}"


def _due(erasures: Erasures, grace: timedelta) -> list[Erasure]:
    waiting = (one for one in erasures.requests if not one.purged_at and not erasures.unfinished)
    return [one for one in waiting if datetime.fromisoformat(one.erased_at) + grace <= datetime.now(UTC)]


def _complete(context: RunContext, grace: timedelta, *, dry_run: bool) -> _Completion:
    """Later erasures keep their releases."""
    dataset, pending, due = context.dataset, context.erasures.pending, _due(context.erasures, grace)
    protected = protected_releases(dataset, 1, grace)
    spared = {v: datetime.fromisoformat(dataset.manifest(v).created_at) for v in pending.releases if v in protected}

    def holding(request: Erasure) -> list[int]:
        return [version for version, made in spared.items() if made <= datetime.fromisoformat(request.erased_at)]

    if due and any(set(own) - set(pending.retiring.get(key, ())) for key, own in pending.own_tokens.items()):
        return _Completion([f"{dataset.name} has tokens of erased rows. Run `shardline erase` again, with --purge."])
    held = {version for request in due for version in holding(request) if "grace" not in protected[version]}
    named = listed([f"{dataset.name}@{version} ({protected[version]})" for version in sorted(held)])
    remains = [f"An erasure is not complete, since {named} holds its rows. Move the tag, or publish."] if held else []
    if not (ready := [request for request in due if not holding(request)]):
        return _Completion(remains)
    files, places = ([], []) if dry_run else purge(context, ready, spared.keys())
    remains += [unpurged(dataset.name, places, is_explained=False)] if places else []
    return _Completion(remains, [version for version in pending.releases if version not in spared], files)


def open_as_last_run(
    stack: ExitStack, name: str, record: TrialRecord | None, like: Spec | None, caller: Caller, access: Access
) -> RunContext | None:
    """A dataset or a trial, under the spec and suite of its last run. None if it has had none."""
    if not has_dataset(name, caller.location):
        return None
    with open_named(name, caller.location) as dataset:
        runs, newest = dataset.catalog.history, dataset.newest()
        ran = newest or runs.last_run(INGESTING)
        if ran is None:
            return None
        document = runs.spec(ran.spec)
    spec = restore_spec(document.spec | {"name": name}, like)
    suite = Suite.described(spec.file, document.suite) if document.suite else None
    trial = Trial(None if record.partitions is None else frozenset(record.partitions)) if record else None
    return stack.enter_context(open_run(spec, "erase", caller, access, trial=trial, suite=suite))
