"""Opens a dataset for one run of a command, and records the run."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal, TypeVar

from shardline.catalog import Catalog
from shardline.columns.lookup_tables import lookup_table
from shardline.dataset.dataset import Access, Caller, Dataset, open_dataset
from shardline.dataset.earlier_rows import EarlierRows
from shardline.dataset.trials import Trial, load_trial
from shardline.erasures.records import Erasures, check_declared, load_erasures
from shardline.errors import DataError, ShardlineError, UsageError, message_of
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.results import RunResult
from shardline.runtime import few_full_collections
from shardline.sources.base import Source
from shardline.sources.kinds import open_source
from shardline.spec import Spec
from shardline.spec.runner import Runner
from shardline.spec.settings import TableSpec
from shardline.spec.suite import Suite, load_suite
from shardline.store import Store
from shardline.store.records import INGESTING, PUBLISHING, Record, Run, SpecDocument, Staging, timestamp
from shardline.telemetry.openlineage import is_configured
from shardline.telemetry.progress import Progress, quiet_libraries
from shardline.wording import Message
from shardline.workers.run import Workers

# Gathers what a run's OpenLineage events say of its dataset, and sends them.


class LineageEvents:
    """The events of one run. A lineage server that is down never fails the run."""

    def __init__(self, spec: Spec, dataset: Dataset) -> None:
        self._spec = spec
        self._dataset = dataset
        self._enabled = is_configured()

    def send(self, state: Literal["START", "COMPLETE", "FAIL"], run: Run) -> list[str]:
        """Returns a note for the run's summary if the event could not be sent."""
        if not self._enabled:
            return []
        try:
            from shardline.sources.kinds import source_name
            from shardline.telemetry.lineage_event import emit

            release, stagings = self._outcome(run) if state == "COMPLETE" else (None, [])
            tables = [self._spec, *(lookup_table(self._spec, name) for name in self._spec.lookups)]
            sources = [(table, source_name(self._spec if getattr(table, "own", None) else table)) for table in tables]
            emit(state, run, sources, stagings, self._dataset.store.url, release)
        except Exception as error:  # its text may hold the server's address, with a key
            self._enabled = False  # or else the run would sit through the transport's retries again
            return [f"No OpenLineage event was sent ({type(error).__name__}). Check the transport's settings."]
        return []

    def _outcome(self, run: Run) -> tuple[Manifest | None, list[Staging]]:
        """The release that the run made with its partitions, or else the partitions that the run staged."""
        newest = self._dataset.newest()
        if newest and newest.run == run.id:
            return newest, self._dataset.stagings(newest)
        attempts = (state.attempt for state in self._dataset.catalog.partitions().values())
        return None, [attempt for attempt in attempts if attempt.run == run.id]


R = TypeVar("R", bound=RunResult)


class RunWriter:
    """Writes records that name a run. The run and its spec are stored first, so an idle run leaves the store alone."""

    def __init__(self, store: Store, run: Run, document: SpecDocument) -> None:
        self._store = store
        self._run = run
        self.document = document
        self._stored = False

    def write(self, path: str, record: Record) -> None:
        self.store_run()
        self._store.write(path, record.model_dump_json().encode())

    def store_run(self) -> None:
        if not self._stored:
            self._store.create(paths.spec(self._run.spec), json.dumps(self.document.model_dump()).encode())
            self._store.write(paths.run(self._run.id), self._run.model_dump_json().encode())
            self._stored = True

    def store_ending(self, ended: Run) -> None:
        if self._stored:
            self._store.write(paths.run(ended.id), ended.model_dump_json().encode())


@dataclass(frozen=True)
class RunContext:
    """What every step of a run is given. Steps report through their results, and never through this."""

    spec: Spec
    suite: Suite | None
    source: Source
    """That of the dataset's own table or, in a context from `of_lookup`, the lookup's."""
    dataset: Dataset
    run: Run
    now: datetime
    progress: Progress
    writer: RunWriter
    lookups: Mapping[str, Source]
    """Of those that do not take the dataset's own rows."""
    workers: Workers
    erasures: Erasures
    trial: Trial | None = None

    @property
    def only(self) -> frozenset[str] | None:
        """The partitions to which a trial with dates keeps."""
        return self.trial.partitions if self.trial else None

    @property
    def table_spec(self) -> TableSpec:
        return self.source.spec

    @property
    def lookup(self) -> str | None:
        return self.table_spec.lookup or None

    @property
    def origin(self) -> str:
        """Keeps the drops of each table apart in the ledger."""
        return f"lookup:{self.lookup}:{self.source.origin}" if self.lookup else self.source.origin

    @property
    def all_sources(self) -> list[Source]:
        """Those of the dataset's own table and of its lookups, whichever table this context is for."""
        return [open_source(self.spec) if self.lookup else self.source, *self.lookups.values()]

    def of_lookup(self, name: str) -> "RunContext":
        """The same run, with a lookup's table in place of the dataset's own."""
        return replace(self, source=self.lookups[name])

    def of_history(self, name: str) -> "RunContext":
        """The same, with a lookup's earlier rows."""
        return replace(self, source=EarlierRows(self.lookups[name]))

    def under(self, spec: Spec) -> "RunContext":
        """The same run with another spec of the dataset, and no suite."""
        return replace(self, spec=spec, suite=None, source=open_source(spec), lookups=_lookups(spec))

    def with_erasures(self, erasures: Erasures) -> "RunContext":
        """Stores them, and returns the run as it goes on under them."""
        if erasures != self.erasures:
            self.store.write(paths.ERASURES, erasures.model_dump_json().encode())
        if (registration := self.catalog.registration()) and (registration.erasures or 0) != len(erasures.requests):
            self.catalog.count_erasures(len(erasures.requests))
        return replace(self, erasures=erasures)

    @property
    def tables(self) -> list["RunContext"]:
        """This context, and that of each lookup."""
        return [self, *map(self.of_lookup, self.lookups)]

    @property
    def histories(self) -> list["RunContext"]:
        return list(map(self.of_history, self.lookups))

    @property
    def store(self) -> Store:
        return self.dataset.store

    @property
    def catalog(self) -> Catalog:
        return self.dataset.catalog


