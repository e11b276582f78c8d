"""A lookup's table as a spec of its own, so that every source reads it as it reads the main one."""

from datetime import date
from typing import Any
from zoneinfo import ZoneInfo

from shardline.formats.values import TIMES, USABLE_YEARS
from shardline.spec.column import Column
from shardline.spec.dataset import Spec
from shardline.spec.source import SqlSource
from shardline.spec.windows import Partitioning


class LookupTable(Spec):
    """Its columns are the keys, the time and the values. It has a `partition` only if it is read window by window."""

    lookup: str
    keys: dict[str, str]
    """Each key's name here, and the column of ours that it must equal."""
    times: Partitioning | None
    """Its time column, and the windows by which its rows are stored."""
    values: list[str]
    keeps_ties: bool
    timezone: str

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def source_place(self) -> str:
        return f"{self.file}: lookups.{self.lookup}.source"

    def parsing(self) -> dict[str, Any]:
        times = self.times and self.times.settings("column", "grain")
        return super().parsing() | {
            "lookup": [list(self.keys), times, self.timezone, self.keeps_ties, self.max_quarantined]
        }


def lookup_table(spec: Spec, name: str) -> LookupTable:
    lookup = spec.lookups[name]
    values = {key: _as_delivered(column, lookup.last) for key, column in spec.looked_up(name).items()}
    columns, keys = dict(values), {}

    def declare(theirs: str, kind: str) -> str:
        own = f"{name}.{theirs}"
        while own in columns:
            own += "_"
        columns[own] = Column(**{"type": kind, "from": [theirs], "format": lookup.format if kind in TIMES else []})
        return own

    for ours, theirs in sorted(lookup.match.items(), key=lambda pair: pair[1]):
        keys[declare(theirs, spec.columns[ours].type)] = ours
    times = None
    if lookup.as_of:
        column = declare(lookup.as_of.column, "timestamp")
        grain = spec.partition.grain if spec.partition else "year"
        times = Partitioning(column=column, grain=grain, timezone=spec.zone.key)
    table = LookupTable.model_construct(
        name=spec.name,
        source=lookup.source,
        partition=_reading_windows(spec, name, times),
        columns=columns,
        max_quarantined=spec.max_quarantined,
        lookup=name,
        keys=keys,
        times=times,
        values=sorted(values),
        keeps_ties=bool(lookup.as_of and lookup.as_of.ties == "keep"),
        timezone=spec.zone.key,
    )
    table._file = spec.file
    return table


def _as_delivered(column: Column, last: int | None) -> Column:
    """The column as the lookup's source has it. With `last`, that is one element of its lists."""
    single = {"type": column.element, "max_length": None, "cut": "end"} if last else {}
    return column.model_copy(update={"lookup": None} | single)


def _reading_windows(spec: Spec, name: str, times: Partitioning | None) -> Partitioning | None:
    """How a warehouse is asked for the lookup, if a partition's span tells which of its rows are within reach."""
    lookup, partition = spec.lookups[name], spec.partition
    if not (isinstance(lookup.source, SqlSource) and lookup.as_of and partition and times):
        return None
    if lookup.as_of.within is None or spec.time_of(name) != partition.column:
        return None
    # A longer window would be read again, and lose rows, after a warehouse has purged its first days.
    grain = "hour" if partition.grain == "hour" else "day"
    return times.model_copy(update={"grain": grain, "start": date(USABLE_YEARS.start, 1, 2)})
