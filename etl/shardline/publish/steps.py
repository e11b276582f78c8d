"""Publish's steps in their order: plan, fit, convert and commit."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from shardline.dataset.runs import RunContext
from shardline.errors import DataError, RetryableError
from shardline.formats import paths
from shardline.formats.manifest import SPLITS, Manifest, ReleaseRows
from shardline.publish.commit import commit
from shardline.publish.convert.item import CONVERT, Receipt, ShardsBySplit
from shardline.publish.plan.builder import Plan, build_plan
from shardline.publish.plan.explain import PartitionCounts
from shardline.publish.plan.inputs import RefitRequest
from shardline.publish.plan.load import load_inputs
from shardline.results import Findings, RunResult
from shardline.telemetry.library_logging import heavy_imports
from shardline.wording import listed
from shardline.workers.job import Job
from shardline.workers.run import run_job

LastStep = Literal["fit", "convert", "commit"]

_MOST_ATTEMPTS = 20


@dataclass(frozen=True, kw_only=True)
class PublishResult(RunResult):
    """`version`, `manifest` and `rows` describe the newest release, whether or not this run made it."""

    version: int | None
    published: bool
    refit: bool
    manifest: str | None
    partitions: PartitionCounts
    rows: ReleaseRows


def publish(
    context: RunContext, request: RefitRequest, until: LastStep = "commit", *, allow_shrink: bool = False
) -> PublishResult:
    """Makes a release if one is due. Each step skips what is done, so stopping at `until` loses nothing."""
    for _ in range(_MOST_ATTEMPTS):
        plan = build_plan(load_inputs(context, request, allow_shrink=allow_shrink, save_profiles=True))
        if stale := plan.contents.stale:
            raise DataError(
                f"The spec or suite has changed since {listed(stale)} was staged, so nothing was published. "
                f"Run `shardline ingest {context.spec.file}` first, or `shardline run`."
            )
        if behind := plan.contents.behind:
            raise RetryableError(
                f"A lookup has changed since {listed(behind)} was staged, so nothing was published. Wait for the "
                f"ingest that is running, or run `shardline ingest {context.spec.file}` first."
            )
        if not plan.publishes:
            return _result(context, plan, None)
        fit(context, plan)
        if until == "fit":
            return _result(context, plan, None)
        shards = convert(context, plan)
        if until == "convert":
            return _result(context, plan, None)
        if manifest := commit(context, plan, shards):
            return _result(context, plan, manifest)
    raise RetryableError("Other runs keep publishing first. Run again when they have ended.")


def fit(context: RunContext, plan: Plan) -> None:
    """Builds the plan's transform, unless the store has it."""
    if plan.refit and not context.store.exists(paths.transform_description(plan.transform)):
        with context.progress.step("Fitting the transform"):
            with heavy_imports():
                from shardline.publish.fit.build import build_transform
            context.writer.store_run()
            build_transform(context.spec, plan.refit, plan.contents.parts, context.store, context.run.id)


def convert(context: RunContext, plan: Plan) -> ShardsBySplit:
    """Writes the shards that the last release lacks, and returns all of the new release's."""
    made = _shards_by_item(plan.last) if plan.last else {}
    items = {item.id: item for item in plan.items}
    due = {item_id: item.model_dump_json() for item_id, item in items.items() if item_id not in made}
    job = Job(context.store, CONVERT, group=plan.transform)
    # A worker that outlived its run may have left a receipt for shards that gc then took.
    for item_id, shards in _receipts(job, job.done(due)).items():
        if not all(context.store.exists(shard.path) for found in shards.values() for shard in found):
            job.withdraw(item_id)
    with context.progress.step("Converting", len(due)) as advance:
        run_job(job, due, context.spec.runner, advance)
    made |= _receipts(job, due)
    return {split: [shard for item_id in items for shard in made[item_id].get(split, [])] for split in SPLITS}


def _shards_by_item(release: Manifest) -> dict[str, ShardsBySplit]:
    found: dict[str, ShardsBySplit] = {}
    for name, split in release.splits.items():
        for shard in split.shards:
            found.setdefault(shard.item or "", {}).setdefault(name, []).append(shard)
    return found


def _receipts(job: Job, item_ids: Collection[str]) -> dict[str, ShardsBySplit]:
    return {item_id: Receipt.model_validate_json(receipt).shards for item_id, receipt in job.receipts(item_ids)}


def _result(context: RunContext, plan: Plan, published: Manifest | None) -> PublishResult:
    newest, blocked = published or plan.last, plan.contents.blocked
    converted = len(plan.convert) if published else 0
    notes = list(plan.notes)
    if not plan.items and not plan.held:
        notes.append("There are no rows to publish.")
    if published and plan.refit and plan.last:
        notes.append(f"Refitted because {listed(plan.refit.reasons)}.")
    return PublishResult(
        dataset=context.spec.name,
        version=newest.version if newest else None,
        published=published is not None,
        refit=published is not None and plan.refit is not None,
        manifest=context.dataset.manifest_url(newest.version) if newest else None,
        partitions=PartitionCounts(converted, len(newest.partitions) - converted if newest else 0, list(blocked)),
        rows=newest.rows if newest else ReleaseRows(unassigned=plan.contents.unassigned),
        findings=Findings(notes, blocked=blocked, anomalies=plan.anomalies if published else [], held=plan.held),
    )
