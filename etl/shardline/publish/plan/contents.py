"""Chooses the staged partitions that the next release holds."""

from dataclasses import dataclass

from shardline.dataset.status import DatasetStatus
from shardline.formats.manifest import Manifest, Partition, Rows
from shardline.publish.plan.lookups import ReleasedLookup, released_lookups
from shardline.spec import Spec
from shardline.store.records import Drop, Part, Staging


@dataclass(frozen=True)
class ReleaseContents:
    stagings: list[Staging]
    timeless: list[Drop]
    """The drops that hold rows without a usable time."""
    blocked: dict[str, str]
    """Each blocked partition's reason."""
    blocked_stagings: dict[str, str]
    """The id of each blocked partition's newest staging."""
    stale: list[str]
    """The partitions that were staged under other settings, and not tried since. They hold back any release."""
    behind: list[str]
    """The partitions that a change of a lookup may reach, and that no ingest has seen to yet. So do these."""
    lookups: dict[str, ReleasedLookup]

    @property
    def parts(self) -> list[Part]:
        return [part for staging in self.stagings for part in staging.parts]

    @property
    def publishable(self) -> bool:
        """A release without rows is never made: it could only break the jobs that read the newest."""
        embeddable = all(lookup.drops for lookup in self.lookups.values() if lookup.table)
        return not self.stale and not self.behind and embeddable and any(staging.parts for staging in self.stagings)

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
    """Takes the last good rows of each partition within the spec's `window`."""
    stagings, stale = [], []
    blocked, blocked_stagings = {}, {}
    for partition in status.partitions:
        if not partition.in_window:
            continue
        if partition.good and partition.good.rows.read and not partition.stale:
            stagings.append(partition.good)
        if partition.state and partition.blocked:
            left_out = " Its earlier rows are stale, so it is left out." if partition.stale else ""
            blocked[partition.name] = partition.blocked + left_out
            blocked_stagings[partition.name] = partition.state.attempt.id
        if not partition.attempted and partition.stale:
            stale.append(partition.name)
    timeless = [drop for drop in status.drops if drop.unassigned]
    behind = [partition.name for partition in status.partitions if partition.in_window and partition.changed_lookups]
    lookups = released_lookups(spec, status.lookups, stagings)
    return ReleaseContents(stagings, timeless, blocked, blocked_stagings, stale, behind, lookups)
