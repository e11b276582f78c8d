"""Arrays that lie in files, so that memory stays bounded and the workers of one machine make each only once."""

import fcntl
import json
import mmap
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardline.formats.digest import digest

T = TypeVar("T")
Chunks = Iterable[Mapping[str, NDArray[Any]]]
"""The next elements of some arrays, by name. One that first comes late has zeros until then."""

RESIDENT_ROWS = 2_500_000
"""A longer array leaves memory after each use."""


class FileArray:
    """A zero follows its last element, so that the end of a run can be read."""

    def __init__(self, path: Path, dtype: str) -> None:
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._values = np.frombuffer(self._map, dtype)
        self.dtype, self.size = self._values.dtype, len(self._values) - 1

    def use(self, function: Callable[[NDArray[Any]], T]) -> T:
        result = function(self._values)
        if self.size > RESIDENT_ROWS:
            self._map.madvise(mmap.MADV_DONTNEED)
        return result

    def __getitem__(self, where: slice | NDArray[np.int64]) -> NDArray[Any]:
        return self.use(lambda values: values[where].copy() if isinstance(where, slice) else values.take(where))


class ArrayFolder:
    """The last process to close it removes it."""

    def __init__(self, path: Path) -> None:
        self.path, self._users = path, path.with_suffix(".users").open("a")
        fcntl.flock(self._users, fcntl.LOCK_SH)
        path.mkdir(exist_ok=True)
        self._opened: dict[object, dict[str, FileArray]] = {}

    def close(self) -> None:
        self._opened.clear()
        with self._users, suppress(BlockingIOError):
            fcntl.flock(self._users, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(self.path, ignore_errors=True)

    def arrays(self, label: tuple[object, ...], make: Callable[[], Chunks]) -> dict[str, FileArray]:
        """Calls `make`, unless this or another process has done so for the label."""
        if label not in self._opened:
            stem = self.path / digest(label)
            with stem.open("a+") as listing:
                fcntl.flock(listing, fcntl.LOCK_EX)
                if not stem.stat().st_size:
                    json.dump(_written(stem, make()), listing)
                listing.seek(0)
                types = enumerate(json.load(listing).items())
            self._opened[label] = {name: FileArray(stem.with_suffix(f".{at}"), dtype) for at, (name, dtype) in types}
        return self._opened[label]


def _written(stem: Path, chunks: Chunks) -> dict[str, str]:
    """Returns the arrays' types, in the order of their files."""
    files, types, size = {}, dict[str, str](), 0
    with ExitStack() as stack:
        for chunk in chunks:
            for name, values in chunk.items():
                if name not in types:
                    files[name] = stack.enter_context(stem.with_suffix(f".{len(types)}").open("wb"))
                    files[name].seek(size * values.itemsize)
                    types[name] = values.dtype.str
                files[name].write(np.ascontiguousarray(values).data)
            size += max(map(len, chunk.values()), default=0)
        for name, file in files.items():
            file.write(bytes(np.dtype(types[name]).itemsize))
    return types
