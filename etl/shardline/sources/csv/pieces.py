"""Finds where a large CSV file can be divided. Only plain UTF-8 can be, since only there a row is a range of bytes."""

import codecs
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from shardline.columns.schema import MAX_CELL_BYTES
from shardline.errors import DataError
from shardline.sources.csv.cells import TABLE_SUFFIXES, open_csv, read_rows
from shardline.sources.csv.layout import CsvLayout
from shardline.sources.csv.rows import Dialect, dialect_of
from shardline.sources.pieces import Piece
from shardline.sources.text import plain_text_start
from shardline.spec import Column
from shardline.spec.source import CsvOptions

_CHUNK_BYTES = 4 * 2**20


def csv_pieces(file: Path, options: CsvOptions, columns: Mapping[str, Column], size: int) -> list[Piece]:
    end = file.stat().st_size
    if end < 2 * size or (offset := plain_text_start(file, options.encoding, TABLE_SUFFIXES)) is None:
        return []
    layout = open_csv(file, options, columns)[0]
    dialect = layout.dialect
    known = {"delimiter": dialect.name, "quoted": dialect.quoted, "header": layout.header, "width": layout.width}
    start, row, pieces = offset + layout.start, layout.rows + 1, list[Piece]()
    step = min(size, _CHUNK_BYTES)
    for stop, next_row in _row_ends(file, dialect, start, row, step):
        if end - stop < size // 2:
            break
        if stop - start >= size - step // 2:
            pieces.append(Piece(start, stop, row, next_row, known))
            start, row = stop, next_row
    pieces.append(Piece(start, end, row, None, known))
    return [replace(pieces[0], layout=known | {"notes": layout.notes}), *pieces[1:]]


def read_csv_piece(
    file: BinaryIO, piece: Piece, options: CsvOptions, columns: Mapping[str, Column]
) -> Iterator[pa.Table]:
    known = piece.layout
    dialect = dialect_of(known["delimiter"], quoted=known["quoted"])
    layout = CsvLayout(dialect, known["header"], known["width"], piece.first_row - 1, 0, known.get("notes", []))
    next_row = yield from read_rows(layout, _text(file, piece), options, columns)
    if piece.next_row not in (None, next_row):
        raise DataError("a piece has other rows than were counted.")


def _row_ends(file: Path, dialect: Dialect, position: int, row: int, step: int) -> Iterator[tuple[int, int]]:
    """About every `step` bytes, where a row ends and the next one's number. Irregular quotes end the search."""
    with file.open("rb") as stream:
        stream.seek(position)
        rest = b""
        while len(rest) <= MAX_CELL_BYTES and (chunk := stream.read(step)):
            text = rest + chunk
            if (end := dialect.regular_end(text, final=False)) is None:
                return
            rest = text[end:]
            if end:
                position, row = position + end, row + len(dialect.row_ends(text[:end]))
                yield position, row


def _text(file: BinaryIO, piece: Piece) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder("utf-8")()
    file.seek(piece.start)
    for left in range(piece.stop - piece.start, 0, -_CHUNK_BYTES):
        try:
            yield decoder.decode(file.read(min(left, _CHUNK_BYTES)), left <= _CHUNK_BYTES).encode()
        except UnicodeError:
            raise DataError("a piece is not valid UTF-8.") from None
