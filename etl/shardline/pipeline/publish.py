"""Publish: plan, fit, convert, commit. It imports no Great Expectations."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, Literal

from shardline.convert.item import CONVERT, Receipt
from shardline.errors import DataError, RetryableError
from shardline.fit.recipe import Fitted, description_path
from shardline.manifest import SPLITS, Manifest, Rows, Shard, Split, Transform, manifest_path
from shardline.noise import heavy_imports
from shardline.pipeline.plan import Plan, make_plan
from shardline.pipeline.work import Work
from shardline.progress import listed
from shardline.store import paths
from shardline.workers.job import Job

_MOST_ATTEMPTS = 20


def publish(
    work: Work,
    *,
    refit: bool = False,
    reset_vocabulary: bool = False,
    until: Literal["fit", "convert", "commit"] = "commit",
) -> dict[str, Any]:
    """Each step skips what an earlier run finished, so stopping at `until` loses nothing."""
    for _ in range(_MOST_ATTEMPTS):
        plan = make_plan(work, refit=refit, reset_vocabulary=reset_vocabulary)
        _check(work, plan)
        if not plan.publishes:
            return _report(work, plan, None)
        fit(work, plan)
        if until == "fit":
            return _report(work, plan, None)
        shards = convert(work, plan)
        if until == "convert":
            return _report(work, plan, None)
        if manifest := commit(work, plan, shards):
            return _report(work, plan, manifest)
    raise RetryableError("Other runs keep publishing first. Run again when they have ended.")


def fit(work: Work, plan: Plan) -> None:
    if plan.refit and not work.store.exists(description_path(plan.refit.recipe.id)):
        with work.progress.step("Fitting the transform"):
            with heavy_imports():
                from shardline.fit.build import build_transform

            work.keep_lineage()
            parts = [part for staging in plan.stagings for part in staging.parts]
            build_transform(work.spec, plan.refit, parts, work.store, work.run.id)


def convert(work: Work, plan: Plan) -> dict[str, list[Shard]]:
    """Every shard of the release, by split."""
    made: dict[str | None, dict[str, list[Shard]]] = {}
    for name, split in plan.last.splits.items() if plan.last else ():
        for shard in split.shards:
            made.setdefault(shard.item, {}).setdefault(name, []).append(shard)
    ids = {item.id: item for item in plan.items}
    due = {item_id: item.model_dump_json() for item_id, item in ids.items() if item_id not in made}
    job = Job(work.store, CONVERT, group=plan.transform or "")
    # A worker that outlived its run may have left a receipt for shards that gc then took.
    for item_id, shards in _shards(job, job.done(due)).items():
        if not all(work.store.exists(shard.path) for found in shards.values() for shard in found):
            job.withdraw(item_id)
    with work.progress.step("Converting", len(due)) as advance:
        job.run(due, work.spec.runner, advance)
    made.update(_shards(job, due).items())
    return {name: [shard for item_id in ids for shard in made[item_id].get(name, [])] for name in SPLITS}


def commit(work: Work, plan: Plan, shards: dict[str, list[Shard]]) -> Manifest | None:
    """None if another publisher took the number."""
    assert plan.transform
    parent = plan.last.version if plan.last else None
    splits = {name: Split(sum(shard.records for shard in found), found) for name, found in shards.items() if found}
    manifest = Manifest(
        dataset=work.spec.name,
        version=(parent or 0) + 1,
        parent=parent,
        created_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        layout=work.spec.output.layout,
        compression=work.spec.output.compression,
        transform=Transform(plan.transform, paths.transform(plan.transform)),
        features=Fitted.load(work.store, plan.transform).features,
        splits=splits,
        partitions=plan.partitions,
        unassigned=plan.unassigned,
        unassigned_in=[drop.id for drop in plan.timeless],
        blocked=plan.blocking,
        spec=work.run.spec,
        run=work.run.id,
    )
    records, written = sum(split.records for split in splits.values()), manifest.row_counts()["written"]
    if records != written:
        raise DataError(f"The shards hold {records:,} rows, not {written:,}. Nothing was published. Run `verify`.")
    work.keep_lineage()
    if not work.catalog.releases.claim(manifest, manifest.dumps()):
        return None
    work.dataset.write_manifests()
    return manifest


def _shards(job: Job, item_ids: Collection[str]) -> dict[str, dict[str, list[Shard]]]:
    return {item_id: Receipt.model_validate_json(receipt).shards for item_id, receipt in job.receipts(item_ids)}


def _check(work: Work, plan: Plan) -> None:
    work.blocked = plan.blocked
    if plan.stale:
        raise DataError(
            f"The spec or suite has changed since {listed(plan.stale)} was staged, so nothing was published. "
            f"Run `shardline ingest {work.spec.file}` first, or `shardline run`."
        )
    if not plan.items:
        work.notes.append("There are no rows to publish.")


def _report(work: Work, plan: Plan, published: Manifest | None) -> dict[str, Any]:
    newest = published or plan.last
    converted = len(plan.convert) if published else 0
    if published and plan.refit and plan.last:
        work.notes.append(f"Refitted because {listed(plan.refit.reasons)}.")
    return {
        "version": newest.version if newest else None,
        "published": published is not None,
        "refit": published is not None and plan.refit is not None,
        "manifest": work.store.url_of(manifest_path(newest.version)) if newest else None,
        "partitions": {
            "converted": converted,
            "reused": len(newest.partitions) - converted if newest else 0,
            "blocked": list(plan.blocked),
        },
        "rows": newest.row_counts() if newest else vars(Rows()) | {"unassigned": plan.unassigned},
    }
