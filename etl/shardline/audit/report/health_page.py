"""The page on which the tab opens. However long the history, it reads only the latest partitions' profiles."""

from dataclasses import dataclass
from datetime import UTC, datetime

from shardline.audit.health import Health, load_health
from shardline.audit.loaded_release import LoadedRelease
from shardline.audit.moves import Move, moves_between
from shardline.audit.report.features import FeatureCard, leading_cards, notable_columns, odd_partitions
from shardline.audit.report.page import render_page
from shardline.audit.report.request import Tab
from shardline.audit.report.timeline import Timeline, time_axis, timeline
from shardline.dataset.dataset import Dataset
from shardline.formats.manifest import Manifest
from shardline.spec.windows import partitioning_of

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


def health_page(dataset: Dataset, tab: Tab) -> str:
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
