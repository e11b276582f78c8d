"""Lets the rows that `apply` is given look back at each other, as they would once a run had read them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.hashing import ORDER_SEED, Hashes, row_hashes
from shardline.columns.schema import FILE, ROW, traced_schema, with_column
from shardline.columns.spill import SpillBuffer, read_stored
from shardline.formats import paths
from shardline.ingest.extract.fragments import ParseContext, cut_rows
from shardline.offline.features import OpenRelease
from shardline.offline.new_rows import NewFile
from shardline.spec.windows import Window
from shardline.store.records import Drop, new_id, timestamp

_LAST_NAME = "\U0010ffff"
"""Under `key`, the later name wins."""


def as_drop(
    release: OpenRelease, rows: SpillBuffer[None], files: Sequence[NewFile], identifying: list[str]
) -> tuple[Drop, list[Window]]:
    """The rows that the store lacks, and the partitions of all rows. Of copies of a file, the first counts."""
    context, schema = release.context, traced_schema(release.context.spec.read_columns)
    firsts = pa.array({file.sha256: at for at, file in reversed(list(enumerate(files)))}.values(), pa.int32())

    def tables() -> Iterator[pa.Table]:
        start = 0
        for table in (table.filter(pc.is_in(table[FILE], firsts)) for table in rows.read(None)):
            table = with_column(table, ROW, pa.array(np.arange(start, start := start + len(table))))
            given = table.column_names
            yield pa.table(
                [table[f.name] if f.name in given else pa.nulls(len(table), f.type) for f in schema], schema=schema
            )

    drop = _stored(release, tables())
    held = [one for one in release.status.lookups.values() if one.table.own][:1]
    same = [one for state in held for one in state.drops if not one.fragments.keys().isdisjoint(drop.fragments)]
    partitioning = context.spec.partition
    windows = sorted(filter(None, map(partitioning.window_named, drop.fragments))) if partitioning else []
    if same:
        known = (
            table for one in same for table in read_stored(context.store, one.batches_of(one.fragments), identifying)
        )
        is_new = _beyond(_hashes(tables(), identifying), _hashes(known, identifying))
        drop = _stored(release, (table.filter(is_new[table[ROW].to_numpy()]) for table in tables()))
    return drop, windows


def missing_partitions(release: OpenRelease, windows: list[Window]) -> list[str]:
    """A note if the dataset's own rows end well before the new ones begin, so that recent windows look empty."""
    partitioning, newest = release.context.spec.partition, release.status.anchor.window
    if not (partitioning and newest and windows):
        return []
    have = {one.name for one in release.status.partitions if one.delivered}
    before = next(iter(partitioning.before(windows[0], 1)), None)
    if before is None or before <= newest or before.name in have:
        return []
    return [
        f"The dataset has no rows between {newest.name} and {windows[0].name}, so none count for these. If there were "
        "some, run it first, or give their files too."
    ]


def _stored(release: OpenRelease, tables: Iterator[pa.Table]) -> Drop:
    context, file = release.context, new_id()
    parsing = ParseContext(context.table_spec, frozenset(), None)
    stats = cut_rows(context.store, parsing, "rows", filter(len, tables), paths.fragments(file), paths.quarantine(file))
    counts = {"rows": stats.rows, "bytes": 0, "unparsed": 0, "unassigned": 0}
    return Drop(
        name=_LAST_NAME,
        origin=context.origin,
        sha256=file,
        stamp="",
        settings=context.source.settings(_LAST_NAME),
        fragment_file=file,
        fragments=stats.fragments,
        read_at=timestamp(),
        run=context.run.id,
        **counts,
    )


def _hashes(tables: Iterator[pa.Table], names: list[str]) -> Hashes:
    return np.concatenate([np.zeros(0, np.uint64), *(row_hashes(table, names, ORDER_SEED) for table in tables)])


def _beyond(given: Hashes, stored: Hashes) -> np.ndarray:
    """Which rows are left when each stored one has cancelled one that is like it."""
    order, stored = np.argsort(given, kind="stable"), np.sort(stored)
    ranked, is_new = given[order], np.empty(len(given), bool)
    occurrence = np.arange(len(ranked)) - ranked.searchsorted(ranked)
    is_new[order] = occurrence >= stored.searchsorted(ranked, "right") - stored.searchsorted(ranked)
    return is_new
