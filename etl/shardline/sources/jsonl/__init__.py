"""JSON Lines: files with one object a line. Arrow is imported only once there is a file to read."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from shardline.sources.base import Divisible, Piece
from shardline.sources.files import Files
from shardline.spec.source import JsonLinesSource

if TYPE_CHECKING:
    import pyarrow as pa

    from shardline.columns.cell_edits import CellEditor
    from shardline.sources.base import RowNumbers
    from shardline.sources.sample import Sample

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json")


class JsonLinesFiles(Files, Divisible):
    section = JsonLinesSource
    suffixes = (*TABLE_SUFFIXES, ".gz", ".bz2", ".xz", ".zst", ".zip")
    _is_engine_format = True

    def read_file(self, file: Path, options: JsonLinesSource) -> Iterator["pa.Table"]:
        from shardline.sources.jsonl.cells import file_lines, read_lines

        return read_lines(file_lines(file, options.encoding, TABLE_SUFFIXES), self.spec.read_columns, options)

    def pieces(self, name: str, file: Path, size: int) -> list[Piece]:
        from shardline.sources.jsonl.cells import line_pieces

        return line_pieces(file, cast(JsonLinesSource, self.options(name)).encoding, TABLE_SUFFIXES, size)

    def read_piece(self, name: str, file: BinaryIO, piece: Piece) -> Iterator["pa.Table"]:
        from shardline.sources.jsonl.cells import piece_lines, read_lines

        return self._placed(
            name, lambda own: read_lines(piece_lines(file, piece), own.spec.read_columns, own.options(name))
        )

    def content_hash(self, file: Path) -> str | None:
        from shardline.sources.text import unpacked_sha256

        return unpacked_sha256(file, TABLE_SUFFIXES)

    def write_without(self, name: str, file: Path, rows: "RowNumbers", target: Path) -> bool:
        from shardline.sources.jsonl.cells import write_lines_without

        write_lines_without(file, cast(JsonLinesSource, self.options(name)).encoding, TABLE_SUFFIXES, rows, target)
        return True

    def edit_cells(self, name: str, file: Path, editor: "CellEditor", target: Path) -> None:
        from shardline.sources.jsonl.cells import edit_lines

        edit_lines(file, cast(JsonLinesSource, self.options(name)).encoding, TABLE_SUFFIXES, editor, target)

    def holds_more_than_rows(self, file: Path) -> bool:
        from shardline.sources.text import has_other_members

        return has_other_members(file)

    def all_cells(self, name: str, file: Path) -> Iterator["pa.Table"]:
        from shardline.sources.jsonl.cells import file_lines, open_for_sample

        encoding = cast(JsonLinesSource, self.options(name)).encoding
        return open_for_sample(file_lines(file, encoding, TABLE_SUFFIXES)).tables

    def sample(self, scratch: Path) -> "Sample":
        from shardline.sources.jsonl.cells import file_lines, open_for_sample
        from shardline.sources.sample import sample_files

        encoding = cast(JsonLinesSource, self.spec.source).encoding
        return sample_files(
            self.spec, self._listing, scratch, lambda file: open_for_sample(file_lines(file, encoding, TABLE_SUFFIXES))
        )
