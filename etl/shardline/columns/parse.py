"""Gives a source's cells their declared types, a column at a time."""

import re
import unicodedata
from collections.abc import Mapping
from time import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import (
    Mask,
    combined,
    has_byte,
    list_array,
    list_parts,
    mask_of,
    null_unless,
    segment_sums,
)
from shardline.columns.lists import to_lists
from shardline.columns.scalars import epoch_seconds, to_bool, to_date, to_float, to_int, to_timestamp
from shardline.columns.schema import REASON, ROW, VALUE, arrow_type, reject, traced_schema
from shardline.columns.texts import as_text, utf8_text
from shardline.formats.values import FLOATS, TEXTS, TIMES, UNICODE_FORM, text_of
from shardline.spec import Column
from shardline.spec.markers import null_markers
from shardline.spec.source import CellOptions
from shardline.wording import counted

PLAIN = CellOptions(trim=False)
"""The options for computed values, which no person typed and so need no cleaning."""


def parse_table(cells: pa.Table, columns: Mapping[str, Column], options: CellOptions, zone: str) -> pa.Table:
    """Types every declared column. One that `cells` lacks is null. A cell that fails marks its row."""
    schema, given = traced_schema(columns), dict(zip(cells.column_names, cells.columns, strict=True))
    arrays = {f.name: given[f.name] if f.name in given else pa.nulls(len(cells), f.type) for f in schema}
    traces = pa.table({name: arrays[name].cast(pa.string()) for name in (REASON, VALUE)})
    for name, column in columns.items():
        if name in given:
            arrays[name], traces = parse_column(traces, name, combined(given[name]), column, options, zone)
    return pa.table(arrays | {REASON: traces[REASON], VALUE: traces[VALUE]}, schema=schema)


def parse_column(
    traces: pa.Table, name: str, cells: pa.Array, column: Column, options: CellOptions, zone: str
) -> tuple[pa.Array, pa.Table]:
    """The values, and `traces` with a reason for each row whose cell fails."""
    values, bad = parse_cells(cells, column, options, zone)
    if bad.any():
        traces = reject(traces, bad, _reasons(name, column, options, as_text(cells.filter(bad), bad)), cells)
    return values, traces


def parse_cells(cells: pa.Array, column: Column, options: CellOptions, zone: str) -> tuple[pa.Array, Mask]:
    """The values, and which cells failed. Those are null among the values."""
    if pa.types.is_binary(cells.type) and column.element not in ("bytes", "image"):  # as Hive and Impala store text
        values, bad = parse_cells(texts := utf8_text(cells), column, options, zone)
        return values, bad | mask_of(pc.and_(cells.is_valid(), texts.is_null()))
    cells, typed = _as_parsed(cells)
    markers = _value_markers(column, options)
    if column.null_values is not None:
        options = options.model_copy(update={"null_values": column.null_values})
    if typed:
        options = options.model_copy(update={"decimal": ".", "thousands": None, "currency": []})
    if column.is_list:
        cells = _cleaned(cells, options)
        lists = to_lists(cells, column, options)
        offsets, elements = list_parts(lists)
        elements, failed = parse_cells(elements, column.model_copy(update={"type": column.element}), options, zone)
        valid = mask_of(lists.is_valid())
        bad = (segment_sums(failed.view(np.uint8), offsets) > 0) | (mask_of(cells.is_valid()) & ~valid)
        return list_array(offsets, elements, valid), bad
    cells, is_mapped = _mapped(_cleaned(cells, options), column, options.null_values)
    try:
        values = _converted(cells, column, options, zone)
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
        values = pa.nulls(len(cells), arrow_type(column))
    bad = np.zeros(len(cells), bool)
    if values.null_count != cells.null_count:
        bad = mask_of(pc.and_(cells.is_valid(), values.is_null()))
    if markers:
        missing = _converted(pa.array(markers, pa.string()), column, PLAIN, zone).drop_null()
        values = null_unless(pc.or_(pc.invert(pc.is_in(values, missing)), is_mapped), values)
    return values, bad


def _value_markers(column: Column, options: CellOptions) -> list[str]:
    """Those that count by value too, so that -999 finds a typed number, and -999.0."""
    if column.null_values is None and not (options.has_numeric_markers and column.type not in ("bool", "image")):
        return []
    return null_markers(column, options)


