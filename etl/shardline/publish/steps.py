"""Publish's steps in their order: plan, fit, convert and commit."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from shardline.dataset.runs import RunContext
from shardline.dataset.split_columns import pin_split
from shardline.errors import DataError, RetryableError
from shardline.formats import paths
from shardline.formats.manifest import SPLITS, Feature, LookupEntry, Manifest, ReleaseRows, Split, Transform
from shardline.gate.release import ReleaseContents, ReleasedLookup
from shardline.gate.rollbacks import hold_releases
from shardline.publish.convert.item import CONVERT_ITEM, Receipt, ShardsBySplit
from shardline.publish.definitions import next_definitions
from shardline.publish.plan.builder import Plan, ShardPlan, build_plan
from shardline.publish.plan.explain import PartitionCounts, ShardCounts
from shardline.publish.plan.inputs import RefitRequest
from shardline.publish.plan.load import load_inputs
from shardline.results import Findings, RunResult
from shardline.runtime import heavy_imports
from shardline.spec.dataset import Spec
from shardline.spec.markers import request_markers
from shardline.store import Store
from shardline.store.transforms import load_transform
from shardline.telemetry.progress import Progress
from shardline.wording import Control, Message, listed
from shardline.workers.job import Job
from shardline.workers.run import Workers

# Makes the release: claims its number in the catalog, and then writes its manifest.


def commit(context: RunContext, plan: Plan, shards: ShardsBySplit) -> Manifest | None:
    """Returns the new release's manifest, or None if another publisher took its number."""
    spec, contents = context.spec, plan.contents
    parent = plan.last.version if plan.last else None
    splits = splits_of(shards)
    earlier = (plan.last.lookups if plan.last else None) or {}
    lookups = {name: _stored(context.store, lookup, earlier.get(name)) for name, lookup in contents.lookups.items()}
    # A signature keeps its types, even once the rows that needed them have left.
    precise = {name for one in (*contents.stagings, plan.last) if one for name in one.precise or ()}
    manifest = Manifest(
        dataset=spec.name,
        version=(parent or 0) + 1,
        parent=parent,
        created_at=release_time(),
        layout=spec.output.layout,
        compression=spec.output.compression,
        transform=Transform(plan.transform, paths.transform(plan.transform)),
        features=_with_cuts(spec, load_transform(context.store, plan.transform).features),
        splits=splits,
        partitions=contents.partitions,
        unassigned=contents.unassigned,
        unassigned_in=[drop.id for drop in contents.timeless],
        blocked=contents.blocked_stagings,
        trim=spec.source.trims,
        null_values=request_markers(spec),
        precise=sorted(precise) or None,
        definitions=next_definitions(context.dataset, plan.last, context.run.spec),
        lookups=lookups or None,
        spec=context.run.spec,
        run=context.run.id,
    )
    records, written = sum(split.records for split in splits.values()), manifest.rows.written
    if records != written:
        raise DataError(f"The shards hold {records:,} rows, not {written:,}. Nothing was published. Run `verify`.")
    context.writer.store_run()
    pin_split(spec, context.dataset)
    if not context.catalog.releases.claim(manifest, manifest.dumps()):
        return None
    context.dataset.write_manifests()
    hold_releases(context.dataset, {})
    return manifest


def _with_cuts(spec: Spec, features: dict[str, Feature]) -> dict[str, Feature]:
    cut = [name for name in spec.written_columns if features[name].ragged and spec.cuts_start(name)]
    return features | {name: replace(features[name], cut="start") for name in cut}


def release_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def splits_of(shards: ShardsBySplit) -> dict[str, Split]:
    return {name: Split(sum(shard.records for shard in found), found) for name, found in shards.items() if found}


def _stored(store: Store, lookup: ReleasedLookup, last: LookupEntry | None) -> LookupEntry:
    """A lookup's entry in the manifest. An embedded table is stored, unless the last release has it."""
    drops = {drop.name: drop.id for drop in lookup.drops}
    if lookup.table is None:
        return LookupEntry(drops)
    if last and last.table == lookup.table:
        return replace(last, drops=drops)
    from shardline.lookups.embedded import embedded_table  # Arrow, which an idle run does without

    content = embedded_table(store, lookup.spec, lookup.drops)
    store.write(lookup.table, content)
    return LookupEntry(drops, lookup.table, hashlib.sha256(content).hexdigest())


LastStep = Literal["fit", "convert", "commit"]

_MOST_ATTEMPTS = 20
_SAME_TRANSFORM = "A refit was asked for, but these rows give the same transform, so it stays as it is."


@dataclass(frozen=True, kw_only=True)
class PublishResult(RunResult):
    """`version`, `manifest` and `rows` describe the newest release, whether or not this run made it."""

    version: int | None
    published: bool
    refit: bool
    manifest: str | None
    partitions: PartitionCounts
    shards: ShardCounts
    rows: ReleaseRows


def warm_up(context: RunContext) -> None:
    """Lets a run import a publish's libraries, which takes seconds, while its workers are still staging."""
    fitting = [] if context.catalog.releases.newest() else ["shardline.publish.fit.build"]
    context.workers.import_while_waiting([CONVERT_ITEM.partition(":")[0], "shardline.workers.cluster", *fitting])


