"""Lists a dataset's releases."""

from collections.abc import Collection
from dataclasses import dataclass

from shardline.catalog.releases import ReleaseSummary
from shardline.dataset.dataset import Dataset
from shardline.dataset.references import tags_of
from shardline.results import Result


@dataclass(frozen=True)
class ListedRelease(ReleaseSummary):
    manifest: str
    tags: list[str]


@dataclass(frozen=True)
class ReleasesResult(Result):
    dataset: str
    releases: list[ListedRelease]


def list_releases(dataset: Dataset, versions: Collection[int]) -> ReleasesResult:
    tags = tags_of(dataset)
    releases = [
        ListedRelease(
            **vars(release),
            manifest=dataset.manifest_url(release.version),
            tags=[tag for tag, version in tags.items() if version == release.version],
        )
        for release in dataset.catalog.releases.listing()
        if release.version in versions
    ]
    return ReleasesResult(dataset.name, releases)


def version_made_by(dataset: Dataset, dag_id: str, dag_run_id: str) -> int | None:
    """The release that a DAG run made. If the run was cleared and made several, it is the newest of them."""
    made = {release.run: release.version for release in dataset.catalog.releases.listing()}
    runs = dataset.catalog.history.runs(made).values()
    return max((made[run.id] for run in runs if (run.dag_id, run.dag_run_id) == (dag_id, dag_run_id)), default=None)
