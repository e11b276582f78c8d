"""What an orchestrator needs to know of releases: which it has yet to announce, and which a run of its made."""

from collections.abc import Iterable
from typing import Any

from shardline.manifest import manifest_path
from shardline.pipeline.dataset import Dataset, Location
from shardline.pipeline.look import open_named


def unannounced(dataset: Dataset) -> list[dict[str, Any]]:
    """Oldest first, and without those that gc has removed."""
    stored = set(dataset.versions())
    return [
        {"version": version, "manifest": dataset.store.url_of(manifest_path(version))}
        for version in dataset.catalog.releases.unannounced()
        if version in stored
    ]


def mark_announced(name: str, location: Location, versions: Iterable[int]) -> None:
    with open_named(name, location, "write") as dataset:
        for version in versions:
            dataset.catalog.releases.mark(version, announced=True)


def version_made_by(name: str, location: Location, dag_id: str, dag_run_id: str) -> int | None:
    """The newest, if the DAG run was cleared and made several."""
    with open_named(name, location) as dataset:
        made = {release["run"]: release["version"] for release in dataset.catalog.releases.listing()}
        runs = dataset.catalog.history.runs(made).values()
        return max((made[run.id] for run in runs if (run.dag_id, run.dag_run_id) == (dag_id, dag_run_id)), default=None)
