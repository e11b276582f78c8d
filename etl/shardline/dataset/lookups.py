"""What the ledger has of each lookup now, and which of its drops a released partition took its values from."""

import json
from collections.abc import Iterable, Mapping

from shardline.dataset.dataset import Dataset
from shardline.dataset.ledger import entries_of, without_overwritten
from shardline.dataset.revocations import Revocations
from shardline.dataset.runs import RunContext
from shardline.errors import UsageError
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.lookups.state import LookupState, reached_drops
from shardline.spec import Spec
from shardline.store.records import Drop, Staging

MAX_EMBEDDED_ROWS = 1_000_000
MAX_EMBEDDED_BYTES = 100_000_000


def lookup_states(context: RunContext, ledger: list[Drop], revocations: Revocations) -> dict[str, LookupState]:
    """`ledger` is `Catalog.ledger`."""
    states = {}
    for name, source in context.lookups.items():
        drops, _ = without_overwritten(source.spec, entries_of(context.of_lookup(name), ledger).values())
        unreadable = {drop.id: drop for drop in drops if drop.settings != source.settings(drop.name)}
        states[name] = LookupState(
            drops=[drop for drop in drops if drop.id not in unreadable],
            unreadable=list(unreadable.values()),
            tombstones=revocations.of_lookup(name),
        )
    return states


def check_embeddable(spec: Spec, lookups: Mapping[str, LookupState]) -> None:
    for name, state in lookups.items():
        if spec.lookups[name].embed and (state.rows > MAX_EMBEDDED_ROWS or state.bytes > MAX_EMBEDDED_BYTES):
            raise UsageError(
                f"{spec.file}: lookups.{name}.embed: the table is too large to embed. It has {state.rows:,} rows and "
                f"{state.bytes / 1e6:,.0f} MB of values, and the limits are {MAX_EMBEDDED_ROWS:,} rows and "
                f"{MAX_EMBEDDED_BYTES / 1e6:.0f} MB. Remove `embed`, and give its columns at serving."
            )


# Which drops of its lookups a released partition took its values from.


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
