"""Cells to lists. The elements are parsed like any scalar."""

import math
import re

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import (
    Mask,
    Offsets,
    binary_from,
    byte_parts,
    combined,
    cut_lists,
    has_byte,
    list_array,
    list_parts,
    mask_of,
    null_unless,
    segment_sums,
)
from shardline.formats.values import FLOATS, fits_shape
from shardline.spec import Column
from shardline.spec.source import CellOptions

# Numbers stand between commas or between spaces, in JSON's brackets, PostgreSQL's braces or neither.
_WORD = r"[^\s,\[\]{}]+"
_WORDS = rf"\s*(?:{_WORD}(?:(?:\s*,\s*{_WORD})*|(?:\s+{_WORD})*)\s*)?"
_ENCLOSED = rf"(?:\[{_WORDS}\]|\{{{_WORDS}\}})"
_FLAT = rf"^(?:{_WORDS}|\s*{_ENCLOSED}\s*)$"
_INNERMOST = rf"[\s\[{{]*{_ENCLOSED}[\s\]}}]*"
_NESTED = rf"^{_INNERMOST}(?:,?{_INNERMOST})*$"
_MARKS = dict(zip(b"[{]}, \t\n\f\r", b"[[]]      ", strict=True))
_SIGNS = bytes(_MARKS.get(byte, ord("x")) for byte in range(256))
"""Translates a list's text to brackets, spaces, and an x for each byte of an element."""
_NULL_WORDS = pa.array(["null", "NULL", "None"])

# Where a comma may be part of a number: `1,5, 2,5` has commas of two sorts, and `1,000` is one number or two.
_BRACKET = r"[\[\]{}]"
_SPACED = r"[^\s,]\s+[^\s,]"
_TWO_SORTS_OF_COMMA = r"[0-9],[0-9].*,\s|,\s.*[0-9],[0-9]"
_GROUPED = r"^[^0-9,\[{]*[1-9][0-9]{0,2}(,[0-9]{3})+([^0-9,][^,]*)?$"

# Strings that are not JSON are as Python or DuckDB print them. DuckDB's cast alone would take `[a,,b]`, and would
# make text of an inner list.
_STRING = r"""\s*(?:"(?:[^"\\]|\\.)*"\s*|'(?:[^'\\]|\\.)*'\s*|[^\s,\["'][^,]*)"""
_STRINGS = rf"\[{_STRING}(?:,{_STRING})*\]\s*"
_SPLIT_STRINGS = f"""
    SELECT CASE
        WHEN NOT json_valid(cell)
            THEN CASE WHEN regexp_full_match(cell, $${_STRINGS}$$) THEN TRY_CAST(cell AS VARCHAR[]) END
        WHEN cell NOT LIKE '[%[%' OR NOT list_contains(json_type(cell, '$[*]'), 'ARRAY')
            THEN TRY_CAST(cell::JSON AS VARCHAR[])
    END FROM cells
"""


def to_lists(values: pa.Array, column: Column, options: CellOptions) -> pa.Array:
    """Flat lists of unparsed elements. A cell that is no list, or not of the column's shape, becomes null."""
    if pa.types.is_string(values.type):
        values = _split(values, column, options)
    if not pa.types.is_list(values.type):
        return pa.nulls(len(values), pa.list_(pa.string()))
    offsets, elements = list_parts(values)
    sound = mask_of(values.is_valid())
    if pa.types.is_list(elements.type):
        offsets, elements, fitting = _flattened(offsets, elements, column.shape)
        sound = sound & fitting
    lengths = np.diff(offsets)
    if column.shape:
        sound = sound & (lengths == math.prod(column.shape))
    return cut_lists(offsets, elements, sound, column.kept)


def _flattened(offsets: Offsets, elements: pa.Array, shape: list[int] | None) -> tuple[Offsets, pa.Array, Mask]:
    """The innermost elements of nested lists with their offsets by row, and the rows that are nested as `shape` is."""
    sizes = [np.diff(offsets)]
    even = np.ones(len(sizes[0]), bool)
    while pa.types.is_list(elements.type):
        inner, elements = list_parts(elements)
        counts = np.diff(offsets)
        mean_length = np.diff(inner[offsets]) // np.maximum(counts, 1)
        differs = np.diff(inner) != np.repeat(mean_length, counts)
        even &= segment_sums(differs.view(np.uint8), offsets) == 0
        sizes.append(mean_length)
        offsets = inner[offsets]
    if not shape:
        return offsets, elements, sizes[0] == 0
    distinct, index = np.unique(np.stack(sizes, axis=1), axis=0, return_inverse=True)
    fits = np.array([fits_shape(given, shape) for given in distinct.tolist()], bool)
    return offsets, elements, even & fits[index.reshape(-1)]


