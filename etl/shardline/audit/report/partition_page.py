"""One partition: why it is blocked, the rows that failed, and how its columns differ from the usual."""

from bisect import bisect_left
from dataclasses import dataclass

from shardline.audit.loaded_release import LoadedRelease
from shardline.audit.moves import Move, largest_moves
from shardline.audit.rejections import Rejection, rejections_of
from shardline.audit.report.features import FeatureCard, leading_cards
from shardline.audit.report.page import render_page
from shardline.audit.report.request import PageRequest, Tab
from shardline.dataset.dataset import Dataset
from shardline.dataset.revocations import forgotten_in
from shardline.errors import UsageError
from shardline.formats.manifest import Manifest
from shardline.spec.windows import partitioning_of
from shardline.store.records import INGESTING, Run, Staging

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


def partition_page(dataset: Dataset, manifest: Manifest | None, request: PageRequest, tab: Tab) -> str:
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
    )
    return render_page("partition", content, tab, partitioning)
