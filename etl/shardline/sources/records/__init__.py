"""TFRecord and OFRecord files. Arrow and protobuf are imported only once there is a file to read."""

import hashlib
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, ClassVar

from shardline.sources.base import Divisible, Piece
from shardline.sources.files import Files
from shardline.sources.records.framing import OFRECORD, TFRECORD, Framing, between, record_kind
from shardline.sources.text import writing_copy
from shardline.spec.source import FileSource

if TYPE_CHECKING:
    import pyarrow as pa

    from shardline.columns.cell_edits import CellEditor
    from shardline.sources.base import RowNumbers
    from shardline.sources.sample import Sample

# The `tfrecord` and `ofrecord` sources.

# Record files have no suffix to be known by, so a folder's other files are known by theirs.
_OTHER_FILE = re.compile(r"\.(jsonl|csv|tsv|zip|tar|tgz)(\.gz)?$", re.IGNORECASE)


class RecordFiles(Files, Divisible):
    suffixes = ()
    framing: ClassVar[Framing]

    def read_file(self, file: Path, options: FileSource) -> Iterator["pa.Table"]:
        with self.framing.open(file) as stream:
            yield from self._cells(stream, 1)

    def content_hash(self, file: Path) -> str | None:
        if not self.framing.is_compressed_file(file):
            return None
        with self.framing.open(file) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]

    def pieces(self, name: str, file: Path, size: int) -> list[Piece]:
        return self.framing.pieces(file, size)

    def read_piece(self, name: str, file: BinaryIO, piece: Piece) -> Iterator["pa.Table"]:
        return self._placed(name, lambda own: own._cells(between(file, piece.start, piece.stop), piece.first_row))

    def write_without(self, name: str, file: Path, rows: "RowNumbers", target: Path) -> bool:
        with (
            self.framing.open(file) as stream,
            writing_copy(target, compressed=self.framing.is_compressed_file(file)) as sink,
        ):
            gone = set(rows.tolist())
            self.framing.copy_records(stream, lambda number, record: None if number in gone else record, sink)
        return False

    def edit_cells(self, name: str, file: Path, editor: "CellEditor", target: Path) -> None:
        from shardline.sources.records.features import edited_record

        is_compressed = self.framing.is_compressed_file(file)
        with self.framing.open(file) as stream, writing_copy(target, compressed=is_compressed) as sink:
            self.framing.copy_records(stream, lambda _, record: edited_record(self.framing, record, editor), sink)

    def all_cells(self, name: str, file: Path) -> Iterator["pa.Table"]:
        from shardline.sources.records.cells import open_for_sample

        return open_for_sample(self.framing, file).tables

    def sample(self, scratch: Path) -> "Sample":
        from shardline.sources.records.cells import open_for_sample, with_types
        from shardline.sources.sample import sample_files

        return with_types(sample_files(self.spec, self._listing, scratch, partial(open_for_sample, self.framing)))

    def _wants_file(self, name: str) -> bool:
        return not self._is_side_file(name)

    def _is_side_file(self, name: str) -> bool:
        return super()._is_side_file(name) or bool(_OTHER_FILE.search(name))

    def _cells(self, stream: BinaryIO, first_row: int) -> Iterator["pa.Table"]:
        from shardline.sources.records.cells import read_cells

        return read_cells(self.framing, self.framing.records(stream, first_row), self.spec.read_columns, first_row)


class TfRecordFiles(RecordFiles):
    framing = TFRECORD


class OfRecordFiles(RecordFiles):
    framing = OFRECORD


__all__ = ["OfRecordFiles", "TfRecordFiles", "record_kind"]
