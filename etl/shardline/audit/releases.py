"""A dataset's releases: their list, the records behind each, and the DAG runs that made them."""

import copy
from collections.abc import Collection
from dataclasses import dataclass

from shardline.catalog.releases import ReleaseSummary
from shardline.dataset.dataset import Dataset, Location
from shardline.dataset.lookups import drops_by_partition, released_drops
from shardline.dataset.releases import tags_of
from shardline.dataset.trials import load_trial, trials_of
from shardline.erasures.records import load_erasures
from shardline.formats.manifest import Manifest
from shardline.results import Result
from shardline.spec import Column
from shardline.store.records import INGESTING, Drop
from shardline.store.transforms import load_tokens

# A release, with the records that comparing and reporting read of it.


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

    def drops_of(self, partitions: list[str]) -> dict[str, list[Drop]]:
        """The drops of each of these partitions, with those of their lookups."""
        stagings = [self.stagings[name] for name in partitions]
        drops = self.dataset.catalog.history.drops(drop for staging in stagings for drop in staging.drops.values())
        joined = drops_by_partition(self.dataset, self.manifest, stagings)
        return {
            one.partition: [*map(drops.__getitem__, one.drops.values()), *joined[one.partition]] for one in stagings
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


# Lists a dataset's releases.


@dataclass(frozen=True, kw_only=True)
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
    mark, erasures = load_trial(dataset.store), load_erasures(dataset.store)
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


# What came of one run of a dataset's DAGs.

_COMMITTING = ("run", "publish", "commit")


@dataclass(frozen=True)
class DagRunOutcome:
    version: int | None = None
    """The release that it made or, for an ingest, that the next publish made."""
    followed: bool = False
    """Whether an ingest has been followed by a publish."""
    blocked: tuple[str, ...] = ()
    """The partitions that it blocked, whether or not they still are."""
    ended: bool = False
    """Whether its last step is on record. `recover` knows only the runs that gc has left."""
    error: str | None = None
    """That of its latest task, if it failed."""
    in_vain: str | None = None
    """Why the refit that it was asked for made no release."""


def outcome_of(dataset: Dataset, dag_id: str, dag_run_id: str) -> DagRunOutcome:
    """Of a run that was cleared, it is the outcome of the last try that had one."""
    history = dataset.catalog.history
    runs = history.runs_of(dag_id, dag_run_id)
    made = {release.run: release.version for release in dataset.catalog.releases.listing()}
    ingests = [run for run in runs if run.command in INGESTING]
    error = runs[-1].error_parts or runs[-1].error if runs and runs[-1].status == "failed" else None
    ends = [
        r.ended_at for r in runs if r.command in ("validate", "commit", "rollback") and r.status in ("done", "blocked")
    ]
    if not ingests:
        version = max((made[run.id] for run in runs if run.id in made), default=None)
        return DagRunOutcome(version, ended=bool(ends), error=error, in_vain=runs[-1].outcome if runs else None)
    publishes = [found for end in ends if end and (found := history.first_run_after(end, _COMMITTING))]
    version = max((made[run.id] for run in publishes if run.id in made), default=None)
    blocked = tuple(history.blocked_by(ingests))
    return DagRunOutcome(version, bool(publishes), blocked, bool(ends), error)
