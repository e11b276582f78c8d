"""Reads lines of JSON as the declared columns' cells, or as a sample of all their fields."""

import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import combined, null_unless
from shardline.columns.cell_edits import CellEditor, edited_json
from shardline.columns.schema import MAX_CELL_BYTES, REASON, ROW, first_fault
from shardline.errors import DataError
from shardline.sources.base import Piece
from shardline.sources.header import no_columns
from shardline.sources.json_cells import JsonCells, JsonObjects, as_cells, is_json, leaves_of, rejected
from shardline.sources.jsonl.plain import PlainLines
from shardline.sources.sample import MOST_ROWS, OpenedFile, usable_columns
from shardline.sources.text import plain_text_start, text_chunks, writing_text
from shardline.sources.verdicts import judging_whole_file
from shardline.spec import Column
from shardline.spec.column import source_names
from shardline.spec.dataset import MAX_COLUMNS
from shardline.spec.source import CellOptions
from shardline.wording import counted, listed

# Cuts a file's text into numbered lines, and a large file into pieces of whole lines.

LINE = "line"
_CHUNK_BYTES = 4 * 2**20
_PADDING = " \t\0\x1a\x1e\u00a0\ufeff"  # with the marks that joined files and RFC 7464 put before an object
_ARRAY = re.compile(rb"\s*\[")
_SPREAD = re.compile(rb'\s*\{([^\r\n]*[{\[,])?[ \t]*[\r\n]\s*"')


def file_lines(file: Path, encoding: str | None, suffixes: tuple[str, ...]) -> Iterator[pa.Table]:
    """Tables of the lines that are not blank, as LINE and ROW."""
    chunks = text_chunks(file, encoding, _CHUNK_BYTES, suffixes)
    _check_start(head := next(chunks, b""))
    yield from _lines(chain([head], chunks), 1)


def line_pieces(file: Path, encoding: str | None, suffixes: tuple[str, ...], size: int) -> list[Piece]:
    """Only plain UTF-8 is divided, since only there a line is a range of bytes."""
    end = file.stat().st_size
    if end < 2 * size or (start := plain_text_start(file, encoding, suffixes)) is None:
        return []
    pieces, row = list[Piece](), 1
    with file.open("rb") as stream:
        stream.seek(start)
        _check_start(stream.read(_CHUNK_BYTES))
        while end - start > 1.5 * size:
            next_row = row + sum(chunk.count(b"\n") for chunk in _chunks(stream, start, start + size)) + 1
            if not stream.readline(MAX_CELL_BYTES).endswith(b"\n") or stream.tell() == end:
                break
            pieces.append(Piece(start, stream.tell(), row, next_row))
            start, row = stream.tell(), next_row
    return [*pieces, Piece(start, end, row)]


def piece_lines(file: BinaryIO, piece: Piece) -> Iterator[pa.Table]:
    try:
        next_row = yield from _lines(_chunks(file, piece.start, piece.stop), piece.first_row)
    except pa.ArrowInvalid:
        raise DataError("a piece is not valid UTF-8.") from None
    if piece.next_row not in (None, next_row):
        raise DataError("a piece has other lines than were counted.")


def write_lines_without(
    file: Path, encoding: str | None, suffixes: tuple[str, ...], rows: NDArray[np.int64], target: Path
) -> None:
    """Each of the numbered `rows` leaves an empty line, so that the others keep their numbers."""
    last = 0
    with writing_text(target, like=file, suffixes=suffixes) as sink:
        for table in file_lines(file, encoding, suffixes):
            kept = table.filter(~np.isin(table[ROW].to_numpy(), rows))
            steps = np.diff(kept[ROW].to_numpy(), prepend=last)
            empty = pc.binary_repeat("\n", pa.array(steps - 1))
            sink.write("".join(pc.binary_join_element_wise(empty, kept[LINE], "\n", "").to_pylist()).encode())
            last += int(steps.sum())


def edit_lines(file: Path, encoding: str | None, suffixes: tuple[str, ...], editor: CellEditor, target: Path) -> None:
    rest = b""
    with writing_text(target, like=file, suffixes=suffixes) as sink:
        for chunk in chain(text_chunks(file, encoding, _CHUNK_BYTES, suffixes), [None]):
            text = rest + (chunk or b"")
            end = len(text) if chunk is None else max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
            text, rest = text[:end], text[end:]
            if places := editor.places(text):
                lines = text.splitlines(keepends=True)
                for at in np.unique(np.searchsorted(np.cumsum(list(map(len, lines))), places, side="right")):
                    line = lines[at].rstrip(b"\r\n")
                    lines[at] = edited_json(line, editor) + lines[at][len(line) :]
                text = b"".join(lines)
            sink.write(text)


def _chunks(file: BinaryIO, start: int, stop: int) -> Iterator[bytes]:
    file.seek(start)
    return (file.read(min(left, _CHUNK_BYTES)) for left in range(stop - start, 0, -_CHUNK_BYTES))


def _check_start(head: bytes) -> None:
    if _ARRAY.match(head):
        raise DataError("it begins with a JSON array, not with one object a line. Convert it: jq -c '.[]' FILE")
    if _SPREAD.match(head):
        raise DataError("its first object is spread over several lines. Put each on a line of its own: jq -c . FILE")


