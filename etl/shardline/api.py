"""One function for each command, shared by the command line, Airflow and `shardline.run`. It is private.

Each returns a typed result, whose `as_json` is what `--json` prints. A command imports its own package only when it
is called, so that a run with nothing to do imports neither Arrow nor any of the larger libraries.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardline.audit.report.request import PageRequest as PageRequest
from shardline.audit.report.request import Tab as Tab
from shardline.dataset import releases as dataset_releases
from shardline.dataset.dataset import Access
from shardline.dataset.dataset import Caller as Caller
from shardline.dataset.dataset import Location as Location
from shardline.dataset.releases import Announcement as Announcement
from shardline.dataset.releases import has_dataset as has_dataset
from shardline.dataset.releases import open_named, release_of, tags_of
from shardline.dataset.runs import RunContext, open_run, record_run
from shardline.errors import DataError, UsageError, message_of
from shardline.formats.manifest import ReleaseRows as ReleaseRows
from shardline.gate.approvals import Approvals
from shardline.ingest import steps as ingest_steps
from shardline.ingest.extract.tables import ExtractResult as ExtractResult
from shardline.ingest.periods import Dates as Dates
from shardline.ingest.periods import Interval as Interval
from shardline.ingest.steps import IngestResult as IngestResult
from shardline.ingest.steps import IngestSummary as IngestSummary
from shardline.ingest.steps import ValidateResult as ValidateResult
from shardline.ingest.trial import run_trial
from shardline.publish import steps as publish_steps
from shardline.publish.plan.explain import PlanResult as PlanResult
from shardline.publish.plan.inputs import RefitRequest as RefitRequest
from shardline.publish.steps import LastStep as LastStep
from shardline.publish.steps import PublishResult as PublishResult
from shardline.spec import Spec
from shardline.spec.runner import Runner
from shardline.telemetry.progress import quiet_libraries
from shardline.wording import Message

if TYPE_CHECKING:
    import pyarrow as pa

    from shardline.audit.diff import DiffResult as DiffResult
    from shardline.audit.file_lineage import FileLineageResult as FileLineageResult
    from shardline.audit.inspect import InspectResult as InspectResult
    from shardline.audit.lineage import LineageResult as LineageResult
    from shardline.audit.quarantine import BlockedPartition as BlockedPartition
    from shardline.audit.quarantine import QuarantineResult as QuarantineResult
    from shardline.audit.releases import DagRunOutcome as DagRunOutcome
    from shardline.audit.releases import ReleasesResult as ReleasesResult
    from shardline.audit.report.files import ReportResult as ReportResult
    from shardline.maintain.discard import DiscardResult as DiscardResult
    from shardline.maintain.erase.command import DatasetErasure as DatasetErasure
    from shardline.maintain.erase.command import EraseResult as EraseResult
    from shardline.maintain.gc import GcResult as GcResult
    from shardline.maintain.recover import RecoverResult as RecoverResult
    from shardline.maintain.tag import TagResult as TagResult
    from shardline.maintain.verify import VerifyResult as VerifyResult
    from shardline.offline.output import WrittenResult as WrittenResult
    from shardline.publish.rollback.steps import RollbackResult as RollbackResult
    from shardline.scaffold.writing import InitResult as InitResult


@dataclass(frozen=True, kw_only=True)
class BuildResult(PublishResult):
    """The result of `run`: that of its publish, with what its ingest did."""

    ingest: IngestSummary


# Building


def init(
    source: str,
    *,
    name: str | None = None,
    output: Path | None = None,
    label: str | None = None,
    options: Mapping[str, Any] | None = None,
    force: bool = False,
) -> "InitResult":
    from shardline.scaffold.draft import draft_spec

    return draft_spec(source, name=name, output=output, label=label, options=options, force=force)


def run(
    spec: Spec,
    caller: Caller,
    dates: Dates,
    request: RefitRequest,
    *,
    allow_shrink: bool = False,
    accept: Iterable[str] = (),
    trial: str | None = None,
) -> BuildResult:
    """A `trial` keeps to the dates, where any other run builds them again."""

    def build(context: RunContext) -> BuildResult:
        extracted = ingest_steps.extract(context, dates if trial is None else Dates(), allow_shrink=allow_shrink)
        publish_steps.warm_up(context)
        approvals = ingest_steps.within_dates(spec, Approvals(allow_shrink, frozenset(accept)), extracted.partitions)
        ingested = ingest_steps.validate(context, extracted, approvals)
        try:
            published = publish_steps.publish(context, request, allow_shrink=approvals.lets_shrink(None))
        except DataError as error:  # what was blocked or refused may be why
            raise DataError(Message.joined("\n", [*ingested.problems, message_of(error)])) from error
        published = replace(published, findings=ingested.findings.followed_by(published.findings))
        return BuildResult(**vars(published), ingest=ingested.ingest)

    return record_run(spec, "run", caller, build) if trial is None else run_trial(spec, trial, caller, dates, build)


def ingest(
    spec: Spec, caller: Caller, dates: Dates, *, allow_shrink: bool = False, accept: Iterable[str] = ()
) -> IngestResult:
    approvals = Approvals(allow_shrink, frozenset(accept))
    return record_run(spec, "ingest", caller, partial(ingest_steps.ingest, dates=dates, approvals=approvals))


def publish(spec: Spec, caller: Caller, request: RefitRequest, *, allow_shrink: bool = False) -> PublishResult:
    step = partial(publish_steps.publish, request=request, allow_shrink=allow_shrink)
    return record_run(spec, "publish", caller, step)


def plan(
    spec: Spec,
    caller: Caller,
    dates: Dates,
    request: RefitRequest,
    *,
    allow_shrink: bool = False,
    accept: Iterable[str] = (),
    rehearse: bool | None = None,
) -> PlanResult:
    from shardline.audit.plan import plan_run

    with open_run(spec, "plan", caller, "read") as context:
        return plan_run(context, dates, request, Approvals(allow_shrink, frozenset(accept)), rehearse)


# Building step by step, as a scheduler's tasks do


def extract(spec: Spec, caller: Caller, period: Dates | Interval, *, allow_shrink: bool = False) -> ExtractResult:
    return record_run(spec, "extract", caller, partial(ingest_steps.extract, period=period, allow_shrink=allow_shrink))


def validate(
    spec: Spec,
    caller: Caller,
    extracted: ExtractResult,
    *,
    allow_shrink: bool,
    backfill: bool,
    accept: Iterable[str] = (),
    dated: bool = True,
) -> ValidateResult:
    """Unless `dated`, nobody chose the extract's dates, so `allow_shrink` does not keep to them."""
    approvals = Approvals(allow_shrink, frozenset(accept))
    approvals = ingest_steps.within_dates(spec, approvals, extracted.partitions if dated else None)
    step = partial(ingest_steps.validate_scheduled, extracted=extracted, approvals=approvals, backfill=backfill)
    return record_run(spec, "validate", caller, step)


