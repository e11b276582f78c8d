"""Erases in a dataset and in its trials. Nothing is changed until all have been searched."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace

from shardline.dataset.dataset import Access, Caller
from shardline.dataset.ledger import record_entries
from shardline.dataset.rehearsal import rehearsal
from shardline.dataset.releases import has_dataset, tags_of, unknown_dataset
from shardline.dataset.runs import RunContext, open_run, recorded
from shardline.dataset.trials import trials_of
from shardline.erasures.records import Erasure, Erasures
from shardline.errors import DataError, UsageError
from shardline.formats.manifest import ReleaseRows
from shardline.ingest.steps import restage
from shardline.maintain.discard import delete_trial
from shardline.maintain.erase.completion import open_as_last_run, unpurged
from shardline.maintain.erase.copies import entries_without
from shardline.maintain.erase.following import followed
from shardline.maintain.erase.plan import ErasurePlan, find_rows, plan_erasure, stored_copies
from shardline.maintain.erase.purge import purge
from shardline.maintain.erase.remains import check_forms, check_lines, elsewhere, foreseen_notes, foreseen_remains
from shardline.maintain.erase.request import EraseRequest, check_spec
from shardline.publish.plan.explain import ShardCounts
from shardline.publish.plan.inputs import RefitRequest
from shardline.publish.plan.load import preprocess_key
from shardline.publish.steps import publish
from shardline.results import Findings, RunResult, hidden
from shardline.spec import Spec
from shardline.wording import listed

# What `erase` did, or would do. It has counts, and no value.


@dataclass(frozen=True, kw_only=True)
class DatasetErasure(RunResult):
    """What became of one dataset. `version` and `rows` describe its newest release."""

    erased: int
    """How many of the source's rows this call found."""
    lookups: dict[str, int]
    """How many rows it found in each lookup that had any."""
    drops: int
    """How many stored copies had to be written again."""
    partitions: list[str]
    retired: dict[str, int]
    """For each vocabulary, how many tokens lose their ids."""
    elsewhere: dict[str, int]
    """For each other column that has one of the values, in how many cells of the rows that stay."""
    remains: list[str] = hidden()
    """Where a value stays, each with the step that takes it out. They are among the problems."""
    version: int | None
    published: bool
    shards: ShardCounts
    rows: ReleaseRows
    holding: list[int]
    """The releases that still hold the rows or the values."""
    removed: list[int]
    discarded: bool = False
    """Whether it is a trial that could not be published again, and so was removed whole."""

    @property
    def problems(self) -> list[str]:
        return super().problems + self.remains


@dataclass(frozen=True, kw_only=True)
class EraseResult(DatasetErasure):
    dry_run: bool
    purge: bool
    purged: bool
    """Whether a search of the store and the catalog, those of the trials too, has found the values nowhere."""
    columns: list[str]
    values: int
    found: int
    """How many of the values a stored row had."""
    erased_at: str
    recorded: int
    """How many rows are on record for these values, with those of earlier calls."""
    trials: list[DatasetErasure]

    @property
    def problems(self) -> list[str]:
        return super().problems + [
            f"In the trial {one.dataset}: {text}" for one in self.trials for text in one.problems
        ]

    def as_json(self) -> dict[str, object]:
        return super().as_json() | {"trials": [trial.as_json() for trial in self.trials]}


# The steps of an erasure in one dataset. Each can be repeated, so a killed one is finished by running it again.


