"""A release, with the records that comparing and reporting read of it."""

from shardline.dataset.dataset import Dataset
from shardline.dataset.lookup_lineage import drops_by_partition, released_drops
from shardline.formats.manifest import Manifest
from shardline.profiles.profile import Summary
from shardline.profiles.stored import entry_of, load_profile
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
        self._texts = {
            name: Column(**keys)
            for name, keys in self.fitted.recipe.columns.items()
            if "tokenize" in keys and keys.get("transform") == "vocabulary" and keys.get("role") != "ignore"
        }
        parts = (part for staging in self.stagings.values() for part in staging.parts)
        self.profile = load_profile(dataset.store, parts, self._texts)

    def summary(self, name: str, split: str = "train") -> Summary:
        """A column's statistics. Those of a text whose words are numbered are of the words."""
        return self.profile.summary(entry_of(name, self._texts[name]) if name in self._texts else name, [split])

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

    def lookup_drops(self) -> dict[str, set[tuple[str, str]]]:
        """The name and hash of each lookup's drops."""
        return {name: _named(drops) for name, drops in released_drops(self.dataset, self.manifest).items()}


def _named(drops: list[Drop]) -> set[tuple[str, str]]:
    return {(drop.label, drop.sha256) for drop in drops}