def publish_until(
    step: LastStep, spec: Spec, caller: Caller, request: RefitRequest, *, allow_shrink: bool = False
) -> PublishResult:
    steps = partial(publish_steps.publish, request=request, until=step, allow_shrink=allow_shrink)
    return record_run(spec, step, caller, steps)


def unannounced(name: str, location: Location) -> list[Announcement]:
    with open_named(name, location) as dataset:
        return dataset_releases.unannounced(dataset)


def mark_announced(name: str, location: Location, versions: Iterable[int]) -> None:
    with open_named(name, location, "write") as dataset:
        dataset_releases.mark_announced(dataset, versions)


# Auditing. A reference is `NAME`, `NAME@VERSION` or `NAME@TAG`.


def releases(reference: str, location: Location) -> "ReleasesResult":
    from shardline.audit.releases import list_releases

    with open_named(reference, location) as dataset:
        versions = {release_of(dataset, reference).version} if "@" in reference else set(dataset.versions())
        return list_releases(dataset, versions, location)


def lineage(reference: str, location: Location, *, partition: str | None = None) -> "LineageResult":
    from shardline.audit.lineage import trace_release

    with open_named(reference, location) as dataset:
        return trace_release(dataset, release_of(dataset, reference), partition)


def file_lineage(reference: str, file: str, location: Location) -> "FileLineageResult":
    from shardline.audit.file_lineage import trace_file

    with open_named(reference, location) as dataset:
        return trace_file(dataset, file)


