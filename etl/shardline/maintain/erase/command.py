"""Erases in a dataset and in its trials. Nothing is changed until all have been searched."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from shardline.dataset.caller import Caller
from shardline.dataset.dataset import Access
from shardline.dataset.references import has_dataset, open_named, tags_of, unknown_dataset
from shardline.dataset.runs import RunContext, open_run
from shardline.dataset.trials import Trial, TrialMark, trials_of
from shardline.erasures.records import Erasure, Erasures
from shardline.errors import DataError, UsageError
from shardline.maintain.discard import delete_trial
from shardline.maintain.erase.plan import ErasurePlan, plan_erasure
from shardline.maintain.erase.request import EraseRequest, check_spec, read_request
from shardline.maintain.erase.result import DatasetErasure, EraseResult
from shardline.maintain.erase.steps import Erasing
from shardline.publish.plan.load import preprocess_key
from shardline.results import Findings
from shardline.spec import Spec
from shardline.spec.load import restore_spec
from shardline.spec.suite import Suite
from shardline.store.records import INGESTING


def erase(
    spec: Spec,
    caller: Caller,
    columns: Sequence[str],
    values: Sequence[str],
    file: Path | None,
    *,
    purge: bool,
    dry_run: bool,
) -> EraseResult:
    request = read_request(spec, columns, values, file)
    if not has_dataset(spec.name, caller.location):
        raise unknown_dataset(spec.name, caller.location)
    access: Access = "read" if dry_run else "exclusive"
    with ExitStack() as stack:
        own, erasure = _planned(stack.enter_context(open_run(spec, "erase", caller, access)), request, purge)
        trials = []
        for name, mark in trials_of(spec.name, caller.location).items():
            try:
                if context := _open_trial(stack, name, mark, spec, caller, access):
                    trials.append(_planned_trial(context, own, request, purge))
            except (DataError, UsageError) as error:
                raise type(error)(f"In the trial {name}: {error} Or remove it: `shardline discard {name}`.") from None
        *of_trials, result = _carried_out([*trials, own], purge=purge, dry_run=dry_run)
    return EraseResult(
        **vars(result),
        dry_run=dry_run,
        purge=purge,
        columns=request.columns,
        values=len(request.values),
        found=sum(not forms.isdisjoint(own.plan.values) for forms in request.values),
        erased_at=erasure.erased_at,
        recorded=erasure.rows,
        trials=of_trials,
    )


def _carried_out(datasets: list[Erasing], *, purge: bool, dry_run: bool) -> list[DatasetErasure]:
    """The original comes last. It is erased first and purged last, since its trials go by its record."""
    if dry_run:
        return [one.with_refusal(one.foreseen()) if purge else one.foreseen() for one in datasets]
    results = [one.erase() for one in reversed(datasets)][::-1]
    return [_purged(one, result) for one, result in zip(datasets, results, strict=True)] if purge else results


def _planned(context: RunContext, request: EraseRequest, purge: bool) -> tuple[Erasing, Erasure]:
    """With the request's record, which is the earlier one if it repeats that."""
    known, new = context.erasures, request.erasure(context.spec, context.erasures)
    requests = list(known.requests)
    at = next((index for index, old in enumerate(requests) if old.repeats(new)), len(requests))
    is_repeated, requests[at : at + 1] = at < len(requests), requests[at : at + 1] or [new]
    erasures = known.model_copy(update={"requests": requests})
    check_spec(context, erasures)
    plan = plan_erasure(replace(context, erasures=erasures), request.texts, {}, purge=purge)
    if not (is_repeated and known.unfinished):  # or its rows have been counted
        old = requests[at]
        lookups = {name: old.lookup_rows.get(name, 0) + rows for name, rows in plan.lookup_rows.items()}
        requests[at] = old.model_copy(update={"rows": old.rows + plan.rows, "lookup_rows": old.lookup_rows | lookups})
    return Erasing(context, _as_planned(erasures, plan), plan), requests[at]


def _planned_trial(context: RunContext, original: Erasing, request: EraseRequest, purge: bool) -> Erasing:
    erasures = original.erasures.model_copy(update={"pending": context.erasures.pending})
    suspects = original.plan.pending.own_tokens
    plan = plan_erasure(replace(context, erasures=erasures), request.texts, suspects, purge=purge)
    return Erasing(context, _as_planned(erasures, plan), plan, _obstacle(context, erasures))


def _as_planned(erasures: Erasures, plan: ErasurePlan) -> Erasures:
    return erasures.model_copy(update={"pending": plan.pending, "unfinished": False})


def _open_trial(
    stack: ExitStack, name: str, mark: TrialMark, like: Spec, caller: Caller, access: Access
) -> RunContext | None:
    """Under the spec and suite of its last run. None if it has had none."""
    if mark.discarded:
        raise DataError("its removal was interrupted.")
    if not has_dataset(name, caller.location):
        return None
    with open_named(name, caller.location) as dataset:
        runs, newest = dataset.catalog.history, dataset.newest()
        ran = newest or runs.last_run(INGESTING)
        if ran is None:
            return None
        document = runs.spec(ran.spec)
    spec = restore_spec(document.spec | {"name": name}, like)
    suite = Suite.described(like.file, document.suite) if document.suite else None
    trial = Trial(None if mark.partitions is None else frozenset(mark.partitions))
    return stack.enter_context(open_run(spec, "erase", caller, access, trial=trial, suite=suite))


def _obstacle(context: RunContext, erasures: Erasures) -> str | None:
    """Why a trial's next release would be more than its last one without the rows."""
    newest = context.dataset.newest()
    try:
        check_spec(context, erasures)
        fitted = context.dataset.fitted(newest) if newest else None
        if fitted and fitted.recipe.preprocess != preprocess_key(context, fitted):
            raise UsageError("Its `preprocess` has changed.")
    except UsageError:
        return (
            "Its spec lacks the column, names the value, or has files that have changed. To keep it, first run it "
            f"with --as {context.dataset.name} under a spec that does not."
        )
    return None


def _purged(erasing: Erasing, erased: DatasetErasure) -> DatasetErasure:
    """A trial can be built again, so one that cannot be published without the rows is removed, unless it has a tag."""
    dataset = erasing.context.dataset
    if erasing.context.trial is None or erased.version not in erased.holding or tags_of(dataset):
        return erasing.purge(erased)
    removed = dataset.versions()
    delete_trial(dataset)
    findings = Findings(["It was removed, as it could not be published without the rows. Build it anew with --as."])
    return replace(erased, version=None, holding=[], removed=removed, discarded=True, findings=findings)
