"""Keeps the stored rows that a warehouse has purged, when it is read again without being asked for those dates."""

from collections.abc import Collection, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardline.columns.spill import SpillBuffer
from shardline.errors import DataError
from shardline.sources.base import Request
from shardline.sources.header import match_columns
from shardline.sources.sql.selection import Selection
from shardline.sources.sql.spans import Placer
from shardline.sources.sql.wanted import SqlReading
from shardline.spec import Spec
from shardline.spec.windows import Window
from shardline.store.records import Drop
from shardline.wording import counted, listed


class PurgedRows:
    """The stored rows of the windows that are read again for late rows, a new column or another `partition`.

    A window's stored rows are taken for purged if the warehouse has none of it, or if they are older than every
    row that the warehouse has given. So windows must be asked for oldest first.
    """

    def __init__(
        self,
        spec: Spec,
        reading: SqlReading,
        selection: Selection,
        placer: Placer,
        request: Request,
        again: list[Window],
    ) -> None:
        """`again` has the windows that are only read for their late rows, if those may have been purged."""
        assert request.archive
        self._archive = request.archive
        self._schema = selection.schema
        self._placer = placer
        positions = match_columns(self._schema.names, spec.read_columns)
        self._required = {self._schema.names[at] for name, at in positions.items() if not spec.columns[name].optional}
        dated = {window.name for window in request.windows or []}
        self._own = {
            name: drop
            for name, drop in request.known.items()
            if drop.state == "active" and name not in dated
            if reading.same_relation(drop) and not reading.is_served_by(drop)
        } | {window.name: request.known[window.name] for window in again}
        self._former = [
            drop
            for drop in self._archive.former
            if drop.state == "active" and drop.query and reading.same_relation(drop)
        ]
        self._recut: dict[str, tuple[SpillBuffer[str], set[str]]] = {}
        """For each window that only former drops have: their rows, and the columns that they lack."""
        self._placed: list[Drop] = []
        self._cut_former({name for name, drop in request.known.items() if drop.state == "active"})
        self._rows_seen = False
        self._kept: dict[str, int] = {}
        self._dropped: dict[str, int] = {}

    @property
    def former_windows(self) -> Collection[str]:
        """The windows that have rows under an earlier `partition`, and no drop under the present one."""
        return self._recut.keys()

    def join(self, name: str, fresh: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """A window's fresh rows, and then its purged ones. Raises DataError if those lack a column."""
        stored = name in self._own or name in self._recut
        count, oldest = 0, []
        for table in fresh:
            count += len(table)
            oldest += [pc.min(self._placer.times(table))] if stored else []
            yield table
        may_be_purged, self._rows_seen = not (count and self._rows_seen), self._rows_seen or count > 0
        if not stored:
            return
        tables, lacking = self._stored(name)
        total = kept = 0
        for table in tables:
            total += len(table)
            if count:
                table = table.filter(pc.less(self._placer.times(table), pc.min(pa.array(oldest))))
            if may_be_purged and len(table):
                _check_columns(lacking)
                kept += len(table)
                yield table
        self._kept[name], self._dropped[name] = kept, max(total - kept - count, 0)

    def finish(self) -> list[str]:
        """Gives up the former drops whose rows all have a window now, and returns notes for the run's summary."""
        self._archive.replaced.extend(self._placed)
        notes = []
        for counts, fate in ((self._kept, "kept from the stored copies"), (self._dropped, "taken as deleted")):
            if names := [name for name, rows in counts.items() if rows]:
                rows = counted(sum(counts.values()), "row")
                notes.append(f"The warehouse no longer has {rows} of {listed(names, 2)}: {fate}.")
        placed = {drop.id for drop in self._placed}
        if unplaced := [drop.name for drop in self._former if drop.id not in placed]:
            notes.append(
                f"The stored rows of {listed(unplaced, 2)} have no usable time under the present `partition`, so only "
                "those that the warehouse still has count. Undoing the edit brings them back."
            )
        forgotten = [drop.name for drop in self._archive.former if drop.state == "forgotten"]
        if forgotten and self._recut:
            notes.append(
                f"{listed(forgotten)} was forgotten under another `partition`. If the warehouse still has those rows, "
                "they may count again: delete them there, or leave them out with `where`."
            )
        return notes

    def _cut_former(self, settled: set[str]) -> None:
        """Cuts the former drops into the present windows. Where origins overlap, the one with most rows stands."""
        for origin in sorted({drop.origin for drop in self._former}):
            drops = [drop for drop in self._former if drop.origin == origin]
            lacking: set[str] = set()
            tables = (table for drop in drops for table in self._placeable(drop, lacking))
            buffer = self._placer.place(tables, lambda name: None if name in settled else name)
            for name, rows in buffer.rows.items():
                if name not in self._recut or rows > self._recut[name][0].rows[name]:
                    self._recut[name] = buffer, lacking

    def _placeable(self, drop: Drop, lacking: set[str]) -> Iterator[pa.Table]:
        timeless = 0
        for table in self._read(drop, lacking):
            timeless += self._placer.times(table).null_count
            yield table
        if timeless <= drop.unassigned:
            self._placed.append(drop)

    def _stored(self, name: str) -> tuple[Iterator[pa.Table], set[str]]:
        if name in self._own:
            lacking: set[str] = set()
            return self._read(self._own[name], lacking), lacking
        buffer, lacking = self._recut[name]
        return buffer.read(name), lacking

    def _read(self, drop: Drop, lacking: set[str]) -> Iterator[pa.Table]:
        """A copy's rows under the present columns. The required ones that it lacks are added to `lacking`."""
        with self._archive.store.open(drop.copy_path) as file:
            for batch in pq.ParquetFile(file).iter_batches():
                lacking |= self._required.difference(batch.schema.names)
                cells = [
                    batch[field.name] if field.name in batch.schema.names else pa.nulls(len(batch))
                    for field in self._schema
                ]
                yield pa.table(cells, self._schema.names).cast(self._schema)


def _check_columns(lacking: set[str]) -> None:
    if lacking:
        raise DataError(
            f"the warehouse has purged rows of it, and their stored copy has no column {min(lacking)!r}. "
            "Set `optional: true` on that column, or `forget` the partition."
        )
