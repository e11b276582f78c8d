"""What the events in each row's window add up to, at a cost that does not grow with their number."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardline.lookups import file_arrays
from shardline.lookups.events import VALID, Events, Runs, chunks, first_from, losing
from shardline.lookups.exact import Exact, Ints
from shardline.lookups.file_arrays import ArrayFolder, Chunks


class Windows:
    """One of the same length for each of our rows. Each is a run of events, so its two ends tell all."""

    def __init__(self, events: Events, runs: Runs, lengths: Ints) -> None:
        """`lengths` is in ticks. A clock change varies them if our times are dates."""
        self._events, self._runs, self._lengths = events, runs, lengths

    def count(self, name: str | None) -> Ints:
        """How many values are not null."""
        (start, stop), counts = self._runs, self._events.counts(name)
        return stop - start if counts is None else counts[stop] - counts[start]

    def total(self, name: str, *, of_squares: bool = False) -> Exact:
        (start, stop), sums = self._runs, self._events.sums(name, of_squares)
        return Exact(len(start), {int(place): one[stop] - one[start] for place, one in sums.items()})

    def extreme(self, name: str, choose: np.ufunc) -> NDArray[Any]:
        """The least or greatest value of each window that has any."""
        found = np.full(len(self._runs.start), losing(self._events.columns[name].dtype, choose))
        rows = np.flatnonzero(self._runs.start < self._runs.stop)
        start, stop, height = self._runs.start[rows], self._runs.stop[rows], 0
        while len(rows):
            level = self._events.level(name, choose, height)
            found[rows] = choose(found[rows], choose(level[start], level[stop - 1]))
            # Those two cover the ends of a run that begins or ends within a pair, and lie in it either way.
            start, stop, height = (start + 1) >> 1, stop >> 1, height + 1
            goes_on = np.flatnonzero(start < stop)
            rows, start, stop = rows[goes_on], start[goes_on], stop[goes_on]
        return found

    def distinct(self, name: str) -> Ints:
        """Two columns have the time to the last and to the next event with the same value.

        Two that are no further apart than the length are a pair. A window holds the pairs that end by its end and do
        not begin before it, and each of those is one value less.
        """
        counts = self.count(name)
        for length in np.unique(self._lengths[counts > 0]).tolist():
            rows = np.flatnonzero((counts > 0) & (self._lengths == length))
            ends, starts = (self._events.counts_up_to(f"{name}_{side}", length) for side in ("before", "after"))
            counts[rows] -= ends[self._runs.stop[rows]] - starts[self._runs.start[rows]]
        return counts

    def tick_at_end(self, name: str | None, *, last: bool) -> Ints:
        """The time of the last or first event with a value, in each window that has one."""
        start, stop = self._runs
        found = stop - 1 if last else start
        if counts := self._events.counts(name):
            wanted = counts[stop] if last else counts[start] + 1
            found = counts.use(lambda own: own[:-1].searchsorted(wanted)) - 1
        return self._events.columns["tick"][found]


class KnownWindows(Windows):
    """A row sees an event only from `known` until it is corrected, so its window is no run of events.

    But with our rows in the order of key and time, those that see an event are a run. Each event adds to its own.
    """

    def __init__(self, windows: Windows, moments: Ints, folder: ArrayFolder) -> None:
        """`windows` would hold if all events were known in time. `folder` is for this object alone."""
        super().__init__(windows._events, runs := windows._runs, windows._lengths)
        rows = np.flatnonzero(runs.start < runs.stop)
        self._order = rows[np.lexsort((moments[rows], runs.start[rows]))]
        self._seen = folder.arrays((), lambda: self._find_runs(moments[self._order]))

    def count(self, name: str | None) -> Ints:
        steps = self._no_steps()
        for _, rows in self._with_values(name):
            _add(steps, rows, 1)
        return self._in_our_order(steps.cumsum())

    def total(self, name: str, *, of_squares: bool = False) -> Exact:
        steps: dict[int, Ints] = {}
        for events, rows in self._with_values(name):
            for place, digits in self._events.terms(name, events, of_squares).digits.items():
                _add(steps.setdefault(place, self._no_steps()), rows, digits)
        return Exact(len(self._lengths), {place: self._in_our_order(one.cumsum()) for place, one in steps.items()})

    def extreme(self, name: str, choose: np.ufunc) -> NDArray[Any]:
        return self._chosen(name, name, choose)

    def distinct(self, name: str) -> Ints:
        """Each value has a stretch of a line to itself, on which its events' runs overlap. Values go in turns."""
        steps, turns = self._no_steps(), self._seen["event"].size // file_arrays.RESIDENT_ROWS + 1
        for turn in range(turns):
            pieces = []
            for events, rows in self._with_values(name):
                ranks = self._events.columns[f"{name}_rank"][events]
                pieces.append(_apart(*((ranks * len(steps) + end)[ranks % turns == turn] for end in rows)))
            start, stop = _apart(*map(np.concatenate, zip(*pieces, strict=True)))
            _add(steps, Runs(start % len(steps), stop % len(steps)), 1)
        return self._in_our_order(steps.cumsum())

    def tick_at_end(self, name: str | None, *, last: bool) -> Ints:
        return self._chosen("tick", name, np.maximum if last else np.minimum)

    def _find_runs(self, moments: Ints) -> Chunks:
        """Each event that any of our rows sees, with the run of those."""
        start, stop = (end[self._order] for end in self._runs)
        firsts, ends = _apart(start, stop)
        reached = np.append(0, np.cumsum(ends - firsts))
        for chunk in chunks(int(reached[-1])):
            numbers = np.arange(chunk.start, chunk.stop)
            piece = reached.searchsorted(numbers, "right") - 1
            events = firsts[piece] + numbers - reached[piece]
            near = Runs(stop.searchsorted(events, "right"), start.searchsorted(events, "right"))
            first, end = (first_from(moments, near, self._events.columns[name][events]) for name in ("known", "until"))
            yield {name: one[first < end] for name, one in {"event": events, "start": first, "stop": end}.items()}

    def _with_values(self, name: str | None) -> Iterator[tuple[Ints, Runs]]:
        for chunk in chunks(self._seen["event"].size):
            events, start, stop = (self._seen[one][chunk] for one in ("event", "start", "stop"))
            has = self._events.columns[name + VALID][events] if name else slice(None)
            yield events[has], Runs(start[has], stop[has])

    def _chosen(self, name: str, among: str | None, choose: np.ufunc) -> NDArray[Any]:
        """Two blocks of a power of two cover each run. A block then hands its value to its halves."""
        values, size = self._events.columns[name], len(self._order) + 1
        blocks = np.full((size.bit_length(), size), losing(values.dtype, choose))
        for events, (start, stop) in self._with_values(among):
            height = np.frexp(stop - start)[1].astype(np.int64) - 1
            for first in (start, stop - (1 << height)):
                choose.at(blocks.reshape(-1), height * size + first, values[events])
        for height in reversed(range(len(blocks) - 1)):
            for shift in (0, 2**height):
                choose(blocks[height, shift:], blocks[height + 1, : size - shift], out=blocks[height, shift:])
        return self._in_our_order(blocks[0])

    def _no_steps(self) -> Ints:
        return np.zeros(len(self._order) + 1, np.int64)

    def _in_our_order(self, values: NDArray[Any]) -> NDArray[Any]:
        found = np.zeros(len(self._lengths), values.dtype)
        found[self._order] = values[:-1]
        return found


def _add(steps: Ints, rows: Runs, amounts: Ints | int) -> None:
    np.add.at(steps, rows.start, amounts)
    np.subtract.at(steps, rows.stop, amounts)


def _apart(start: Ints, stop: Ints) -> Runs:
    """Runs that cover the same positions, and each of those once."""
    order = np.argsort(start, kind="stable")
    stop = np.maximum.accumulate(stop[order])
    start = np.maximum(start[order], np.append(0, stop)[:-1])
    return Runs(start[start < stop], stop[start < stop])
