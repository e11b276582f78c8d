"""Cells to lists. The elements are parsed like any scalar."""

import math

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, is_list, list_array, list_parts, mask_of, null_unless, offsets_of
from shardline.spec import Column


def to_lists(values: pa.Array, column: Column) -> pa.Array:
    """Flat lists of unparsed elements. A cell that is no list, or not of the column's shape, becomes null."""
    if pa.types.is_string(values.type):
        values = _split(values, column)
    if not is_list(values.type):
        return pa.nulls(len(values), pa.list_(pa.string()))
    offsets, elements = list_parts(values)
    while is_list(elements.type):
        inner, elements = list_parts(elements)
        offsets = inner[offsets]
    lengths = np.diff(offsets)
    sound = mask_of(values.is_valid())
    if column.shape:
        sound = sound & (lengths == math.prod(column.shape))
    kept = np.where(sound, np.minimum(lengths, column.max_length or 2**31), 0)
    if (kept != lengths).any():
        position = np.arange(len(elements)) - np.repeat(offsets[:-1], lengths)
        elements = elements.filter(position < np.repeat(kept, lengths))
    return list_array(offsets_of(kept), elements, sound)


def _split(text: pa.Array, column: Column) -> pa.Array:
    if column.separator:
        if column.separator == " ":
            return pc.utf8_split_whitespace(text)
        return pc.split_pattern(text, column.separator)
    if column.element == "string":
        with duckdb.connect() as database:
            database.register("cells", pa.table({"cell": null_unless(pc.starts_with(text, "["), text)}))
            query = (
                "SELECT CASE WHEN json_valid(cell) THEN TRY_CAST(cell::JSON AS VARCHAR[]) "
                "ELSE TRY_CAST(cell AS VARCHAR[]) END FROM cells"
            )
            return combined(database.sql(query).to_arrow_table()[0])
    bare = pc.ascii_trim_whitespace(pc.replace_substring_regex(text, r"[\[\]{}]", ""))
    if pc.any(pc.match_substring(bare, ",")).as_py():
        bare = pc.replace_substring(pc.replace_substring_regex(bare, r"(^|,)\s*(,|$)", r"\1null\2"), ",", " ")
    offsets, words = list_parts(pc.ascii_split_whitespace(bare))
    blank = mask_of(pc.match_substring_regex(text, r"^[\[\]{}\s]*$"))
    lengths = np.diff(offsets)
    words = words.filter(~np.repeat(blank, lengths))
    words = null_unless(pc.invert(pc.is_in(words, pa.array(["null", "NULL", "None"]))), words)
    return list_array(offsets_of(np.where(blank, 0, lengths)), words, mask_of(text.is_valid()))
