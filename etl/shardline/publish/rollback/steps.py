"""Makes a rollback's release. It has the target's scales and the newest ids, so most shards are reused."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from shardline.dataset.dataset import Caller, Dataset
from shardline.dataset.releases import mark_announced
from shardline.dataset.runs import RunWriter, open_workers
from shardline.errors import RetryableError
from shardline.formats import paths
from shardline.formats.manifest import Manifest, Partition, ReleaseRows, Rollback, Transform
from shardline.gate.rollbacks import hold_releases
from shardline.publish.convert.item import ShardsBySplit, WorkItem, grouped, item_id, shards_by_item
from shardline.publish.definitions import next_definitions
from shardline.publish.fit.extend import extend_transform
from shardline.publish.plan.builder import Conversion, ShardPlan
from shardline.publish.plan.explain import PartitionCounts
from shardline.publish.plan.refit import vocabularies_of
from shardline.publish.plan.reuse import transform_change
from shardline.publish.recipe import Refit
from shardline.publish.rollback.holds import rolled_back_states
from shardline.publish.rollback.plan import RollbackPlan, plan_rollback
from shardline.publish.steps import convert, release_time, splits_of
from shardline.results import Result
from shardline.spec.dataset import Output
from shardline.spec.runner import Runner
from shardline.store.records import Run, timestamp
from shardline.store.transforms import load_tokens, load_transform


@dataclass(frozen=True)
class RollbackResult(Result):
    """`version`, `manifest` and `rows` describe the newest release, whether or not this rollback made it."""

    dataset: str
    to: int
    by: str
    version: int
    published: bool
    manifest: str
    changed: list[str]
    partitions: PartitionCounts
    rows: ReleaseRows
    notes: list[str]


def roll_back(
    dataset: Dataset, target: Manifest, partitions: Collection[str], caller: Caller, by: str, runner: Runner
) -> RollbackResult:
    """It takes the exclusive lease. Whatever refuses it does so before anything is written."""
    plan, catalog = plan_rollback(dataset, target, partitions), dataset.catalog
    newest, refit = plan.newest, _refit(dataset, plan)
    base, spec_id = target if plan.is_whole else newest, (target if plan.edited else newest).spec or ""
    run = Run(command="rollback", spec=spec_id, dag_id=caller.dag_id, dag_run_id=caller.dag_run_id)
    states, shards = rolled_back_states(dataset, plan, run, by), _shards(dataset, plan, refit)
    is_same = refit.recipe.id == newest.transform.id and base.lookups == newest.lookups and not plan.edited
    publishes = bool(plan.changed) or not is_same

    writer = RunWriter(dataset.store, run, catalog.history.spec(spec_id))
    writer.store_run()
    catalog.save_run(run)
    if refit.extends and not dataset.store.exists(paths.transform_description(refit.recipe.id)):
        extend_transform(refit.extends, refit, dataset.store, run.id)
    with open_workers(dataset, runner, caller.progress, run) as workers:
        made = convert(dataset.store, workers, caller.progress, shards, refit.recipe.id)

    # The blocks come first: if it is killed after them, the next run publishes the same rows.
    new = [state.attempt for state in states.values() if state.attempt.run == run.id]
    for staging in new:
        writer.write(paths.staging(staging.id), staging)
    catalog.reset_partitions(states, new)
    if plan.edited:
        hold_releases(dataset, plan.edited, target.version, by)
    dataset.save_checkpoint()
    blocked = {
        name: state.attempt.id
        for name, state in sorted(catalog.partitions().items())
        if state.attempt.reason and (name in states or name in newest.blocked)
    }
    if publishes:
        record = Rollback(target.version, plan.changed, by)
        _commit(dataset, plan, replace(base, blocked=blocked, spec=spec_id, run=run.id, rollback=record), refit, made)
    ended = run.model_copy(update={"status": "done", "ended_at": timestamp()})
    catalog.save_run(ended)
    writer.store_ending(ended)

    newest, converted = dataset.newest() or newest, len({item.partition for item, _ in shards.conversions})
    return RollbackResult(
        dataset=dataset.name,
        to=target.version,
        by=by,
        version=newest.version,
        published=publishes,
        manifest=dataset.manifest_url(newest.version),
        changed=plan.changed,
        partitions=PartitionCounts(converted, len(newest.partitions) - converted, list(blocked)),
        rows=newest.rows,
        notes=plan.notes,
    )


def _refit(dataset: Dataset, plan: RollbackPlan) -> Refit:
    """The target's transform, with every id that was given since. So no later token can take one of those."""
    old, new = dataset.fitted(plan.target), dataset.fitted(plan.newest).recipe
    known = new.vocabularies | {name: old.recipe.vocabularies[name] for name in plan.reset}
    vocabularies = vocabularies_of(plan.tokens, {name: one.reserved for name, one in known.items()})
    recipe = replace(old.recipe, vocabularies=vocabularies, numbering=new.numbering | old.recipe.numbering)
    return Refit(recipe, plan.tokens, [f"release {plan.target.version} was restored"], old, retires=True)


def _shards(dataset: Dataset, plan: RollbackPlan, refit: Refit) -> ShardPlan:
    """Each partition keeps the shards of the release that it comes from, unless that had other scales."""
    reused: dict[str, ShardsBySplit] = {}
    conversions, transform = [], refit.recipe.id
    output = Output(**dataset.catalog.history.spec_of(plan.target).get("output", {}))
    sources = {}
    for is_chosen in {name in plan.chosen for name in plan.stagings}:
        release = plan.target if is_chosen else plan.newest
        fitted = dataset.fitted(release)
        extends = fitted if is_chosen or fitted.id == transform else None
        tokens = load_tokens(dataset.store, fitted)
        change = transform_change(fitted.recipe, tokens, replace(refit, extends=extends, retires=False), catch_up=False)
        sources[is_chosen] = fitted.id, {} if change.everywhere or change.nulls else shards_by_item(release), change
    for name, staging in plan.stagings.items():
        earlier, made, change = sources[name in plan.chosen]
        for parts in grouped(staging.parts, output):
            kept, own = made.get(item_id(name, parts, earlier, output), {}), item_id(name, parts, transform, output)
            reused[own] = change.carried_over(kept, own)
            if not kept:
                conversions.append(Conversion(WorkItem.of(name, parts, transform, output), "the transform changed"))
    return ShardPlan(reused, conversions)


def _commit(dataset: Dataset, plan: RollbackPlan, base: Manifest, refit: Refit, shards: ShardsBySplit) -> None:
    transform, releases = refit.recipe.id, dataset.catalog.releases
    features = load_transform(dataset.store, transform).features
    manifest = replace(
        base,
        version=plan.newest.version + 1,
        parent=plan.newest.version,
        created_at=release_time(),
        transform=Transform(transform, paths.transform(transform)),
        features={name: replace(one, cut=base.features[name].cut) for name, one in features.items()},
        definitions=next_definitions(dataset, plan.newest, base.spec or ""),
        splits=splits_of(shards),
        partitions={name: Partition(one.fingerprint, one.rows, one.id) for name, one in plan.stagings.items()},
    )
    # An event for a release that is undone would only start training on it.
    undone = [version for version in releases.unannounced() if version > plan.target.version]
    if not releases.claim(manifest, manifest.dumps()):
        raise RetryableError("Another run published meanwhile. Roll back again.")
    dataset.write_manifests()
    mark_announced(dataset, undone)
