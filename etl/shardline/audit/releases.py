"""Lists a dataset's releases."""

from collections.abc import Collection
from dataclasses import dataclass

from shardline.catalog.releases import ReleaseSummary
from shardline.dataset.dataset import Dataset
from shardline.dataset.location import Location
from shardline.dataset.references import tags_of
from shardline.dataset.trials import trial_mark, trials_of
from shardline.erasures.records import load_erasures
from shardline.results import Result


@dataclass(frozen=True)
class ListedRelease(ReleaseSummary):
    manifest: str
    tags: list[str]


@dataclass(frozen=True)
class ListedErasure:
    erased_at: str
    purged_at: str | None
    columns: list[str]
    rows: int
    lookups: dict[str, int]


@dataclass(frozen=True)
class ReleasesResult(Result):
    dataset: str
    releases: list[ListedRelease]
    trial_of: str | None
    trials: list[str]
    erasures: list[ListedErasure]
    """A trial has those of its original, and lists none."""
    holding_erased: list[int]


def listed_releases(dataset: Dataset, versions: Collection[int]) -> list[ListedRelease]:
    tags = tags_of(dataset)
    return [
        ListedRelease(
            **vars(release),
            manifest=dataset.manifest_url(release.version),
            tags=[tag for tag, version in tags.items() if version == release.version],
        )
        for release in dataset.catalog.releases.listing()
        if release.version in versions
    ]


def list_releases(dataset: Dataset, versions: Collection[int], location: Location) -> ReleasesResult:
    releases = listed_releases(dataset, versions)
    mark, erasures = trial_mark(dataset.store), load_erasures(dataset.store)
    return ReleasesResult(
        dataset=dataset.name,
        releases=releases,
        trial_of=mark.original if mark else None,
        trials=list(trials_of(dataset.name, location)),
        erasures=[
            ListedErasure(one.erased_at, one.purged_at, [c.name for c in one.columns], one.rows, one.lookup_rows)
            for one in ([] if mark else erasures.requests)
        ],
        holding_erased=[release.version for release in releases if release.version in erasures.pending.releases],
    )
