"""What a staging asked of a lookup without times, and what it got: for each key's hash, that of its row or 0,
and the last time at which it got that.

Any partition may hold any key of such a lookup. The answers tell which of them a change of it really reaches.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardline.columns.schema import arrow_type
from shardline.columns.spill import coalesced
from shardline.formats import paths
from shardline.lookups.rows import LookupRows
from shardline.lookups.state import EVERYTHING
from shardline.lookups.stored import KEY_HASH, TIME, content_hashes
from shardline.lookups.versions import Versions
from shardline.store import Store
from shardline.store.base import DamagedFileError
from shardline.store.records import Staging

_SCHEMA = pa.schema({KEY_HASH: pa.uint64(), "answer": pa.uint64(), "moment": pa.int64()})
_CHECKED_AT_ONCE = 2**20


class AnswerWriter:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._writer = pa.ipc.new_file(str(file), _SCHEMA)

    def add(self, keys: pa.ChunkedArray, answers: pa.Array | pa.ChunkedArray, moments: object) -> None:
        asked = pa.table([keys, answers.fill_null(0), moments], schema=_SCHEMA)
        last = asked.group_by([KEY_HASH, "answer"], use_threads=False).aggregate([("moment", "max")])
        self._writer.write_table(last.select([KEY_HASH, "answer", "moment_max"]).rename_columns(_SCHEMA.names))

    def save(self, store: Store, path: str) -> None:
        self._writer.close()
        store.put(path, self._file)


def answers_of(found: pa.Table, rows: LookupRows) -> pa.Array:
    """The hash of each match's keys and values."""
    table = rows.table
    given = zip([*rows.keys, *table.values], [*rows.keys, *rows.values], [*table.keys, *table.values], strict=True)
    typed = {name: found[sql].cast(arrow_type(table.columns[own])) for name, sql, own in given}
    return pa.array(content_hashes(pa.table(typed | {TIME: np.zeros(len(found), np.int64)}), table))


def join_answers(store: Store, files: Iterable[str], path: str) -> None:
    """Stores the answers that several work items got as one file."""
    with store.scratch() as scratch:
        writer = AnswerWriter(scratch / "answers")
        for table in (table for file in files for table in _read(store, file)):
            writer.add(*table.columns)
        writer.save(store, path)


def _read(store: Store, path: str) -> Iterator[pa.Table]:
    with store.open(path) as file:
        reader = pa.ipc.open_file(file)
        yield from (pa.Table.from_batches([reader.get_batch(index)]) for index in range(reader.num_record_batches))


def unreached(rows: LookupRows, stagings: Mapping[str, str]) -> set[str]:
    """The partitions to which the lookup would give the same answers now. `stagings` has each one's staging id."""
    database, names = rows.database, list(stagings)
    read: set[int] = set()

    def stored() -> Iterator[pa.Table]:
        for index, name in enumerate(names):
            try:
                for table in _read(database.store, paths.answers(stagings[name], rows.table.lookup)):
                    if "moment" not in table.column_names:  # version 0.1 gave every row the newest values
                        table = table.append_column("moment", pa.array(np.full(len(table), EVERYTHING[1])))
                    yield table.append_column("partition", pa.array(np.full(len(table), index, np.int32)))
            except (DamagedFileError, pa.ArrowInvalid):  # staging it again mends that
                continue
            read.add(index)

    rows.load()
    (history := Versions(rows)).load()
    reached: set[int] = set()
    for asked in coalesced(stored(), _CHECKED_AT_ONCE):
        ours = asked.select([KEY_HASH, "moment"]).append_column("position", pa.array(np.arange(len(asked))))
        with database.holding("asked", ours.combine_chunks()):
            present = f"(FROM {rows.name} SEMI JOIN asked USING ({KEY_HASH}))"
            found = database.query(history.matches("asked", [KEY_HASH], present))
        now = np.zeros(len(asked), np.uint64)
        now[found["position"].to_numpy()] = answers_of(found, rows).to_numpy()
        reached.update(np.unique(asked["partition"].to_numpy()[now != asked["answer"].to_numpy()]).tolist())
    return {names[index] for index in read - reached}


def same_answers(store: Store, lookup: str, one: Staging, other: Staging) -> bool:
    """Whether two stagings are known to have taken the same values from a lookup."""
    if lookup not in one.lookups or lookup not in other.lookups:
        return False
    if one.lookups[lookup].state == other.lookups[lookup].state:
        return True
    files = [paths.answers(staging.id, lookup) for staging in (one, other)]
    if not all(map(store.exists, files)):
        return False
    found = ([np.zeros(0, np.uint64), *(table["answer"].to_numpy() for table in _read(store, file))] for file in files)
    before, after = (np.unique(np.concatenate(answers)) for answers in found)
    return np.array_equal(before, after)
