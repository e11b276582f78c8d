"""Reads a CSV file as text cells, a block at a time, with Arrow's parser."""

import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from shardline.columns.arrays import Mask, mask_of
from shardline.columns.schema import (
    MAX_CELL_BYTES,
    QUARANTINED_CHARACTERS,
    REASON,
    ROW,
    VALUE,
    notes_of,
    with_column,
    with_notes,
)
from shardline.errors import DataError
from shardline.sources.csv.checks import DecimalPointCheck, LaterHeaders, MergedLinesCheck, RaggedRows, part_rows
from shardline.sources.csv.layout import CsvLayout, find_layout
from shardline.sources.csv.rows import PADDING, CsvBlock, Dialect, most_lines
from shardline.sources.csv.totals import ends_in_totals, may_be_totals
from shardline.sources.fields import FieldReader
from shardline.sources.header import match_columns
from shardline.sources.sample import OpenedFile, usable_columns
from shardline.sources.text import text_chunks
from shardline.sources.verdicts import judging_whole_file
from shardline.spec import Column
from shardline.spec.base import SpecKeys
from shardline.spec.source import WHITESPACE, CsvOptions

TABLE_SUFFIXES = (".csv", ".tsv")
"""They tell the table from the other files in a zip."""
_BLOCK_BYTES = 8 * 2**20
_HEAD_BYTES = 2**20
_TOTALS_BYTES = 2**16
_UNCLOSED = "a quote is not closed where its cell ends (if quotes are part of the text, set `quote: none`)"


class _ReadBlock(NamedTuple):
    table: pa.Table
    numbers: int
    """How many row numbers it takes, with blank rows."""
    text: bytes


def read_csv(file: Path, options: CsvOptions, columns: Mapping[str, Column]) -> Iterator[pa.Table]:
    yield from read_rows(*open_csv(file, options, columns), options, columns)


def read_rows(
    layout: CsvLayout,
    chunks: Iterable[bytes],
    options: CsvOptions,
    columns: Mapping[str, Column],
    *,
    is_last: bool = True,
) -> Generator[pa.Table, None, int]:
    """The rows in text that follows `layout.rows` rows. Returns the number of the row after them."""
    points = DecimalPointCheck(columns, options, layout.dialect.delimiter)
    positions = match_columns(layout.header, columns)
    if layout.notes:  # on a table of their own, since the file may have no rows
        schema = pa.schema([*((name, pa.string()) for name in positions), (ROW, pa.int64())])
        yield with_notes(schema.empty_table(), layout.notes)
    next_row, fields = layout.rows + 1, FieldReader(layout.header, positions, columns, options)
    blocks = _read_cells(chunks, layout, positions, columns, options)
    for table, count, _ in _without_totals(blocks, layout, options) if is_last else blocks:
        points.see(table.drop_columns(list(fields.inner)))
        next_row += count
        yield fields.read(table)
    with judging_whole_file():
        points.finish()
        fields.finish()
    return next_row


def open_for_sample(file: Path, options: CsvOptions) -> OpenedFile:
    """Reads all usable columns. The rows that would be quarantined have a reason."""
    layout, chunks = open_csv(file, options, None)
    header = [name.strip() for name in layout.header]
    positions = usable_columns(header)

    def tables() -> Iterator[pa.Table]:
        if positions:
            columns = dict.fromkeys(positions, Column(type="string"))
            blocks = _read_cells(chunks, layout, positions, columns, options)
            for table, _, _ in _without_totals(blocks, layout, options):
                yield table.select([name for name in table.column_names if name not in (ROW, VALUE)])

    keys: SpecKeys = {}
    notes = list(layout.notes)
    if layout.dialect.name == WHITESPACE and not options.delimiter:
        keys["delimiter"] = WHITESPACE
        notes.append("its columns look aligned by spaces, so `delimiter` is `whitespace`.")
    elif layout.dialect.mark not in tuple(",;\t|") and not options.delimiter:
        keys["delimiter"] = layout.dialect.mark
    if len(header) == 1 and not options.delimiter and (mark := re.search("[,;\t|]|  +", header[0])):
        notes.append(f"it is read as one column, since {mark[0]!r} cuts its rows unevenly. If wrong, set `delimiter`.")
    if guess := layout.guessed:
        keys |= {"names": guess.names} | ({"skip_rows": guess.skip_rows} if guess.skip_rows else {})
    return OpenedFile(header, tables(), delimiter=layout.dialect.delimiter, notes=notes, keys=keys)


