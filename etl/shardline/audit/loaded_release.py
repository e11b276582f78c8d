"""A release, with the records that comparing and reporting read of it."""

import copy
from collections.abc import Collection

from shardline.dataset.dataset import Dataset
from shardline.dataset.lookup_lineage import drops_by_partition, released_drops
from shardline.formats.manifest import Manifest
from shardline.spec import Column
from shardline.store.records import Drop
from shardline.store.transforms import load_tokens


class LoadedRelease:
    def __init__(self, dataset: Dataset, manifest: Manifest) -> None:
        self.dataset = dataset
        self.manifest = manifest
        self.name = f"{manifest.dataset}@{manifest.version}"
        self.fitted = dataset.fitted(manifest)
        self.stagings = {staging.partition: staging for staging in dataset.stagings(manifest)}
        # A file is staged as its path, which has no distribution.
        files, columns = self.fitted.file_inputs, self.fitted.recipe.columns
        self.columns = {name: Column.model_construct(**keys) for name, keys in columns.items() if name not in files}

    def parent(self) -> "LoadedRelease | None":
        """The release before it that the store still has."""
        older = [version for version in self.dataset.versions() if version < self.manifest.version]
        return LoadedRelease(self.dataset, self.dataset.manifest(older[-1])) if older else None

    def within(self, partitions: Collection[str]) -> "LoadedRelease":
        """For the statistics of some partitions alone."""
        narrowed = copy.copy(self)
        narrowed.stagings = {name: staging for name, staging in self.stagings.items() if name in partitions}
        return narrowed

    def ids(self) -> dict[str, list[str | None]]:
        return self.fitted.recipe.ids(load_tokens(self.dataset.store, self.fitted))

    def drops_of(self, partitions: list[str]) -> dict[str, set[tuple[str, str]]]:
        """The name and hash of each drop of these partitions, with those of their lookups."""
        stagings = [self.stagings[name] for name in partitions]
        drops = self.dataset.catalog.history.drops(drop for staging in stagings for drop in staging.drops.values())
        joined = drops_by_partition(self.dataset, self.manifest, stagings)
        return {
            staging.partition: _named([*(drops[drop] for drop in staging.drops.values()), *joined[staging.partition]])
            for staging in stagings
        }

    def lookup_drops(self, partitions: list[str]) -> dict[str, set[tuple[str, str]]]:
        """The name and hash of each lookup's drops: those that the partitions reach or, without any, all."""
        found = released_drops(self.dataset, self.manifest)
        if partitions:
            joined = drops_by_partition(self.dataset, self.manifest, (self.stagings[name] for name in partitions))
            found = {name: [d for drops in joined.values() for d in drops if d.lookup == name] for name in found}
        return {name: _named(drops) for name, drops in found.items()}


def _named(drops: list[Drop]) -> set[tuple[str, str]]:
    return {(drop.label, drop.sha256) for drop in drops}