def publish(
    context: RunContext, request: RefitRequest, until: LastStep = "commit", *, allow_shrink: bool = False
) -> PublishResult:
    """Makes a release if one is due. Each step skips what is done, so stopping at `until` loses nothing."""
    for _ in range(_MOST_ATTEMPTS):
        inputs = load_inputs(context, request, allow_shrink=allow_shrink, save_profiles=True)
        plan = build_plan(inputs)
        if not (inputs.verdict and inputs.verdict.kind == "rollback"):
            _check_staged(plan.contents, str(context.spec.file))
        manifest, fit_notes = None, []
        if plan.publishes:
            # Arrow, which an idle run does without
            from shardline.profiles.totals import save_totals
            from shardline.publish.plan.load_refit import after_refit

            if until == "commit":  # before the work, since those counts take much memory
                inputs = after_refit(inputs)
            fit_notes = fit(context, plan)
            shards = (
                convert(context.store, context.workers, context.progress, plan.shards, plan.transform)
                if until != "fit"
                else {}
            )
            if until == "commit" and (manifest := commit(context, plan, shards)) is None:
                continue
            if inputs.totals:
                save_totals(context.store, inputs.totals)

        context.dataset.update_state("outcome", {"held": plan.held and Message(plan.held).dumps()})
        return _result(context, plan, manifest, fit_notes, request)
    raise RetryableError("Other runs keep publishing first. Run again when they have ended.")


def fit(context: RunContext, plan: Plan) -> list[str]:
    """Builds the plan's transform, unless the store has it. Returns notes for the run's summary."""
    if not plan.refit or context.store.exists(paths.transform_description(plan.transform)):
        return []
    with context.progress.step("Fitting the transform"):
        context.writer.store_run()
        if plan.refit.extends:
            from shardline.publish.fit.extend import extend_transform

            extend_transform(plan.refit.extends, plan.refit, context.store, context.run.id)
            return []
        with heavy_imports():
            from shardline.publish.fit.build import build_transform
        return build_transform(
            context.spec, plan.refit, plan.contents.parts, context.store, context.run.id, context.workers
        )


def convert(store: Store, workers: Workers, progress: Progress, plan: ShardPlan, transform: str) -> ShardsBySplit:
    """Writes the shards that the last release lacks, and returns all of the new release's."""
    items = {item.job_id: item for item, _ in plan.conversions}
    due = {job_id: item.model_dump_json() for job_id, item in items.items()}
    job = Job(store, CONVERT_ITEM, group=transform)
    # A worker that outlived its run may have left a receipt for shards that gc then took.
    for item_id, shards in _receipts(job, job.done(due)).items():
        if not all(store.exists(shard.path) for found in shards.values() for shard in found):
            job.withdraw(item_id)
    with progress.step("Converting", len(due)) as advance:
        workers.run(job, due, advance)
    made = dict(plan.reused)
    for job_id, shards in _receipts(job, due).items():
        made[items[job_id].id] = made[items[job_id].id] | shards
    return {split: [shard for shards in made.values() for shard in shards.get(split, [])] for split in SPLITS}


def _check_staged(contents: ReleaseContents, spec_file: str) -> None:
    if contents.due:
        fault = f"The spec or suite has changed since {listed(contents.due)} was staged, so nothing was published. "
        raise DataError(Message(fault, Control("ingest_or_run", spec_file), "."))
    if contents.lookups_due:
        fault = f"A lookup has changed since {listed(contents.lookups_due)} was staged, so nothing was published. "
        raise RetryableError(
            Message(fault, "Wait for the ingest that is running, or ", Control("ingest", spec_file), ".")
        )


def _receipts(job: Job, item_ids: Collection[str]) -> dict[str, ShardsBySplit]:
    return {item_id: Receipt.model_validate_json(receipt).shards for item_id, receipt in job.receipts(item_ids)}


def _result(
    context: RunContext, plan: Plan, published: Manifest | None, fit_notes: list[str], request: RefitRequest
) -> PublishResult:
    newest, blocked, waiting = published or plan.last, plan.contents.blocked, plan.contents.waiting
    converted = len(plan.convert) if published else 0
    in_vain = _SAME_TRANSFORM if request.refit and plan.has_rows and not plan.refit else None
    notes = [*plan.notes, *fit_notes, *filter(None, [in_vain])]
    if not plan.has_rows and not plan.held:
        notes.append("There are no rows to publish.")
    if published and plan.refit and plan.last:
        grown = plan.refit.extends and context.spec.refit == "grow" and not plan.refit.retires
        notes.append(f"{'Added ids' if grown else 'Refitted'} because {listed(plan.refit.reasons)}.")
    before = {shard.path for shard in plan.last.shards} if plan.last else set()
    reused = [shard.path in before for shard in newest.shards] if newest else []
    return PublishResult(
        dataset=context.spec.name,
        version=newest.version if newest else None,
        published=published is not None,
        refit=published is not None and plan.refit is not None,
        manifest=context.dataset.manifest_url(newest.version) if newest else None,
        partitions=PartitionCounts(
            converted, len(newest.partitions) - converted if newest else 0, list(blocked), waiting
        ),
        shards=ShardCounts(reused.count(False), reused.count(True)),
        rows=newest.rows if newest else ReleaseRows(unassigned=plan.contents.unassigned),
        findings=Findings(
            notes,
            blocked=blocked,
            anomalies=plan.anomalies if published else [],
            held=plan.held,
            in_vain=in_vain,
            waiting=waiting,
        ),
    )
