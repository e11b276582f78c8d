"""What a staging asked of a lookup without times, and what it got: for each key's hash, that of its row or 0.

Any partition may hold any key of such a lookup. The answers tell which of them a change of it really reaches.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardline.columns.schema import HASH
from shardline.columns.spill import coalesced
from shardline.formats import paths
from shardline.lookups.database import KEY_HASH, LookupRows
from shardline.lookups.state import LookupState
from shardline.store import Store
from shardline.store.base import DamagedFileError

_SCHEMA = pa.schema({KEY_HASH: pa.uint64(), "answer": pa.uint64()})
_CHECKED_AT_ONCE = 2**22


class AnswerWriter:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._writer = pa.ipc.new_file(str(file), _SCHEMA)

    def add(self, keys: pa.ChunkedArray, answers: pa.ChunkedArray) -> None:
        distinct, first = np.unique(keys.to_numpy(), return_index=True)
        self._writer.write_table(pa.table([distinct, answers.fill_null(0).take(first)], schema=_SCHEMA))

    def save(self, store: Store, path: str) -> None:
        self._writer.close()
        store.put(path, self._file)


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


def unreached(rows: LookupRows, state: LookupState, stagings: Mapping[str, str]) -> set[str]:
    """The partitions to which the lookup would give the same answers now. `stagings` has each one's staging id."""
    database, names = rows.database, list(stagings)
    read: set[int] = set()

    def stored() -> Iterator[pa.Table]:
        for index, name in enumerate(names):
            try:
                for table in _read(database.store, paths.answers(stagings[name], rows.table.lookup)):
                    yield table.append_column("partition", pa.array(np.full(len(table), index, np.int32)))
            except (DamagedFileError, pa.ArrowInvalid):  # staging it again mends that
                continue
            read.add(index)

    rows.load((drop, list(drop.spans)) for drop in state.drops)
    reached: set[int] = set()
    for asked in coalesced(stored(), _CHECKED_AT_ONCE):
        with database.holding("asked", asked.combine_chunks()):
            found = database.query(f"""
                SELECT DISTINCT partition FROM asked LEFT JOIN {rows.name} USING ({KEY_HASH})
                WHERE answer <> coalesce({HASH}, 0)
            """)
        reached.update(found["partition"].to_pylist())
    return {names[index] for index in read - reached}
