"""A plan as people read it: each piece of work with its reason, and what a trained model would notice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from shardline.formats.meanings import changed_meanings, figures, null_value
from shardline.formats.transform import FittedTransform
from shardline.publish.convert.item import WorkItem
from shardline.publish.plan.builder import Plan
from shardline.publish.plan.compatibility import FeatureChanges, compare_features
from shardline.publish.plan.inputs import PlanInputs
from shardline.publish.recipe import Refit, builtin_features, changed_features
from shardline.results import Findings, RunResult


@dataclass(frozen=True)
class PlannedStep:
    action: Literal["read", "validate", "fit", "convert", "remove", "commit"]
    subject: str
    reason: str


@dataclass(frozen=True)
class PartitionCounts:
    converted: int
    reused: int
    blocked: list[str]
    waiting: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ShardCounts:
    written: int
    reused: int


@dataclass(frozen=True)
class ReusedShard:
    path: str
    partition: str
    split: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class PlanResult(RunResult):
    version: int | None
    """The newest release."""
    exact: bool
    """False if there are rows to ingest that were not looked at. What follows is then about the staged ones alone."""
    publish: bool
    refit: bool
    work: list[PlannedStep]
    partitions: PartitionCounts
    shards: ShardCounts
    """New rows count as one shard for each work item and split. More are written where they exceed `shard_size`."""
    reuse: list[ReusedShard]
    """The shards that stay although the transform changes."""
    model: FeatureChanges


def explain_plan(inputs: PlanInputs, plan: Plan, ingest: Sequence[PlannedStep], *, exact: bool) -> PlanResult:
    """Lists a plan's steps, after those of the `ingest` that comes first."""
    contents, reasons = plan.contents, _refit_reasons(inputs, plan)
    version = plan.last.version if plan.last else None
    steps = list(ingest)
    steps += [PlannedStep("fit", "transform", reason) for reason in reasons]
    steps += [PlannedStep("convert", name, reason) for name, reason in plan.convert.items()]
    if plan.has_rows:
        steps += [PlannedStep("remove", name, "it is outside `window`, withdrawn or blocked") for name in plan.removed]
    if plan.publishes:
        reason = "its shards or row counts differ" if version else "it is the first"
        if version and plan.changed_lookups and not plan.convert:
            reason = f"the lookup {plan.changed_lookups[0]} changed"
        elif plan.refit and not plan.convert:
            reason = "the transform changed"
        steps.append(PlannedStep("commit", f"release {(version or 0) + 1}", reason))
    model = _feature_changes(inputs, inputs.fitted, plan.refit) if reasons and inputs.fitted else FeatureChanges()
    if inputs.fitted and (plan.publishes or contents.due):
        specs = (inputs.last_spec, inputs.spec.describe()) if inputs.last_spec else None
        model = model.with_meanings(_refitted(inputs, inputs.fitted, plan), specs, inputs.fitted.needs, inputs.hashed)
    reused = list(_reused(plan))
    return PlanResult(
        dataset=inputs.spec.name,
        version=version,
        exact=exact,
        publish=plan.publishes,
        refit=bool(reasons),
        work=steps,
        partitions=PartitionCounts(
            len(plan.convert), len(contents.stagings) - len(plan.convert), list(contents.blocked), contents.waiting
        ),
        shards=ShardCounts(sum(_shards_of(item) for item, _ in plan.shards.conversions), len(reused)),
        reuse=reused if plan.refit else [],
        model=model,
        findings=Findings(
            plan.notes, blocked=contents.blocked, anomalies=plan.anomalies, held=plan.held, waiting=contents.waiting
        ),
    )


def _shards_of(item: WorkItem) -> int:
    return sum(len(item.earlier.get(split, ())) or 1 for split in item.splits)


def _reused(plan: Plan) -> Iterator[ReusedShard]:
    for by_split in plan.shards.reused.values():
        for split, shards in by_split.items():
            for shard in shards:
                reason = "`refit: grow` leaves it as it was written" if shard.vocabulary_sizes else "its values stay"
                yield ReusedShard(shard.path, shard.partitions[0], split, reason)


def _refit_reasons(inputs: PlanInputs, plan: Plan) -> list[str]:
    """While partitions are due no refit is planned, but the spec's own changes already tell of one."""
    if plan.refit:
        return plan.refit.reasons
    if plan.contents.due and inputs.fitted:
        return changed_features(inputs.spec, inputs.preprocess, inputs.fitted.recipe)
    return []


def _feature_changes(inputs: PlanInputs, fitted: FittedTransform, refit: Refit | None) -> FeatureChanges:
    spec = inputs.spec
    # Until the due partitions are staged again, the vocabularies are taken as they are.
    recipe, tokens = (refit.recipe, refit.tokens) if refit else (fitted.recipe, inputs.tokens)
    features = builtin_features(spec, recipe)
    if spec.preprocess:
        features |= {name: feature for name, feature in fitted.features.items() if name not in fitted.recipe.written}
    ids = {name: found for name, found in recipe.ids(tokens).items() if name in spec.token_columns}
    return compare_features(fitted.features, features, fitted.recipe.ids(inputs.tokens), ids)


def _refitted(inputs: PlanInputs, fitted: FittedTransform, plan: Plan) -> dict[str, str]:
    """While partitions are due, a refit's statistics are not known yet, but only that they may move."""
    if plan.refit:
        return changed_meanings(fitted, plan.refit.recipe)
    if not (plan.contents.due and (inputs.request.refit or _refit_reasons(inputs, plan))):
        return {}
    recipe = fitted.recipe
    own = [name for name in fitted.features if name not in recipe.written]
    scaled = [name for name in recipe.written if figures(recipe, name) or null_value(recipe, name) is not None]
    return dict.fromkeys([*scaled, *own], "the statistics may be fitted anew, once the rows are staged")
