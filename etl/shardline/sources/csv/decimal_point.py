"""Refuses a file in which 1.234 may be a little over one as well as a little over a thousand."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, has_byte, null_unless
from shardline.columns.schema import ROW
from shardline.errors import DataError
from shardline.formats.values import FLOATS
from shardline.spec import Column
from shardline.spec.source import CellOptions

_GROUPED = r"^[^0-9.,]*[1-9][0-9]{0,2}\.[0-9]{3}[^0-9.,]*$"
_POINTED = r"^[^0-9.,]*[0-9]*\.[0-9]+([eE][+-]?[0-9]+)?[^0-9.,]*$"


class DecimalPointCheck:
    """The doubt arises in int columns, and in semicolon files, which come from where points group digits.

    One number such as 1.5 or 0.125, anywhere in the file, ends it.
    """

    def __init__(self, columns: Mapping[str, Column], options: CellOptions, delimiter: str) -> None:
        self._numbers = [name for name, column in columns.items() if column.type in ("int", *FLOATS)]
        self._doubted = {name for name in self._numbers if delimiter == ";" or columns[name].type == "int"}
        self._nulls = {name: columns[name].null_values or [] for name in self._numbers}
        self._settled = bool(options.decimal or options.thousands or not self._doubted)
        self._example: str | None = None

    def see(self, table: pa.Table) -> None:
        for name in self._numbers:
            if self._settled or name not in table.column_names or not has_byte(cells := combined(table[name]), b"."):
                continue
            if self._nulls[name]:  # such as 9.999, which is no number then
                cells = null_unless(
                    pc.invert(pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(self._nulls[name]))), cells
                )
            grouped = pc.match_substring_regex(cells, _GROUPED)
            self._settled = bool(pc.any(pc.and_not(pc.match_substring_regex(cells, _POINTED), grouped)).as_py())
            if name in self._doubted and not self._example and (index := pc.index(grouped, True).as_py()) >= 0:
                self._example = f"row {table[ROW][index]}: {name}: {cells[index].as_py()!r}"

    def finish(self) -> None:
        if self._example and not self._settled:
            raise DataError(
                f"{self._example} is ambiguous, since its point may group thousands. In `source`, set "
                '`decimal: "."`, or else `decimal: ","` and `thousands: "."`.'
            )
