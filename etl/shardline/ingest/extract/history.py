"""Keeps the rows that a new reading of a lookup changes, so that earlier rows of ours go on getting them."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined
from shardline.columns.kept_cells import write_cells
from shardline.columns.schema import FILE, HASH, ROW
from shardline.columns.spill import read_stored
from shardline.dataset.lookups import history_of, label_columns
from shardline.dataset.runs import RunContext
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.digest import digest, file_sha256
from shardline.formats.names import Change, history_name
from shardline.ingest.eraser import read_rest, renumbered
from shardline.ingest.extract.fragments import CellParser
from shardline.lookups.database import LookupDatabase
from shardline.lookups.rows import LookupRows
from shardline.lookups.state import LookupState
from shardline.lookups.stored import WANTED, RowFormat
from shardline.lookups.versions import Versions
from shardline.sources.base import Source
from shardline.sources.kinds import open_source
from shardline.spec.column import Column
from shardline.spec.windows import ALL
from shardline.store.records import HISTORY, Drop, Span, new_id, timestamp
from shardline.wording import counted


def remember_changes(context: RunContext, before: list[Drop], after: list[Drop]) -> tuple[list[Drop], list[str]]:
    """Stores what the drops `before` had and those `after` lack. Returns the ledger's entries for that, and notes."""
    table, now = context.table_spec, timestamp()
    lenient = open_source(table.with_optional(table.columns.keys() - table.keys.keys()))
    readable = [drop for drop in after if drop.settings == context.source.settings(drop.name)]
    with closing(LookupDatabase(context.store)) as database:
        reader = _EarlierReader(context, lenient)
        whole = [
            drop.model_copy(update={"spans": {ALL: Span(first=0, last=0, checksum=0, bytes=0)}}) for drop in before
        ]
        state = LookupState(table, whole, ordered=context.source.ordered)
        old = LookupRows(database, state, reader.read, keeps_unwanted=True)
        history = history_of(context, table.lookup, context.catalog.ledger())
        new = LookupRows(database, replace(state, drops=readable, history=history), keeps_unwanted=True)
        old.load()
        new.load()
        changes = _changes(old, new, reader.lacking)
    columns = {name: column for name, column in table.columns.items() if name not in reader.lacking}
    entries = []
    for change, found in changes.items():
        for index in found[FILE].unique().to_pylist():
            drop, rows = (
                (readable if change == "returned" else before)[index],
                found.filter(pc.equal(found[FILE], index)),
            )
            name = history_name(table.lookup, now, change, drop.name)
            entries.append(_stored(context, name, now, _cells(context, lenient, drop), rows[ROW], columns))
    if not entries or set(table.values) == set(label_columns(context.spec, table.lookup)):
        return entries, []
    keys = counted(sum(map(len, changes.values())), "key")
    note = (
        f"{keys} changed. Rows from before now keep the earlier values. If this corrects those too, withdraw them "
        f"with `shardline forget {context.spec.file} {entries[0].label}`."
    )
    return entries, [note]


class _EarlierReader:
    """Reads the fragments of the earlier drops, or their copies where the spec has been edited since."""

    def __init__(self, context: RunContext, lenient: Source) -> None:
        self._context, self._lenient, self._format = context, lenient, RowFormat(context.table_spec)
        self.lacking: set[str] = set()
        """The columns that have come with the new version."""

    def read(self, drop: Drop, _: list[str]) -> Iterator[pa.Table]:
        context, columns = self._context, self._context.table_spec.columns
        if drop.settings == context.source.settings(drop.name):
            yield from read_stored(context.store, drop.batches_of(drop.fragments))
            return
        empty = {name for name, column in columns.items() if not column.optional}
        with suppress(DataError):  # it lacks a new key, and so has no earlier row of any
            for rows in CellParser(self._lenient, drop.name).parsed(_cells(context, self._lenient, drop)):
                empty = {name for name in empty if rows[name].null_count == len(rows)}
                yield self._format.stored(rows.filter(self._format.usable(rows)))
            self.lacking |= empty if drop.rows else set()


def _changes(old: LookupRows, new: LookupRows, lacking: set[str]) -> dict[Change, pa.Table]:
    """The drop and number of one row for each key: its earlier one, or for a key that has returned its new one."""
    keys, query = ", ".join(old.keys), old.database.query
    compared = [sql for sql, name in zip(old.values, old.table.values, strict=True) if name not in lacking]
    before, after = old.name, new.name
    if WANTED in old.columns:  # a row that `where` comes to want is no late key, but a change
        compared.append(WANTED)
        before, after = (
            f"(SELECT DISTINCT ON ({keys}) * FROM {name} ORDER BY {WANTED} DESC, {HASH})" for name in (before, after)
        )
    differs = " OR ".join(f"earlier.{name} IS DISTINCT FROM later.{name}" for name in compared) or "false"
    (history := Versions(new)).load(changes=["removed"])
    picked = f"SELECT DISTINCT ON ({keys}) earlier.{FILE}, earlier.{ROW}"
    return {
        "changed": query(f"{picked} FROM {before} AS earlier JOIN {after} AS later USING ({keys}) WHERE {differs}"),
        "removed": query(f"{picked} FROM {before} AS earlier ANTI JOIN {new.name} USING ({keys})"),
        "returned": query(
            f"{picked} FROM {after} AS earlier SEMI JOIN {history.name} USING ({keys}) "
            f"ANTI JOIN {old.name} USING ({keys})"
        ),
    }


def _cells(context: RunContext, source: Source, drop: Drop) -> Iterator[pa.Table]:
    with context.store.local(drop.copy_path) as copy:
        yield from renumbered(read_rest(source, drop.name, copy, drop.erased), drop.erased)


def _stored(
    context: RunContext,
    name: str,
    now: str,
    cells: Iterator[pa.Table],
    rows: pa.ChunkedArray,
    columns: Mapping[str, Column],
) -> Drop:
    wanted = combined(rows)
    picked = (table.filter(pc.is_in(table[ROW], wanted)) for table in cells)
    with context.store.scratch() as scratch:
        write_cells(filter(len, picked), columns, np.zeros(0, np.int64), file := scratch / "cells")
        sha256, size = file_sha256(file), file.stat().st_size
        context.store.put(paths.copy(sha256), file)
    return Drop(
        name=name,
        origin=context.of_history(context.table_spec.lookup).origin,
        lookup=context.lookup,
        sha256=sha256,
        content=digest(name, sha256),  # the same rows of another reading are no copy of these
        bytes=size,
        stamp="",
        settings=HISTORY,
        rows=len(rows),
        unparsed=0,
        unassigned=0,
        fragment_file=new_id(),
        fragments={},
        spans={ALL: Span(first=0, last=0, checksum=0, bytes=0)},
        read_at=now,
        run=context.run.id,
    )
