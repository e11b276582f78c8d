"""A warehouse table or query. Each partition's rows are one drop, kept as Parquet."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardline.columns.arrays import combined
from shardline.columns.parse import parse_cells
from shardline.columns.schema import with_column
from shardline.columns.spill import SpillBuffer
from shardline.columns.times import partitions_of, to_timestamp
from shardline.errors import UsageError
from shardline.formats.digest import digest
from shardline.sources.base import Offer, Request, Source
from shardline.sources.header import match_columns
from shardline.sources.parquet import read_parquet
from shardline.sources.sample import Sample
from shardline.sources.sql.connection import connect
from shardline.sources.sql.sample import sample_warehouse
from shardline.sources.sql.selection import NUMBER, Selection
from shardline.spec import ALL, Partitioning, Spec
from shardline.spec.dataset import MAX_PARTITIONS
from shardline.spec.source import SqlSource
from shardline.spec.windows import Window
from shardline.store.records import Drop, new_id, timestamp
from shardline.wording import counted, listed

TIMELESS = "no time"
"""The drop of the rows whose time column is NULL."""

_SPAN_WINDOWS = 32  # per query, so that a lost connection loses little of a long backfill


class Warehouse(Source):
    section = SqlSource
    ordered = False

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._source = source = cast(SqlSource, spec.source)
        self._relation = digest(source.table, source.query)
        self._columns = sorted({digest(column.from_ or [name]) for name, column in spec.read_columns.items()})

    @property
    def origin(self) -> str:
        """Windows of another grain or zone overlap these, so they cannot count together."""
        return f"sql:{digest(self.spec.parsing()['partition'])}"

    def limits_unassigned(self, name: str) -> bool:
        return name != TIMELESS

    def offers(self, request: Request) -> Iterator[Offer]:
        with connect(self.spec, self._source) as client:
            selection = Selection(self.spec, self._source, client)
            if self.spec.partition is None:
                yield self._offer(ALL, selection.everything(), selection, request, timestamp())
            else:
                yield from self._windows(selection, self.spec.partition, request)

    def read(self, name: str, file: Path) -> Iterator[pa.Table]:
        schema = pq.read_schema(file)
        positions = match_columns(schema.names, self.spec.read_columns)
        numbers = [name for name, position in positions.items() if schema[position].metadata == NUMBER]
        for table in read_parquet(file, self.spec.read_columns):
            for column in numbers:
                if self._source.decimal == "," and self.spec.columns[column].type in ("int", "float"):
                    table = with_column(table, column, pc.replace_substring(table[column], ".", ","))
            yield table

    def sample(self, scratch: Path) -> Sample:
        return sample_warehouse(self.spec, self._source)

    def _windows(self, selection: Selection, partitioning: Partitioning, request: Request) -> Iterator[Offer]:
        wanted = self._wanted(partitioning, request)
        dated = {window.name for window in request.windows or []}
        empty, size = [], _SPAN_WINDOWS
        while wanted:
            span = wanted
            if selection.can_narrow:
                span = _first_span(wanted, 1 if selection.binds else size)
            wanted, read_at = wanted[len(span) :], timestamp()
            rows = self._fetch(selection, partitioning, span, request.scratch)
            names = [window.name for window in span]
            if not selection.can_narrow:
                names.append(TIMELESS)
            for name in names:
                if name in rows.rows or name in dated or name in request.known:
                    yield self._offer(name, rows.read(name), selection, request, read_at)
            empty += [window.name for window in span if window.name not in rows.rows]
            size = _SPAN_WINDOWS if rows.rows else size * 4
            rows.file.unlink(missing_ok=True)
        if selection.can_narrow and not selection.binds:
            offer = self._offer(TIMELESS, selection.timeless(), selection, request, timestamp())
            if TIMELESS in request.known or pq.read_metadata(offer.file).num_rows:
                yield offer
        if empty:
            request.notes.append(
                f"The warehouse has no rows for {counted(len(empty), 'partition')}: {listed(empty, 2)}."
            )

    def _wanted(self, partitioning: Partitioning, request: Request) -> list[Window]:
        """The windows to ask for. An empty one is asked for again, so that a gap closes once its rows arrive."""
        assert partitioning.start
        start = partitioning.midnight(partitioning.start)
        drops = {window: drop for name, drop in request.known.items() if (window := partitioning.window_named(name))}
        filled = {window for window, drop in drops.items() if drop.rows}
        if request.windows is None:
            ended = [
                w for w in islice(partitioning.windows(start, request.now), MAX_PARTITIONS + 1) if w.end <= request.now
            ]
            if len(ended) > MAX_PARTITIONS:
                raise UsageError(
                    f"{self.spec.file}: partition.start: over {MAX_PARTITIONS:,} partitions have ended since, which is "
                    "the limit. Start later, or choose a coarser `grain`."
                )
            wanted = {w for w in ended if w not in drops or not drops[w].rows or drops[w].read_at < _text(w.end)}
            newest = [partitioning.window_at(max(filled).end)] if filled else []
        else:
            wanted, newest = set(request.windows), request.windows[:1]
        wanted.update(earlier for window in newest for earlier in partitioning.before(window, partitioning.lookback))
        wanted.update(window for window in filled if not self._serves(drops[window]))
        return sorted(window for window in wanted if window.end > start)

    def _serves(self, drop: Drop) -> bool:
        """Whether the copy came from this table or query, and has the columns that the spec reads."""
        relation, columns = json.loads(drop.stamp)
        return relation == self._relation and set(self._columns) <= set(columns)

    def _fetch(
        self, selection: Selection, partitioning: Partitioning, span: list[Window], scratch: Path
    ) -> SpillBuffer[str]:
        """Reads a whole span before any of it is offered, so that a lost connection leaves no partial partition."""
        buffer: SpillBuffer[str] = SpillBuffer(scratch / new_id(), selection.schema)
        names = {window.name for window in span}
        tables = selection.between(span[0].start, span[-1].end) if selection.can_narrow else selection.everything()
        column, zone = self.spec.columns[partitioning.column], partitioning.timezone
        # Rows without a usable time go with the window that the query was given, or else to a drop of their own.
        # A query that narrows by time leaves them out here, since `Selection.timeless` reads them.
        nowhere: str | None = None
        if selection.binds:
            nowhere = span[0].name
        elif not selection.can_narrow:
            nowhere = TIMELESS
        for table in tables:
            cells = combined(table[selection.time_name])
            times = to_timestamp(parse_cells(cells, column, self._source, zone)[0], [], zone)
            if times.null_count and selection.can_narrow:
                # A bad time that begins with a date goes with that day's drop, and is unassigned there.
                day = pc.utf8_slice_codeunits(cells.cast(pa.string()), 0, 10)
                times = pc.coalesce(times, to_timestamp(day, [], zone))
            codes, found = partitions_of(times, partitioning)
            keys = [name if name in names else None for name in found[:-1]] + [nowhere]
            kept = np.array([key is not None for key in keys])[codes]
            buffer.scatter(table.filter(kept), codes[kept], [key or "" for key in keys])
        buffer.close()
        return buffer

    def _offer(
        self, name: str, tables: Iterable[pa.Table], selection: Selection, request: Request, read_at: str
    ) -> Offer:
        file = request.scratch / new_id()
        with pq.ParquetWriter(file, selection.schema, compression="zstd") as writer:
            for table in tables:
                writer.write_table(table.combine_chunks())
        stamp = json.dumps([self._relation, self._columns])
        return Offer(name, file, stamp, read_at, None if name == TIMELESS else name, selection.text)


def _first_span(windows: Sequence[Window], most: int) -> list[Window]:
    """The leading windows that follow each other without a gap."""
    length = 1
    while length < min(most, len(windows)) and windows[length].start == windows[length - 1].end:
        length += 1
    return list(windows[:length])


def _text(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%S")
