"""Finds a drop's erased rows, and writes the copy that lacks them. No other copy of it is stored."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import Mask, combined, mask_of
from shardline.columns.expressions import Expressions
from shardline.columns.parse import parse_table
from shardline.columns.scalars import partitions_of
from shardline.columns.schema import REASON, ROW, VALUE, notes_of, with_column
from shardline.erasures.mentions import cells_in, words_in_name
from shardline.erasures.person_columns import PersonColumn, borrowed, person_columns, rows_with
from shardline.erasures.records import Erasures
from shardline.errors import DataError
from shardline.formats.digest import file_sha256
from shardline.sources import open_source
from shardline.sources.base import Source
from shardline.sources.csv.checks import MERGED_LINES
from shardline.sources.listing import covers
from shardline.spec import ALL, Column, Spec
from shardline.spec.base import PARSE
from shardline.spec.column import source_names
from shardline.spec.settings import TableSpec
from shardline.spec.source import CellOptions, FileSource, SourceSection
from shardline.store.records import Erased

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
    """Reads a copy's declared columns, and beside them those that only tell whose row it is."""

    def __init__(self, erasures: Erasures, source: Source, name: str, people: list[PersonColumn]) -> None:
        self._erasures, self._table, self._options = erasures, source.spec, source.options(name)
        declared, extra = source.spec.read_columns, dict[str, Column]()
        self._readers: list[_PersonReader] = []
        for person in people:
            cells = {}
            for own, column in person.columns.items():
                if column.expr:
                    continue
                is_declared = own in declared and declared[own].settings_of(PARSE) == column.settings_of(PARSE)
                cells[own] = own if is_declared else f"erased {len(extra)} {own}"
                if cells[own] != own:
                    keys = {"from_": source_names(own, column), "optional": not person.required, "lookup": None}
                    extra[cells[own]] = column.model_copy(update=keys)
            self._readers.append(_PersonReader(person, cells, source.spec, self._options))
        self._hashes = frozenset[str]().union(*(person.hashes for person in people))
        self.source = open_source(source.spec.model_copy(update={"columns": source.spec.columns | extra}))
        self._expressions: Expressions | None = None
        read = self.source.spec.columns
        self.lacking = {one.person.name for one in self._readers if any(read[n].optional for n in one.cells.values())}

    def look_at(self, cells: pa.Table, found: FoundRows) -> None:
        erased, by_key, known = (np.zeros(len(cells), bool) for _ in range(3))
        for reader in self._readers:
            values = reader.values(cells)
            holds, present = rows_with(values, self._erasures, reader.person.hashes)
            erased, known = erased | holds, known | mask_of(values.is_valid())
            by_key |= holds & reader.person.is_key
            found.values.update(present)
            if values.null_count < len(values):
                self.lacking.discard(reader.person.name)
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


class _PersonReader:
    def __init__(self, person: PersonColumn, cells: dict[str, str], table: Spec, options: CellOptions) -> None:
        """`cells` has the name under which the copy gives each of its columns."""
        # A value beyond `max_length` is in the copy all the same.
        columns = {name: column.model_copy(update={"max_length": None}) for name, column in person.columns.items()}
        self.person, self.cells, self._options = replace(person, columns=columns), cells, options
        self._zone, self._expressions = table.zone.key, None
        if columns[person.name].expr:
            alone = {"columns": person.columns, "where": None, "lookups": {}}
            self._expressions, self.person = Expressions(table.model_copy(update=alone)), person

    def values(self, cells: pa.Table) -> pa.Array:
        given = {own: cells[name] for own, name in self.cells.items() if name in cells.column_names}
        read = {own: self.person.columns[own] for own in self.cells}
        rows = parse_table(pa.table(given | {ROW: cells[ROW]}), read, self._options, self._zone)
        return combined((self._expressions.derive(rows) if self._expressions else rows)[self.person.name])


# Writes the copy of a drop that lacks its erased rows. No other copy of it is stored.


