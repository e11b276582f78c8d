"""Tracks which releases an orchestrator has yet to announce."""

from collections.abc import Iterable
from dataclasses import dataclass

from shardline.dataset.dataset import Dataset
from shardline.results import Result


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
