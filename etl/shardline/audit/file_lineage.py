"""Traces a source file, or one image, forward to the releases that hold it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from shardline.audit.image_lineage import image_versions, images_named_like
from shardline.audit.lineage import FileVersion
from shardline.dataset.dataset import Dataset
from shardline.dataset.ledger import counting_drops, find_name, newest_by_name
from shardline.dataset.lookup_lineage import drops_by_partition, joined_ids
from shardline.results import Result
from shardline.store.records import Drop


@dataclass(frozen=True)
class FileLineageResult(Result):
    dataset: str
    file: str
    releases: list[int]
    versions: list[FileVersion]


def trace_file(dataset: Dataset, file: str) -> FileLineageResult:
    images, entries = images_named_like(dataset, file), dataset.catalog.ledger()
    name = find_name(file, [*sorted({drop.label for drop in entries}), *images], dataset.name)
    ledger, lookups = newest_by_name(entries), {drop.lookup: drop for drop in entries if drop.label == name}
    versions = [*image_versions(dataset, images.get(name, []), ledger), *_drop_versions(dataset, name, ledger)]
    versions += [version for newest in lookups.values() if newest.lookup for version in _looked_up(dataset, newest)]
    releases = sorted({release for version in versions for release in version.releases})
    return FileLineageResult(dataset.name, name, releases, versions)


def _drop_versions(dataset: Dataset, name: str, ledger: Mapping[str, Drop]) -> Iterator[FileVersion]:
    history, stored = dataset.catalog.history, dataset.versions()
    # Of several files with the same content, releases hold the rows under the first name.
    counting = counting_drops(ledger.values())
    for drop in history.versions_of(name):
        if drop.lookup:
            continue
        releases = set(history.holders(drop, stored))
        first = next(filter(drop.is_copy_of, counting), None)
        if drop.state == "active" and first and first.name != name:
            releases.update(history.holders(first, stored))
        state = ledger[name].state if drop.sha256 == ledger[name].sha256 else "replaced"
        yield FileVersion.of(drop, state=state, partitions=sorted(drop.fragments), releases=sorted(releases))


def _looked_up(dataset: Dataset, newest: Drop) -> Iterator[FileVersion]:
    """The versions of a lookup's drop. Each has the partitions that it reaches in the last release that holds it."""
    holders: dict[str, list[int]] = {}
    for manifest in map(dataset.manifest, dataset.versions()):
        held = {drop for lookup in (manifest.lookups or {}).values() for drop in lookup.drops.values()}
        for name in manifest.blocked.keys() & manifest.partitions.keys():
            held.update(drop for staging in dataset.stagings(manifest, name) for drop in joined_ids(dataset, staging))
        for drop_id in held:
            holders.setdefault(drop_id, []).append(manifest.version)
    for drop in dataset.catalog.history.versions_of(newest.name):
        if drop.lookup != newest.lookup:
            continue
        partitions = []
        if releases := holders.get(drop.id, []):
            manifest = dataset.manifest(releases[-1])
            reached = drops_by_partition(dataset, manifest, dataset.stagings(manifest))
            partitions = [name for name, drops in reached.items() if any(found.id == drop.id for found in drops)]
        state = newest.state if drop.sha256 == newest.sha256 else "replaced"
        yield FileVersion.of(drop, state=state, partitions=partitions, releases=releases)