@dataclass(frozen=True)
class RowEraser:
    erasures: Erasures
    spec: Spec
    """The dataset's, also for a lookup's drops."""

    def columns_of(self, table: TableSpec, name: str) -> list[PersonColumn]:
        """A lookup that reads the rows of another table knows people by that one's columns too."""
        if not table.lookup:
            return person_columns(self.spec, self.erasures, None)
        others = {None: self.spec.source} | {key: one.source for key, one in self.spec.lookups.items()}
        alike = [key for key, other in others.items() if key != table.lookup and _reads_too(other, table.source, name)]
        theirs = (borrowed(person) for key in alike for person in person_columns(self.spec, self.erasures, key))
        return [*person_columns(self.spec, self.erasures, table.lookup), *theirs]

    def find(self, source: Source, name: str, file: Path) -> FoundRows:
        """Raises DataError if the copy cannot be read."""
        found = FoundRows()
        if not (people := self.columns_of(source.spec, name)):
            return found
        search = RowSearch(self.erasures, source, name, people)
        for cells in search.source.read_copy(name, file):
            search.look_at(cells, found)
        found.numbers.sort()
        found.lacking = search.lacking if found.total else set()
        return found

    def copy_without(
        self, source: Source, name: str, file: Path, earlier: Erased | None, target: Path
    ) -> tuple[Erased | None, list[str]]:
        """Writes `target`, unless the file can stay as it is. `earlier` is what the file lacks already.

        Returns what `target` lacks, if it was written, and the erased columns by which the file could not be searched.
        """
        found = self.find(source, name, file)
        if not found.numbers and not source.has_unread_tables(file):
            return None, sorted(found.lacking)
        numbers, gaps = np.array(found.numbers, np.int64), earlier.gaps if earlier else []
        if not source.write_without(name, file, numbers, target):
            gaps = sorted([*gaps, *_original_numbers(numbers, gaps).tolist()])
        if found.numbers:
            left = self.find(source, name, target)
            if left.numbers or left.total != found.total - len(numbers):
                raise DataError("its other rows would change if the erased ones were taken out. Deliver it without.")
        rows = found.partitions + Counter(earlier.rows if earlier else {})
        return Erased(copy_sha256=file_sha256(target), rows=rows, gaps=gaps), sorted(found.lacking)

    def is_named_after(self, name: str) -> bool:
        return bool(self.erasures.among(words_in_name(name), self.erasures.hashes))

    def holds_only_erased_rows(self, source: Source, name: str, copy: Path) -> bool:
        """Whether nothing is left of a drop that is named after an erased value. The ledger must not have that name."""
        return self.is_named_after(name) and not self.find(source, name, copy).total


def placed_anew(erased: Erased, table: TableSpec) -> Erased:
    """Under another grain, nothing tells where the erased rows would lie, so they count in no partition."""
    if table.lookup:
        return erased
    rows = Counter[str]()
    for name, count in erased.rows.items():
        is_kept = table.partition and table.partition.window_named(name)
        rows[name if is_kept else NO_PARTITION if table.partition else ALL] += count
    return erased.model_copy(update={"rows": rows})


def renumbered(tables: Iterator[pa.Table], erased: Erased | None) -> Iterator[pa.Table]:
    """A copy's rows with the numbers that they have in the user's file."""
    if not (erased and erased.gaps):
        return tables
    return (with_column(t, ROW, pa.array(_original_numbers(t[ROW].to_numpy(), erased.gaps))) for t in tables)


def _original_numbers(numbers: NDArray[np.int64], gaps: list[int]) -> NDArray[np.int64]:
    return numbers + np.searchsorted(np.array(gaps, np.int64) - np.arange(len(gaps)), numbers, side="right")


def _reads_too(other: SourceSection, own: SourceSection, name: str) -> bool:
    if other.kind != own.kind:
        return False
    if isinstance(other, FileSource):
        same_sheet = other.kind != "excel" or (
            bool(other.settings("sheet")) and own.settings("sheet") == other.settings("sheet")
        )
        return same_sheet and any(covers(place.path, name) for place in other.places())
    place = ("table", "query", "path", "name")
    return other.settings(*place) == own.settings(*place)
