"""A release's report, which is a file of its own and a page of the tab."""

import base64
import posixpath
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pyarrow.parquet as pq
import yaml

from shardline.audit.diff import DiffResult, compare_releases
from shardline.audit.health import Health, load_health
from shardline.audit.lineage import LineageResult, trace_release
from shardline.audit.quarantine import owners_of, quarantined
from shardline.audit.releases import LoadedRelease
from shardline.audit.report.features import (
    FeatureCard,
    course_cards,
    notable_columns,
    odd_partitions,
    with_distributions,
)
from shardline.audit.report.page import render_page
from shardline.audit.report.request import PageRequest, Paging, Tab, page_of
from shardline.audit.report.timeline import Timeline, time_axis, timeline
from shardline.columns.schema import FILE, REASON, ROW, VALUE
from shardline.dataset.dataset import Dataset
from shardline.dataset.releases import tags_of
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.images.loading import thumbnail
from shardline.images.packs import with_files
from shardline.results import Anomaly, gravest_first
from shardline.spec.windows import partitioning_of
from shardline.store.records import Check, Staging

_SAMPLE_IMAGES = 14


@dataclass(frozen=True)
class Thumbnail:
    data: str
    """A JPEG, in base64."""
    caption: str


def _sample_images(release: LoadedRelease) -> list[Thumbnail]:
    """The first staged rows of the newest partition, which are a fair sample. Captions are labels, or else names."""
    dataset, fitted = release.dataset, release.fitted
    if not fitted.file_inputs:
        return []
    parts = next((staging.parts for staging in reversed(release.stagings.values()) if staging.rows.written), [])
    name, found = fitted.file_inputs[0], list[Thumbnail]()
    labels = [
        n for n, keys in fitted.recipe.columns.items() if keys.get("role") == "label" and n not in fitted.file_inputs
    ]
    with suppress(DataError):  # the rest of the report is of use without them
        for part in parts:
            with dataset.store.open(paths.part(part.fingerprint)) as file:
                table = pq.ParquetFile(file).read()
            table = table.filter(table[name].is_valid())[: _SAMPLE_IMAGES - len(found)]
            for row, data in zip(
                table.to_pylist(), with_files(dataset.store, table, [name])[name].to_pylist(), strict=True
            ):
                words = [word for label in labels[:2] for word in _words(row[label])]
                caption = ", ".join(dict.fromkeys(words))[:60] or posixpath.basename(row[name])[:60]
                found.append(Thumbnail(base64.b64encode(thumbnail(data, 256)).decode(), caption))
            if len(found) == _SAMPLE_IMAGES:
                break
    return found


