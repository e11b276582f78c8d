"""A DuckDB database for lookups' rows. It spills to disk, so its memory is bounded however large they are."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path

import duckdb
import pyarrow as pa

from shardline.columns.expression_syntax import open_engine
from shardline.columns.spill import coalesced
from shardline.errors import DataError, RetryableError
from shardline.store import Store

MEMORY = "1GB"
_LOADED_AT_ONCE = 2**20


class LookupDatabase:
    """It starts when it is first used. The partitions of a run share it, so that no fragment is read twice."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._open = ExitStack()
        self._names = (f"table{number}" for number in count())

    @cached_property
    def folder(self) -> Path:
        return self._open.enter_context(self.store.scratch())

    @cached_property
    def engine(self) -> duckdb.DuckDBPyConnection:
        settings = {"memory_limit": MEMORY, "temp_directory": str(self.folder / "spill")}
        return self._open.enter_context(open_engine("UTC", preserve_insertion_order="false", **settings))

    def close(self) -> None:
        self._open.close()

    def new_table(self, schema: pa.Schema) -> str:
        """Returns its name."""
        with self.holding("fresh", schema.empty_table()):
            self.query(f"CREATE TABLE {(name := next(self._names))} AS FROM fresh")
        return name

    def insert(self, name: str, tables: Iterable[pa.Table]) -> None:
        for rows in coalesced(tables, _LOADED_AT_ONCE):
            with self.holding("fresh", rows):
                self.query(f"INSERT INTO {name} BY NAME FROM fresh")

    @contextmanager
    def holding(self, name: str, rows: pa.Table | pa.RecordBatchReader) -> Iterator[None]:
        self.engine.register(name, rows)
        try:
            yield
        finally:
            self.engine.unregister(name)

    def query(self, text: str, *parameters: object) -> pa.Table:
        with _worded_faults():
            return self.engine.execute(text, parameters).to_arrow_table()

    @contextmanager
    def streaming(self, text: str, rows: int) -> Iterator[pa.RecordBatchReader]:
        """A result in batches. No other query may run meanwhile."""
        with _worded_faults():
            yield self.engine.execute(text).to_arrow_reader(rows)


@contextmanager
def _worded_faults() -> Iterator[None]:
    try:
        yield
    except duckdb.IOException as error:
        raise RetryableError(f"A lookup could not spill to disk ({error}). Free some space, and run again.") from None
    except duckdb.OutOfMemoryException:
        raise DataError(
            f"A lookup does not fit its {MEMORY} of memory and the free disk. Look up fewer or smaller columns, "
            "or free some space."
        ) from None
