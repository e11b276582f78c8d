"""Which drops of its lookups a released partition took its values from."""

import json
from collections.abc import Iterable

from shardline.dataset.dataset import Dataset
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.lookups.state import reached_drops
from shardline.store.records import Drop, Staging


def released_drops(dataset: Dataset, manifest: Manifest) -> dict[str, list[Drop]]:
    """Each lookup's drops, by name, as they were when the release was made."""
    lookups = manifest.lookups or {}
    found = dataset.catalog.history.drops(drop for lookup in lookups.values() for drop in lookup.drops.values())
    return {name: [found[drop] for drop in lookup.drops.values() if drop in found] for name, lookup in lookups.items()}


def joined_ids(dataset: Dataset, staging: Staging) -> list[str]:
    """The ids of the drops that a staging could reach when it was made."""
    path = paths.joined_drops(staging.id)
    if not (staging.lookups and dataset.store.exists(path)):
        return []
    return [drop for ids in json.loads(dataset.store.read(path)).values() for drop in ids]


def drops_by_partition(dataset: Dataset, manifest: Manifest, stagings: Iterable[Staging]) -> dict[str, list[Drop]]:
    """A partition equals a fresh build from the release's drops, unless it is blocked and keeps its older rows."""
    released, found = released_drops(dataset, manifest), {}
    for staging in stagings:
        if staging.partition in manifest.blocked:
            drops = dataset.catalog.history.drops(joined_ids(dataset, staging)).values()
            found[staging.partition] = sorted(drops, key=lambda drop: (drop.lookup, drop.name))
        else:
            reached = (reached_drops(released.get(name, []), join.reach) for name, join in staging.lookups.items())
            found[staging.partition] = [drop for drops in reached for drop in drops]
    return found
