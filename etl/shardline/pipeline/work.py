"""One run on one dataset."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from json import dumps

from shardline.catalog import Catalog
from shardline.digest import digest
from shardline.errors import ShardlineError
from shardline.noise import quiet
from shardline.pipeline.dataset import Dataset, Location, open_dataset
from shardline.pipeline.events import lineage_events
from shardline.progress import Progress
from shardline.quality.suite import Suite, load_suite
from shardline.records import Run, timestamp
from shardline.sources import Source, open_source
from shardline.spec import Spec
from shardline.store import Store, paths


@dataclass(frozen=True)
class Caller:
    """Who asked for a run, and where its results go."""

    location: Location = field(default_factory=Location)
    progress: Progress = field(default_factory=Progress)
    dag_id: str | None = None
    dag_run_id: str | None = None


@dataclass
class Work:
    spec: Spec
    suite: Suite | None
    source: Source
    dataset: Dataset
    run: Run
    progress: Progress
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    notes: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    blocked: dict[str, str] = field(default_factory=dict)
    leaves_records: bool = False

    @property
    def store(self) -> Store:
        return self.dataset.store

    @property
    def catalog(self) -> Catalog:
        return self.dataset.catalog

    def save(self, path: str, record: str) -> None:
        """Stores a record that names this run, after the run and its spec. An idle run leaves the store alone."""
        self.keep_lineage()
        self.store.write(path, record.encode())

    def keep_lineage(self) -> None:
        if not self.leaves_records:
            self.store.create(paths.spec(self.run.spec), dumps(_document(self.spec, self.suite)).encode())
            self.store.write(paths.run(self.run.id), self.run.model_dump_json().encode())
            self.leaves_records = True


@contextmanager
def start_work(spec: Spec, command: str, caller: Caller, *, dry: bool = False) -> Iterator[Work]:
    spec.runner.check(caller.location.root_url)
    suite = load_suite(spec)
    document = _document(spec, suite)
    run = Run(command=command, spec=digest(document), dag_id=caller.dag_id, dag_run_id=caller.dag_run_id)
    with quiet(), open_dataset(spec.name, caller.location, "read" if dry else "write") as dataset:
        work = Work(spec, suite, open_source(spec), dataset, run, caller.progress)
        if dry:
            yield work
            return
        dataset.catalog.save_run(run, document)
        with lineage_events(work), _recorded(work):
            yield work


@contextmanager
def _recorded(work: Work) -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # Ctrl-C and Airflow's timeout too
        with suppress(ShardlineError, OSError):  # the fault may be that nothing can be written
            _finish(work, "failed", str(error) if isinstance(error, ShardlineError) else type(error).__name__)
        raise
    _finish(work, "blocked" if work.blocked or work.refused else "done", None)


def _finish(work: Work, status: str, error: str | None) -> None:
    work.run = work.run.model_copy(update={"status": status, "error": error, "ended_at": timestamp()})
    work.catalog.save_run(work.run)
    if work.leaves_records:
        work.store.write(paths.run(work.run.id), work.run.model_dump_json().encode())


def _document(spec: Spec, suite: Suite | None) -> dict[str, object]:
    return {
        "spec": spec.describe(),
        "suite": suite and {"name": suite.name, "expectations": suite.expectations},
    }
