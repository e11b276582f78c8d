"""What the next release records of each lookup."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.formats.manifest import LookupEntry
from shardline.lookups.state import EVERYTHING, NOTHING, LookupState, reached_drops
from shardline.spec import Spec
from shardline.spec.lookup_table import lookup_table
from shardline.store.records import Drop, Staging


@dataclass(frozen=True)
class ReleasedLookup:
    drops: list[Drop]
    """Those from the first time that a partition reaches to the last."""
    table: str | None
    """The path of its embedded table. That is no part of the transform, so that a change of it converts nothing."""
    forgotten: frozenset[str]
    """The names of the drops that are forgotten."""

    def replaces(self, last: LookupEntry | None) -> bool:
        """Whether it calls for a release, even if no partition has changed."""
        if last is None:
            return self.table is not None
        return self.table != last.table or not self.forgotten.isdisjoint(last.drops)


def released_lookups(
    spec: Spec, states: Mapping[str, LookupState], stagings: Iterable[Staging]
) -> dict[str, ReleasedLookup]:
    reaches = dict.fromkeys(states, NOTHING)
    for name, join in (pair for staging in stagings for pair in staging.lookups.items()):
        reaches[name] = min(reaches[name][0], join.reach[0]), max(reaches[name][1], join.reach[1])
    released = {}
    for name, state in states.items():
        table_id = digest(lookup_table(spec, name).parsing(), state.fingerprint(EVERYTHING))
        released[name] = ReleasedLookup(
            drops=reached_drops(state.drops, reaches[name]),
            table=paths.embedded(table_id) if spec.lookups[name].embed else None,
            forgotten=frozenset(drop.name for drop in state.marks) - {drop.name for drop in state.drops},
        )
    return released
