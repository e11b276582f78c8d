"""Traces a source file, or one image, forward to the releases that hold it."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from shardline.audit.lineage import FileVersion
from shardline.dataset.dataset import Dataset
from shardline.dataset.ledger import counting_drops, find_name, newest_by_name
from shardline.dataset.lookups import drops_by_partition, joined_ids
from shardline.formats import paths
from shardline.images.packs import IndexEntry, load_index
from shardline.results import Result
from shardline.store.records import Drop

ImageReadings = list[tuple[Drop, IndexEntry]]
"""One image in each ledger entry that names it."""


def _images_named_like(dataset: Dataset, file: str) -> dict[str, ImageReadings]:
    """Finds the images with a file's name, in every index that gc has left, and returns them by path."""
    stored = {f"{paths.IMAGE_INDEXES}/{name}" for name in dataset.store.names(paths.IMAGE_INDEXES)}
    if not stored:
        return {}

    found: dict[str, ImageReadings] = {}
    history = dataset.catalog.history
    for drop in (drop for name in history.drop_names() for drop in history.versions_of(name)):
        if drop.images and paths.image_index(drop.images) in stored:
            for entry in load_index(dataset.store, drop, name=os.path.basename(file)).values():
                found.setdefault(entry.path, []).append((drop, entry))
    return found


def _image_versions(dataset: Dataset, readings: ImageReadings, ledger: Mapping[str, Drop]) -> list[FileVersion]:
    """One version for each content that an image has had."""
    found: dict[str, FileVersion] = {}
    stored = dataset.versions()
    for drop, entry in readings:
        version = found.get(entry.file_sha256) or FileVersion.of(
            drop,
            name=entry.path,
            sha256=entry.file_sha256,
            bytes=entry.bytes,
            rows=1,
            state="replaced",
            partitions=[],
            releases=[],
        )
        if ledger[drop.name].id == drop.id:
            version = replace(version, state=_image_state(drop, entry))
        if entry.pack:
            releases = sorted({*version.releases, *dataset.catalog.history.holders(drop, stored)})
            version = replace(version, partitions=sorted({*version.partitions, *drop.fragments}), releases=releases)
        found[entry.file_sha256] = version
    return list(found.values())


def _image_state(drop: Drop, entry: IndexEntry) -> str:
    if entry.forgotten:
        return "forgotten"
    return "quarantined" if entry.reason else drop.state


@dataclass(frozen=True)
class FileLineageResult(Result):
    dataset: str
    file: str
    releases: list[int]
    versions: list[FileVersion]


def trace_file(dataset: Dataset, file: str) -> FileLineageResult:
    images, entries = _images_named_like(dataset, file), dataset.catalog.ledger()
    name = find_name(file, [*sorted({drop.label for drop in entries}), *images], dataset.name)
    ledger, lookups = newest_by_name(entries), {drop.lookup: drop for drop in entries if drop.label == name}
    versions = [*_image_versions(dataset, images.get(name, []), ledger), *_drop_versions(dataset, name, ledger)]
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
