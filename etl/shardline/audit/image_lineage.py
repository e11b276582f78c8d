"""Traces one image forward to the releases that hold it."""

import os
from collections.abc import Mapping
from dataclasses import replace

from shardline.audit.lineage import FileVersion
from shardline.dataset.dataset import Dataset
from shardline.formats import paths
from shardline.images.index import IndexEntry, load_index
from shardline.store.records import Drop

ImageReadings = list[tuple[Drop, IndexEntry]]
"""One image in each ledger entry that names it."""


def images_named_like(dataset: Dataset, file: str) -> dict[str, ImageReadings]:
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


def image_versions(dataset: Dataset, readings: ImageReadings, ledger: Mapping[str, Drop]) -> list[FileVersion]:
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
