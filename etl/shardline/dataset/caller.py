"""Who asked for a command."""

from dataclasses import dataclass, field

from shardline.dataset.location import Location
from shardline.telemetry.progress import Progress


@dataclass(frozen=True)
class Caller:
    """Where a command finds its datasets, whom it tells of its progress, and the DAG run that it is part of."""

    location: Location = field(default_factory=Location)
    progress: Progress = field(default_factory=Progress)
    dag_id: str | None = None
    dag_run_id: str | None = None
