"""Works on a stored CSV file as bytes: divides it among workers, or copies it without some rows."""

import codecs
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.cell_edits import CellEditor
from shardline.columns.schema import MAX_CELL_BYTES
from shardline.errors import DataError
from shardline.sources.base import Piece
from shardline.sources.csv.cells import TABLE_SUFFIXES, open_csv, read_rows
from shardline.sources.csv.layout import CsvLayout
from shardline.sources.csv.rows import Dialect, dialect_of
from shardline.sources.text import plain_text_start, text_chunks, writing_text
from shardline.spec import Column
from shardline.spec.source import CsvOptions

# Finds where a large CSV file can be divided. Only plain UTF-8 can be, since only there a row is a range of bytes.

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
    next_row = yield from read_rows(layout, _text(file, piece), options, columns, is_last=piece.next_row is None)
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


# Copies a CSV file without some rows. Each leaves an empty line, so that the others keep their numbers.


def write_csv_without(
    file: Path, options: CsvOptions, columns: Mapping[str, Column], rows: NDArray[np.int64], target: Path
) -> None:
    layout, chunks = open_csv(file, options, columns)
    with writing_text(target, like=file, suffixes=TABLE_SUFFIXES) as sink:
        sink.write(_head(file, options, layout))
        for text, bounds, first in _blocks(layout, chunks):
            written = 0
            for index in rows[(rows >= first) & (rows < first + len(bounds) - 1)] - first:
                start, stop = bounds[index], bounds[index + 1]
                sink.write(text[written:start])
                written = start + len(text[start:stop].rstrip(b"\r\n"))
            sink.write(text[written:])


def edit_csv(file: Path, options: CsvOptions, columns: Mapping[str, Column], editor: CellEditor, target: Path) -> None:
    """The titles above the rows, and a line that cannot be cut into cells, each count as one cell."""
    layout, chunks = open_csv(file, options, columns)
    with writing_text(target, like=file, suffixes=TABLE_SUFFIXES) as sink:
        sink.write(editor.edited(None, _head(file, options, layout)))
        for text, bounds, _ in _blocks(layout, chunks):
            written = 0
            for index in np.unique(np.searchsorted(bounds, editor.places(text), side="right")):
                start, stop = bounds[index - 1], bounds[index]
                sink.write(text[written:start] + _edited_row(text[start:stop], layout, editor))
                written = stop
            sink.write(text[written:])


def _edited_row(text: bytes, layout: CsvLayout, editor: CellEditor) -> bytes:
    dialect, line = layout.dialect, text.rstrip(b"\r\n")
    cells = next(dialect.rows(text, final=True)).cells
    if cells is None or len(cells) != layout.width:
        return editor.edited("", line) + text[len(line) :]
    names = chain(map(str.strip, layout.header), repeat(""))
    if (edited := list(map(editor.edited, names, cells))) == cells:
        return text
    if dialect.quoted:
        edited = [b'"%s"' % cell.replace(b'"', b'""') for cell in edited]
    return dialect.mark.encode().join(edited) + text[len(line) :]


def _head(file: Path, options: CsvOptions, layout: CsvLayout) -> bytes:
    return (
        next(text_chunks(file, options.encoding, layout.start, TABLE_SUFFIXES))[: layout.start] if layout.start else b""
    )


def _blocks(layout: CsvLayout, chunks: Iterator[bytes]) -> Iterator[tuple[bytes, NDArray[np.intp], int]]:
    """Whole rows at a time, with their bounds and the first one's number."""
    first, rest = layout.rows + 1, b""
    for chunk in chain(chunks, [None]):
        rest += chunk or b""
        bounds = _row_bounds(layout.dialect, rest, final=chunk is None)
        yield rest[: bounds[-1]], bounds, first
        first, rest = first + len(bounds) - 1, rest[bounds[-1] :]


def _row_bounds(dialect: Dialect, text: bytes, *, final: bool) -> NDArray[np.intp]:
    """Where each whole row at the start of `text` begins, and where the last one ends."""
    if (end := dialect.regular_end(text, final=final)) is None:
        return np.cumsum([0, *(len(row.text) for row in dialect.rows(text, final=final))])
    return np.append(0, np.minimum(dialect.row_ends(text[:end]) + 1, end)) if end else np.zeros(1, np.intp)
