"""Asks a warehouse for spans of windows, several at once, and gives the windows oldest first."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from shardline.columns.arrays import combined
from shardline.columns.parse import parse_cells
from shardline.columns.scalars import partitions_of, to_timestamp
from shardline.columns.spill import SpillBuffer
from shardline.sources.sql.client import ResultTooLarge, SqlClient
from shardline.sources.sql.selection import Selection
from shardline.spec import Partitioning, Spec
from shardline.spec.windows import Window
from shardline.store.records import new_id, timestamp

# Sorts a warehouse's rows, which are still text, into windows.


class Placer:
    def __init__(self, spec: Spec, partitioning: Partitioning, selection: Selection, scratch: Path) -> None:
        self._spec = spec
        self._partitioning = partitioning
        self._selection = selection
        self._scratch = scratch

    def times(self, table: pa.Table) -> pa.Array:
        column, zone = self._spec.columns[self._partitioning.column], self._partitioning.timezone
        cells = combined(table[self._selection.time_name])
        times = to_timestamp(parse_cells(cells, column, self._spec.source, zone)[0], [], zone)
        if times.null_count and self._selection.can_narrow:
            # A bad time that begins with a date goes with that day's drop, and is unassigned there.
            day = pc.utf8_slice_codeunits(cells.cast(pa.string()), 0, 10)
            times = pc.coalesce(times, to_timestamp(day, [], zone))
        return times

    def place(self, tables: Iterable[pa.Table], key_of: Callable[[str | None], str | None]) -> SpillBuffer[str]:
        """Reads all tables. `key_of` maps a window's name, or None for no usable time, to a key, or None to skip."""
        buffer: SpillBuffer[str] = SpillBuffer(self._scratch / new_id(), self._selection.schema)
        for table in filter(len, tables):
            codes, names = partitions_of(self.times(table), self._partitioning)
            keys = [key_of(name) for name in names]
            kept = np.array([key is not None for key in keys])[codes]
            buffer.scatter(table.filter(kept), codes[kept], [key or "" for key in keys])
        buffer.close()
        return buffer


# Runs reads on several connections at once, each in a thread of its own.

T = TypeVar("T")

_GRACE_SECONDS = 1


class Readers:
    """Starts reads in the order given, on at most `limit` connections. The first is `client`, which it takes over.

    The threads are daemons and no executor's, since a read that waits inside a driver cannot be stopped, and an
    executor would wait for it when the process exits.
    """

    def __init__(self, client: SqlClient, limit: int) -> None:
        self._client = client
        self._limit = limit
        self._reads: SimpleQueue[tuple[Callable[[SqlClient], Any], Future[Any]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        """After a failure, a thread that is still waiting for the warehouse is left to close its connection later."""
        self._stopped.set()
        for _thread in self._threads:
            self._reads.put(None)
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0) if error else None)

    def start(self, read: Callable[[SqlClient], T]) -> Callable[[], T]:
        """Returns a function that waits for the read, and gives its result or raises its error."""
        if self._limit == 1:
            return partial(read, self._client)
        future: Future[T] = Future()
        self._reads.put((read, future))
        if len(self._threads) < self._limit:
            opening = self._client.another() if self._threads else self._client.handed_over()
            thread = threading.Thread(target=self._serve, args=[opening], name="shardline-warehouse", daemon=True)
            thread.start()
            self._threads.append(thread)
        return future.result

    def until_stopped(self, batches: Iterable[T]) -> Iterator[T]:
        """Ends a read at its next batch, once nobody waits for it."""
        for batch in batches:
            if self._stopped.is_set():
                raise CancelledError
            yield batch

    def _serve(self, opening: AbstractContextManager[SqlClient]) -> None:
        # A warehouse may allow fewer connections than the limit. The others then do the reads.
        with suppress(sa.exc.DBAPIError), opening as client:
            while (entry := self._reads.get()) and not self._stopped.is_set():
                _settle(entry[1], partial(entry[0], client))
                del entry  # an idle thread must not keep rows in memory


