"""Reads the file of `--values`: a CSV of one column, with or without its name."""

import csv
import io
import json
from collections.abc import Collection
from pathlib import Path

from shardline.errors import UsageError
from shardline.sources.csv.rows import PADDING
from shardline.sources.header import loose_name

MAX_VALUES = 1_000_000
_MAX_BYTES = 256 * 2**20


def values_in(file: Path, headers: Collection[str]) -> dict[str, str]:
    """The values by their place. `headers` are the loose names that the column may have."""
    rows = csv.reader(io.StringIO(_text_of(file), newline=""), skipinitialspace=True, strict=True)
    values, has_header = dict[str, str](), False
    try:
        for row in rows:
            place, cells = f"{file}: line {rows.line_num}", [cell for cell in row if cell.strip(PADDING)]
            if not cells or (rows.line_num == 1 and cells[0].startswith("sep=")):
                continue
            if len(cells) > 1 or not set(";\t\0\r\n").isdisjoint(cells[0].strip()):
                raise UsageError(
                    f"{place} has several cells, or a control character. Keep one column, and give such a value "
                    "with --value."
                )
            if loose_name(cells[0]) not in headers:
                values[place] = cells[0].removeprefix("\ufeff")
            elif values and not has_header:
                raise UsageError(f"{place} is the column's name. Remove the lines above it, or else this one.")
            else:
                has_header = True
            if len(values) > MAX_VALUES:
                raise UsageError(f"{file} has over {MAX_VALUES:,} values, which is the limit. Divide it.")
    except csv.Error:
        raise UsageError(f"{file}: line {rows.line_num} has a quote that is not closed there. Correct it.") from None
    return values


def _text_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            content = stream.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise UsageError(f"{file} is over {_MAX_BYTES // 2**20} MiB, which is the limit. Divide it.")
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise UsageError(f"--values: cannot read {file} ({error.strerror}). Check the path.") from None
    except UnicodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it as such, with one value on each line.") from None
