"""Work items as objects: each is pickled on its way to a worker, and its outcome comes back as a JSON receipt."""

import base64
import pickle
import threading
import zlib
from abc import ABC, abstractmethod
from typing import Any, Generic, Protocol, TypeVar

from pydantic import ConfigDict

from shardline.runtime import heavy_imports
from shardline.store import Store
from shardline.store.records import Record

PERFORM = "shardline.workers.tasks:perform"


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
