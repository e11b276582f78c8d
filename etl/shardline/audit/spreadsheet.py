"""CSV that a spreadsheet opens without running any of it."""

import codecs
from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from shardline.errors import cannot_write

_FORMULA = r"^(\s*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r])"
_NUMBER = r"^[+-]?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?$"


def write_csv(file: Path, headings: Mapping[str, str], tables: Iterable[pa.Table], *, bom: bool = True) -> None:
    """Writes the columns that `headings` names, under those headings. A column that a table lacks is left empty."""
    schema = pa.schema((name, pa.string()) for name in _inert(pa.array(headings.values(), pa.string())).to_pylist())
    try:
        sink = file.open("wb")
    except OSError as error:
        raise cannot_write(file, error) from None
    with sink:
        if bom:  # without it, Excel guesses the encoding
            sink.write(codecs.BOM_UTF8)
        with csv.CSVWriter(sink, schema) as writer:
            for table in tables:
                columns = [table[name] if name in table.column_names else pa.nulls(len(table)) for name in headings]
                writer.write_table(pa.table([_inert(column.cast(pa.string())) for column in columns], schema=schema))


def _inert(text: pa.Array) -> pa.Array:
    """Puts an apostrophe before whatever could be read as a formula. Plain numbers stay numbers."""
    formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
