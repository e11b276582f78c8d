"""What came of one run of a dataset's DAGs."""

from dataclasses import dataclass

from shardline.dataset.dataset import Dataset
from shardline.store.records import INGESTING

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


def outcome_of(dataset: Dataset, dag_id: str, dag_run_id: str) -> DagRunOutcome:
    """Of a run that was cleared, it is the outcome of the last try that had one."""
    history = dataset.catalog.history
    runs = history.runs_of(dag_id, dag_run_id)
    made = {release.run: release.version for release in dataset.catalog.releases.listing()}
    ingests = [run for run in runs if run.command in INGESTING]
    error = runs[-1].error_parts or runs[-1].error if runs and runs[-1].status == "failed" else None
    ends = [r.ended_at for r in runs if r.command in ("validate", "commit") and r.status in ("done", "blocked")]
    if not ingests:
        version = max((made[run.id] for run in runs if run.id in made), default=None)
        return DagRunOutcome(version, ended=bool(ends), error=error)
    publishes = [found for end in ends if end and (found := history.first_run_after(end, _COMMITTING))]
    version = max((made[run.id] for run in publishes if run.id in made), default=None)
    blocked = tuple(history.blocked_by([run.id for run in ingests]))
    return DagRunOutcome(version, bool(publishes), blocked, bool(ends), error)
