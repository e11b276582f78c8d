"""Copies a CSV file without some rows. Each leaves an empty line, so that the others keep their numbers."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from shardline.sources.csv.cells import TABLE_SUFFIXES, open_csv
from shardline.sources.csv.rows import Dialect
from shardline.sources.text import text_chunks, writing_text
from shardline.spec import Column
from shardline.spec.source import CsvOptions


def write_csv_without(
    file: Path, options: CsvOptions, columns: Mapping[str, Column], rows: NDArray[np.int64], target: Path
) -> None:
    layout, chunks = open_csv(file, options, columns)
    first, rest = layout.rows + 1, b""
    with writing_text(target, like=file, suffixes=TABLE_SUFFIXES) as sink:
        if layout.start:
            sink.write(next(text_chunks(file, options.encoding, layout.start, TABLE_SUFFIXES))[: layout.start])
        for chunk in chain(chunks, [None]):
            rest += chunk or b""
            bounds, written = _row_bounds(layout.dialect, rest, final=chunk is None), 0
            for index in rows[(rows >= first) & (rows < first + len(bounds) - 1)] - first:
                start, stop = bounds[index], bounds[index + 1]
                sink.write(rest[written:start])
                written = start + len(rest[start:stop].rstrip(b"\r\n"))
            sink.write(rest[written : bounds[-1]])
            first, rest = first + len(bounds) - 1, rest[bounds[-1] :]


def _row_bounds(dialect: Dialect, text: bytes, *, final: bool) -> NDArray[np.intp]:
    """Where each whole row at the start of `text` begins, and where the last one ends."""
    if (end := dialect.regular_end(text, final=final)) is None:
        return np.cumsum([0, *(len(row.text) for row in dialect.rows(text, final=final))])
    return np.append(0, np.minimum(dialect.row_ends(text[:end]) + 1, end)) if end else np.zeros(1, np.intp)