def _split(text: pa.Array, column: Column, options: CellOptions) -> pa.Array:
    if column.separator:
        if column.separator == " ":
            return pc.utf8_split_whitespace(text)
        return pc.split_pattern(text, column.separator)
    if column.element == "string":
        with duckdb.connect() as database:
            database.register("cells", pa.table({"cell": null_unless(pc.starts_with(text, "["), text)}))
            return combined(database.sql(_SPLIT_STRINGS).to_arrow_table()[0])
    return _split_numbers(text, column, options)


def _split_numbers(text: pa.Array, column: Column, options: CellOptions) -> pa.Array:
    sound = _matching(text, _FLAT)
    if column.shape and (nested := ~sound & _matching(text, _NESTED)).any():
        sound[nested] = _nested_as(text.filter(nested), column.shape)
    spaced = _without_punctuation(text)
    if "," in (options.decimal, options.thousands) and has_byte(text, b","):
        in_numbers, doubtful = _commas_in_numbers(text, column, options)
        spaced = pc.if_else(in_numbers, pc.replace_substring_regex(text, r"([^\s,]),\s", r"\1 "), spaced)
        sound = in_numbers | (sound & ~doubtful)
    offsets, words = _words(spaced)
    return list_array(offsets, null_unless(pc.invert(pc.is_in(words, _NULL_WORDS)), words), sound)


def _commas_in_numbers(text: pa.Array, column: Column, options: CellOptions) -> tuple[Mask, Mask]:
    """The cells whose commas are the declared decimal or thousands mark, and others in which they may be."""
    bare = mask_of(text.is_valid()) & ~_matching(text, _BRACKET)
    fractions = options.decimal == "," and column.element in FLOATS
    in_numbers = bare if fractions else bare & _matching(text, _SPACED)
    # Nested JSON may well be written `[[1,2], [3,4]]`.
    doubtful = _matching(text, _TWO_SORTS_OF_COMMA) & _matching(text, _FLAT)
    if options.thousands == ",":
        doubtful |= _matching(text, _GROUPED)
    return in_numbers, doubtful


def _nested_as(text: pa.Array, shape: list[int]) -> Mask:
    """Which cells nest their numbers as `shape` does. Only the distinct outlines, such as `[[xx][xx]]`, are judged."""
    offsets, data = byte_parts(text)
    signs = np.frombuffer(data.tobytes().translate(_SIGNS), np.uint8)
    in_word = signs == ord("x")
    kept = np.flatnonzero((signs != ord(" ")) & ~(in_word & np.roll(in_word, 1)))
    outlines = binary_from(np.searchsorted(kept, offsets), signs[kept]).dictionary_encode()
    fits = [_outline_fits(outline.decode(), shape) for outline in outlines.dictionary.to_pylist()]
    return np.array(fits, bool)[outlines.indices.to_numpy()]


def _outline_fits(outline: str, shape: list[int]) -> bool:
    """Folds the innermost lists into one `x` each, level by level. An `x` that is left over shows uneven lists."""
    outline, sizes = f"[{outline}]", []
    while innermost := re.search(r"\[(x+)\]", outline):
        if "x" in outline.replace(innermost[0], ""):
            return False
        outline = outline.replace(innermost[0], "x")
        sizes.append(len(innermost[1]))
    return outline == "x" and fits_shape(sizes[::-1], shape)


def _matching(text: pa.Array, pattern: str) -> Mask:
    return mask_of(pc.match_substring_regex(text, pattern))


def _without_punctuation(text: pa.Array) -> pa.Array:
    for mark in "[]{},":
        if has_byte(text, mark.encode()):
            text = pc.replace_substring(text, mark, " ")
    return text


def _words(text: pa.Array) -> tuple[Offsets, pa.Array]:
    text = pc.ascii_trim_whitespace(text)
    return list_parts(pc.ascii_split_whitespace(null_unless(pc.not_equal(text, ""), text)))
