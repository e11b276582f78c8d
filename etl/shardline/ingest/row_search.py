"""Takes the erased rows out of a drop's cells as they are read, and notes which they were."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from shardline.columns.arrays import Mask, combined, mask_of
from shardline.columns.expressions import Expressions
from shardline.columns.parse import parse_table
from shardline.columns.scalars import partitions_of
from shardline.columns.schema import REASON, ROW, VALUE, notes_of
from shardline.erasures.hints import hints_of, table_of
from shardline.erasures.mentions import cells_in
from shardline.erasures.person_columns import PersonColumn, key_texts, rows_with
from shardline.erasures.records import Erasures
from shardline.sources import open_source
from shardline.sources.base import Source
from shardline.sources.csv.checks import MERGED_LINES
from shardline.spec import ALL, Column, Spec
from shardline.spec.base import PARSE
from shardline.spec.column import source_names
from shardline.spec.source import CellOptions

NO_PARTITION = ""


@dataclass
class FoundRows:
    """The erased rows of one copy. It is part of a worker's receipt, so it has hashes and no values."""

    total: int = 0
    """How many rows the copy has, with these."""
    numbers: list[int] = field(default_factory=list)
    partitions: dict[str, int] = field(default_factory=dict)
    values: set[str] = field(default_factory=set)
    rejected: bool = False
    """Whether the drop's own quarantine may hold one."""
    reaches_others: bool = False
    """Whether other people's rows may have looked one up."""
    lacking: set[str] = field(default_factory=set)
    """The erased columns that the copy need not have, and in which no row has a value."""
    has_merged_lines: bool = False
    """Whether quotes may have made one row of several people's."""
    keys: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each followed key, the hint of each value that the rows have, by its hash."""
    claimed: set[str] = field(default_factory=set)
    """The followed values of a lookup's key that other rows have."""

    @classmethod
    def of_pieces(cls, pieces: Sequence["FoundRows"]) -> Self:
        """What a drop's copy and entry need."""
        return cls(
            total=sum(one.total for one in pieces),
            numbers=[number for one in pieces for number in one.numbers],
            partitions=sum((Counter(one.partitions) for one in pieces), Counter[str]()),
            lacking=set.intersection(*(one.lacking for one in pieces)),
            claimed=set[str]().union(*(one.claimed for one in pieces)),
        )


