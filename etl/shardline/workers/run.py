"""The workers of one run. Nothing is started, and Beam is not imported, until there is work that needs it."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import takewhile
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from shardline.runtime import heavy_imports, import_heavy
from shardline.spec.runner import Runner
from shardline.store import Store
from shardline.telemetry.progress import Advance, Progress
from shardline.workers.job import (
    PERFORM,
    Job,
    T,
    Task,
    Tools,
    as_payload,
    as_setup,
    discard_receipts,
    group_of,
    take_over,
)
from shardline.workers.processes import Chore, ProcessPool, worker_count

if TYPE_CHECKING:
    from shardline.workers.cluster import Cluster

# The least work, in seconds of one core, for which it pays to start processes here, or machines on Dataflow.
LOCAL_SECONDS = 2.5
_DATAFLOW_SECONDS = 120


class Workers:
    def __init__(
        self, store: Store, runner: Runner, progress: Progress, run_id: str, running: Callable[[], Collection[str]]
    ) -> None:
        """`running` gives the ids of the runs that may still be at work."""
        self._store, self._runner, self._progress = store, runner, progress
        self._run_id, self._running = run_id, running
        self._pool: ProcessPool | None = None
        self._cluster: Cluster | None = None
        self._has_receipts = False
        self._chores: deque[Chore] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.end_processes(at_once=error is not None)
        if self._cluster:
            self._cluster.close(error)
        if self._has_receipts and error is None:
            discard_receipts(self._store, self._run_id)

    @property
    def remote(self) -> bool:
        """Whether workers may be on other machines, and so may not see this one's files."""
        return not self._runner.in_process

    @cached_property
    def width(self) -> int | None:
        """How many tasks can run at once, if that is known."""
        return None if self.remote else self._runner.threads or worker_count()

    def shares(self, seconds: float) -> bool:
        """Whether work of this length would be shared among several workers."""
        return self.width != 1 and seconds >= self._least_seconds

    def expect(self, seconds: float, module: str) -> None:
        """Starts the local processes, if work of this length is worth them. They import `module` while they wait."""
        if self.width and self.shares(seconds) and self._pool is None:
            self._pool = ProcessPool(self.width, module)

    def import_while_waiting(self, modules: Iterable[str]) -> None:
        """Has the driver import what it will need later, if it comes to wait for local processes."""
        self._chores += (partial(import_heavy, module) for module in modules)

    def end_processes(self, *, at_once: bool = False) -> None:
        """Frees their memory. Later work starts new ones."""
        pool, self._pool = self._pool, None
        if pool:
            pool.close(at_once=at_once)

    def run(self, job: Job, payloads: Mapping[str, str], advance: Advance, patience: int = 1) -> None:
        """Runs, on Beam, the items that have no receipt yet, and returns once all have one. `payloads` is by id.

        `patience` multiplies the watchdog, for an item that does the work of many.
        """
        done = job.done(payloads)
        advance(len(done))
        if missing := {item: payload for item, payload in payloads.items() if item not in done}:
            for finished in self._beam().finished(job, missing, patience):
                advance(len(finished))

    def perform(self, tasks: Sequence[Task[T]], tools: Tools) -> Iterator[T]:
        """Gives the tasks' outcomes in their order, each as soon as it is there. Little work is done right here."""
        seconds = sum(task.seconds for task in tasks)
        if not tasks or seconds < self._least_seconds:
            yield from (task.run(self._store, tools) for task in tasks)
            return
        self._has_receipts = True
        by_id = {task.id: task for task in tasks}
        assert len(by_id) == len(tasks)
        job = Job(self._store, PERFORM, group_of(self._run_id), as_setup(tools, self._run_id))
        taken = take_over(self._store, by_id, self._run_id, self._running)
        fresh = self._receipts(job, {key: task for key, task in by_id.items() if key not in taken}, tools, seconds)
        kept = (receipt for _, receipt in job.receipts([key for key in by_id if key in taken]))
        for key, task in by_id.items():
            yield task.outcome.model_validate_json(next(kept if key in taken else fresh))
        next(fresh, None)  # lets a runner end its job

    @property
    def _least_seconds(self) -> float:
        if self.remote:
            return _DATAFLOW_SECONDS if self._runner.kind == "dataflow" else 0
        return LOCAL_SECONDS / 10 if self._pool else LOCAL_SECONDS

    def _receipts(self, job: Job, tasks: Mapping[str, Task[Any]], tools: Tools, seconds: float) -> Iterator[bytes]:
        """In the tasks' order. Only a few are in memory at a time, however far the workers are ahead."""
        if not tasks:
            return
        self.expect(seconds, type(next(iter(tasks.values()))).__module__)
        if self.remote:
            waiting, done = list(tasks), set[str]()
            for finished in self._beam().finished(job, {key: as_payload(task) for key, task in tasks.items()}):
                done |= finished
                ready = list(takewhile(done.__contains__, waiting))
                del waiting[: len(ready)]
                yield from (receipt for _, receipt in job.receipts(ready))
        elif self._pool and len(tasks) > 1:
            payloads = ((key, as_payload(task)) for key, task in tasks.items())
            yield from self._pool.receipts(job, payloads, self._chores)
        else:
            yield from (job.sign(key, task.run(self._store, tools).model_dump_json()) for key, task in tasks.items())

    def _beam(self) -> "Cluster":
        if self._cluster is None:
            with heavy_imports():
                from shardline.workers.cluster import Cluster
            self._cluster = Cluster(self._runner, self._progress)
        return self._cluster
