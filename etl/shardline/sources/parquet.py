"""Parquet files. Arrow is imported only once there is a file to read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from shardline.errors import UsageError
from shardline.formats.values import FLOATS
from shardline.sources.base import MOST_PIECES, Divisible, Piece, Request, Source
from shardline.sources.files import Files
from shardline.sources.header import field_names, find_columns, loose_name, match_columns
from shardline.sources.listing import FileStatus, Listing, normalize_path
from shardline.spec import Column
from shardline.spec.column import source_names
from shardline.spec.source import CellOptions, FileSource

if TYPE_CHECKING:
    import pyarrow as pa

    from shardline.columns.cell_edits import CellEditor
    from shardline.sources.base import RowNumbers
    from shardline.sources.sample import OpenedFile, Sample

# Tells the folder of a Delta, Iceberg or Hudi table from one of plain Parquet files.

_MARKS = {"a Delta": ("_delta_log", ""), "a Hudi": (".hoodie", ""), "an Iceberg": ("metadata", ".metadata.json")}
"""Each format's folder in a table, and what the name of some file in it holds."""


def _refuse_lake_tables(place: str, listing: Listing, paths: Sequence[str], names: Iterable[str]) -> None:
    """Raises UsageError if any of the files lies in such a table, unless one of `paths` is that very file."""
    named = set(map(normalize_path, paths))
    for folder, kind in sorted({table for name in names if name not in named for table in _possible_tables(name)}):
        if listing.holds(folder + _MARKS[kind][0], _MARKS[kind][1]):
            cure = "Set `kind: delta`." if kind == "a Delta" else "Export its current rows, or use `kind: sql`."
            raise UsageError(
                f"{place}: {folder.rstrip('/') or '.'} is the folder of {kind} table, whose Parquet files also hold "
                f"deleted and outdated rows. {cure}"
            )


def _possible_tables(name: str) -> Iterator[tuple[str, str]]:
    """The folders above a file that are no partition, each with a format that it may have."""
    parts = name.split("/")
    for end in range(3 if "://" in name else int(name.startswith("/")), len(parts)):
        if not end or "=" not in parts[end - 1]:
            folder = "".join(f"{part}/" for part in parts[:end])
            yield from ((folder, kind) for kind in _MARKS if kind != "an Iceberg" or parts[end] == "data")


# Microseconds from the year 0 to the end of 10000, which leaves room for 0001-01-01 and 9999-12-31 of any zone. Far
# beyond, writers and readers of INT96 overflow, each in its own way.
_INT96_RANGE = (-62_167_219_200 * 10**6, 253_433_923_200 * 10**6)
_BULKY_BYTES = 4 * 2**20


class ParquetCopies(Source, Divisible):
    """A source whose stored copies are Parquet files."""

    _corrections = ("one text for each value",)

    def pieces(self, name: str, file: Path, size: int) -> list[Piece]:
        return _pieces(file, size)

    def write_without(self, name: str, file: Path, rows: "RowNumbers", target: Path) -> bool:
        from shardline.sources.parquet_batches import write_parquet_without

        write_parquet_without(file, rows, target)
        return False

    def edit_cells(self, name: str, file: Path, editor: "CellEditor", target: Path) -> None:
        from shardline.sources.parquet_batches import edit_parquet

        edit_parquet(file, editor, target)

    def holds_more_than_rows(self, file: Path) -> bool:
        from shardline.sources.parquet_batches import has_unused_entries

        return has_unused_entries(file)

    def first_spellings(self, file: BinaryIO) -> dict[str, str]:
        """How version 0.1 spelled the values of a copy's text columns, where today's text may differ."""
        from shardline.columns.arrow_types import plain_schema
        from shardline.columns.first_spellings import spelling_of_type
        from shardline.sources.fields import flattened
        from shardline.sources.parquet_batches import int96_columns, open_parquet

        with open_parquet(file) as parquet:
            fields, int96 = flattened(plain_schema(parquet.schema_arrow).empty_table()).schema, int96_columns(parquet)
        texts = {name: column for name, column in self.spec.read_columns.items() if column.type == "string"}
        given = {name: fields[found[0]] for name, found in find_columns(fields.names, texts).items() if found}
        spellings = {name: "time us UTC" if f.name in int96 else spelling_of_type(f.type) for name, f in given.items()}
        return {name: spelling for name, spelling in spellings.items() if spelling}


class ParquetFiles(Files, ParquetCopies):
    suffixes = (".parquet", ".parq", ".pq")
    _is_engine_format = True

    def ready_files(self, request: Request) -> dict[str, FileStatus]:
        self._check_folders(self.pending(request.known))
        return super().ready_files(request)

    def read_file(self, file: Path, options: FileSource) -> Iterator["pa.Table"]:
        return read_parquet(file, self.spec.read_columns, options)

    def read_piece(self, name: str, file: BinaryIO, piece: Piece) -> Iterator["pa.Table"]:
        return self._placed(name, lambda own: read_parquet(file, own.spec.read_columns, own.options(name), piece))

    def all_cells(self, name: str, file: Path) -> Iterator["pa.Table"]:
        return open_for_sample(file).tables

    def sample(self, scratch: Path) -> "Sample":
        from shardline.sources.sample import sample_files

        self._check_folders(self._found)
        return sample_files(self.spec, self._listing, scratch, open_for_sample)

    def _check_folders(self, names: Iterable[str]) -> None:
        _refuse_lake_tables(self.spec.source_place, self._listing, [place.path for place in self._places], names)


