"""A lookup's rows in the order of key and time, with the running sums and trees that answer for any run of them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import mask_of
from shardline.lookups.exact import Exact, Ints
from shardline.lookups.file_arrays import ArrayFolder, Chunks, FileArray

CHUNK_ROWS = 2**17
VALID = " is valid"


class Runs(NamedTuple):
    """For each of our rows, the first of its events and the one after its last."""

    start: Ints
    stop: Ints


class Events:
    def __init__(self, folder: ArrayFolder, batches: Callable[[], Iterator[pa.RecordBatch]]) -> None:
        """There is at least one batch. They have numbers, and are sorted by `key` and by `tick`, which is the time."""
        self._folder, self.path = folder, folder.path
        self.columns = folder.arrays(("columns",), lambda: map(_as_arrays, batches()))
        self._size = self.columns["key"].size

    def close(self) -> None:
        self._folder.close()

    def of_keys(self, keys: NDArray[np.uint64]) -> Runs:
        def firsts() -> Chunks:
            for chunk in chunks(self._size):
                own, before = self.columns["key"][chunk], self.columns["key"][np.array([chunk.start - 1])]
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
        return self.columns["tick"].use(lambda own: first_from(own, runs, ticks))

    def counts(self, name: str | None) -> FileArray | None:
        """How many values stand before each position. It is None if no value is null."""
        if name is None:
            return None
        counts = self._running((name, "count"), lambda chunk: _ones(self.columns[name + VALID][chunk]))["0"]
        return None if counts[self._size : self._size + 1][0] == self._size else counts

    def counts_up_to(self, name: str, limit: int) -> FileArray:
        def is_within(chunk: slice) -> Exact:
            return _ones(self.columns[name + VALID][chunk] & (self.columns[name][chunk] <= limit))

        return self._running((name, "within", limit), is_within)["0"]

    def sums(self, name: str, of_squares: bool) -> dict[str, FileArray]:
        return self._running((name, "sum", of_squares), lambda chunk: self.terms(name, chunk, of_squares))

    def terms(self, name: str, where: slice | Ints, of_squares: bool) -> Exact:
        values = Exact.of(self.columns[name][where])
        return values.squared() if of_squares else values

    def _running(self, label: tuple[object, ...], terms: Callable[[slice], Exact]) -> dict[str, FileArray]:
        """For each place of a digit, the sum of the events before each position."""

        def sums() -> Chunks:
            yield {"0": np.zeros(1, np.int64)}
            reached = {0: 0}
            for chunk in (chunk for chunk in chunks(self._size) if self._size):
                exact, running = terms(chunk), {}
                for place in sorted({*reached, *exact.digits}):
                    digits = exact.digits.get(place, np.zeros(exact.size, np.int64))
                    running[str(place)] = np.cumsum(digits) + reached.get(place, 0)
                    reached[place] = int(running[str(place)][-1])
                yield running

        return self._folder.arrays(label, sums)

    def level(self, name: str, choose: np.ufunc, height: int) -> FileArray:
        """Of a tree in which each level has the lesser or greater of each pair below."""

        def values() -> Chunks:
            if height:
                below = self.level(name, choose, height - 1)
                pairs = (below[chunk] for chunk in chunks(below.size // 2 * 2))
                return ({"values": choose(pair[::2], pair[1::2])} for pair in pairs)
            own, valid = self.columns[name], self.columns[name + VALID]
            return ({"values": np.where(valid[at], own[at], losing(own.dtype, choose))} for at in chunks(own.size))

        return self._folder.arrays((name, choose.__name__, height), values)["values"]


def first_from(values: Ints, runs: Runs, least: Ints) -> Ints:
    """In each run of rising values, the first position that has at least this value, or else the run's end."""
    found = runs.start
    for bit in reversed(range(int((runs.stop - runs.start).max(initial=0)).bit_length())):
        probe = np.minimum(found + 2**bit, runs.stop)
        found = np.where(values.take(probe - 1) < least, probe, found)
    return found


def _as_arrays(batch: pa.RecordBatch) -> dict[str, NDArray[Any]]:
    arrays = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        arrays[name] = (column.fill_null(0) if column.null_count else column).to_numpy()
        if name not in ("key", "tick", "known", "until"):
            arrays[name + VALID] = mask_of(column.is_valid())
    return arrays


def chunks(size: int) -> Iterator[slice]:
    """There is one even without any rows."""
    return (slice(start, min(start + CHUNK_ROWS, size)) for start in range(0, size or 1, CHUNK_ROWS))


def _ones(flags: NDArray[np.bool_]) -> Exact:
    return Exact(len(flags), {0: flags.astype(np.int64)})


def losing(dtype: np.dtype[Any], choose: np.ufunc) -> np.generic:
    """The value that stands for a null, since any other is chosen over it."""
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return dtype.type(limits.max if choose is np.minimum else limits.min)
