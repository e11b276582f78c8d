"""The pages of Airflow's tab, and which of them answers a request."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime

from shardline.audit.diff import DiffResult, compare_releases
from shardline.audit.health import Health, load_health
from shardline.audit.moves import Move, largest_moves, moves_between
from shardline.audit.quarantine import Rejection, rejections_of
from shardline.audit.releases import ListedRelease, LoadedRelease, listed_releases
from shardline.audit.report.features import FeatureCard, leading_cards, notable_columns, odd_partitions
from shardline.audit.report.page import render_page
from shardline.audit.report.release_page import release_page
from shardline.audit.report.request import PageRequest, Paging, Tab, page_of
from shardline.audit.report.timeline import Timeline, time_axis, timeline
from shardline.audit.versions import (
    PartitionVersion,
    ReleaseMarks,
    last_good,
    last_stored,
    partition_versions,
    release_marks,
)
from shardline.catalog.releases import ReleaseSummary
from shardline.dataset.dataset import Dataset
from shardline.dataset.revocations import forgotten_in
from shardline.errors import UsageError
from shardline.formats.manifest import Manifest
from shardline.publish.rollback.plan import RollbackPlan, plan_rollback
from shardline.spec.windows import partitioning_of
from shardline.store.records import INGESTING, Run, Staging

# The page on which the tab opens. However long the history, it reads only the latest partitions' profiles.

_RECENT_PARTITIONS = 90


@dataclass(frozen=True)
class HealthContent:
    name: str
    manifest: Manifest | None
    health: Health
    parent: Manifest | None
    moves: list[Move]
    """Those of the newest release that an operator should look at."""
    timeline: Timeline | None
    features: list[FeatureCard]


def _health_page(dataset: Dataset, tab: Tab) -> str:
    manifest = dataset.newest()
    health = load_health(dataset, manifest, datetime.now(UTC), scheduled=True)
    partitioning = partitioning_of(health.spec)
    good = [state.good for state in health.partitions.values() if state.good and state.good.rows.read]
    parent, moves, features = None, [], []
    if manifest:
        release = LoadedRelease(dataset, manifest)
        parent = release.parent()
        moves = _alarming(moves_between(parent, release, latest=_RECENT_PARTITIONS), release, health) if parent else []
        recent = good[-_RECENT_PARTITIONS:]
        names = {staging.partition for staging in recent}
        odd = odd_partitions((anomaly for anomaly in health.anomalies if anomaly.partition in names), moves)
        features = leading_cards(release, notable_columns(release, odd), recent, odd, partitioning)
    rows = {staging.partition: staging.rows for staging in good}
    axis = time_axis([*rows, *health.blocked, *health.missing], partitioning)
    anomalous = {anomaly.partition for anomaly in health.anomalies}
    chart = timeline(axis, rows, health.blocked, anomalous) if partitioning and axis else None
    content = HealthContent(dataset.name, manifest, health, parent.manifest if parent else None, moves, chart, features)
    return render_page("health", content, tab, partitioning)


def _alarming(moves: list[Move], release: LoadedRelease, health: Health) -> list[Move]:
    """The moves behind an anomaly, and a label's even where anomalies are not checked, unless accepted or corrected."""
    found = []
    for move in (move for move in moves if move.unusual and move.partition in health.partitions):
        good = health.partitions[move.partition].good
        if good and good.fingerprint == release.stagings[move.partition].fingerprint:
            anomaly = next((anomaly for anomaly in good.anomalies if anomaly.column == move.column), None)
            if not anomaly.accepted if anomaly else release.columns[move.column].role == "label":
                found.append(move)
    return found


# The list of releases, and the comparison of any two.

_RELEASES_A_PAGE = 50


@dataclass(frozen=True)
class ReleasesContent:
    name: str
    versions: list[int]
    releases: list[tuple[ListedRelease, ListedRelease | None]]
    """Each with the one before it. The newest comes first."""
    runs: dict[str, Run]
    marks: dict[int, ReleaseMarks]
    paging: Paging
    removed: int


@dataclass(frozen=True)
class ComparisonContent:
    name: str
    versions: list[int]
    earlier: Manifest
    manifest: Manifest
    changes: DiffResult
    features: list[FeatureCard]


def _releases_page(dataset: Dataset, request: PageRequest, tab: Tab) -> str:
    versions = dataset.versions()
    stored = listed_releases(dataset, set(versions))
    pairs = list(zip(stored, [None, *stored], strict=False))[::-1]
    shown, paging = page_of(pairs, request.page, _RELEASES_A_PAGE)
    runs = dataset.catalog.history.runs(release.run for release, _ in shown)
    removed = max(versions, default=0) - len(versions)
    marks = release_marks(dataset.catalog.releases.holdings(), _summaries(dataset), [one.version for one, _ in shown])
    return render_page("releases", ReleasesContent(dataset.name, versions, shown, runs, marks, paging, removed), tab)


def _summaries(dataset: Dataset) -> dict[int, ReleaseSummary]:
    return {release.version: release for release in dataset.catalog.releases.listing()}


def _comparison_page(dataset: Dataset, one: Manifest, other: Manifest, tab: Tab) -> str:
    old, new = (LoadedRelease(dataset, manifest) for manifest in sorted((one, other), key=lambda m: m.version))
    changes = compare_releases(old, new, with_drift=False)
    partitioning = partitioning_of(dataset.catalog.history.spec_of(new.manifest))
    odd = odd_partitions([], (move for move in changes.moves if move.stands_out))
    features = leading_cards(new, list(odd), list(new.stagings.values()), odd, partitioning)
    content = ComparisonContent(dataset.name, dataset.versions(), old.manifest, new.manifest, changes, features)
    return render_page("compare", content, tab, partitioning)