@contextmanager
def open_run(
    spec: Spec, command: str, caller: Caller, access: Access, *, trial: Trial | None = None, suite: Suite | None = None
) -> Iterator[RunContext]:
    """Opens the spec's dataset for a run that is not recorded. A `suite` stands in for the spec's file."""
    spec.runner.check(caller.location.root_url)
    if any(lookup.after for lookup in spec.lookups.values()):
        from shardline.columns.expression_syntax import check_foresight  # DuckDB, which other specs do without

        check_foresight(spec)
    suite = suite or load_suite(spec)
    document = _document(spec, suite)
    run = Run(command=command, spec=document.id, dag_id=caller.dag_id, dag_run_id=caller.dag_run_id)
    with quiet_libraries(), few_full_collections(), open_dataset(spec.name, caller.location, access) as dataset:
        if trial is None and (record := load_trial(dataset.store)):
            raise UsageError(
                f"{spec.file}: name: {spec.name} is a trial of {record.original}. Name the spec {record.original}, or "
                f"free the name with `shardline discard {spec.name}`."
            )
        erasures = erasures_of(dataset, finished=command != "erase")
        if command != "erase":
            check_declared(spec, erasures)
        writer, progress = RunWriter(dataset.store, run, document), caller.progress
        source, lookups = open_source(spec), _lookups(spec)
        with open_workers(dataset, spec.runner, progress, run) as workers:
            now = datetime.now(UTC)
            yield RunContext(
                spec, suite, source, dataset, run, now, progress, writer, lookups, workers, erasures, trial
            )


def erasures_of(dataset: Dataset, *, finished: bool) -> Erasures:
    """Raises DataError where a run might bring erased rows back. Only `erase` can go on from an unfinished one."""
    known = registration.erasures or 0 if (registration := dataset.catalog.registration()) else 0
    erasures = load_erasures(dataset.store)
    if len(erasures.requests) < known:
        raise DataError(
            f"{dataset.store.url_of(paths.ERASURES)} is missing or outdated, so erased rows would come back. Restore "
            f"it from a backup. Without one, run `shardline recover {dataset.name}`, and erase the values again."
        )
    if finished and erasures.unfinished:
        raise DataError(f"An erasure in {dataset.name} was interrupted. Run that `shardline erase` again.")
    return erasures


def open_workers(dataset: Dataset, runner: Runner, progress: Progress, run: Run) -> Workers:
    history = dataset.catalog.history
    return Workers(dataset.store, runner, progress, run.id, lambda: [other.id for other in history.running()])


def record_run(spec: Spec, command: str, caller: Caller, step: Callable[[RunContext], R]) -> R:
    with open_run(spec, command, caller, "write") as context:
        return recorded(context, step)


def recorded(context: RunContext, step: Callable[[RunContext], R]) -> R:
    """Runs a step that writes. Its start and outcome go to the catalog, and to OpenLineage where that is set up."""
    before = context.catalog.history.last_run(INGESTING if context.run.command in INGESTING else PUBLISHING)
    context.catalog.save_run(context.run, context.writer.document)
    events = LineageEvents(context.spec, context.dataset)
    start_notes = events.send("START", context.run)
    try:
        result = step(context)
    except BaseException as error:  # Ctrl-C and Airflow's timeout too
        failed = _ended(
            context.run, "failed", message_of(error) if isinstance(error, ShardlineError) else type(error).__name__
        )
        with suppress(ShardlineError, OSError):  # the fault may be that nothing can be written
            _save_ending(context, failed, before)
        events.send("FAIL", failed)
        raise
    ended = _ended(context.run, "blocked" if result.problems else "done")
    if ended.dag_id:  # for the run's tab
        blocked = context.catalog.history.blocked_by([ended])
        ended = ended.model_copy(update={"blocked": tuple(blocked) or None, "outcome": result.findings.in_vain})
    try:
        _save_ending(context, ended, before)
    except BaseException:
        events.send("FAIL", ended)
        raise
    notes = [*start_notes, *result.findings.notes, *events.send("COMPLETE", ended)]
    return replace(result, findings=replace(result.findings, notes=notes))


def _lookups(spec: Spec) -> dict[str, Source]:
    tables = {name: lookup_table(spec, name) for name in spec.lookups}
    return {name: open_source(table) for name, table in tables.items() if not table.own}


def _ended(run: Run, status: str, error: str | None = None) -> Run:
    cause = {"error": str(error), "error_parts": Message(error)} if error else {}
    return run.model_copy(update={"status": status, "ended_at": timestamp()} | cause)


def _save_ending(context: RunContext, ended: Run, before: Run | None) -> None:
    """A run that only repeats the one `before` it, and that no DAG run will ask for, leaves the store alone."""
    context.catalog.save_run(ended)
    if ended.dag_id or (before and (before.spec, before.error) != (ended.spec, ended.error)):
        context.writer.store_run()
    context.writer.store_ending(ended)


def _document(spec: Spec, suite: Suite | None) -> SpecDocument:
    return SpecDocument(spec=spec.describe(), suite=suite.describe() if suite else None)
