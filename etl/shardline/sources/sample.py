"""The first rows of a source, with all its columns, for `init`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sqlalchemy as sa

from shardline.arrays import whole
from shardline.buckets import is_url
from shardline.errors import DataError, UsageError
from shardline.sources.csv.cells import open_csv, read_cells
from shardline.sources.formats import CsvFiles, ParquetFiles
from shardline.sources.listing import Listing
from shardline.sources.sql.connection import connect
from shardline.sources.sql.selection import relation_of
from shardline.spec import Spec
from shardline.spec.source import CsvSource, FileSource, SqlSource
from shardline.staging.schema import REASON, ROW

_FILES = 10
_ROWS = 400_000
_BYTES = 128 * 2**20


@dataclass
class Sample:
    cells: dict[str, pa.Array] = field(default_factory=dict)
    types: dict[str, pa.DataType] = field(default_factory=dict)
    """Where the source has types. A warehouse's cells are text all the same."""
    partial: set[str] = field(default_factory=set)
    """The columns that some files lack."""
    files: int = 0
    delimiter: str | None = None
    header: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return max(map(len, self.cells.values()), default=0)


def file_kind(path: str) -> str:
    """Of a path relative to the working folder."""
    names = list(Listing(Path(), CsvFiles.suffixes + ParquetFiles.suffixes).files(path))
    if not names:
        raise UsageError(f"No CSV or Parquet file matches {path}. Check the path.")
    parquet = sum(name.lower().endswith(ParquetFiles.suffixes) for name in names)
    return "parquet" if 2 * parquet > len(names) else "csv"


def take_sample(spec: Spec, scratch: Path) -> Sample:
    """The spec's columns play no part."""
    if isinstance(spec.source, SqlSource):
        return _of_warehouse(spec, spec.source)
    assert isinstance(spec.source, FileSource)
    suffixes = (CsvFiles if isinstance(spec.source, CsvSource) else ParquetFiles).suffixes
    listing = Listing(spec.file.parent, suffixes)
    names = sorted(listing.files(spec.source.path or ""))
    chosen = names[:: -(-len(names) // _FILES) or 1]
    sample, tables = Sample(files=len(names)), []
    for name in chosen:
        file = scratch / "copy" if is_url(name) else spec.path_of(name)
        if is_url(name):
            listing.copy(name, file)
        try:
            source = spec.source
            rows = _csv_rows(file, source, sample) if isinstance(source, CsvSource) else _parquet_rows(file, sample)
            tables += _first(rows, len(chosen))
        except (DataError, pa.ArrowException) as error:
            raise DataError(f"{Path(name).name}: {error} Options for `source` go in --set KEY=VALUE.") from None
    try:
        table = pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})
    except pa.ArrowException as error:
        raise DataError(f"The files differ in their types ({error}). Draft from one of them.") from None
    sample.cells = {name: whole(table[name]) for name in table.column_names}
    sample.partial = {name for name in sample.cells if any(name not in part.column_names for part in tables)}
    return sample


def least(spec: Spec, column: str) -> pa.Array:
    """The least value of a warehouse's column, which a sample may well miss."""
    assert isinstance(spec.source, SqlSource)
    with connect(spec, spec.source) as database:
        statement = sa.select(sa.func.min(database.column(column))).select_from(
            relation_of(spec, spec.source, database)[0]
        )
        return whole(database.sample(statement, {}, 1)[0])


def _first(tables: Iterable[pa.Table], shares: int) -> list[pa.Table]:
    kept, rows, size = [], 0, 0
    for table in tables:
        kept.append(table)
        rows, size = rows + len(table), size + table.nbytes
        if rows * shares >= _ROWS or size * shares >= _BYTES:
            break
    return kept


def _usable(header: list[str], sample: Sample) -> dict[str, int]:
    names = {name: at for at, name in enumerate(header) if name.strip() and header.count(name) == 1}
    note = "Columns with no name, or with the name of another, are left out."
    if len(names) < len(header) and note not in sample.notes:
        sample.notes.append(note)
    return {name: at for name, at in names.items() if name not in (ROW, REASON)}


def _csv_rows(file: Path, source: CsvSource, sample: Sample) -> Iterator[pa.Table]:
    layout, chunks = open_csv(file, source, None)
    sample.delimiter, sample.header = layout.dialect.delimiter, [name.strip() for name in layout.header]
    positions = _usable(sample.header, sample)
    for table in read_cells(chunks, layout, positions) if positions else ():
        sound = table.filter(pc.is_null(table[REASON])) if REASON in table.column_names else table
        yield sound.select(list(positions))


def _parquet_rows(file: Path, sample: Sample) -> Iterator[pa.Table]:
    with pq.ParquetFile(file) as parquet:
        names = [name for name in _usable(parquet.schema_arrow.names, sample) if not name.startswith("__index_level")]
        sample.types |= {name: parquet.schema_arrow.field(name).type for name in names}
        for batch in parquet.iter_batches(4096, columns=names):
            yield pa.Table.from_batches([batch])


def _of_warehouse(spec: Spec, source: SqlSource) -> Sample:
    sample = Sample()
    with connect(spec, source) as database:
        relation = relation_of(spec, source, database)[0]
        names = _usable(database.header(sa.select(sa.text("*")).select_from(relation), {}), sample)
        select: Any = sa.select(*map(database.column, names)).select_from(relation)
        sample.types = {name: found.arrow for name, found in database.types(select, {}).items()}
        schema = pa.schema({n: pa.binary() if "binary" in str(t) else pa.string() for n, t in sample.types.items()})
        rows = database.tables(select.limit(_ROWS // 4), {}, schema)
        table = pa.concat_tables([schema.empty_table(), *_first(rows, 1)])
        rows.close()
    sample.cells = {name: whole(table[name]) for name in names}
    return sample
