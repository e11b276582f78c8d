"""A warehouse table or query. Each partition's rows are one drop, kept as Parquet."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sqlalchemy as sa

from shardline.columns.arrays import combined
from shardline.columns.first_spellings import spelling_of_numbers
from shardline.columns.hashing import KEY_SEED, ORDER_SEED, row_hashes
from shardline.columns.schema import with_column
from shardline.columns.texts import shortest_numbers
from shardline.errors import DataError, RetryableError, UsageError
from shardline.formats.digest import digest, file_sha256
from shardline.formats.values import FLOATS, TEXTS
from shardline.sources.base import Offer, Piece, Request
from shardline.sources.header import find_columns
from shardline.sources.parquet import ParquetCopies, read_parquet
from shardline.sources.sample import MOST_ROWS, Sample, first_tables, header_notes, usable_columns
from shardline.sources.sql.client import SqlClient
from shardline.sources.sql.connection import connect
from shardline.sources.sql.purged import PurgedRows
from shardline.sources.sql.selection import NUMBER, Probe, Selection, plan_probe, relation_of
from shardline.sources.sql.spans import TIMELESS, Placer, SpanFetcher
from shardline.sources.sql.wanted import MAY_BE_LATE, SqlReading, stored_windows, wanted_windows
from shardline.spec import ALL, Partitioning, Spec
from shardline.spec.source import SqlSource
from shardline.spec.windows import Window
from shardline.store.records import Drop, new_id, timestamp
from shardline.wording import counted, listed, ranges

_MOST_FETCHED = MOST_ROWS // 4


def _sample_warehouse(spec: Spec, source: SqlSource) -> Sample:
    with connect(spec, source) as client:
        relation = relation_of(spec, source, client)[0]
        header = client.header(sa.select(sa.text("*")).select_from(relation), {})
        names = usable_columns(header)
        select: Any = sa.select(*map(client.column, names)).select_from(relation)
        types = {name: found.arrow for name, found in client.types(select, {}).items()}
        schema = pa.schema(
            {name: pa.binary() if "binary" in str(kind) else pa.string() for name, kind in types.items()}
        )
        rows = client.tables(select.limit(_MOST_FETCHED), {}, schema)
        table = pa.concat_tables([schema.empty_table(), *first_tables(rows, 1)])
        cut = len(table) == _MOST_FETCHED or next(rows, None) is not None
        rows.close()
    notes = header_notes([header])
    if cut:
        notes.append(f"Sampled only the first {len(table):,} rows that the warehouse gave.")
    return Sample({name: combined(table[name]) for name in names}, types, header, notes)


def least_value(spec: Spec, source: SqlSource, column: str) -> pa.Array:
    """Asks the warehouse for a column's minimum, which a sample may well miss."""
    with connect(spec, source) as client:
        relation = relation_of(spec, source, client)[0]
        statement = sa.select(sa.func.min(client.column(column))).select_from(relation)
        return combined(client.sample(statement, {}, 1)[0])


