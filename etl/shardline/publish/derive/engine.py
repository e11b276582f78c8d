"""What the compiler asks of DuckDB. Its tables of letter case and time zones go into the graph, so the two agree."""

import functools

import duckdb
import pyarrow as pa

from shardline.columns.engine import open_engine
from shardline.reader.core.zones import Times, ZoneTable


def connect(zone: str) -> duckdb.DuckDBPyConnection:
    """A database like staging's, whose optimiser rewrites expressions and knows nothing of the rows."""
    return open_engine(zone, disabled_optimizers=_other_optimizers())


@functools.cache
def case_table(function: str) -> dict[int, int]:
    """The code points that `lower` or `upper` changes. Each changes into one other, whatever stands beside it."""
    query = f"""
        SELECT point, unicode({function}(chr(point::INTEGER))) AS changed FROM range(131072) AS points(point)
        WHERE CASE WHEN point BETWEEN 55296 AND 57343 THEN false ELSE changed <> point END
    """
    with open_engine("UTC") as database:
        return dict(database.sql(query).fetchall())


@functools.cache
def engine_zone(name: str) -> ZoneTable:
    """A zone by DuckDB's own time zone database, which may be of another year than the machine's."""
    with open_engine("UTC") as database:

        def offsets_at(instants: Times) -> Times:
            database.register("probes", pa.table({"instant": pa.array(instants, pa.timestamp("us", "UTC"))}))
            query = "SELECT epoch_us(timezone(?, instant)) - epoch_us(instant) AS shift FROM probes"
            return database.sql(query, params=[name]).to_arrow_table()["shift"].to_numpy()

        return ZoneTable.probed(offsets_at)


@functools.cache
def _other_optimizers() -> str:
    with open_engine("UTC") as database:
        names = database.sql("SELECT name FROM duckdb_optimizers() WHERE name <> 'expression_rewriter'").fetchall()
    return ",".join(name for (name,) in names)
