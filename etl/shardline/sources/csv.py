"""Reads a CSV file as text cells."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from shardline.errors import DataError
from shardline.sources.header import match_columns
from shardline.spec import Column
from shardline.spec.source import CsvOptions
from shardline.staging.schema import ROW

_BLOCK_BYTES = 8 * 2**20


def read_csv(file: Path, options: CsvOptions, columns: Mapping[str, Column]) -> Iterator[pa.Table]:
    reading = csv.ReadOptions(
        use_threads=False,
        block_size=_BLOCK_BYTES,
        skip_rows=options.skip_rows or 0,
        column_names=options.names,
        encoding=options.encoding or "utf8",
    )
    parsing = csv.ParseOptions(delimiter=options.delimiter or ",", newlines_in_values=True)
    row = (options.skip_rows or 0) + (1 if options.names else 2)
    try:
        header = csv.open_csv(file, reading, parsing).schema.names
        sources = {name: header[position] for name, position in match_columns(header, columns).items()}
        types = dict.fromkeys(sources.values(), pa.string())
        converting = csv.ConvertOptions(include_columns=list(types), column_types=types)
        for batch in csv.open_csv(file, reading, parsing, converting):
            cells = {name: batch[source] for name, source in sources.items()}
            yield pa.table(cells | {ROW: np.arange(row, row + len(batch))})
            row += len(batch)
    except (pa.ArrowInvalid, UnicodeError) as error:
        raise DataError(f"it cannot be read as CSV ({error}). Correct it, or check the source's options.") from None
