"""Reads lines of JSON as the declared columns' cells, or as a sample of all their fields."""

from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, null_unless
from shardline.columns.schema import REASON, ROW, first_fault
from shardline.errors import DataError
from shardline.sources.header import no_columns
from shardline.sources.json_cells import JsonCells, rejected
from shardline.sources.json_objects import JsonObjects, as_cells, is_json, leaves_of
from shardline.sources.jsonl.lines import LINE
from shardline.sources.sample import MOST_ROWS, OpenedFile, usable_columns
from shardline.spec import Column
from shardline.spec.column import source_names
from shardline.spec.dataset import MAX_COLUMNS
from shardline.spec.source import CellOptions
from shardline.wording import counted, listed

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
    reader = JsonCells({name: source_names(name, column) for name, column in columns.items()}, columns, options)
    step, has_objects, fault = min(_BLOCK_ROWS, _BLOCK_CELLS // len(columns)), False, None
    for block in (whole[at : at + step] for whole in blocks for at in range(0, len(whole), step)):
        objects = JsonObjects(lines := combined(block[LINE]))
        table = reader.fill(block.select([ROW]), lines, objects)
        if not objects.sound.all():
            table = rejected(table, ~objects.sound, _reasons(lines), lines)
            fault = fault or first_fault(table)
        has_objects |= bool(objects.sound.any())
        yield table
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