@dataclass(frozen=True)
class DatasetEraser:
    context: RunContext
    """With the erasures that the store has now."""
    erasures: Erasures
    """Those that it is to have, with the plan's pending."""
    plan: ErasurePlan
    obstacle: str | None = None
    """Why a trial cannot be published again."""

    def foreseen(self) -> DatasetErasure:
        """The result before anything is done."""
        plan, newest = self.plan, self.context.dataset.newest()
        context, notes = replace(self.context, erasures=self.erasures), list[str]()
        if self.obstacle and newest and newest.version in plan.pending.releases:
            notes = [f"It cannot be published without the rows, so --purge removes it whole. {self.obstacle}"]
        return DatasetErasure(
            dataset=self.context.dataset.name,
            erased=plan.rows,
            lookups=plan.lookup_rows,
            drops=sum(one.is_active and not one.is_clean for one in plan.drops),
            partitions=plan.partitions,
            retired=plan.retired,
            elsewhere=elsewhere(plan.drops),
            remains=foreseen_remains(context, plan.drops, plan.requests),
            version=newest.version if newest else None,
            published=False,
            shards=ShardCounts(0, 0),
            rows=newest.rows if newest else ReleaseRows(),
            holding=plan.pending.releases,
            removed=[],
            findings=Findings([*foreseen_notes(context, plan.drops, plan.pending.stagings), *notes]),
        )

    def rehearsed(self) -> DatasetErasure:
        """The same, with the partitions that would be blocked. The context must be a rehearsal."""
        result = self.foreseen()
        if self.obstacle:
            return result
        return replace(
            result,
            findings=result.findings.followed_by(replace(restage(self._entered(self.context)).findings, notes=[])),
        )

    def erase(self) -> DatasetErasure:
        """Publishes a release without the rows. Older releases and their files stay."""
        foreseen = self.foreseen()
        return recorded(self.context, lambda context: self._published(self._entered(context), foreseen))

    def purge(self, erased: DatasetErasure) -> DatasetErasure:
        """Unless the newest release holds the rows, which `erase` has said, or a tagged one does."""
        if erased.version in erased.holding or self.refusal():
            return self.with_refusal(erased)
        searched = [one for one in self.erasures.requests if any(map(one.repeats, self.plan.requests))]
        places = purge(replace(self.context, erasures=self.erasures), searched).places
        remains = [unpurged(self.context.dataset.name, places, is_explained=bool(erased.remains))] if places else []
        return replace(erased, holding=[], removed=erased.holding, remains=erased.remains + remains)

    def refusal(self) -> str | None:
        name, holding = self.context.dataset.name, self.plan.pending.releases
        tags = {tag: version for tag, version in tags_of(self.context.dataset).items() if version in holding}
        if not tags:
            return None
        named = listed([f"{name}@{tag} (release {version})" for tag, version in tags.items()], 20)
        return (
            f"{name} is not purged, since a tagged release holds erased rows or tokens: {named}. Move the tag to a "
            f"release without them, as `shardline tag {name} {next(iter(tags))}` does, and purge again."
        )

    def with_refusal(self, result: DatasetErasure) -> DatasetErasure:
        return replace(result, findings=replace(result.findings, held=result.findings.held or self.refusal()))

    def _entered(self, context: RunContext) -> RunContext:
        # Between the two writes, the store's erasures say that the ledger may still count the rows.
        if entries := entries_without(replace(context, erasures=self.erasures), self.plan.drops):
            context = context.with_erasures(self.erasures.model_copy(update={"unfinished": True}))
            record_entries(context, entries)
        return context.with_erasures(self.erasures)

    def _published(self, context: RunContext, result: DatasetErasure) -> DatasetErasure:
        findings, obstacle = result.findings, self.obstacle
        if obstacle and result.version not in result.holding:
            return result
        try:
            if obstacle is None:
                findings = findings.followed_by(replace(restage(context).findings, notes=[]))
            if obstacle is None and (result.holding or result.partitions):
                made = publish(context, RefitRequest())
                findings, obstacle = findings.followed_by(made.findings), made.findings.held
                shards = made.shards if made.published else result.shards
                result = replace(result, version=made.version, published=made.published, shards=shards, rows=made.rows)
        except (DataError, UsageError) as error:
            obstacle = str(error)
        if result.version in result.holding:
            cause = obstacle or "A release cannot be empty. To be rid of its rows, delete the dataset."
            obstacle = f"{result.dataset}@{result.version} is still the newest release, and holds the rows. {cause}"
        return replace(result, findings=replace(findings, held=obstacle))


def erase(spec: Spec, caller: Caller, request: EraseRequest, *, purge: bool, dry_run: bool) -> EraseResult:
    if not has_dataset(spec.name, caller.location):
        raise unknown_dataset(spec.name, caller.location)
    access: Access = "read" if dry_run else "exclusive"
    with ExitStack() as stack:

        def entered(context: RunContext) -> RunContext:
            return stack.enter_context(rehearsal(context)) if dry_run else context

        own, erasure = _planned(entered(stack.enter_context(open_run(spec, "erase", caller, access))), request)
        trials = []
        for name, record in trials_of(spec.name, caller.location).items():
            try:
                if record.discarded:
                    raise DataError("its removal was interrupted.")
                if context := open_as_last_run(stack, name, record, spec, caller, access):
                    trials.append(_planned_trial(entered(context), own, erasure, request))
            except (DataError, UsageError) as error:
                raise type(error)(f"In the trial {name}: {error} Or remove it: `shardline discard {name}`.") from None
        *of_trials, result = results = _carried_out([*trials, own], purge=purge, dry_run=dry_run)
    return EraseResult(
        **vars(result),
        dry_run=dry_run,
        purge=purge,
        purged=purge and not dry_run and not any(one.holding or one.remains for one in results),
        columns=request.columns,
        values=len(request.values),
        found=sum(bool(own.erasures.among(forms, own.plan.values)) for forms in request.values),
        erased_at=erasure.erased_at,
        recorded=erasure.rows,
        trials=of_trials,
    )


