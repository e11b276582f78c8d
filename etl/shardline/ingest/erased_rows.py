"""Searches a drop's cells for the rows that have an erased value."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from shardline.columns.arrays import Mask, combined, mask_of
from shardline.columns.expressions import Expressions
from shardline.columns.parse import parse_table
from shardline.columns.schema import REASON, ROW, VALUE, notes_of
from shardline.columns.times import partitions_of
from shardline.erasures.markers import Marker, rows_with
from shardline.erasures.mentions import cells_in
from shardline.erasures.records import Erasures
from shardline.sources import open_source
from shardline.sources.base import Source
from shardline.sources.csv.merged_lines import MERGED_LINES
from shardline.spec import ALL, Column, Spec
from shardline.spec.base import PARSE
from shardline.spec.column import source_names
from shardline.spec.source import CellOptions

NO_PARTITION = ""


@dataclass
class FoundRows:
    """The erased rows of one copy."""

    total: int = 0
    """How many rows the copy has, with these."""
    numbers: list[int] = field(default_factory=list)
    partitions: Counter[str] = field(default_factory=Counter)
    values: set[str] = field(default_factory=set)
    rejected: bool = False
    """Whether the drop's own quarantine may hold one."""
    reaches_others: bool = False
    """Whether other people's rows may have looked one up."""
    lacking: set[str] = field(default_factory=set)
    """The erased columns that the copy need not have, and in which no row has a value."""
    has_merged_lines: bool = False
    """Whether quotes may have made one row of several people's."""


class RowSearch:
    """Reads a copy's declared columns, and beside them those that only the markers need."""

    def __init__(self, erasures: Erasures, source: Source, name: str, markers: list[Marker]) -> None:
        self._erasures, self._table, self._options = erasures, source.spec, source.options(name)
        declared, extra = source.spec.read_columns, dict[str, Column]()
        self._readers: list[_MarkerReader] = []
        for marker in markers:
            cells = {}
            for own, column in marker.columns.items():
                if column.expr:
                    continue
                is_declared = own in declared and declared[own].settings_of(PARSE) == column.settings_of(PARSE)
                cells[own] = own if is_declared else f"erased {len(extra)} {own}"
                if cells[own] != own:
                    keys = {"from_": source_names(own, column), "optional": not marker.required, "lookup": None}
                    extra[cells[own]] = column.model_copy(update=keys)
            self._readers.append(_MarkerReader(marker, cells, source.spec, self._options))
        self._hashes = frozenset[str]().union(*(marker.hashes for marker in markers))
        self.source = open_source(source.spec.model_copy(update={"columns": source.spec.columns | extra}))
        self._expressions: Expressions | None = None
        read = self.source.spec.columns
        self.lacking = {one.marker.name for one in self._readers if any(read[n].optional for n in one.cells.values())}

    def look_at(self, cells: pa.Table, found: FoundRows) -> None:
        erased, by_key, known = (np.zeros(len(cells), bool) for _ in range(3))
        for reader in self._readers:
            values = reader.values(cells)
            holds, present = rows_with(values, self._erasures, reader.marker.hashes)
            erased, known = erased | holds, known | mask_of(values.is_valid())
            by_key |= holds & reader.marker.is_key
            found.values.update(present)
            if values.null_count < len(values):
                self.lacking.discard(reader.marker.name)
        found.total += len(cells)
        found.has_merged_lines |= any(MERGED_LINES in note for note in notes_of(cells))
        found.reaches_others |= bool((erased & ~by_key).any())
        if (erased := erased | self._broken_rows(cells, ~known, found)).any():
            self._place(cells.take(np.flatnonzero(erased)), found)

    def _broken_rows(self, cells: pa.Table, unknown: Mask, found: FoundRows) -> Mask:
        """The rows that could not be cut into cells, and whose text has an erased value."""
        holds = np.zeros(len(cells), bool)
        if VALUE in cells.column_names:
            for index in np.flatnonzero(unknown & mask_of(cells[VALUE].is_valid())):
                present = self._erasures.among(cells_in(cells[VALUE][index].as_py()), self._hashes)
                holds[index] = bool(present)
                found.values.update(present)
        return holds

    def _place(self, cells: pa.Table, found: FoundRows) -> None:
        table = self._table
        traces = [name for name in cells.column_names if name in table.read_columns or name.startswith("__")]
        rows = parse_table(cells.select(traces), table.read_columns, self._options, table.zone.key)
        found.numbers += rows[ROW].to_pylist()
        if table.lookup:
            found.partitions[NO_PARTITION] += len(rows)
            timeless = table.times is not None and rows[table.times.column].null_count > 0
            found.rejected |= timeless or rows[REASON].null_count < len(rows)
        elif table.partition is None:
            found.partitions[ALL] += len(rows)
        else:
            if table.columns[table.partition.column].expr:
                self._expressions = self._expressions or Expressions(table)
                rows = self._expressions.derive(rows)
            codes, names = partitions_of(combined(rows[table.partition.column]), table.partition)
            found.partitions.update(names[code] or NO_PARTITION for code in codes.tolist())
            found.rejected |= NO_PARTITION in found.partitions


class _MarkerReader:
    def __init__(self, marker: Marker, cells: dict[str, str], table: Spec, options: CellOptions) -> None:
        """`cells` has the name under which the copy gives each column of the marker."""
        # A value beyond `max_length` is in the copy all the same.
        columns = {name: column.model_copy(update={"max_length": None}) for name, column in marker.columns.items()}
        self.marker, self.cells, self._options = replace(marker, columns=columns), cells, options
        self._zone, self._expressions = table.zone.key, None
        if columns[marker.name].expr:
            alone = {"columns": marker.columns, "where": None, "lookups": {}}
            self._expressions, self.marker = Expressions(table.model_copy(update=alone)), marker

    def values(self, cells: pa.Table) -> pa.Array:
        given = {own: cells[name] for own, name in self.cells.items() if name in cells.column_names}
        read = {own: self.marker.columns[own] for own in self.cells}
        rows = parse_table(pa.table(given | {ROW: cells[ROW]}), read, self._options, self._zone)
        return combined((self._expressions.derive(rows) if self._expressions else rows)[self.marker.name])
