"""A release, with the records that comparing and reporting read of it."""

from shardline.dataset.dataset import Dataset
from shardline.formats.manifest import Manifest
from shardline.profiles.stored import load_profile
from shardline.store.transforms import load_tokens


class LoadedRelease:
    def __init__(self, dataset: Dataset, manifest: Manifest) -> None:
        self.dataset = dataset
        self.manifest = manifest
        self.name = f"{manifest.dataset}@{manifest.version}"
        self.fitted = dataset.fitted(manifest)
        self.stagings = {staging.partition: staging for staging in dataset.stagings(manifest)}
        self.profile = load_profile(
            dataset.store, (part for staging in self.stagings.values() for part in staging.parts)
        )

    def ids(self) -> dict[str, list[str | None]]:
        return self.fitted.recipe.ids(load_tokens(self.dataset.store, self.fitted))

    def drops_of(self, partitions: list[str]) -> dict[str, set[tuple[str, str]]]:
        """The name and hash of each drop of these partitions."""
        stagings = [self.stagings[name] for name in partitions]
        drops = self.dataset.catalog.history.drops(drop for staging in stagings for drop in staging.drops.values())
        return {s.partition: {(name, drops[drop].sha256) for name, drop in s.drops.items()} for s in stagings}
