"""CSV files: text to whole rows, and rows to cells. Arrow is imported only once there is a file to read."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from shardline.sources.base import Divisible, Piece
from shardline.sources.files import Files
from shardline.spec.source import CsvSource

if TYPE_CHECKING:
    import pyarrow as pa

    from shardline.columns.cell_edits import CellEditor
    from shardline.sources.base import RowNumbers
    from shardline.sources.sample import Sample


class CsvFiles(Files, Divisible):
    section = CsvSource
    suffixes = (".csv", ".tsv", ".txt", ".psv", ".dat", ".tab", ".gz", ".bz2", ".xz", ".zst", ".zip")
    _is_engine_format = True

    def read_file(self, file: Path, options: CsvSource) -> Iterator["pa.Table"]:
        from shardline.sources.csv.cells import read_csv

        return read_csv(file, options, self.spec.read_columns)

    def pieces(self, name: str, file: Path, size: int) -> list[Piece]:
        from shardline.sources.csv.copies import csv_pieces

        return csv_pieces(file, cast(CsvSource, self.options(name)), self._in_file(name).read_columns, size)

    def read_piece(self, name: str, file: BinaryIO, piece: Piece) -> Iterator["pa.Table"]:
        from shardline.sources.csv.copies import read_csv_piece

        options = cast(CsvSource, self.options(name))
        return self._placed(name, lambda own: read_csv_piece(file, piece, options, own.spec.read_columns))

    def content_hash(self, file: Path) -> str | None:
        from shardline.sources.csv.cells import TABLE_SUFFIXES
        from shardline.sources.text import unpacked_sha256

        return unpacked_sha256(file, TABLE_SUFFIXES)

    def write_without(self, name: str, file: Path, rows: "RowNumbers", target: Path) -> bool:
        from shardline.sources.csv.copies import write_csv_without

        write_csv_without(file, cast(CsvSource, self.options(name)), self._in_file(name).read_columns, rows, target)
        return True

    def edit_cells(self, name: str, file: Path, editor: "CellEditor", target: Path) -> None:
        from shardline.sources.csv.copies import edit_csv

        edit_csv(file, cast(CsvSource, self.options(name)), self._in_file(name).read_columns, editor, target)

    def holds_more_than_rows(self, file: Path) -> bool:
        from shardline.sources.text import has_other_members

        return has_other_members(file)

    def all_cells(self, name: str, file: Path) -> Iterator["pa.Table"]:
        from shardline.sources.csv.cells import open_for_sample

        return open_for_sample(file, cast(CsvSource, self.options(name))).tables

    def sample(self, scratch: Path) -> "Sample":
        from shardline.sources.csv.cells import open_for_sample
        from shardline.sources.sample import sample_files

        options = cast(CsvSource, self.spec.source)
        return sample_files(self.spec, self._listing, scratch, lambda file: open_for_sample(file, options))