def quarantine(
    reference: str,
    location: Location,
    *,
    partition: str | None = None,
    reason: str | None = None,
    limit: int = 20,
    output: Path | None = None,
) -> "QuarantineResult":
    from shardline.audit.quarantine import list_quarantine

    with open_named(reference, location) as dataset:
        manifest = release_of(dataset, reference) if "@" in reference else None
        return list_quarantine(dataset, manifest, partition=partition, reason=reason, limit=limit, output=output)


def diff(first: str, second: str, location: Location) -> "DiffResult":
    """Compares two releases. A bare `second` is a number or tag of the first's dataset, or else another dataset."""
    from shardline.audit.diff import compare_releases
    from shardline.audit.releases import LoadedRelease

    name = first.partition("@")[0]
    with open_named(first, location) as one:
        is_own = second.isdecimal() or second in tags_of(one) or not has_dataset(second, location)
        if "@" not in second and second != name and is_own:
            second = f"{name}@{second}"
        with open_named(second, location) as other:
            old, new = release_of(one, first), release_of(other, second)
            return compare_releases(LoadedRelease(one, old), LoadedRelease(other, new))


def inspect(
    reference: str,
    location: Location,
    *,
    split: str | None = None,
    partition: str | None = None,
    columns: Sequence[str] = (),
    limit: int = 10,
    output: Path | None = None,
) -> "InspectResult":
    from shardline.audit.inspect import inspect_release

    with quiet_libraries(), open_named(reference, location, check=False) as dataset:
        manifest = release_of(dataset, reference)
        return inspect_release(
            dataset, manifest, split=split, partition=partition, columns=columns, limit=limit, output=output
        )


def report(reference: str, location: Location, output: Path | None, data_docs: Path | None) -> "ReportResult":
    from shardline.audit.report.files import write_report

    with open_named(reference, location) as dataset:
        return write_report(dataset, release_of(dataset, reference), output, data_docs)


# Features and rows as Parquet


def apply(reference: str, files: Sequence[str], caller: Caller, output: str) -> "WrittenResult":
    from shardline.offline.apply import Applier
    from shardline.offline.features import open_for_features
    from shardline.offline.output import WrittenResult, write_parquet

    with open_for_features(reference, "apply", caller) as release:
        applier = Applier(release)
        rows = write_parquet(output, applier.schema, applier.apply(files))
        name, version = release.context.dataset.name, release.manifest.version
        return WrittenResult(name, version, output, rows, applier.schema.names, release.notes)


def apply_to_table(reference: str, rows: Any, caller: Caller) -> "tuple[pa.Table, list[str]]":
    """With the notes."""
    import pyarrow as pa

    from shardline.offline.apply import Applier
    from shardline.offline.features import open_for_features

    with open_for_features(reference, "apply", caller) as release:
        applier = Applier(release)
        return pa.concat_tables([applier.schema.empty_table(), *applier.apply([rows])]), release.notes


def snapshot(reference: str, caller: Caller, lookup: str, at: str | None, output: str) -> "WrittenResult":
    from shardline.offline.features import open_for_features
    from shardline.offline.snapshot import write_snapshot

    with open_for_features(reference, "snapshot", caller) as release:
        return write_snapshot(release, lookup, at, output)


