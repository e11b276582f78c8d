"""The tokens that the graph looks up for a column with a vocabulary."""

from zoneinfo import ZoneInfo

import pyarrow as pa

from shardline.columns.words import words_of
from shardline.spec import Column


def fill_tokens(column: Column, zone: ZoneInfo) -> list[str]:
    text = "" if column.fill is None else str(column.raw_value(column.fill, zone))
    return tokens_in(pa.array([text]), column) if text else []


def tokens_in(values: pa.Array, column: Column) -> list[str]:
    """The distinct tokens of a column's present values."""
    if column.tokenize:
        values = words_of(values, column.kept)
    if pa.types.is_list(values.type):
        values = values.flatten()
    return values.drop_null().unique().cast(pa.large_string()).to_pylist()