def can_hold(column: Column, kind: pa.DataType) -> bool:
    """Whether cells of this type can give any value of the column."""
    if pa.types.is_list(kind):
        element = column.model_copy(update={"type": column.element})
        return column.is_list and can_hold(column if pa.types.is_list(kind.value_type) else element, kind.value_type)
    if pa.types.is_null(kind) or pa.types.is_string(kind) or (pa.types.is_binary(kind) and column.is_list):
        return True
    if column.is_list or pa.types.is_nested(kind) or pa.types.is_duration(kind) or pa.types.is_interval(kind):
        return False
    if pa.types.is_temporal(kind):
        return column.type in (("string",) if pa.types.is_time(kind) else ("string", *TIMES))
    return True


def _as_parsed(cells: pa.Array) -> tuple[pa.Array, bool]:
    """The cells as the converters take them, and whether they were other than text."""
    kind = cells.type
    if pa.types.is_null(kind):
        return cells.cast(pa.string()), False
    if pa.types.is_decimal(kind):
        return as_text(cells), True  # exact, where a float would not be
    if pa.types.is_floating(kind):
        return null_unless(pc.invert(pc.is_nan(cells)), cells), True
    return cells, not pa.types.is_string(kind)


def _cleaned(cells: pa.Array, options: CellOptions) -> pa.Array:
    if pa.types.is_binary(cells.type):
        return null_unless(pc.not_equal(pc.binary_length(cells), 0), cells)
    if not pa.types.is_string(cells.type):
        return cells
    if options.trim and _may_have_spaces(cells):
        cells = pc.utf8_trim_whitespace(cells)
    missing = pc.equal(pc.binary_length(cells), 0)
    if words := [word for word in options.null_values if word and has_byte(cells, word.encode()[:1])]:
        missing = pc.or_(missing, pc.is_in(cells, pa.array(words)))
    return null_unless(pc.invert(missing), cells)


def _may_have_spaces(text: pa.Array) -> bool:
    # As signed bytes, all that is not ASCII is below a space too.
    return bool(np.frombuffer(text.buffers()[2] or b"", np.int8).min(initial=127) <= ord(" "))


def _mapped(cells: pa.Array, column: Column, markers: list[str]) -> tuple[pa.Array, pa.Array | bool]:
    """The cells after `map`, and which it replaced. A marker of nulls comes first, in a typed source too."""
    if not (entries := {key: value for key, value in column.map.items() if key not in markers}):
        return cells, False
    text = _composed(as_text(cells))
    index = pc.index_in(text, _composed(pa.array(entries, pa.string())))
    values = pa.array([None if v in (None, "") else text_of(v) for v in entries.values()], pa.string())
    return pc.if_else(index.is_valid(), values.take(index), text), index.is_valid()


def _converted(cells: pa.Array, column: Column, options: CellOptions, zone: str) -> pa.Array:
    if column.type == "bytes" and pa.types.is_binary(cells.type):
        return cells
    if pa.types.is_binary(cells.type):
        cells = utf8_text(cells)
    elif column.type in TEXTS and not pa.types.is_nested(cells.type):
        cells = as_text(cells)
    match column.type:
        case "int":
            return to_int(cells, options)
        case "float" | "double":
            return to_float(cells, options)
        case "bool":
            return to_bool(cells)
        case "timestamp":
            return to_timestamp(cells, column.format, zone)
        case "date":
            return to_date(cells, column.format, zone)
        case "bytes":
            return cells.cast(pa.string()).cast(pa.binary())
        case "image":
            return cells.cast(pa.string())  # composed, a path may name no file
    return _composed(cells.cast(pa.string()))


def _composed(text: pa.Array) -> pa.Array:
    """The text in Unicode's composed form, so that a token is one token however its accents were typed."""
    if pc.all(pc.string_is_ascii(text)).as_py() is not False:
        return text
    # Only combining marks, Hangul letters and compatibility characters can change.
    doubtful = pc.match_substring_regex(
        text,
        r"[\p{M}\x{340}-\x{387}\x{900}-\x{11ff}\x{1f00}-\x{2001}\x{2126}-\x{212b}\x{2329}\x{232a}\x{2adc}"
        r"\x{f900}-\x{fb4f}\x{1d15e}-\x{1d1c0}\x{2f800}-\x{2fa1d}]",
    )
    words = null_unless(doubtful, text).dictionary_encode()
    composed = pa.array([unicodedata.normalize(UNICODE_FORM, w) for w in words.dictionary.to_pylist()], pa.string())
    return pc.coalesce(composed.take(words.indices), text)


