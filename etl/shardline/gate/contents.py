"""Chooses the staged partitions that the next release holds, and what it records of each lookup."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from shardline.dataset.status import DatasetStatus
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.formats.manifest import LookupEntry, Manifest, Partition, Rows
from shardline.lookups.state import EVERYTHING, NOTHING, LookupState, reached_drops
from shardline.spec import Spec
from shardline.spec.settings import lookup_table
from shardline.store.records import Drop, Part, Staging
from shardline.wording import Message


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
            forgotten=frozenset(drop.name for drop in state.tombstones) - {drop.name for drop in state.drops},
        )
    return released


@dataclass(frozen=True)
class ReleaseContents:
    stagings: list[Staging]
    timeless: list[Drop]
    """The drops that hold rows without a usable time."""
    blocked: dict[str, str]
    """Each blocked partition's reason."""
    blocked_stagings: dict[str, str]
    """The id of each blocked partition's newest staging."""
    due: list[str]
    """The partitions whose last good rows may no longer be published, and that no ingest has seen to yet."""
    lookups_due: list[str]
    """The partitions that a change of a lookup may reach. Any one of either kind prevents publishing."""
    lookups: dict[str, ReleasedLookup]

    @property
    def parts(self) -> list[Part]:
        return [part for staging in self.stagings for part in staging.parts]

    @property
    def publishable(self) -> bool:
        """A release without rows is never made: it could only break the jobs that read the newest."""
        embeddable = all(lookup.drops for lookup in self.lookups.values() if lookup.table)
        return not self.due and not self.lookups_due and embeddable and any(staging.parts for staging in self.stagings)

    @property
    def rows(self) -> Rows:
        return Rows.total(staging.rows for staging in self.stagings)

    @property
    def unassigned(self) -> int:
        return sum(drop.unassigned for drop in self.timeless)

    @property
    def partitions(self) -> dict[str, Partition]:
        return {
            staging.partition: Partition(staging.fingerprint, staging.rows, staging.id) for staging in self.stagings
        }

    def same_partitions(self, release: Manifest) -> bool:
        """Whether a release has the same rows and row counts, whichever run staged them."""
        held = {name: (partition.fingerprint, partition.rows) for name, partition in release.partitions.items()}
        return held == {staging.partition: (staging.fingerprint, staging.rows) for staging in self.stagings}


def choose_contents(spec: Spec, status: DatasetStatus) -> ReleaseContents:
    """Takes the publishable rows of each partition within the spec's `window`."""
    within = [partition for partition in status.partitions if partition.in_window]
    stagings = [one.publishable for one in within if one.publishable and one.publishable.rows.read]
    lacking = {one.name for one in within if one.good and not one.publishable}
    blocked = {one.name: one.state.attempt for one in within if one.state and one.blocked}
    left_out = " Its earlier rows are stale, so it is left out."
    return ReleaseContents(
        stagings=stagings,
        timeless=[drop for drop in status.drops if drop.unassigned],
        blocked={name: Message(one.reason or "", left_out * (name in lacking)) for name, one in blocked.items()},
        blocked_stagings={name: attempt.id for name, attempt in blocked.items()},
        due=[one.name for one in within if one.due and one.name in lacking],
        lookups_due=[one.name for one in within if one.changed_lookups],
        lookups=released_lookups(spec, status.lookups, stagings),
    )