def open_csv(
    file: Path, options: CsvOptions, columns: Mapping[str, Column] | None
) -> tuple[CsvLayout, Iterator[bytes]]:
    """The layout, and the text below the header."""
    chunks, head = text_chunks(file, options.encoding, _BLOCK_BYTES, TABLE_SUFFIXES), b""
    for chunk in chunks:
        head += chunk
        if len(head) >= _HEAD_BYTES and most_lines(head) > 1 + 2 * (options.skip_rows or 0) and not head.isspace():
            break
        if len(head) > MAX_CELL_BYTES:
            raise _too_long(1)
    layout = find_layout(head, options, columns, final=len(head) < _HEAD_BYTES)
    return layout, chain([head[layout.start :]], chunks)


def _read_cells(
    chunks: Iterable[bytes],
    layout: CsvLayout,
    positions: Mapping[str, int],
    columns: Mapping[str, Column],
    options: CsvOptions,
) -> Iterator[_ReadBlock]:
    headers, merged = LaterHeaders(layout.header, columns), MergedLinesCheck(layout, columns, options)
    row, rest = layout.rows + 1, b""
    for chunk in chain(chunks, [None]):
        rest += chunk or b""
        used = 0
        for block in layout.dialect.blocks(rest, final=chunk is None):
            used += block.used
            if block.text:
                table, count = _read_block(block, layout, positions, headers, row)
                sound = table[REASON].null_count if REASON in table.column_names else len(table)
                yield _ReadBlock(with_notes(table, merged.see(block.text, row, count, sound)), count, block.text)
                row += count
        rest = rest[used:]
        if len(rest) > MAX_CELL_BYTES:
            raise _too_long(row)


def _without_totals(blocks: Iterable[_ReadBlock], layout: CsvLayout, options: CsvOptions) -> Iterator[_ReadBlock]:
    """The last two blocks that have rows are held back, since the very last may have no other."""
    held: list[_ReadBlock] = []
    for block in blocks:
        held.append(block if len(block.table) else block._replace(text=b""))
        while sum(bool(one.text) for one in held) > 2:
            yield held.pop(0)
    filled = [at for at, block in enumerate(held) if len(block.table)]
    if filled and _ends_in_totals([held[at].text for at in filled], held[filled[-1]].table, layout, options):
        table = held[filled[-1]].table
        notes = [*notes_of(table), f"skipped row {table[ROW][-1].as_py():,}, which has the totals."]
        held[filled[-1]] = held[filled[-1]]._replace(table=with_notes(table[:-1], notes))
    yield from held


def _ends_in_totals(texts: list[bytes], last: pa.Table, layout: CsvLayout, options: CsvOptions) -> bool:
    if REASON in last.column_names and last[REASON][-1].is_valid:
        return False
    dialect = Dialect(layout.dialect.delimiter, quoted=layout.dialect.quoted)
    tail = texts[-1][-_TOTALS_BYTES:].decode(errors="ignore").splitlines()
    line = next((line for line in reversed(tail) if line.strip(f'{PADDING}{dialect.delimiter}"')), '""')
    if not may_be_totals([cell.decode() for cell in next(dialect.rows(line.encode(), final=True)).cells or ()]):
        return False
    whole = b"".join(part_rows(text, dialect, layout.width)[0] for text in texts)
    rows = _parse_whole(whole, layout, range(layout.width))
    rows = rows.filter(~_blank(rows, layout))
    return bool(len(rows)) and ends_in_totals(rows, options)


def _read_block(
    block: CsvBlock, layout: CsvLayout, positions: Mapping[str, int], headers: LaterHeaders, first: int
) -> tuple[pa.Table, int]:
    """The block's rows, and how many row numbers they take."""
    surplus = range(len(layout.header), layout.width)
    wanted, text, delimiter = {*positions.values(), *surplus}, block.text, layout.dialect.delimiter
    faults = [_faults([first + i for i in block.broken], _UNCLOSED, [line.decode() for line in block.broken.values()])]
    # Arrow gives an empty line a cell in each column, so it gets no text with too few bytes for its lines.
    parsed = _parse(text, layout, wanted) if most_lines(text) * layout.width <= 4 * len(text) else None
    if parsed is None:
        text, whole, ragged = part_rows(text, layout.dialect, layout.width)
        parsed = _parse_whole(text, layout, wanted)
        faults += _ragged_faults(ragged, layout, headers, first)
    else:
        whole = np.ones(len(parsed), bool)
    table = pa.table({name: parsed[str(position)] for name, position in positions.items()})
    table = table.append_column(ROW, pa.array(first + np.flatnonzero(whole)))
    dropped = _blank(parsed, layout)
    # In a lone column, the header may well be a value.
    joined = layout.width > 1 and headers.may_be_in(parsed)
    overlong = np.zeros(len(parsed), bool)
    for position in surplus:
        overlong |= mask_of(pc.not_equal(pc.utf8_trim(parsed[str(position)], PADDING), ""))
    if dropped.any() or overlong.any() or joined:
        parsed = parsed if parsed.num_columns == layout.width else _parse_whole(text, layout, range(layout.width))
        dropped = _blank(parsed, layout) | overlong
        if joined:
            dropped |= headers.repeats(parsed, table[ROW])
        if overlong.any():
            lines = pc.binary_join_element_wise(*parsed.filter(overlong).columns, delimiter, null_handling="replace")
            faults.append(_faults(table[ROW].filter(overlong), _too_many(layout), lines))
        table = table.filter(~dropped)
    if faults := [found for found in faults if len(found)]:
        table = pa.concat_tables([table, *faults], promote_options="default").sort_by(ROW)
        table = with_column(table, VALUE, pc.replace_substring(table[VALUE], delimiter, layout.dialect.mark))
    return table, len(whole)