def _settle(future: Future[T], read: Callable[[], T]) -> None:
    try:
        future.set_result(read())
    except BaseException as error:
        future.set_exception(error)


TIMELESS = "no time"
"""The drop of the rows that have no usable time."""
_SPAN_WINDOWS = 32  # per query, so that a lost connection loses little of a long backfill

Fetched = tuple[str, Iterable[pa.Table] | None, str]
"""A window's name, its rows if it has any, and the time of reading."""


@dataclass(frozen=True)
class SpanRows:
    names: list[str]
    buffer: SpillBuffer[str]
    read_at: str


class SpanFetcher:
    """A whole span is read before any of it is given, so that a lost connection leaves no partial partition."""

    def __init__(self, client: SqlClient, selection: Selection, placer: Placer, connections: int) -> None:
        self._client = client
        self._selection = selection
        self._placer = placer
        self._connections = connections
        self._sorts = selection.can_narrow and not selection.binds

    def fetch(self, wanted: list[Window]) -> Generator[Fetched, None, None]:
        """Each window in turn, and last the rows without a usable time. Use a window's rows before taking the next."""
        began = timestamp()
        unsorted = self._placer.place(self._selection.unsorted() if self._sorts else (), lambda name: name or TIMELESS)
        limit = 1 if self._first_span(wanted, _SPAN_WINDOWS) == wanted else self._connections
        with Readers(self._client, limit) as readers:
            for span in self._spans(readers, wanted, limit):
                for name in span.names:
                    found = name in span.buffer.rows or name in unsorted.rows
                    yield name, chain(span.buffer.read(name), unsorted.read(name)) if found else None, span.read_at
                span.buffer.file.unlink(missing_ok=True)
        if self._sorts:
            yield TIMELESS, unsorted.read(TIMELESS) if TIMELESS in unsorted.rows else None, began

    def _spans(self, readers: Readers, wanted: list[Window], ahead: int) -> Iterator[SpanRows]:
        """Keeps `ahead` spans started. They grow across empty stretches, and halve where a result is too large."""

        def start(span: list[Window]) -> tuple[list[Window], Callable[[], SpanRows]]:
            return span, readers.start(partial(self._read, readers, span))

        started: deque[tuple[list[Window], Callable[[], SpanRows]]] = deque()
        size = usual = _SPAN_WINDOWS
        while wanted or started:
            while wanted and len(started) < ahead:
                span = self._first_span(wanted, size)
                wanted = wanted[len(span) :]
                started.append(start(span))
            span, result = started.popleft()
            try:
                rows = result()
            except ResultTooLarge:
                if len(span) == 1 or not self._selection.can_narrow:
                    raise
                half = len(span) // 2
                size = usual = min(usual, half)
                started.extendleft(reversed([start(span[:half]), start(span[half:])]))
            else:
                size = usual if rows.buffer.rows else max(size, 4 * len(span))
                yield rows

    def _first_span(self, windows: Sequence[Window], most: int) -> list[Window]:
        """The leading windows that one query asks for. They follow each other without a gap."""
        if not self._selection.can_narrow:
            return list(windows)
        length, most = 1, 1 if self._selection.binds else most
        while length < min(most, len(windows)) and windows[length].start == windows[length - 1].end:
            length += 1
        return list(windows[:length])

    def _read(self, readers: Readers, span: list[Window], client: SqlClient) -> SpanRows:
        selection, read_at = self._selection, timestamp()
        names = [window.name for window in span]
        if selection.can_narrow:
            tables = selection.between(client, span[0].start, span[-1].end)
        else:
            tables, names = selection.everything(client), [*names, TIMELESS]
        # Rows without a usable time go with the window that the query was given, or else to a drop of their own.
        nowhere = None if self._sorts else names[-1]
        buffer = self._placer.place(readers.until_stopped(tables), partial(_key_among, set(names), nowhere))
        return SpanRows(names, buffer, read_at)


def _key_among(names: set[str], nowhere: str | None, name: str | None) -> str | None:
    if name is None:
        return nowhere
    return name if name in names else None