def _carried_out(datasets: list[DatasetEraser], *, purge: bool, dry_run: bool) -> list[DatasetErasure]:
    """The original comes last. It is erased first and purged last, since its trials go by its record."""
    if dry_run:
        return [one.with_refusal(one.rehearsed()) if purge else one.rehearsed() for one in datasets]
    results = [one.erase() for one in reversed(datasets)][::-1]
    return [_purged(one, result) for one, result in zip(datasets, results, strict=True)] if purge else results


def _planned(context: RunContext, request: EraseRequest) -> tuple[DatasetEraser, Erasure]:
    """With the request's record, which goes on from the earlier one if it repeats that."""
    known, new = context.erasures, request.erasure(context.spec, context.erasures)
    if request.blank:  # which the message has advised for whatever value stays
        blanked = [one if one.purged_at else one.model_copy(update={"blank": True}) for one in known.requests]
        known = known.model_copy(update={"requests": blanked})
    if old := next((old for old in known.requests if old.repeats(new)), None):
        kept = {key: getattr(old, key) for key in ("erased_at", "purged_at", "rows", "lookup_rows", "followed")}
        new = new.model_copy(update=kept | {"blank": old.blank or new.blank})
    check_spec(context, _with_request(known, new))
    new, plan = _searched(context, known, new, request, {})
    forms = {form for one in plan.drops for form in one.forms}
    check_forms(plan.drops, set() if old else request.forms_of_unfound(known, plan.values, forms))
    if not (old and known.unfinished):  # or its rows have been counted
        lookups = {name: new.lookup_rows.get(name, 0) + rows for name, rows in plan.lookup_rows.items()}
        new = new.model_copy(update={"rows": new.rows + plan.rows, "lookup_rows": new.lookup_rows | lookups})
    return DatasetEraser(context, _as_planned(_with_request(known, new), plan), plan), new


def _planned_trial(context: RunContext, original: DatasetEraser, new: Erasure, request: EraseRequest) -> DatasetEraser:
    known = original.erasures.model_copy(update={"pending": context.erasures.pending})
    new, plan = _searched(context, known, new, request, original.plan.pending.retiring)
    erasures = _with_request(known, new)
    return DatasetEraser(context, _as_planned(erasures, plan), plan, _obstacle(context, erasures))


def _searched(
    context: RunContext, known: Erasures, new: Erasure, request: EraseRequest, suspects: Mapping[str, list[str]]
) -> tuple[Erasure, ErasurePlan]:
    """The new request with the keys that it follows, and its plan."""
    context = replace(context, erasures=_with_request(known, new))
    copies, loose = stored_copies(context), request.loose(known)
    new, findings = followed(
        context, new, lambda one: find_rows(copies, context.spec, _with_request(known, one), loose)
    )
    plan = plan_erasure(replace(context, erasures=_with_request(known, new)), new, copies, findings, suspects)
    check_lines(plan.drops)
    return new, plan


def _with_request(known: Erasures, new: Erasure) -> Erasures:
    """In the place of the one that it repeats, or else last."""
    requests = [new if old.repeats(new) else old for old in known.requests]
    return known.model_copy(update={"requests": requests if any(old is new for old in requests) else [*requests, new]})


def _as_planned(erasures: Erasures, plan: ErasurePlan) -> Erasures:
    return erasures.model_copy(update={"pending": plan.pending, "unfinished": False})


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


def _purged(eraser: DatasetEraser, erased: DatasetErasure) -> DatasetErasure:
    """A trial can be built again, so one that cannot be published without the rows is removed, unless it has a tag."""
    dataset = eraser.context.dataset
    if eraser.context.trial is None or erased.version not in erased.holding or tags_of(dataset):
        return eraser.purge(erased)
    removed = dataset.versions()
    delete_trial(dataset)
    findings = Findings(["It was removed, as it could not be published without the rows. Build it anew with --as."])
    return replace(erased, version=None, holding=[], removed=removed, discarded=True, remains=[], findings=findings)