def _lines(chunks: Iterable[bytes], row: int) -> Generator[pa.Table, None, int]:
    """Returns the number of the line after them."""
    rest = b""
    for chunk in chain(chunks, [None]):
        text = rest + (chunk or b"")
        limit = len(text) - text.endswith(b"\r")  # an LF may follow
        end = len(text) if chunk is None else max(text.rfind(b"\n", 0, limit), text.rfind(b"\r", 0, limit)) + 1
        text, rest = text[:end], text[end:]
        if text:
            text = (text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text).removesuffix(b"\n")
            lines = pc.split_pattern(pa.array([text], pa.binary()).cast(pa.string()), "\n").flatten()
            table = pa.table({LINE: pc.utf8_trim(lines, _PADDING), ROW: np.arange(row, row + len(lines))})
            yield table.filter(pc.not_equal(table[LINE], ""))
            row += len(lines)
        if len(rest) > MAX_CELL_BYTES:
            raise DataError(
                f"line {row:,} is longer than the limit of {MAX_CELL_BYTES // 2**20} MiB. Put each object on a line "
                "of its own."
            )
    return row


_BLOCK_CELLS = 4_000_000  # a short line may stand for many nulls
_BLOCK_ROWS = 131_072
_SAMPLE_BYTES = 48 * 2**20
_SAMPLE_CELLS = 20_000_000
_HINTS = {
    r"^\{.*\},$": "a comma follows the object",
    r"^\{.*\}\s*\{.*\}$": "two objects may share the line",
    r"^\{\s*'": "it has Python's quotes; write it with json.dumps",
    r"^\{.*[^}]$": "the object is not closed on its line",
}


def read_lines(blocks: Iterable[pa.Table], columns: Mapping[str, Column], options: CellOptions) -> Iterator[pa.Table]:
    wanted = {name: source_names(name, column) for name, column in columns.items()}
    reader, plain = JsonCells(wanted, columns, options), PlainLines(wanted, columns)
    step, has_objects, fault = min(_BLOCK_ROWS, _BLOCK_CELLS // len(columns)), False, None
    for block in (whole[at : at + step] for whole in blocks for at in range(0, len(whole), step)):
        if cells := plain.cells(lines := combined(block[LINE])):
            reader.found.update(cells)
            has_objects = True
            yield pa.table({ROW: block[ROW]} | cells)
            continue
        objects = JsonObjects(lines)
        table = reader.fill(block.select([ROW]), lines, objects)
        if not objects.sound.all():
            table = rejected(table, ~objects.sound, _reasons(lines), lines)
            fault = fault or first_fault(table)
        has_objects |= bool(objects.sound.any())
        yield table
    with judging_whole_file():
        if fault and not has_objects:
            raise DataError(f"no line of it is a JSON object, such as {fault}. Correct it, or check `kind`.")
        reader.finish()
        if reader.keys and not reader.found:
            raise no_columns(reader.keys)


def open_for_sample(blocks: Iterator[pa.Table]) -> OpenedFile:
    lines = _first_lines(blocks)
    objects = JsonObjects(lines)
    if len(lines) and not objects.sound.any():
        raise DataError(f"no line of it is a JSON object, such as {lines[0].as_py()[:80]!r}. Check `kind`.")
    if len(objects.keys) > MAX_COLUMNS:
        raise DataError(f"its objects have over {MAX_COLUMNS:,} keys, which is the limit. Write this spec by hand.")
    rows = _SAMPLE_CELLS // max(len(objects.keys), 1)
    is_whole = len(lines) <= rows and next(blocks, None) is None
    objects = JsonObjects(lines := lines[:rows])
    leaves = list(leaves_of(objects))
    header = [name for name, values in leaves if values is not None]
    values = [values for _, values in leaves if values is not None]
    cells = {name: as_cells(values[at]) for name, at in usable_columns(header).items()}
    table = pa.table(cells | {REASON: null_unless(pa.array(~objects.sound), _reasons(lines))})
    notes = [] if is_whole else [f"only its first {counted(len(lines), 'line')} were sampled."]
    if nested := [name for name, values in leaves if values is None]:
        notes.append(f"left out {listed(nested)}, for holding objects. Read a field with `from: {nested[0]}.NAME`.")
    return OpenedFile(header, iter([table]), notes=notes)


def _first_lines(blocks: Iterator[pa.Table]) -> pa.Array:
    kept = pa.chunked_array([], pa.string())
    for block in blocks:
        kept = pa.chunked_array([*kept.chunks, *block[LINE].chunks], pa.string())
        if len(kept) >= MOST_ROWS or kept.nbytes >= _SAMPLE_BYTES:
            break
    return combined(kept)


def _reasons(lines: pa.Array) -> pa.Array:
    conditions = [pa.array(is_json(lines)), *(pc.match_substring_regex(lines, pattern) for pattern in _HINTS)]
    reasons = ["JSON, but not an object", *(f"not valid JSON ({hint})" for hint in _HINTS.values())]
    return pc.case_when(pc.make_struct(*conditions), *reasons, "not valid JSON")
