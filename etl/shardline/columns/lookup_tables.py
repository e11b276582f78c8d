"""A lookup as a table of its own: which columns are read for it, and whether those are the dataset's own rows."""

import posixpath
from datetime import date
from typing import Any

from shardline.errors import UsageError
from shardline.formats.values import FLOATS, TIMES, USABLE_YEARS
from shardline.spec.base import PARSE
from shardline.spec.column import OF_NUMBERS, Column, source_names
from shardline.spec.dataset import Spec
from shardline.spec.lookup import OwnSource
from shardline.spec.settings import TableSpec
from shardline.spec.source import CellOptions, SourceSection, SqlSource
from shardline.spec.windows import Partitioning

_WHEN_WHOLE = {"settle", "marker", "mirror", "append"}
_INPUT_TYPES = ("int", "double", "string")
_NUMBERS = ("int", *FLOATS)


def lookup_table(spec: Spec, name: str) -> TableSpec:
    lookup, columns = spec.lookups[name], _Columns(spec, name)
    zone = lookup.timezone or spec.zone.key
    pairs = sorted(lookup.match.items(), key=lambda pair: pair[1])
    keys = {columns.declare(theirs, spec.columns[ours].type): ours for ours, theirs in pairs}
    times = known = None
    if lookup.timing:
        grain = spec.partition.grain if spec.partition else "year"
        times = Partitioning(column=columns.declare(lookup.timing.column, "timestamp"), grain=grain, timezone=zone)
        known = lookup.known and columns.declare(lookup.known, "timestamp")
    inputs, matched = columns.of_aggregates(), sorted(spec.matched(name))
    named = columns.in_condition(lookup.where) if lookup.where else {}
    key, order_by = [columns.called(one) for one in lookup.key], [columns.called(one) for one in lookup.order_by]
    repeats_source = bool(lookup.timing) and _names_the_source(spec, lookup.source)
    own = columns.in_source() if repeats_source else {}
    if repeats_source and not (own or key) and {*spec.key, *spec.order_by} <= spec.read_columns.keys():
        key, order_by = list(map(columns.copy_of, spec.key)), list(map(columns.copy_of, spec.order_by))
    keeps_ties = bool(lookup.as_of and lookup.as_of.ties == "keep")
    table = TableSpec.model_construct(
        name=spec.name,
        source=lookup.source,
        partition=_reading_windows(spec, name, times),
        columns=columns.declared,
        max_quarantined=spec.max_quarantined,
        lookup=name,
        keys=keys,
        times=times,
        values=list(dict.fromkeys([*matched, *sorted(inputs.values())])),
        inputs=inputs,
        keeps_ties=keeps_ties or repeats_source or bool(key and lookup.last) or bool(spec.aggregated(name)),
        doubts_ties=bool(spec.aggregated(name)) and not (keeps_ties or repeats_source or key),
        timezone=zone,
        dates_end=lookup.has_dates_at_their_end,
        known=known,
        condition=lookup.where,
        named=named,
        key=key,
        order_by=order_by,
        untyped={one: lookup.format for one in order_by if one in columns.untyped},
        repeats_source=repeats_source,
        own=own,
    )
    table._file = spec.file
    return table


def judged_columns(spec: Spec) -> dict[str, Column]:
    """Those that are checked for anomalies: what a model gets, and the dataset's own numbers that it gets summed up."""
    tables = (lookup_table(spec, name) for name in spec.lookups if spec.aggregated(name))
    summed = {
        table.own[own]
        for table in tables
        for name, own in table.inputs.items()
        if table.own and spec.columns[name].aggregate in OF_NUMBERS
    }
    return {name: one for name, one in spec.columns.items() if one.role not in ("id", "ignore") or name in summed}