def dump(
    reference: str, location: Location, output: str, *, raw: bool = False, split: str | None = None
) -> "WrittenResult":
    from shardline.offline.dump import dump_release

    with open_named(reference, location) as dataset:
        return dump_release(dataset, release_of(dataset, reference), output, raw=raw, split=split)


# What Airflow's tab and logs show


def tab_page(name: str, location: Location, request: PageRequest, tab: Tab) -> str:
    from shardline.audit.report.tab import tab_page

    with open_named(name, location) as dataset:
        return tab_page(dataset, request, tab)


def notice_page(name: str | None, text: str, tab: Tab, login: str | None = None) -> str:
    from shardline.audit.report.tab import notice_page

    return notice_page(name, text, tab, login)


def dag_run_outcome(name: str, location: Location, dag_id: str, dag_run_id: str) -> "DagRunOutcome":
    from shardline.audit.releases import outcome_of

    with open_named(name, location) as dataset:
        return outcome_of(dataset, dag_id, dag_run_id)


def blocked_partitions(name: str, location: Location, detailed: list[str]) -> "dict[str, BlockedPartition]":
    from shardline.audit.quarantine import blocked_partitions

    with open_named(name, location) as dataset:
        return blocked_partitions(dataset, detailed)


def export_rejected(name: str, location: Location, staging_id: str, output: Path) -> str:
    from shardline.audit.quarantine import export_rejected

    with open_named(name, location) as dataset:
        return export_rejected(dataset, staging_id, output)


# Maintaining


def verify(reference: str, caller: Caller, *, deep: bool = False, repair: bool = False) -> "VerifyResult":
    from shardline.maintain.verify import verify_release

    # Sizes, hashes and counts need the folder alone, so a copy of it can be checked anywhere.
    access: Access = "write" if repair else "read"
    with quiet_libraries(), open_named(reference, caller.location, access, check=deep or repair) as dataset:
        return verify_release(dataset, release_of(dataset, reference), caller.progress, deep=deep, repair=repair)


def rollback(
    reference: str, caller: Caller, partitions: Sequence[str] = (), *, by: str, runner: Runner | None = None
) -> "RollbackResult":
    from shardline.publish.rollback.steps import roll_back

    if not reference.partition("@")[2]:
        raise UsageError(f"Name the release to go back to, as in {reference.rstrip('@')}@12.")
    with quiet_libraries(), open_named(reference, caller.location, "exclusive") as dataset:
        return roll_back(dataset, release_of(dataset, reference), partitions, caller, by, runner or Runner())


def tag(reference: str, name: str, location: Location, *, delete: bool = False) -> "TagResult":
    from shardline.maintain.tag import tag_release

    return tag_release(reference, name, location, delete=delete)


def gc(
    name: str, location: Location, *, keep: int | None = None, grace_days: float | None = None, dry_run: bool = False
) -> "GcResult":
    from shardline.maintain.erase.completion import collect_and_complete

    return collect_and_complete(name, Caller(location), keep=keep, grace_days=grace_days, dry_run=dry_run)


def forget(spec: Spec, caller: Caller, file: str) -> IngestResult:
    from shardline.maintain.forget import forget_file

    return record_run(spec, "forget", caller, partial(forget_file, file=file))


def erase(
    spec: Spec,
    caller: Caller,
    columns: Sequence[str],
    values: Sequence[str] = (),
    file: Path | None = None,
    *,
    purge: bool = False,
    dry_run: bool = False,
    blank: bool = False,
    exact: bool = False,
) -> "EraseResult":
    from shardline.maintain.erase.command import erase
    from shardline.maintain.erase.request import read_request

    request = replace(read_request(spec, columns, values, file), blank=blank, exact=exact)
    return erase(spec, caller, request, purge=purge, dry_run=dry_run)


def discard(name: str, location: Location) -> "DiscardResult":
    from shardline.maintain.discard import discard_trial

    return discard_trial(name, location)


def recover(name: str, location: Location) -> "RecoverResult":
    from shardline.maintain.recover import recover_catalog

    return recover_catalog(name, location)