def read_parquet(
    file: Path | BinaryIO, columns: Mapping[str, Column], options: CellOptions, piece: Piece | None = None
) -> Iterator["pa.Table"]:
    from shardline.sources.fields import check_schema, numbered_cells
    from shardline.sources.parquet_batches import bounded_tables, int96_columns, open_parquet, refusing_parquet

    with refusing_parquet(), open_parquet(file) as parquet:
        schema, int96, instants = parquet.schema_arrow, set(map(loose_name, int96_columns(parquet))), []
        check_schema(schema, columns)
        fields = {name: schema[position] for name, position in match_columns(schema.names, columns).items()}
        for name, field in fields.items():
            inner = field_names(field.name, source_names(name, columns[name]))
            if int96.intersection(map(loose_name, [f"{field.name}.{own}" for own in inner] or [field.name])):
                instants.append(name)
        names = list(dict.fromkeys(field.name for field in fields.values()))
        tables = bounded_tables(file, parquet, names, range(piece.start, piece.stop) if piece else None)
        for table in numbered_cells(tables, columns, options, piece.first_row if piece else 1):
            yield _with_instants(table, instants)


def bulky_floats(file: Path | BinaryIO, columns: Mapping[str, Column]) -> dict[str, str]:
    """The file's names for the columns that it holds as floats or flat lists of them, if those are most of it."""
    import pyarrow as pa

    from shardline.columns.arrow_types import plain_schema
    from shardline.sources.parquet_batches import open_parquet, refusing_parquet

    if not (floats := {name: column for name, column in columns.items() if column.element in FLOATS}):
        return {}
    with refusing_parquet(), open_parquet(file) as parquet:
        schema, groups = (
            plain_schema(parquet.schema_arrow),
            list(map(parquet.metadata.row_group, range(parquet.num_row_groups))),
        )
    given = {name: schema[found[0]] for name, found in find_columns(schema.names, floats).items() if len(found) == 1}
    kinds = {False: (pa.float32(), pa.float64()), True: (pa.list_(pa.float32()), pa.list_(pa.float64()))}
    fields = {
        name: field.name
        for name, field in given.items()
        if field.type in kinds[floats[name].is_list] and not field_names(field.name, source_names(name, floats[name]))
    }
    sizes = Counter[str]()
    for chunk in (group.column(at) for group in groups for at in range(group.num_columns)):
        sizes[chunk.path_in_schema.partition(".list.")[0]] += chunk.total_compressed_size
    bulk = sum(sizes[field] for field in set(fields.values()))
    return fields if bulk >= max(_BULKY_BYTES, sizes.total() / 2) else {}


def _pieces(file: Path, size: int) -> list[Piece]:
    """Whole row groups."""
    from shardline.sources.parquet_batches import open_parquet, refusing_parquet, value_bytes

    with refusing_parquet(), open_parquet(file) as parquet:
        groups = list(map(parquet.metadata.row_group, range(parquet.num_row_groups)))
    size = max(size, sum(map(value_bytes, groups)) // MOST_PIECES)
    pieces, start, first_row, rows, held = [], 0, 1, 0, 0
    for stop, group in enumerate(groups, 1):
        rows, held = rows + group.num_rows, held + value_bytes(group)
        if held >= size or stop == len(groups):
            pieces.append(Piece(start, stop, first_row))
            start, first_row, held = stop, rows + 1, 0
    return pieces


def open_for_sample(file: Path) -> "OpenedFile":
    """A struct's fields are columns of the sample."""
    from shardline.columns.arrow_types import plain_schema
    from shardline.sources.fields import flattened
    from shardline.sources.parquet_batches import (
        bounded_tables,
        int96_columns,
        open_parquet,
        refusing_parquet,
    )
    from shardline.sources.sample import OpenedFile, usable_columns

    with refusing_parquet(), open_parquet(file) as parquet:
        outer, int96 = parquet.schema_arrow, int96_columns(parquet)
    schema = flattened(plain_schema(outer).empty_table()).schema
    names = [name for name in usable_columns(schema.names) if not name.startswith("__index_level")]

    def tables() -> Iterator["pa.Table"]:
        with refusing_parquet(), open_parquet(file) as parquet:
            for table in bounded_tables(file, parquet, list(usable_columns(outer.names))):
                yield _with_instants(flattened(table).select(names), int96.intersection(names))

    return OpenedFile(schema.names, tables(), {name: schema.field(name).type for name in names})


def _with_instants(table: "pa.Table", names: Iterable[str]) -> "pa.Table":
    """Gives INT96 columns their zone: Spark and Hive write them in UTC, and the file does not say so."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from shardline.columns.arrays import combined, mask_of, null_unless
    from shardline.columns.schema import TIMESTAMP, reject, with_column, with_traces

    for name in names:
        micros = combined(table[name]).cast(pa.int64())
        sound = pc.and_(pc.greater_equal(micros, _INT96_RANGE[0]), pc.less(micros, _INT96_RANGE[1]))
        table = with_traces(with_column(table, name, null_unless(sound, micros).cast(TIMESTAMP)))
        table = reject(table, mask_of(pc.invert(sound)), f"{name}: an INT96 time outside the years 1 to 9999")
    return table