def _words(value: Any) -> list[str]:
    """A label's words. Lists of numbers, such as boxes, have none."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else [str(value)]


_FEATURES_A_PAGE = 36
_LATEST_PARTITIONS = 400
_MOST_REASONS = 50


@dataclass(frozen=True)
class CheckTotals:
    """One expectation, over all partitions."""

    name: str
    rule: str
    """In words, if any row has failed it."""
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
class ReleaseContent:
    name: str
    manifest: Manifest
    newest: int
    tags: list[str]
    health: Health
    lineage: LineageResult
    changes: DiffResult | None
    """Since the release before it."""
    blocked: dict[str, str]
    anomalies: list[Anomaly]
    """Of all its partitions and the blocked ones, the newest first."""
    timeline: Timeline
    features: list[FeatureCard]
    charted: int | None
    """How many of the latest partitions the features are of, where the reader has a choice."""
    search: str
    paging: Paging
    images: list[Thumbnail]
    checks: list[CheckTotals]
    quarantine: list[QuarantineReason]
    drops: list[str]
    spec_text: str


def release_page(dataset: Dataset, manifest: Manifest, request: PageRequest, tab: Tab | None) -> str:
    """In a file it has every feature over all partitions. The tab has a page of them, at first over the latest."""
    release, lineage = LoadedRelease(dataset, manifest), trace_release(dataset, manifest)
    parent, spec = release.parent(), lineage.spec.spec
    newest = dataset.newest() or manifest
    health = load_health(dataset, newest, datetime.now(UTC), scheduled=tab is not None)
    attempts, partitioning = newest_attempts(dataset, manifest, health), partitioning_of(spec)
    blocked = {staging.partition: staging.reason for staging in attempts if staging.reason}
    changes = compare_releases(parent, release, with_drift=False) if parent else None
    # An acceptance makes no release, so only the present staging of the same rows has it.
    present = {(s.good.partition, s.good.fingerprint): s.good for s in health.partitions.values() if s.good}
    stagings = [present.get((s.partition, s.fingerprint), s) for s in release.stagings.values()]
    judged = [*stagings, *(staging for staging in attempts if staging.reason)]
    anomalies = gravest_first(dict.fromkeys(anomaly for staging in judged for anomaly in staging.anomalies))
    odd = odd_partitions(anomalies, (move for move in (changes.moves if changes else []) if move.unusual))
    names = _matching([*dict.fromkeys([*notable_columns(release, odd), *release.columns])], request.column)
    shown, paging = page_of(names, request.page, _FEATURES_A_PAGE if tab else len(names) or 1)
    is_long = tab is not None and len(stagings) > _LATEST_PARTITIONS
    charted = stagings[-_LATEST_PARTITIONS:] if is_long and not request.whole else stagings
    since = charted[0].partition if len(charted) < len(stagings) else ""
    content = ReleaseContent(
        name=dataset.name,
        manifest=manifest,
        newest=newest.version,
        tags=[tag for tag, version in tags_of(dataset).items() if version == manifest.version],
        health=health,
        lineage=lineage,
        changes=changes,
        blocked=blocked,
        anomalies=anomalies,
        timeline=timeline(
            time_axis([*manifest.partitions, *blocked], partitioning),
            {name: partition.rows for name, partition in manifest.partitions.items()},
            blocked,
            {anomaly.partition for anomaly in anomalies if not anomaly.accepted},
        ),
        features=with_distributions(course_cards(release, shown, charted, odd, partitioning), release, parent, since),
        charted=len(charted) if is_long else None,
        search=request.column,
        paging=paging,
        images=_sample_images(release),
        checks=_checks(attempts),
        quarantine=_quarantine(release),
        drops=sorted({drop.name for partition in lineage.partitions.values() for drop in partition.drops}),
        spec_text=yaml.safe_dump(spec, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110),
    )
    return render_page("release", content, tab, partitioning)


def newest_attempts(dataset: Dataset, manifest: Manifest, health: Health) -> list[Staging]:
    """Each partition's staging in a release, or the blocked one that came after it.

    Neither a block nor its cure need make a release, so for the newest release these are the blocks of now.
    """
    if manifest.version == dataset.catalog.releases.newest():
        blocked = [state.attempt for state in health.blocked.values()]
    else:
        blocked = list(dataset.catalog.history.stagings(manifest.blocked.values()).values())
    newest = {staging.partition: staging for staging in (*dataset.stagings(manifest), *blocked)}
    return [newest[name] for name in sorted(newest)]


def _matching(names: list[str], text: str) -> list[str]:
    """The one of that name comes first."""
    return sorted((name for name in names if text.strip().casefold() in name.casefold()), key=lambda name: name != text)


def _checks(stagings: Iterable[Staging]) -> list[CheckTotals]:
    outcomes: dict[tuple[int, str], list[tuple[str, Check]]] = {}
    for staging in stagings:
        for position, check in enumerate(staging.checks):
            outcomes.setdefault((position, check.expectation), []).append((staging.partition, check))
    return [
        CheckTotals(
            name=name,
            rule=next((check.rule for _, check in reversed(found) if check.rule), ""),
            severity=found[0][1].severity,
            total=len(found),
            unexpected=sum(check.unexpected for _, check in found),
            failed=[f"{partition} ({check.detail})" for partition, check in found if not check.success],
        )
        for (_, name), found in outcomes.items()
    ]


def _quarantine(release: LoadedRelease) -> list[QuarantineReason]:
    """A staging has its counts, so its file is read only if it has the first row of a reason."""
    by_id = {staging.id: staging for staging in release.stagings.values()}
    counts: Counter[str] = Counter()
    firsts: dict[str, tuple[str, int, str | None]] = {}
    aggregates = [(ROW, "count"), *((name, "first") for name in (FILE, ROW, VALUE))]
    for partition, owner in owners_of(release.dataset, release.manifest):
        if owner in by_id and by_id[owner].reasons.keys() <= firsts.keys():
            counts.update(by_id[owner].reasons)
            continue
        for table in quarantined(release.dataset, [(partition, owner)]):
            for group in table.group_by(REASON, use_threads=False).aggregate(aggregates).to_pylist():
                counts[group[REASON]] += group[f"{ROW}_count"]
                firsts.setdefault(group[REASON], tuple(group[f"{name}_first"] for name in (FILE, ROW, VALUE)))
    return [QuarantineReason(reason, count, *firsts[reason]) for reason, count in counts.most_common(_MOST_REASONS)]