def _reasons(name: str, column: Column, options: CellOptions, text: pa.Array) -> pa.Array:
    """One reason for each kind of failure, with the key that would cure it."""
    stated = f"{name}: not a valid {column.type}"
    hints = [
        (
            r"(?i)^\s*(n/?a|#[a-z/0]+[!?]?|[+-]?inf(inity)?|nan|nat|null|none|nil|\\N|[-?.]+)\s*$",
            "if it means null, list it in `null_values`",
        )
    ]
    if column.element == "int":
        rounded = "its last digits may be lost, as when Excel rounds a long id; export it with all digits"
        hints.append((r"[0-9](E\+(0?[89]|1[0-8])|[eE]\+?1[5-8])\b", rounded))
    if column.is_list:
        hints += _list_hints(column, options)
    elif column.type in TIMES:
        hints.append(
            (r"^[2-6][0-9]{4}([.,][0-9]+)?$", "if it is a spreadsheet's day number, format the cells as dates")
        )
        hints.append((".", "it fits no pattern in `format`" if column.format else "set `format` unless it is ISO 8601"))
    elif column.type in ("int", *FLOATS):
        marks = "declare `thousands`, `decimal` and `currency` in `source`"
        fraction = f"if fractions are right, use `type: float`; else {marks}" if column.type == "int" else marks
        hints.append((r"^\s*[+-]?[0-9]+\.[0-9]*\s*$", fraction))
        hints.append((r"^[0-9.,\s+-]+%\s*$", 'to read 5% as 5, list "%" in `currency`'))
        hints.append(
            (r"\p{Sc}|^[^\pL]*[0-9][,.'’\p{Zs}][0-9][^\pL]*$|^\s*[A-Z]{3} ?-?[0-9]|[0-9] ?[A-Z]{3}\s*$", marks)
        )
        hints.append((r"^[^\pL]*[0-9] ?\pL+\s*$", "to drop a unit, list it in `currency`"))
    elif column.type == "image":
        hints.append((".", "the cell must hold a file's path, or the file's bytes"))
    elif column.type == "bool":
        hints.append((".", "`map` can turn other words into true and false"))
    conditions = pc.make_struct(*(pc.match_substring_regex(text, pattern) for pattern, _ in hints))
    return pc.case_when(conditions, *(f"{stated} ({hint})" for _, hint in hints), stated)


def _list_hints(column: Column, options: CellOptions) -> list[tuple[str, str]]:
    """Patterns for the text of a list that failed, each with its cure. The first that matches is given."""
    if column.shape:
        return [(".", f"it must hold {'x'.join(map(str, column.shape))} values")]
    if column.separator:
        return []
    hints = [
        (r"^\s*(\{\s*\{|\[(.*[,\]])?\s*\[)", "a list of lists needs `shape`, and inner lists of one length"),
        (r"^\s*(\[[^\]]*|\{[^}]*)$", "its bracket is not closed"),
        (r"(^|[\[{,])\s*,|,\s*([\]}]|$)", "an element is missing beside a comma; write null for it"),
    ]
    if column.element != "string" and "," in (options.decimal, options.thousands):
        hints.append(("[0-9],[0-9]", "a comma may be part of a number; give no brackets, and set `separator`"))
    return [*hints, (r"^\s*[^\[\s]", "give a JSON array, or set the column's `separator`")]


# Notices the dates that `%y` puts in the future, as it does a birthday in 1945.

_TWO_DIGITS = re.compile("%[yxD]")
_DAY = 86_400


class FutureYears:
    """Counts them by column, over the batches of one drop."""

    def __init__(self, columns: Mapping[str, Column], options: CellOptions, zone: str) -> None:
        self._options, self._zone = options, zone
        self._other_formats = {
            name: column.model_copy(update={"format": [f for f in column.format if not _TWO_DIGITS.search(f)]})
            for name, column in columns.items()
            if any(map(_TWO_DIGITS.search, column.format))
        }
        self.found: dict[str, tuple[int, str]] = {}
        """For each column that has some, their number and the first."""

    def see(self, cells: pa.Table, parsed: pa.Table) -> None:
        for name, column in self._other_formats.items():
            # A day later, since the source's clock may be in another zone.
            future = epoch_seconds(combined(parsed[name]), self._zone) > time() + _DAY
            if not future.any():
                continue
            # A cell that can be read without `%y` gave its century itself.
            future[future] = parse_cells(combined(cells[name]).filter(future), column, self._options, self._zone)[1]
            if future.any():
                at = int(future.argmax())
                example = f"row {parsed[ROW][at]}: {str(cells[name][at])!r} is in {parsed[name][at].as_py().year}"
                count, first = self.found.get(name, (0, example))
                self.found[name] = count + int(future.sum()), first


def future_year_notes(found: Mapping[str, tuple[int, str]]) -> list[str]:
    return [
        f"{name}: `%y` reads 00 to 68 as 2000 to 2068, which puts {counted(count, 'date')} in the future "
        f"({example}). If that is wrong, deliver years of four digits, or take 100 years off in an `expr`."
        for name, (count, example) in found.items()
    ]