# One partition: why it is blocked, the rows that failed, and how its columns differ from the usual.

_PARTITIONS_EACH_SIDE = 45


@dataclass(frozen=True)
class PartitionContent:
    name: str
    partition: str
    manifest: Manifest | None
    is_present: bool
    """Whether this is the partition as it is now, and not as an older release has it."""
    attempt: Staging | None
    good: Staging | None
    forgotten: list[str]
    """The drops that had rows for it until they were forgotten."""
    run: Run | None
    rejections: list[Rejection]
    moves: list[Move]
    features: list[FeatureCard]
    course: list[tuple[PartitionVersion, Staging | None, int | None]]
    """Its versions, the newest first, each with its staging and the last of its releases in the store."""
    last_good: int | None
    summaries: dict[int, ReleaseSummary]


def _partition_page(dataset: Dataset, manifest: Manifest | None, request: PageRequest, tab: Tab) -> str:
    name, history = request.partition, dataset.catalog.history
    release = LoadedRelease(dataset, manifest) if manifest else None
    is_present = manifest is None or manifest.version == dataset.catalog.releases.newest()
    if manifest and release and not is_present:
        good, spec = release.stagings.get(name), history.spec_of(manifest)
        attempt = next(iter(history.stagings([manifest.blocked.get(name)]).values()), good)
    else:
        state, spec = dataset.catalog.partitions().get(name), history.spec_of(history.last_run(INGESTING))
        attempt, good = (state.attempt, state.good) if state else (None, None)
    partitioning = partitioning_of(spec)
    if attempt is None and not (partitioning and partitioning.window_named(name)):
        raise UsageError(f"{dataset.name} has no partition {name!r}.")
    moves, features = [], []
    if release and good and attempt and not attempt.reason:
        others = [staging for staging in release.stagings.values() if staging.partition != name]
        moves = largest_moves(dataset.store, [good], others, release.columns)
        at = bisect_left([staging.partition for staging in others], name)
        around = [*others[max(at - _PARTITIONS_EACH_SIDE, 0) : at], good, *others[at : at + _PARTITIONS_EACH_SIDE]]
        wanted = [request.column, *(anomaly.column for anomaly in good.anomalies), *(move.column for move in moves)]
        columns = [column for column in dict.fromkeys(wanted) if column and column in release.columns]
        features = leading_cards(release, columns, around, {column: [name] for column in columns}, partitioning)
    summaries, stored = _summaries(dataset), dataset.versions()
    versions = partition_versions(dataset.catalog.releases.holdings(name), summaries)
    held = history.stagings(one.holding.staging for one in versions if one.holding)
    content = PartitionContent(
        name=dataset.name,
        partition=name,
        manifest=manifest,
        is_present=is_present,
        attempt=attempt,
        good=good,
        forgotten=forgotten_in(name, dataset.catalog.tombstones()) if is_present else [],
        run=history.runs([attempt.run]).get(attempt.run) if attempt else None,
        rejections=rejections_of(dataset, attempt) if attempt else [],
        moves=moves,
        features=features,
        course=[
            (one, held.get(one.holding.staging if one.holding else ""), last_stored(one, stored))
            for one in versions[::-1]
        ],
        last_good=last_good(versions, stored),
        summaries=summaries,
    )
    return render_page("partition", content, tab, partitioning)


# What a rollback would do, before it is confirmed.


@dataclass(frozen=True)
class RollbackContent:
    name: str
    partition: str
    plan: RollbackPlan


def _rollback_page(dataset: Dataset, target: Manifest, request: PageRequest, tab: Tab) -> str:
    plan = plan_rollback(dataset, target, [request.partition] if request.partition else [])
    return render_page("rollback", RollbackContent(dataset.name, request.partition, plan), tab)


# Chooses the tab's page for a request.


@dataclass(frozen=True)
class NoticeContent:
    name: str | None
    """The dataset whose pages it links to."""
    text: str
    login: str | None


def tab_page(dataset: Dataset, request: PageRequest, tab: Tab) -> str:
    if request.view == "releases":
        return _releases_page(dataset, request, tab)
    if request.view == "health":
        return _health_page(dataset, tab)
    manifest = _stored(dataset, request.release)
    if request.view == "partition":
        return _partition_page(dataset, manifest, request, tab)
    if manifest is None:
        raise UsageError(f"{dataset.name} has no release yet.")
    if request.view == "rollback":
        return _rollback_page(dataset, manifest, request, tab)
    if request.view == "release":
        return release_page(dataset, manifest, request, tab)
    before = max((version for version in dataset.versions() if version < manifest.version), default=manifest.version)
    return _comparison_page(dataset, _stored(dataset, request.earlier or before) or manifest, manifest, tab)


def notice_page(name: str | None, text: str, tab: Tab, login: str | None) -> str:
    return render_page("notice", NoticeContent(name, text, login), tab)


def _stored(dataset: Dataset, version: int | None) -> Manifest | None:
    if version is None:
        return dataset.newest()
    if version in dataset.versions():
        return dataset.manifest(version)
    if 0 < version <= (dataset.catalog.releases.newest() or 0):
        raise UsageError(f"{dataset.name}@{version} has been removed. `retention` or a tag keeps a release for longer.")
    raise UsageError(f"{dataset.name} has no release {version}.")
