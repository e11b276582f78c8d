"""A lookup's rows in the order of key and time, and what any run of them adds up to.

A window is a run, and two ends of a running sum give its total, so its length costs nothing. The arrays lie in files.
"""

import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import mask_of
from shardline.lookups.exact import Exact, Ints

T = TypeVar("T")

RESIDENT_ROWS = 2_500_000
"""A longer array leaves memory after each use."""
CHUNK_ROWS = 2**18


class Runs(NamedTuple):
    """For each of our rows, the first of its events and the one after its last."""

    start: Ints
    stop: Ints


class _FileArray:
    """It is written once, and then mapped. One more element follows its last, so that a run's end can be read."""

    def __init__(self, folder: Path, dtype: Any, zeros: int = 0) -> None:
        self._file, self._dtype, self.size = tempfile.TemporaryFile(dir=folder), np.dtype(dtype), zeros  # noqa: SIM115
        self._file.seek(zeros * self._dtype.itemsize)

    def append(self, values: NDArray[Any]) -> None:
        self._file.write(np.ascontiguousarray(values, self._dtype).data)
        self.size += len(values)

    def use(self, function: Callable[[NDArray[Any]], T]) -> T:
        result = function(np.frombuffer(self._map, self._dtype))
        if self.size > RESIDENT_ROWS:
            self._map.madvise(mmap.MADV_DONTNEED)
        return result

    def __getitem__(self, where: slice | Ints) -> NDArray[Any]:
        return self.use(lambda values: values[where].copy() if isinstance(where, slice) else values.take(where))

    @cached_property
    def _map(self) -> mmap.mmap:
        with self._file as file:
            file.write(bytes(self._dtype.itemsize))
            file.flush()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class Events:
    def __init__(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema, folder: Path) -> None:
        """The batches have numbers, and are sorted by their columns `key` and `tick`, which is the time."""
        self._folder, self._with_nulls = folder, set[str]()
        self._values = {field.name: _FileArray(folder, field.type.to_pandas_dtype()) for field in schema}
        self._valid = {name: _FileArray(folder, bool) for name in schema.names if name not in ("key", "tick")}
        for batch in batches:
            for name, column in zip(schema.names, batch.columns, strict=True):
                self._values[name].append((column.fill_null(0) if column.null_count else column).to_numpy())
                self._with_nulls.update([name] if column.null_count else [])
                if name in self._valid:
                    self._valid[name].append(mask_of(column.is_valid()))
        self._size = self._values["key"].size
        self._sums: dict[tuple[object, ...], dict[int, _FileArray]] = {}
        self._trees: dict[tuple[str, np.ufunc], list[_FileArray]] = {}

    def of_keys(self, keys: NDArray[np.uint64]) -> Runs:
        return self._values["key"].use(
            lambda own: Runs(own[:-1].searchsorted(keys), own[:-1].searchsorted(keys, side="right"))
        )

    def first_from(self, runs: Runs, ticks: Ints) -> Ints:
        """In each run, the first event at or after a time, or else the run's end."""

        def search(own: Ints) -> Ints:
            found = runs.start
            for bit in reversed(range(int((runs.stop - runs.start).max(initial=0)).bit_length())):
                probe = np.minimum(found + 2**bit, runs.stop)
                found = np.where(own.take(probe - 1) < ticks, probe, found)
            return found

        return self._values["tick"].use(search)

    def count(self, name: str | None, runs: Runs) -> Ints:
        """How many values are not null."""
        if name not in self._with_nulls:
            return runs.stop - runs.start
        counts = self._counts(name)
        return counts[runs.stop] - counts[runs.start]

    def total(self, name: str, runs: Runs, *, of_squares: bool = False) -> Exact:
        def terms(chunk: slice) -> Exact:
            values = Exact.of(self._values[name][chunk])
            return values.squared() if of_squares else values

        sums = self._running((name, of_squares), terms)
        return Exact(len(runs.start), {place: one[runs.stop] - one[runs.start] for place, one in sums.items()})

    def extreme(self, name: str, runs: Runs, choose: np.ufunc) -> NDArray[Any]:
        """The least or greatest value of each run that has any. Each level of a tree holds the pairs of the last."""
        levels = self._trees.setdefault((name, choose), [])
        losing = _losing(self._values[name][:0].dtype, choose)
        found = np.full(len(runs.start), losing)
        rows = np.flatnonzero(runs.start < runs.stop)
        start, stop, level = runs.start[rows], runs.stop[rows], 0
        while len(rows):
            if level == len(levels):
                levels.append(self._level(name, levels[-1] if levels else None, choose, losing))
            found[rows] = choose(found[rows], choose(levels[level][start], levels[level][stop - 1]))
            # Those two cover the ends of a run that begins or ends within a pair, and lie in it either way.
            start, stop, level = (start + 1) >> 1, stop >> 1, level + 1
            goes_on = np.flatnonzero(start < stop)
            rows, start, stop = rows[goes_on], start[goes_on], stop[goes_on]
        return found

    def repeats(self, before: str, after: str, runs: Runs, length: int) -> Ints:
        """How many values stand earlier in their run too, where the runs are windows of this length.

        The two columns have the time to the last and to the next event with the same value. Two that are no further
        apart than the length are a pair, and a window holds the pairs that end by its end and do not begin before it.
        """

        def pairs(name: str) -> _FileArray:
            def is_near(chunk: slice) -> Exact:
                return _ones(self._valid[name][chunk] & (self._values[name][chunk] <= length))

            return self._running((name, "within", length), is_near)[0]

        return pairs(before)[runs.stop] - pairs(after)[runs.start]

    def tick_at_end(self, name: str | None, runs: Runs, *, last: bool) -> Ints:
        """The time of the last or first event with a value, in each run that has one."""
        found = runs.stop - 1 if last else runs.start
        if name in self._with_nulls:
            counts = self._counts(name)
            wanted = counts[runs.stop] if last else counts[runs.start] + 1
            found = counts.use(lambda own: own[:-1].searchsorted(wanted)) - 1
        return self._values["tick"][found]

    def _counts(self, name: str) -> _FileArray:
        return self._running((name, "count"), lambda chunk: _ones(self._valid[name][chunk]))[0]

    def _running(self, label: tuple[object, ...], terms: Callable[[slice], Exact]) -> dict[int, _FileArray]:
        """For each place of a digit, the sum of the events before each position."""
        if label not in self._sums:
            sums, reached = dict[int, _FileArray](), dict[int, int]()
            for chunk in _chunks(self._size):
                exact = terms(chunk)
                for place in exact.digits.keys() - sums.keys():
                    sums[place], reached[place] = _FileArray(self._folder, np.int64, zeros=chunk.start + 1), 0
                for place, array in sums.items():
                    running = np.cumsum(exact.digits.get(place, np.zeros(exact.size, np.int64))) + reached[place]
                    array.append(running)
                    reached[place] = int(running[-1]) if len(running) else 0
            self._sums[label] = sums
        return self._sums[label]

    def _level(self, name: str, below: _FileArray | None, choose: np.ufunc, losing: np.generic) -> _FileArray:
        level = _FileArray(self._folder, losing.dtype)
        for chunk in _chunks(below.size // 2 * 2 if below else self._size):
            if below:
                values = below[chunk]
                level.append(choose(values[::2], values[1::2]))
            else:
                level.append(np.where(self._valid[name][chunk], self._values[name][chunk], losing))
        return level


def _chunks(size: int) -> Iterator[slice]:
    """There is one even without any rows."""
    return (slice(start, min(start + CHUNK_ROWS, size)) for start in range(0, size or 1, CHUNK_ROWS))


def _ones(flags: NDArray[np.bool_]) -> Exact:
    return Exact(len(flags), {0: flags.astype(np.int64)})


def _losing(dtype: np.dtype[Any], choose: np.ufunc) -> np.generic:
    """The value that stands for a null, since any other is chosen over it."""
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return dtype.type(limits.max if choose is np.minimum else limits.min)
