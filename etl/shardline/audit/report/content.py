"""Gathers what a release's report shows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import yaml

from shardline.audit.diff import DiffResult, compare_releases
from shardline.audit.lineage import LineageResult, trace_release
from shardline.audit.loaded_release import LoadedRelease
from shardline.audit.quarantine import owners_of, quarantined
from shardline.audit.report import charts
from shardline.audit.report.images import Thumbnail, sample_images
from shardline.columns.schema import FILE, REASON, ROW, VALUE
from shardline.dataset.dataset import Dataset
from shardline.dataset.references import tags_of
from shardline.formats.manifest import Manifest
from shardline.formats.values import TIMES
from shardline.results import Anomaly, gravest_first
from shardline.spec import Partitioning
from shardline.spec.base import SpecKeys
from shardline.store.records import Check, Staging

_MOST_SLOTS = 50_000


@dataclass(frozen=True)
class FeatureCard:
    name: str
    about: str
    nulls: float
    chart: charts.TokenChart | charts.Histogram | None


@dataclass(frozen=True)
class CheckTotals:
    """One expectation, over all partitions."""

    name: str
    severity: str
    total: int
    unexpected: int
    failed: list[str]


@dataclass(frozen=True)
class QuarantineReason:
    """How many rows were rejected for one reason, and the first of them."""

    reason: str
    count: int
    file: str
    row: int
    value: str | None


@dataclass(frozen=True)
class ReportContent:
    manifest: Manifest
    tags: list[str]
    lineage: LineageResult
    changes: DiffResult | None
    """Since the release before it."""
    blocked: dict[str, str]
    anomalies: list[Anomaly]
    """Of all its partitions and the blocked ones, the newest first."""
    timeline: charts.Timeline
    features: list[FeatureCard]
    images: list[Thumbnail]
    checks: list[CheckTotals]
    quarantine: list[QuarantineReason]
    drops: list[str]
    spec_text: str


def gather_content(dataset: Dataset, manifest: Manifest) -> ReportContent:
    release, lineage = LoadedRelease(dataset, manifest), trace_release(dataset, manifest)
    older = [version for version in dataset.versions() if version < manifest.version]
    parent = LoadedRelease(dataset, dataset.manifest(older[-1])) if older else None
    attempts, spec = newest_attempts(dataset, manifest), lineage.spec.spec
    blocked = {staging.partition: staging.reason for staging in attempts if staging.reason}
    return ReportContent(
        manifest=manifest,
        tags=[tag for tag, version in tags_of(dataset).items() if version == manifest.version],
        lineage=lineage,
        changes=compare_releases(parent, release) if parent else None,
        blocked=blocked,
        anomalies=gravest_first(
            dict.fromkeys(
                anomaly for staging in (*release.stagings.values(), *attempts) for anomaly in staging.anomalies
            )
        ),
        timeline=charts.timeline(_slots(manifest, set(blocked), spec.get("partition"))),
        features=_features(release, parent),
        images=sample_images(release),
        checks=_checks(attempts),
        quarantine=_quarantine(dataset, manifest),
        drops=sorted({drop.name for partition in lineage.partitions.values() for drop in partition.drops}),
        spec_text=yaml.safe_dump(spec, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110),
    )


def newest_attempts(dataset: Dataset, manifest: Manifest) -> list[Staging]:
    """Each partition's staging in a release, or the blocked one that came after it.

    A block alone makes no release, so the newest release also shows what has been blocked since.
    """
    stagings = [*dataset.stagings(manifest), *dataset.catalog.history.stagings(manifest.blocked.values()).values()]
    if manifest.version == dataset.catalog.releases.newest():
        for state in dataset.catalog.partitions().values():
            if state.attempt.reason and state.attempt.created_at[:19] >= manifest.created_at[:19]:
                stagings.append(state.attempt)
    newest = {staging.partition: staging for staging in stagings}
    return [newest[name] for name in sorted(newest)]


def _slots(manifest: Manifest, blocked: set[str], partition: SpecKeys | None) -> list[charts.Slot]:
    """Every window from the first partition to the last, so that gaps show."""
    names = sorted({*manifest.partitions, *blocked})
    if partition:
        partitioning = Partitioning(**partition)
        windows = [window for name in names if (window := partitioning.window_named(name))]
        if (windows[-1].end - windows[0].start) / (windows[0].end - windows[0].start) < _MOST_SLOTS:
            names = [window.name for window in partitioning.windows(windows[0].start, windows[-1].end)]
    rows = {name: held.rows for name, held in manifest.partitions.items()}
    return [charts.Slot(name, rows.get(name), name in blocked) for name in names]


def _features(release: LoadedRelease, parent: LoadedRelease | None) -> list[FeatureCard]:
    cards = []
    for name, settings in release.fitted.recipe.columns.items():
        if release.fitted.inputs[name].is_file:
            continue
        series = {split: release.summary(name, split) for split in release.manifest.splits}
        first = next(iter(series))
        # A text's series count its words, and its nulls are a share of rows.
        nulls = (release.profile.summary(name, [first]) if "tokenize" in settings else series[first]).null_share
        if parent:
            series["parent"] = parent.summary(name)
        about = ", ".join(settings[key] for key in ("type", "tokenize", "transform", "role") if key in settings)
        about += f", from {settings['lookup']}" if "lookup" in settings else ""
        cards.append(FeatureCard(name, about, nulls, charts.distribution(series, times=settings["type"] in TIMES)))
    return cards


def _checks(stagings: Iterable[Staging]) -> list[CheckTotals]:
    outcomes: dict[tuple[int, str], list[tuple[str, Check]]] = {}
    for staging in stagings:
        for position, check in enumerate(staging.checks):
            outcomes.setdefault((position, check.expectation), []).append((staging.partition, check))
    return [
        CheckTotals(
            name=name,
            severity=found[0][1].severity,
            total=len(found),
            unexpected=sum(check.unexpected for _, check in found),
            failed=[f"{partition} ({check.detail})" for partition, check in found if not check.success],
        )
        for (_, name), found in outcomes.items()
    ]


def _quarantine(dataset: Dataset, manifest: Manifest) -> list[QuarantineReason]:
    counts: Counter[str] = Counter()
    firsts: dict[str, tuple[str, int, str | None]] = {}
    aggregates = [(ROW, "count"), *((name, "first") for name in (FILE, ROW, VALUE))]
    for table in quarantined(dataset, owners_of(dataset, manifest)):
        for group in table.group_by(REASON, use_threads=False).aggregate(aggregates).to_pylist():
            counts[group[REASON]] += group[f"{ROW}_count"]
            firsts.setdefault(group[REASON], (group[f"{FILE}_first"], group[f"{ROW}_first"], group[f"{VALUE}_first"]))
    return [QuarantineReason(reason, count, *firsts[reason]) for reason, count in counts.most_common()]