class RowSearch:
    """Its `source` reads a copy's declared columns, and beside them those that only tell whose row it is."""

    def __init__(self, erasures: Erasures, source: Source, name: str, people: list[PersonColumn]) -> None:
        self._erasures, self._table, self._options = erasures, source.spec, source.options(name)
        declared, self._extra = source.spec.read_columns, dict[str, Column]()
        self._readers: list[_PersonReader] = []
        for person in people:
            cells = {}
            for own, column in person.columns.items():
                if column.expr:
                    continue
                is_declared = own in declared and declared[own].settings_of(PARSE) == column.settings_of(PARSE)
                cells[own] = own if is_declared else f"erased {len(self._extra)} {own}"
                if cells[own] != own:
                    keys = {"from_": source_names(own, column), "optional": not person.required, "lookup": None}
                    self._extra[cells[own]] = column.model_copy(update=keys)
            self._readers.append(_PersonReader(person, cells, source.spec, self._options))
        self._hashes = frozenset[str]().union(*(person.hashes for person in people if not person.followed))
        read = source.spec.columns | self._extra
        self.source = open_source(source.spec.model_copy(update={"columns": read})) if self._extra else source
        self._expressions: Expressions | None = None
        self._lacking = {
            one.person.name
            for one in self._readers
            if not one.person.followed and any(read[n].optional for n in one.cells.values())
        }
        self.found = FoundRows()

    def values_of(self, cells: pa.Table) -> Iterator[pa.Array]:
        """Those of each column that tells whose row it is."""
        return (reader.values(cells) for reader in self._readers if not reader.person.followed)

    def others(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The declared cells of the rows that stay."""
        for cells in tables:
            erased = self.erased_among(cells)
            cells = cells.drop_columns([name for name in self._extra if name in cells.column_names])
            yield _without(cells, erased) if erased.any() else cells

    def erased_among(self, cells: pa.Table) -> Mask:
        found, (erased, by_key, known) = self.found, (np.zeros(len(cells), bool) for _ in range(3))
        read = [(reader, reader.values(cells)) for reader in self._readers]
        for reader, values in (pair for pair in read if pair[0].person.erases):
            holds, present = rows_with(values, self._erasures, reader.person.hashes, reader.hints)
            erased |= holds
            by_key |= holds & reader.person.is_key
            if not reader.person.followed:
                known |= mask_of(values.is_valid())
                found.values.update(map(self._erasures.hash_of, present))
                self._lacking -= {reader.person.name} if values.null_count < len(values) else set()
        found.total += len(cells)
        found.lacking = self._lacking if found.total else set()
        found.has_merged_lines |= any(MERGED_LINES in note for note in notes_of(cells))
        found.reaches_others |= bool((erased & ~by_key).any())
        if (erased := erased | self._broken_rows(cells, ~known, found)).any():
            self._place(_without(cells, ~erased), found)
        for reader, values in (pair for pair in read if pair[0].person.followed):
            self._follow(reader, values, erased)
        return erased

    def _follow(self, reader: "_PersonReader", values: pa.Array, erased: Mask) -> None:
        theirs, hash_of = values.filter(erased).drop_null().unique(), self._erasures.hash_of
        if len(theirs) and not reader.person.is_key:
            found = zip(map(hash_of, theirs.to_pylist()), hints_of(theirs).tolist(), strict=True)
            self.found.keys.setdefault(reader.person.name, {}).update(found)
        if not reader.person.erases:
            _, present = rows_with(values.filter(~erased), self._erasures, reader.person.hashes, reader.hints)
            self.found.claimed.update(map(hash_of, present))

    def _broken_rows(self, cells: pa.Table, unknown: Mask, found: FoundRows) -> Mask:
        """The rows that could not be cut into cells, and whose text has an erased value."""
        holds = np.zeros(len(cells), bool)
        if VALUE in cells.column_names:
            for index in np.flatnonzero(unknown & mask_of(cells[VALUE].is_valid())):
                present = self._erasures.among(cells_in(cells[VALUE][index].as_py()), self._hashes)
                holds[index] = bool(present)
                found.values.update(map(self._erasures.hash_of, present))
        return holds

    def _place(self, cells: pa.Table, found: FoundRows) -> None:
        table = self._table
        traces = [name for name in cells.column_names if name in table.read_columns or name.startswith("__")]
        rows = parse_table(cells.select(traces), table.read_columns, self._options, table.zone.key)
        placed = Counter(found.partitions)
        found.numbers, found.partitions = found.numbers + rows[ROW].to_pylist(), placed
        if table.lookup:
            placed[NO_PARTITION] += len(rows)
            timeless = table.times is not None and rows[table.times.column].null_count > 0
            found.rejected |= timeless or rows[REASON].null_count < len(rows)
        elif table.partition is None:
            placed[ALL] += len(rows)
        else:
            if table.columns[table.partition.column].expr:
                self._expressions = self._expressions or Expressions(table)
                rows = self._expressions.derive(rows)
            codes, names = partitions_of(combined(rows[table.partition.column]), table.partition)
            placed.update(names[code] or NO_PARTITION for code in codes.tolist())
            found.rejected |= NO_PARTITION in found.partitions


def _without(cells: pa.Table, gone: Mask) -> pa.Table:
    """In slices, which every type of column allows, and which cost no copy while few rows go."""
    edges = np.flatnonzero(np.diff(gone, prepend=True, append=True)).tolist()
    kept = [cells[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True)]
    return pa.concat_tables([cells[:0], *kept])


class _PersonReader:
    def __init__(self, person: PersonColumn, cells: dict[str, str], table: Spec, options: CellOptions) -> None:
        """`cells` has the name under which the copy gives each of its columns."""
        # A value beyond `max_length` is in the copy all the same.
        columns = {name: column.model_copy(update={"max_length": None}) for name, column in person.columns.items()}
        self.person, self.cells, self._options = replace(person, columns=columns), cells, options
        self.hints = None if person.hints is None else table_of(person.hints)
        self._zone, self._expressions = table.zone.key, None
        if any(column.expr for column in columns.values()):
            alone = {"columns": person.columns, "where": None, "lookups": {}}
            self._expressions, self.person = Expressions(table.model_copy(update=alone)), person

    def values(self, cells: pa.Table) -> pa.Array:
        given = {own: cells[name] for own, name in self.cells.items() if name in cells.column_names}
        read = {own: self.person.columns[own] for own in self.cells}
        rows = parse_table(pa.table(given | {ROW: cells[ROW]}), read, self._options, self._zone)
        rows = self._expressions.derive(rows) if self._expressions else rows
        if key := self.person.followed:
            return key_texts(rows, self.person.parts, key.partitioning)
        return combined(rows[self.person.name])