class Warehouse(ParquetCopies):
    section = SqlSource
    ordered = False

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._source = cast(SqlSource, spec.source)
        self._reading = SqlReading.of_spec(spec, self._source)
        self._is_lookup = bool(self.spec.lookup)
        self._needed_for_windows = "`within` on `partition.column`" if self._is_lookup else "`partition`"

    @property
    def origin(self) -> str:
        """Windows of another grain or zone overlap these, so they cannot count together."""
        return f"sql:{digest(self.spec.parsing()['partition'])}"

    def limits_unassigned(self, name: str) -> bool:
        return name != TIMELESS

    def wanted_drops(self, known: Mapping[str, Drop], windows: list[Window] | None, now: datetime) -> dict[str, str]:
        if self.spec.partition is None:
            return {ALL: f"without {self._needed_for_windows}, each run reads the whole table"}
        wanted = wanted_windows(self.spec, self._reading, known, windows, now)
        return {window.name: "rows can reach it" if self._is_lookup else reason for window, reason in wanted.items()}

    def wanted_bytes(self, ledger: Collection[Drop], names: Collection[str]) -> int | None:
        origin, stored = self.origin, [drop for drop in ledger if drop.query and drop.rows and drop.state == "active"]
        sizes = {drop.name: drop.bytes for drop in stored if drop.origin == origin and drop.name != TIMELESS}
        if not sizes:  # under another `partition` the same rows are read again
            return sum(drop.bytes for drop in stored) or None
        newest = max(sizes)  # a gap before it is likely to stay one
        return sum(name in sizes or name > newest for name in names) * sum(sizes.values()) // len(sizes)

    def out_of_reach(self) -> str | None:
        try:
            with connect(self.spec, self._source):
                return None
        except (RetryableError, UsageError) as error:
            return str(error)

    def content_hash(self, file: Path) -> str:
        """A hash of the rows in any order, since a warehouse has none."""
        parquet, sums = pq.ParquetFile(file), dict.fromkeys((ORDER_SEED, KEY_SEED), 0)
        names = parquet.schema_arrow.names
        for batch in parquet.iter_batches():
            for seed in sums:
                sums[seed] += int(row_hashes(pa.table(batch), names, seed).sum())
        return digest(sorted(names), [total % 2**64 for total in sums.values()])

    def offers(self, request: Request) -> Iterator[Offer]:
        with connect(self.spec, self._source) as client:
            if self.spec.partition:
                yield from self._windows(client, self.spec.partition, request)
                return
            selection = Selection(self.spec, self._source, client, Probe)
            yield self._offer(ALL, selection.everything(client), selection, request, timestamp())
        if request.archive and ALL not in request.known and any(drop.query for drop in request.archive.former):
            request.notes.append(f"Without {self._needed_for_windows}, only the rows that the warehouse has now count.")

    def read(self, name: str, file: Path) -> Iterator[pa.Table]:
        return self.read_piece(name, file, None)

    def read_piece(self, name: str, file: Path | BinaryIO, piece: Piece | None) -> Iterator[pa.Table]:
        numbers = self._numbers(pq.read_schema(file))
        for table in read_parquet(file, self.spec.read_columns, self._source, piece):
            for column in numbers:
                declared, texts = self.spec.columns[column], combined(table[column])
                if declared.type in (*TEXTS, "bool") or declared.map:
                    texts = shortest_numbers(texts)
                if self._source.decimal == "," and declared.type in ("int", *FLOATS):
                    texts = pc.replace_substring(texts, ".", ",")
                table = with_column(table, column, texts)
            yield table

    def first_spellings(self, file: BinaryIO) -> dict[str, str]:
        parquet = pq.ParquetFile(file)
        numbers = self._numbers(parquet.schema_arrow)
        texts = {name: given for name, given in numbers.items() if self.spec.columns[name].type == "string"}
        spellings = {name: spelling_of_numbers(combined(parquet.read([given])[0])) for name, given in texts.items()}
        return {name: spelling for name, spelling in spellings.items() if spelling}

    def _numbers(self, schema: pa.Schema) -> dict[str, str]:
        """The columns whose cells the database or its driver spelled, with their names in a copy."""
        found = find_columns(schema.names, self.spec.read_columns)
        fields = {name: schema[at[0]] for name, at in found.items() if at}
        return {
            name: field.name for name, field in fields.items() if field.metadata == NUMBER and field.type == "string"
        }

    def sample(self, scratch: Path) -> Sample:
        return _sample_warehouse(self.spec, self._source)

    def _windows(self, client: SqlClient, partitioning: Partitioning, request: Request) -> Iterator[Offer]:
        assert partitioning.start
        known = {name: drop for name, drop in request.known.items() if request.only is None or name in request.only}
        reasons = wanted_windows(
            self.spec, self._reading, request.known, request.windows, request.now, backfill=request.backfill
        )
        reasons = dict.fromkeys(request.settled, "its wait has ended") or reasons
        due = [window for window in reasons if request.only is None or window.name in request.only]
        probe = partial(plan_probe, partitioning, self._reading, due, request)
        selection = Selection(self.spec, self._source, client, probe)
        placer = Placer(self.spec, partitioning, selection, request.scratch)
        # A lookup's windows are those that rows can reach, and no dates that a user wants replaced.
        dated = None if self._is_lookup else request.windows
        again, purgeable = [window for window in due if reasons[window] == MAY_BE_LATE], list(request.settled)
        if again:
            older = [window for window in stored_windows(self.spec, known, due) if window < again[0]]
            one_by_one = SpanFetcher(client, selection, placer, 1)
            changed, has_older = self._changed(one_by_one, [again[0], *older[::-1]], selection, request)
            due = sorted({*due, *changed} - ({again[0]} - {*changed}))
            purgeable = [] if has_older else [*changed, *again]
        request_of_own = replace(request, windows=dated)
        purged = PurgedRows(self.spec, self._reading, selection, placer, request_of_own, purgeable)
        former = {window for name in purged.former_windows if (window := partitioning.window_named(name))}
        wanted = sorted({*due, *former})
        # Another zone or grain can move stored rows before `start`. They stay, and no others join them.
        start = partitioning.midnight(partitioning.start)
        early = [window for window in wanted if window.end <= start]
        unread = [(window.name, None, timestamp()) for window in early]
        fetcher = SpanFetcher(client, selection, placer, self._source.connections)
        # These are offered even without rows, so that an emptied partition is seen.
        stored = (name for name, drop in request.known.items() if drop.state != "replaced")
        begun = (window for window in dated or () if window.start <= request.now)
        offered = {*stored, *(window.name for window in [*former, *begun])}
        empty = []
        with closing(fetcher.fetch(wanted[len(early) :])) as fetched:
            for name, rows, read_at in chain(unread, fetched):
                if rows is None and name != TIMELESS and name not in purged.former_windows:
                    empty.append(name)
                try:
                    if rows is not None or name in offered:
                        tables = rows or () if name == TIMELESS else purged.join(name, rows or ())
                        yield self._offer(name, tables, selection, request, read_at)
                except DataError as error:
                    request.refused[name] = str(error)
        request.notes.extend(purged.finish())
        if before := [window.name for window in dated or () if window.end <= start]:
            request.notes.append(
                f"The warehouse was not asked for {ranges(before, partitioning.follows)}, since `partition.start` is "
                f"{partitioning.start}. To read earlier rows, move that back in the spec."
            )
        if after := [window.name for window in dated or () if partitioning.is_past_end(window)]:
            request.notes.append(
                f"The warehouse was not asked for {ranges(after, partitioning.follows)}, since `partition.end` is "
                f"{partitioning.end}. To read later rows, move or remove that in the spec."
            )
        if empty:
            request.notes.append(
                f"The warehouse has no rows for {counted(len(empty), 'partition')}: {listed(empty, 2)}."
            )

    def _changed(
        self, fetcher: SpanFetcher, windows: list[Window], selection: Selection, request: Request
    ) -> tuple[list[Window], bool]:
        """Goes back through stored windows, in growing steps, for as long as the warehouse has other rows for them.

        It tells too whether it came to one that is unchanged. If not, the warehouse may have purged the oldest rows.
        """
        assert request.archive
        for at in sorted({min(2**step, len(windows)) - 1 for step in range(len(windows).bit_length() + 1)}):
            drop = request.known[windows[at].name]
            with closing(fetcher.fetch([windows[at]])) as fetched:
                _, rows, read_at = next(fetched)
                if rows is None:
                    return windows[: at + 1], False
                file = self._offer(drop.name, rows, selection, request, read_at).file
            if file_sha256(file) == drop.sha256:
                return windows[:at], True
            with request.archive.store.local(drop.copy_path) as copy:
                if self.content_hash(file) == (drop.content or self.content_hash(copy)):
                    return windows[:at], True
        return windows, False

    def _offer(
        self, name: str, tables: Iterable[pa.Table], selection: Selection, request: Request, read_at: str
    ) -> Offer:
        file = request.scratch / new_id()
        with pq.ParquetWriter(file, selection.schema, compression="zstd") as writer:
            for table in tables:
                writer.write_table(table.combine_chunks())
        return Offer(name, file, self._reading.stamp, read_at, None if name == TIMELESS else name, selection.text)