class _Columns:
    """The looked-up columns, under their names in the spec, and the others that the lookup's keys name."""

    def __init__(self, spec: Spec, name: str) -> None:
        self._spec, self._name, self._lookup = spec, name, spec.lookups[name]
        self._is_own = isinstance(self._lookup.source, OwnSource)
        self.declared = {key: _as_delivered(one, self._lookup.last) for key, one in spec.matched(name).items()}
        self.untyped: set[str] = set()

    def declare(self, theirs: str, kind: str) -> str:
        formats = self._lookup.format if kind in TIMES else []
        return self._add(theirs, Column(**{"type": kind, "from": [theirs], "format": formats}))

    def copy_of(self, ours: str) -> str:
        column = self._spec.columns[ours]
        return self._add(ours, column.only(PARSE).model_copy(update={"from_": source_names(ours, column)}))

    def called(self, theirs: str, kind: str | None = None) -> str:
        """The column that `where`, `key` or `order_by` means. One that has no type so far gets `kind`, or is text."""
        if known := self._known_as(theirs):
            return known
        if kind is None:
            self.untyped.add(added := self.declare(theirs, "string"))
            return added
        return self.declare(theirs, kind)

    def of_aggregates(self) -> dict[str, str]:
        """The column that each reads. An undeclared one is an int or a double if any needs a number, or else text."""
        aggregates, found = self._spec.aggregated(self._name), {}
        for name, column in sorted(aggregates.items(), key=lambda pair: _INPUT_TYPES.index(_input_type(pair[1]))):
            if column.reads_no_column:
                continue
            theirs, wanted = source_names(name, column)[0], _input_type(column)
            found[name] = self.called(theirs, wanted)
            given = self.declared[found[name]].type
            if wanted != "string" and given not in ("int", "bool", *(FLOATS if wanted == "double" else ())):
                cure = "Declare the aggregate a float." if given in FLOATS else "Name a number in `from`."
                raise UsageError(
                    f"{self._spec.file}: columns.{name}: `aggregate: {column.aggregate}` cannot make a number of type "
                    f"{column.type} from {theirs!r}, which has type {given}. {cure}"
                )
        return found

    def in_condition(self, condition: str) -> dict[str, str]:
        from shardline.columns.condition_types import types_in  # DuckDB, which other specs do without

        def declared_type(theirs: str) -> str | None:
            return self.declared[known].type if (known := self._known_as(theirs)) else None

        place = f"{self._spec.file}: lookups.{self._name}.where"
        return {theirs: self.called(theirs, kind) for theirs, kind in types_in(condition, declared_type, place).items()}

    def in_source(self) -> dict[str, str]:
        """The dataset's column for each. It is empty if the lookup has to read the files by itself."""
        spec, source = self._spec, self._lookup.source
        found = {name: self._ours_for(source_names(name, column), column) for name, column in self.declared.items()}
        for name in (name for name, ours in found.items() if ours is None and self._is_own):
            theirs = source_names(name, self.declared[name])[0]
            raise UsageError(
                f"{spec.file}: lookups.{self._name}: `source: self` has only the dataset's declared columns, and "
                f"{theirs!r} is none of them. Declare it, if need be with `role: ignore`."
            )
        own = {name: ours for name, ours in found.items() if ours}
        # A warehouse has rows from before `partition.start`, which only a query of its own gives the lookup.
        is_stored = not isinstance(source, SqlSource) and not self._lookup.timezone and len(own) == len(found)
        assert self._lookup.timing
        time = self._ours_for([self._lookup.timing.column])
        is_placed = spec.partition is None or time == spec.partition.column
        return (
            own
            if self._is_own or (is_stored and is_placed and not any(spec.columns[k].lookup for k in spec.key))
            else {}
        )

    def _known_as(self, theirs: str) -> str | None:
        for name, column in self.declared.items():
            is_read_as = not column.map and theirs.casefold() in map(str.casefold, source_names(name, column))
            if is_read_as or name.casefold() == theirs.casefold():
                return name
        is_repeated = self._lookup.timing and _names_the_source(self._spec, self._lookup.source)
        if is_repeated and (ours := self._ours_for([theirs])):
            copy = self._spec.columns[ours].only(PARSE).model_copy(update={"from_": [theirs]})
            return self._add(theirs, copy)
        return None

    def _ours_for(self, names: list[str], like: Column | None = None) -> str | None:
        """The dataset's column that has these cells. Unless the source is `self`, it must read them `like` that."""
        spec, wanted = self._spec, {name.casefold() for name in names}
        usable = spec.read_columns | {name: one for name, one in spec.columns.items() if one.expr}
        if self._is_own and (exact := next((name for name in usable if name.casefold() in wanted), None)):
            return exact
        for name, column in spec.read_columns.items():
            is_same = not wanted.isdisjoint(map(str.casefold, source_names(name, column)))
            if is_same and (self._is_own or like is None or gives_the_same(column, like)):
                return name
        return None

    def _add(self, theirs: str, column: Column) -> str:
        own = f"{self._name}.{theirs}"
        while own in self.declared:
            own += "_"
        self.declared[own] = column
        return own


def _input_type(aggregate: Column) -> str:
    return "string" if aggregate.aggregate not in OF_NUMBERS else "int" if aggregate.type == "int" else "double"


def gives_the_same(ours: Column, theirs: Column) -> bool:
    """Whether the values of one column are those that another would read from the same cells, but for a cast."""
    types = {ours.type, theirs.type}
    is_widened = theirs.type in FLOATS and ours.type in _NUMBERS
    keys = Column.keys_of(PARSE) - {"type", "from_", "optional", "format"}
    is_alike = len(types) == 1 or is_widened or (ours.type, theirs.type) == ("date", "timestamp")
    return is_alike and ours.settings(*keys) == theirs.settings(*keys)


def _names_the_source(spec: Spec, source: SourceSection) -> bool:
    def place(section: SourceSection) -> dict[str, Any]:
        keys = {
            key: value
            for key, value in section.settings().items()
            if key not in {*_WHEN_WHOLE, *CellOptions.model_fields}
        }
        return keys | ({"path": posixpath.normpath(keys["path"])} if "path" in keys else {})

    return isinstance(source, OwnSource) or (source.kind != "memory" and place(source) == place(spec.source))


def _as_delivered(column: Column, last: int | None) -> Column:
    """The column as the lookup's source has it. With `last`, that is one element of its lists."""
    single = {"type": column.element, "max_length": None, "cut": "end"} if last else {}
    return column.only(PARSE).model_copy(update=single)


def _reading_windows(spec: Spec, name: str, times: Partitioning | None) -> Partitioning | None:
    """How a warehouse is asked for the lookup, if a partition's span tells which of its rows are within reach."""
    lookup, partition = spec.lookups[name], spec.partition
    if not (isinstance(lookup.source, SqlSource) and lookup.timing and partition and times):
        return None
    if spec.reach_of(name) is None or spec.time_of(name) != partition.column:
        return None
    # A longer window would be read again, and lose rows, after a warehouse has purged its first days.
    grain = "hour" if partition.grain == "hour" else "day"
    lookback = None if partition.lookback is None else 0  # a given one counts the dataset's partitions, and not these
    return times.model_copy(update={"grain": grain, "start": date(USABLE_YEARS.start, 1, 2), "lookback": lookback})
