"""Traces a source file, or one image, forward to the releases that hold it."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from shardline.audit.lineage import DropLineage
from shardline.dataset.dataset import Dataset
from shardline.dataset.ledger import find_name
from shardline.formats import paths
from shardline.results import Result
from shardline.store.records import Drop

if TYPE_CHECKING:
    from shardline.images.index import IndexEntry

ImageReadings = list[tuple[Drop, "IndexEntry"]]
"""One image in each ledger entry that names it."""


@dataclass(frozen=True)
class FileVersion(DropLineage):
    """One content that a file has had."""

    partitions: list[str]
    releases: list[int]


@dataclass(frozen=True)
class FileLineageResult(Result):
    dataset: str
    file: str
    releases: list[int]
    versions: list[FileVersion]


def trace_file(dataset: Dataset, file: str) -> FileLineageResult:
    images, ledger = _images_like(dataset, file), dataset.catalog.ledger()
    name = find_name(file, [*dataset.catalog.history.drop_names(), *images], dataset.name)
    versions = [*_image_versions(dataset, images.get(name, []), ledger), *_drop_versions(dataset, name, ledger)]
    releases = sorted({release for version in versions for release in version.releases})
    return FileLineageResult(dataset.name, name, releases, versions)


def _drop_versions(dataset: Dataset, name: str, ledger: Mapping[str, Drop]) -> Iterator[FileVersion]:
    history, stored = dataset.catalog.history, dataset.versions()
    # Of several files with the same bytes, releases hold the rows under the first name.
    counting = {drop.sha256: drop for drop in reversed(list(ledger.values())) if drop.state == "active"}
    for drop in history.versions_of(name):
        releases = set(history.holders(drop, stored))
        if drop.state == "active" and (first := counting.get(drop.sha256)) and first.name != name:
            releases.update(history.holders(first, stored))
        state = ledger[name].state if drop.sha256 == ledger[name].sha256 else "replaced"
        yield FileVersion.of(drop, state=state, partitions=sorted(drop.fragments), releases=sorted(releases))


def _images_like(dataset: Dataset, file: str) -> dict[str, ImageReadings]:
    """By path, the images whose names end as the file's does, in every index that gc has left."""
    stored = {f"{paths.IMAGE_INDEXES}/{name}" for name in dataset.store.names(paths.IMAGE_INDEXES)}
    if not stored:
        return {}
    from shardline.images.index import load_index

    found: dict[str, ImageReadings] = {}
    history = dataset.catalog.history
    for drop in (drop for name in history.drop_names() for drop in history.versions_of(name)):
        if drop.images and paths.image_index(drop.images) in stored:
            for entry in load_index(dataset.store, drop, name=os.path.basename(file)).values():
                found.setdefault(entry.path, []).append((drop, entry))
    return found


def _image_versions(dataset: Dataset, readings: ImageReadings, ledger: Mapping[str, Drop]) -> list[FileVersion]:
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


def _image_state(drop: Drop, entry: "IndexEntry") -> str:
    if entry.forgotten:
        return "forgotten"
    return "quarantined" if entry.reason else drop.state
