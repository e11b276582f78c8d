"""What a staging asked of a lookup without times, and what it got: for each key's hash, that of its row or 0.

Any partition may hold any key of such a lookup. The answers tell which of them a change of it really reaches.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardline.columns.schema import HASH
from shardline.columns.spill import coalesced
from shardline.formats import paths
from shardline.lookups.database import LookupRows
from shardline.lookups.layout import KEY_HASH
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

    def save(self, store: Store, staging_id: str, lookup: str) -> None:
        self._writer.close()
        store.put(paths.answers(staging_id, lookup), self._file)


def unreached(rows: LookupRows, state: LookupState, stagings: Mapping[str, str]) -> set[str]:
    """The partitions to which the lookup would give the same answers now. `stagings` has each one's staging id."""
    database, names = rows.database, list(stagings)
    read: set[int] = set()

    def stored() -> Iterator[pa.Table]:
        for index, name in enumerate(names):
            try:
                with database.store.open(paths.answers(stagings[name], rows.table.lookup)) as file:
                    reader = pa.ipc.open_file(file)
                    for batch in map(reader.get_batch, range(reader.num_record_batches)):
                        owner = pa.array(np.full(len(batch), index, np.int32))
                        yield pa.Table.from_batches([batch.append_column("partition", owner)])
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