def _ragged_faults(ragged: RaggedRows, layout: CsvLayout, headers: LaterHeaders, first: int) -> list[pa.Table]:
    numbers = first + ragged.indexes
    rows = ~headers.repeats_among(ragged.texts, layout.dialect.delimiter, numbers)
    short = ragged.cells < layout.width
    kinds = {f"too few cells for the {len(layout.header)} columns": rows & short, _too_many(layout): rows & ~short}
    return [_faults(numbers[mask], reason, ragged.texts.filter(mask)) for reason, mask in kinds.items()]


def _faults(numbers: Any, reason: str, lines: Any) -> pa.Table:
    """Rows without cells, for the quarantine. `numbers` and `lines` are arrays or lists."""
    schema = pa.schema({ROW: pa.int64(), REASON: pa.string(), VALUE: pa.string()})
    table = pa.table([numbers, pa.repeat(reason, len(numbers)), lines], schema=schema)
    return with_column(table, VALUE, pc.utf8_slice_codeunits(table[VALUE], 0, QUARANTINED_CHARACTERS))


def _parse_whole(text: bytes, layout: CsvLayout, positions: Iterable[int]) -> pa.Table:
    """Parses rows that are known to have the right width."""
    if (parsed := _parse(text, layout, positions)) is None:
        raise DataError("it cannot be read as CSV. Correct it, or check the source's options.")
    return parsed


def _parse(text: bytes, layout: CsvLayout, positions: Iterable[int]) -> pa.Table | None:
    """The rows, or None if one has too few or too many cells."""
    # Arrow would take U+FEFF at the start for a byte order mark, and what is left may be nothing.
    text = b"\xef\xbb\xbf" + text if text.startswith(b"\xef\xbb\xbf") else text
    types = {str(position): pa.string() for position in sorted(positions)}
    if not text:
        return pa.schema(types).empty_table()
    names = list(map(str, range(layout.width)))
    reading = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names)
    parsing = csv.ParseOptions(
        delimiter=layout.dialect.delimiter,
        quote_char='"' if layout.dialect.quoted else False,
        newlines_in_values=True,
        ignore_empty_lines=False,
    )
    converting = csv.ConvertOptions(
        check_utf8=False,
        column_types=types,
        include_columns=list(types),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    try:
        return csv.read_csv(pa.BufferReader(text), reading, parsing, converting)
    except pa.ArrowInvalid:
        return None


def _blank(parsed: pa.Table, layout: CsvLayout) -> Mask:
    """The rows that are blank in all the columns given."""
    if layout.width == 1:  # here "" is how a null is written
        cells = parsed[0]
        return mask_of(pc.or_kleene(cells.is_null(), pc.match_substring_regex(cells, f"^[{PADDING}]+$")))
    blank = np.ones(len(parsed), bool)
    for cells in parsed.columns:
        left = cells if blank.all() else cells.take(np.flatnonzero(blank))
        blank[blank] = mask_of(pc.equal(pc.utf8_trim(left, PADDING).fill_null(""), ""))
        if not blank.any():
            break
    return blank


def _too_many(layout: CsvLayout) -> str:
    hint = ", or set `delimiter`" if layout.width == 1 else ""
    return f"too many cells for the {len(layout.header)} columns (quote values with {layout.dialect.mark!r}{hint})"


def _too_long(row: int) -> DataError:
    return DataError(
        f"row {row:,} is longer than the limit of {MAX_CELL_BYTES // 2**20} MiB. Look there for a quote that is "
        "never closed. If quotes are part of the text, set `quote: none`."
    )
