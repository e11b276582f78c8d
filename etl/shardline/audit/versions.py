"""The rows that a partition has had from release to release, and which of those releases was its last good one."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from shardline.catalog.releases import Holding, ReleaseSummary


@dataclass(frozen=True)
class PartitionVersion:
    """The releases from `first` to `last`, in all of which a partition has the same rows."""

    first: int
    last: int
    holding: Holding | None
    """None if those releases lack the partition."""
    undone: bool = False
    """Whether a rollback ended it."""

    @property
    def is_suspect(self) -> bool:
        return self.undone or bool(self.holding and self.holding.severe)

    @property
    def fingerprint(self) -> str | None:
        return (self.holding.fingerprint or self.holding.staging) if self.holding else None


def partition_versions(holdings: Iterable[Holding], releases: Mapping[int, ReleaseSummary]) -> list[PartitionVersion]:
    """Oldest first, from one partition's holdings."""
    versions: list[PartitionVersion] = []
    newest, partition = max(releases, default=0), None
    for holding in holdings:
        partition, start = holding.partition, versions[-1].last + 1 if versions else 1
        own = PartitionVersion(holding.first_version, holding.last_version or newest, holding)
        if own.first > start:
            versions.append(PartitionVersion(start, own.first - 1, None))
        if versions and versions[-1].fingerprint == own.fingerprint:
            own = replace(own, first=versions.pop().first)
        versions.append(own)
    if versions and versions[-1].last < newest:
        versions.append(PartitionVersion(versions[-1].last + 1, newest, None))

    def is_undone(version: PartitionVersion) -> bool:
        following = releases.get(version.last + 1)
        return bool(following and following.rollback and partition in following.rollback["partitions"])

    return [replace(version, undone=is_undone(version)) for version in versions]


def last_stored(version: PartitionVersion, stored: Collection[int]) -> int | None:
    return max((one for one in stored if version.first <= one <= version.last), default=None)


def last_good(versions: list[PartitionVersion], stored: Collection[int]) -> int | None:
    """The newest release in the store that has other rows than the present ones, and none that are suspect."""
    others = (one for one in reversed(versions) if one.fingerprint != versions[-1].fingerprint and not one.is_suspect)
    return next(filter(None, (last_stored(one, stored) for one in others)), None)


@dataclass(frozen=True)
class ReleaseMarks:
    changed: list[str]
    """The partitions to which it gave other rows than they had."""
    suspect: list[str]
    """Those that it holds with a severe anomaly, or with rows that were rolled back later."""


def release_marks(
    holdings: Iterable[Holding], releases: Mapping[int, ReleaseSummary], wanted: Collection[int]
) -> dict[int, ReleaseMarks]:
    by_partition: dict[str, list[Holding]] = {}
    for holding in holdings:
        by_partition.setdefault(holding.partition, []).append(holding)
    marks = {version: ReleaseMarks([], []) for version in wanted}
    for name, own in sorted(by_partition.items(), reverse=True):
        if len(own) == 1 and not own[0].severe and own[0].last_version is None:
            continue
        versions = [one for one in partition_versions(own, releases) if one.holding]
        for one in versions[1:]:
            if one.first in marks:
                marks[one.first].changed.append(name)
        for one in (one for one in versions if one.is_suspect):
            for version in (version for version in marks if one.first <= version <= one.last):
                marks[version].suspect.append(name)
    return marks
