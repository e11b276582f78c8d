"""A column as pandas holds it for Great Expectations."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def as_series(column: pa.ChunkedArray, *, spelled: bool) -> pd.Series:
    """`spelled` says that an expectation reads the values as text."""
    if pa.types.is_integer(column.type) and column.null_count and (spelled or _is_beyond_floats(column)):
        # pandas would make them floats, which spell 7 as 7.0. Its own Int64 has a null that GX cannot compare.
        return column.to_pandas(integer_object_nulls=True).where(lambda values: values.notna(), np.nan)
    return column.to_pandas(date_as_object=False)


def in_each_dtype(column: pa.ChunkedArray) -> Iterator[pd.Series]:
    """A value of the column in each dtype that pandas has for its type.

    Which one a suite names depends on the frame that it was written for: one null turns int64 into float64 there.
    """
    present = column.drop_null()[:1]
    yield present.to_pandas()
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        yield present.to_pandas().convert_dtypes()
        if column.null_count:
            yield column.to_pandas()
    elif pa.types.is_temporal(column.type):
        yield pd.Series([], dtype="datetime64[ns]")
    elif not pa.types.is_floating(column.type):
        yield pd.Series(present.to_pylist(), dtype=object)


def _is_beyond_floats(column: pa.ChunkedArray) -> bool:
    return (pc.max(pc.abs(column)).as_py() or 0) > 2**53
