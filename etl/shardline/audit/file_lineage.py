"""Traces a source file, or one image, forward to the releases that hold it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from shardline.audit.image_lineage import image_versions, images_named_like
from shardline.audit.lineage import FileVersion
from shardline.dataset.dataset import Dataset
from shardline.dataset.ledger import counting_drops, find_name, newest_by_name
from shardline.results import Result
from shardline.store.records import Drop


@dataclass(frozen=True)
class FileLineageResult(Result):
    dataset: str
    file: str
    releases: list[int]
    versions: list[FileVersion]


def trace_file(dataset: Dataset, file: str) -> FileLineageResult:
    images, ledger = images_named_like(dataset, file), newest_by_name(dataset.catalog.ledger())
    name = find_name(file, [*dataset.catalog.history.drop_names(), *images], dataset.name)
    versions = [*image_versions(dataset, images.get(name, []), ledger), *_drop_versions(dataset, name, ledger)]
    releases = sorted({release for version in versions for release in version.releases})
    return FileLineageResult(dataset.name, name, releases, versions)


def _drop_versions(dataset: Dataset, name: str, ledger: Mapping[str, Drop]) -> Iterator[FileVersion]:
    history, stored = dataset.catalog.history, dataset.versions()
    # Of several files with the same content, releases hold the rows under the first name.
    counting = {drop.identity: drop for drop in counting_drops(ledger.values())}
    for drop in history.versions_of(name):
        releases = set(history.holders(drop, stored))
        if drop.state == "active" and (first := counting.get(drop.identity)) and first.name != name:
            releases.update(history.holders(first, stored))
        state = ledger[name].state if drop.sha256 == ledger[name].sha256 else "replaced"
        yield FileVersion.of(drop, state=state, partitions=sorted(drop.fragments), releases=sorted(releases))
