"""Finds a dataset and its releases: by name, number or tag, or as those that are yet to be announced."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from shardline.dataset.dataset import Access, Dataset, Location, open_dataset
from shardline.errors import UsageError, suggest
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.results import Result
from shardline.spec.dataset import NAME
from shardline.store import open_store
from shardline.wording import Control, Message


@contextmanager
def open_named(reference: str, location: Location, access: Access = "read", *, check: bool = True) -> Iterator[Dataset]:
    """The existing dataset of `NAME[@VERSION]`. Without `check`, only its store may be relied on."""
    name = reference.partition("@")[0]
    if not has_dataset(name, location):
        raise unknown_dataset(name, location)
    with open_dataset(name, location, access, check=check) as dataset:
        yield dataset


def has_dataset(name: str, location: Location) -> bool:
    return bool(NAME.fullmatch(name)) and location.store(name).exists(paths.IDENTITY)


def unknown_dataset(name: str, location: Location) -> UsageError:
    root = open_store(location.root_url)
    names = [found for found in root.names("") if NAME.fullmatch(found) and root.exists(f"{found}/{paths.IDENTITY}")]
    return UsageError(
        Message(f"{location.root_url} has no dataset {name!r}. {suggest(name, names)} Check ", Control("root"), ".")
    )


def tags_of(dataset: Dataset) -> dict[str, int]:
    names = sorted(name.removesuffix(".json") for name in dataset.store.names(paths.TAGS) if name.endswith(".json"))
    return {name: json.loads(dataset.store.read(paths.tag(name)))["version"] for name in names}


def release_of(dataset: Dataset, reference: str) -> Manifest:
    """The newest release, unless the reference gives a number or a tag."""
    wanted = reference.partition("@")[2]
    versions = dataset.versions()
    if not versions:
        raise UsageError(f"{dataset.name} has no release yet. Make one with `shardline run`.")
    if not wanted:
        return dataset.manifest(versions[-1])
    version = int(wanted) if wanted.isdecimal() else tags_of(dataset).get(wanted)
    if version not in versions:
        is_collected = version is not None and 0 < version < versions[-1]
        fault = f"@{version} has been removed by gc" if is_collected else f" has no release {wanted!r}"
        raise UsageError(f"{dataset.name}{fault}. List the releases with `shardline releases {dataset.name}`.")
    return dataset.manifest(version)


# Tracks which releases an orchestrator has yet to announce.


@dataclass(frozen=True)
class Announcement(Result):
    """What a release's event tells the jobs that wait for it."""

    version: int
    manifest: str


def unannounced(dataset: Dataset) -> list[Announcement]:
    """The releases that are not announced yet, oldest first. Those that gc has removed are left out."""
    stored = set(dataset.versions())
    versions = [version for version in dataset.catalog.releases.unannounced() if version in stored]
    return [Announcement(version, dataset.manifest_url(version)) for version in versions]


def mark_announced(dataset: Dataset, versions: Iterable[int]) -> None:
    dataset.record(releases={str(version): {"announced": True} for version in versions})
