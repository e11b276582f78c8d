"""A set of work items. Each leaves a receipt in the store, and only receipts say what is done."""

import base64
import pickle
import threading
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress
from typing import Any, Generic, Protocol, TypeVar

from pydantic import ConfigDict, ValidationError

from shardline.formats import paths
from shardline.runtime import heavy_imports, import_heavy
from shardline.store import Store
from shardline.store.base import DamagedFileError
from shardline.store.records import Record


@dataclass(frozen=True)
class Job:
    """What a worker needs besides an item. It is pickled, so it names its function."""

    store: Store
    function: str
    """`module:name` of a function from store and payload to receipt. It must be safe to run twice."""
    group: str
    setup: bytes | None = None
    """What all items share. If there is any, it is the function's third argument."""

    def work(self, item_id: str, payload: str) -> bytes:
        """Runs an item, and returns the receipt that it stored."""
        module, name = self.function.split(":")
        function = getattr(import_heavy(module), name)
        return self.sign(item_id, function(self.store, payload, *filter(None, [self.setup])))

    def sign(self, item_id: str, receipt: str) -> bytes:
        self.store.write(paths.receipt(self.group, item_id), content := receipt.encode())
        return content

    def done(self, item_ids: Collection[str]) -> set[str]:
        if len(item_ids) <= 16:  # a night's few items need no listing of all history
            return {item for item in item_ids if self.store.exists(paths.receipt(self.group, item))}
        names = self.store.names(paths.receipts(self.group))
        return {name.removesuffix(".json") for name in names}.intersection(item_ids)

    def receipts(self, item_ids: Collection[str]) -> Iterator[tuple[str, bytes]]:
        return zip(item_ids, self.store.read_all(paths.receipt(self.group, item) for item in item_ids), strict=True)

    def withdraw(self, item_id: str) -> None:
        self.store.delete([paths.receipt(self.group, item_id)])


# Work items as objects: each is pickled on its way to a worker, and its outcome comes back as a JSON receipt.

PERFORM = "shardline.workers.job:perform"


class Outcome(Record):
    model_config = ConfigDict(ser_json_inf_nan="constants")  # or else they would turn into null

    def files(self) -> list[str]:
        """The files that the task wrote. A later run may take the outcome over if there are some, and all exist."""
        return []


T = TypeVar("T", bound=Outcome)


class Tools(Protocol):
    """What a job's tasks share, such as engines that are slow to start. Each worker unpickles its own."""

    def close(self) -> None: ...


class Task(ABC, Generic[T]):
    """Two executions of one task must write the same bytes, or different files."""

    outcome: type[T]

    @property
    @abstractmethod
    def id(self) -> str:
        """A fingerprint of all that decides its outcome."""

    @property
    @abstractmethod
    def seconds(self) -> float:
        """Roughly how long it takes one core. That only decides whether other processes are worth starting."""

    @abstractmethod
    def run(self, store: Store, tools: Any, /) -> T: ...


_idle: list[tuple[bytes, Tools]] = []
"""This process's tools that no thread is using, each with the setup that it was made from."""
_idle_lock = threading.Lock()


def as_payload(task: Task[Any]) -> str:
    return base64.b64encode(zlib.compress(pickle.dumps(task), 1)).decode()


def as_setup(tools: Tools, run_id: str) -> bytes:
    """The run's id keeps a worker that outlives it from reusing tools whose scratch files gc has taken."""
    return zlib.compress(pickle.dumps((run_id, tools)), 1)


def perform(store: Store, payload: str, setup: bytes) -> str:
    with _idle_lock, heavy_imports():  # threads that import the same modules at once can deadlock
        task = pickle.loads(zlib.decompress(base64.b64decode(payload)))
        if _idle and _idle[-1][0] != setup:
            close_tools()
        tools = _idle.pop()[1] if _idle else pickle.loads(zlib.decompress(setup))[1]
    try:
        receipt = task.run(store, tools).model_dump_json()
    except BaseException:
        tools.close()
        raise
    with _idle_lock:
        _idle.append((setup, tools))
    return receipt


def close_tools() -> None:
    while _idle:
        _idle.pop()[1].close()


# Lets a run take over what an interrupted one had finished.
# Each run keeps its tasks' receipts in a group of its own, and deletes them when it succeeds. An outcome names new
# files, such as a staging's, so only one run may use it.

_PREFIX = "run-"
_REQUESTS_AT_ONCE = 16


def group_of(run_id: str) -> str:
    return _PREFIX + run_id


def take_over(
    store: Store, tasks: Mapping[str, Task[Any]], run_id: str, running: Callable[[], Collection[str]]
) -> set[str]:
    """Moves the usable receipts of ended runs to this run's group, and returns their tasks' ids."""
    runs = {name.removeprefix(_PREFIX) for name in store.names(paths.RECEIPTS) if name.startswith(_PREFIX)} - {run_id}
    left = {
        task_id: run
        for run in (runs - set(running()) if runs else ())
        for name in store.names(paths.receipts(group_of(run)))
        if (task_id := name.removesuffix(".json")) in tasks
    }

    def take(task_id: str) -> bool:
        path = paths.receipt(group_of(left[task_id]), task_id)
        if not store.create(claim := f"{path}.taken", b""):
            return False
        try:
            receipt = store.read(path)
            # A worker that outlived its run may have left a receipt for files that gc then took.
            files = tasks[task_id].outcome.model_validate_json(receipt).files()
            if not files or not all(map(store.exists, files)):
                return False
            store.write(paths.receipt(group_of(run_id), task_id), receipt)
            return True
        except (DamagedFileError, ValidationError):  # another run was quicker, or another version wrote it
            return False
        finally:
            store.delete([path, claim])

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return set(compress(left, pool.map(take, left)))


def delete_all(store: Store, files: Collection[str]) -> None:
    """Deletes in any order, which is quicker in a bucket."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        list(pool.map(store.delete, ([file] for file in files)))


def discard_receipts(store: Store, run_id: str) -> None:
    folder = paths.receipts(group_of(run_id))
    delete_all(store, [f"{folder}/{name}" for name in store.names(folder)])
