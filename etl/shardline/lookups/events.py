"""A lookup's rows in the order of key and time, and what any run of them adds up to.

A window is a run, and the two ends of a running sum give its total, so its length costs nothing.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import mask_of
from shardline.lookups.exact import Exact, Ints
from shardline.lookups.file_arrays import ArrayFolder, Chunks, FileArray

CHUNK_ROWS = 2**17
_VALID = " is valid"


class Runs(NamedTuple):
    """For each of our rows, the first of its events and the one after its last."""

    start: Ints
    stop: Ints


class Events:
    def __init__(self, folder: ArrayFolder, batches: Callable[[], Iterator[pa.RecordBatch]]) -> None:
        """There is at least one batch. They have numbers, and are sorted by `key` and by `tick`, which is the time."""
        self._folder = folder
        self._columns = folder.arrays(("columns",), lambda: map(_as_arrays, batches()))
        self._size = self._columns["key"].size

    def close(self) -> None:
        self._folder.close()

    def of_keys(self, keys: NDArray[np.uint64]) -> Runs:
        def firsts() -> Chunks:
            for chunk in _chunks(self._size):
                own, before = self._columns["key"][chunk], self._columns["key"][np.array([chunk.start - 1])]
                starts = np.flatnonzero(
                    (own != np.append(before, own[:-1])) | (np.arange(chunk.start, chunk.stop) == 0)
                )
                yield {"key": own[starts], "start": starts + chunk.start}
            yield {"start": np.array([self._size])}

        known = self._folder.arrays(("keys",), firsts)
        places = known["key"].use(lambda own: own[:-1].searchsorted(keys))
        is_known = (known["key"][places] == keys) & (places < known["key"].size)
        return Runs(known["start"][places], known["start"][places + is_known])

    def first_from(self, runs: Runs, ticks: Ints) -> Ints:
        """In each run, the first event at or after a time, or else the run's end."""

        def search(own: Ints) -> Ints:
            found = runs.start
            for bit in reversed(range(int((runs.stop - runs.start).max(initial=0)).bit_length())):
                probe = np.minimum(found + 2**bit, runs.stop)
                found = np.where(own.take(probe - 1) < ticks, probe, found)
            return found

        return self._columns["tick"].use(search)

    def count(self, name: str | None, runs: Runs) -> Ints:
        """How many values are not null."""
        counts = self._counts(name)
        return runs.stop - runs.start if counts is None else counts[runs.stop] - counts[runs.start]

    def total(self, name: str, runs: Runs, *, of_squares: bool = False) -> Exact:
        def terms(chunk: slice) -> Exact:
            values = Exact.of(self._columns[name][chunk])
            return values.squared() if of_squares else values

        sums = self._running((name, "sum", of_squares), terms)
        return Exact(len(runs.start), {int(place): one[runs.stop] - one[runs.start] for place, one in sums.items()})

    def extreme(self, name: str, runs: Runs, choose: np.ufunc) -> NDArray[Any]:
        """The least or greatest value of each run that has any. Each level of a tree holds the pairs of the last."""
        found = np.full(len(runs.start), _losing(self._columns[name].dtype, choose))
        rows = np.flatnonzero(runs.start < runs.stop)
        start, stop, height = runs.start[rows], runs.stop[rows], 0
        while len(rows):
            level = self._level(name, choose, height)
            found[rows] = choose(found[rows], choose(level[start], level[stop - 1]))
            # Those two cover the ends of a run that begins or ends within a pair, and lie in it either way.
            start, stop, height = (start + 1) >> 1, stop >> 1, height + 1
            goes_on = np.flatnonzero(start < stop)
            rows, start, stop = rows[goes_on], start[goes_on], stop[goes_on]
        return found

    def repeats(self, before: str, after: str, runs: Runs, length: int) -> Ints:
        """How many values stand earlier in their run too, where the runs are windows of this length.

        The two columns have the time to the last and to the next event with the same value. Two that are no further
        apart than the length are a pair, and a window holds the pairs that end by its end and do not begin before it.
        """

        def pairs(name: str) -> FileArray:
            def is_near(chunk: slice) -> Exact:
                return _ones(self._columns[name + _VALID][chunk] & (self._columns[name][chunk] <= length))

            return self._running((name, "within", length), is_near)["0"]

        return pairs(before)[runs.stop] - pairs(after)[runs.start]

    def tick_at_end(self, name: str | None, runs: Runs, *, last: bool) -> Ints:
        """The time of the last or first event with a value, in each run that has one."""
        found = runs.stop - 1 if last else runs.start
        if counts := self._counts(name):
            wanted = counts[runs.stop] if last else counts[runs.start] + 1
            found = counts.use(lambda own: own[:-1].searchsorted(wanted)) - 1
        return self._columns["tick"][found]

    def _counts(self, name: str | None) -> FileArray | None:
        """It is None if no value is null."""
        if name is None:
            return None
        counts = self._running((name, "count"), lambda chunk: _ones(self._columns[name + _VALID][chunk]))["0"]
        return None if counts[self._size : self._size + 1][0] == self._size else counts

    def _running(self, label: tuple[object, ...], terms: Callable[[slice], Exact]) -> dict[str, FileArray]:
        """For each place of a digit, the sum of the events before each position."""

        def sums() -> Chunks:
            yield {"0": np.zeros(1, np.int64)}
            reached = {0: 0}
            for chunk in (chunk for chunk in _chunks(self._size) if self._size):
                exact, running = terms(chunk), {}
                for place in sorted({*reached, *exact.digits}):
                    digits = exact.digits.get(place, np.zeros(exact.size, np.int64))
                    running[str(place)] = np.cumsum(digits) + reached.get(place, 0)
                    reached[place] = int(running[str(place)][-1])
                yield running

        return self._folder.arrays(label, sums)

    def _level(self, name: str, choose: np.ufunc, height: int) -> FileArray:
        def values() -> Chunks:
            if height:
                below = self._level(name, choose, height - 1)
                pairs = (below[chunk] for chunk in _chunks(below.size // 2 * 2))
                return ({"values": choose(pair[::2], pair[1::2])} for pair in pairs)
            own, valid = self._columns[name], self._columns[name + _VALID]
            return ({"values": np.where(valid[at], own[at], _losing(own.dtype, choose))} for at in _chunks(own.size))

        return self._folder.arrays((name, choose.__name__, height), values)["values"]


def _as_arrays(batch: pa.RecordBatch) -> dict[str, NDArray[Any]]:
    arrays = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        arrays[name] = (column.fill_null(0) if column.null_count else column).to_numpy()
        if name not in ("key", "tick"):
            arrays[name + _VALID] = mask_of(column.is_valid())
    return arrays


def _chunks(size: int) -> Iterator[slice]:
    """There is one even without any rows."""
    return (slice(start, min(start + CHUNK_ROWS, size)) for start in range(0, size or 1, CHUNK_ROWS))


def _ones(flags: NDArray[np.bool_]) -> Exact:
    return Exact(len(flags), {0: flags.astype(np.int64)})


def _losing(dtype: np.dtype[Any], choose: np.ufunc) -> np.generic:
    """The value that stands for a null, since any other is chosen over it."""
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return dtype.type(limits.max if choose is np.minimum else limits.min)
