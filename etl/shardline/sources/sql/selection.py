"""The SELECT statements that read a span of time. Names are quoted and values bound."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sqlalchemy as sa

from shardline.columns.parse import can_hold
from shardline.errors import DataError, UsageError
from shardline.formats.values import EPOCH_UNITS, USABLE_YEARS
from shardline.sources.base import Request
from shardline.sources.header import field_names, match_columns
from shardline.sources.sql.client import RELATION, ColumnType, Parameters, SqlClient
from shardline.sources.sql.wanted import SqlReading
from shardline.spec import Partitioning, Spec
from shardline.spec.column import source_names
from shardline.spec.source import SqlSource
from shardline.spec.windows import Window

# Where to look for the types of a query that binds :start and :end, which gives no rows without bounds.

# The time column's type is not known yet, so the bounds may be off by any zone's offset, or be compared as text.
_MARGIN = timedelta(days=2)


@dataclass(frozen=True)
class Probe:
    spans: list[tuple[datetime, datetime]] = field(default_factory=list)
    """One wanted window, and then all that the run may read, for what that window leaves unknown."""
    stored: dict[str, pa.Field] = field(default_factory=dict)
    """The fields of the newest stored copy."""


def plan_probe(partitioning: Partitioning, reading: SqlReading, wanted: Sequence[Window], request: Request) -> Probe:
    assert partitioning.start
    assert request.archive
    newest = wanted[-1] if wanted else partitioning.window_at(request.now)
    first, last = wanted[0].start if wanted else newest.start, newest.end
    if any(drop.query and drop.state == "active" for drop in request.archive.former):
        # The windows of rows that were stored under another `partition` are read too, and are not known yet.
        first, last = min(first, partitioning.midnight(partitioning.start)), max(last, request.now)
    spans = [(newest.start, newest.end), (first - _MARGIN, last + _MARGIN)]
    copies = [drop for drop in request.known.values() if drop.state == "active" and reading.is_served_by(drop)]
    if not copies:
        return Probe(spans)
    with request.archive.store.open(max(copies, key=lambda drop: drop.read_at).copy_path) as file:
        return Probe(spans, {column.name: column for column in pq.read_schema(file)})


NUMBER = {b"shardline": b"number"}
"""Marks a field whose text the database spelled, with a decimal point."""
_LARGEST = 2**63 - 1
_DAYS_AT_ONCE = 200


def relation_of(spec: Spec, source: SqlSource, client: SqlClient) -> tuple[Any, list[str]]:
    """What to select from, and the names that it binds."""
    if not source.query:
        schema, _, table = (source.table or "").rpartition(".")
        quoted = ".".join(map(client.connection.dialect.identifier_preparer.quote, schema.split("."))) if schema else ""
        return client.table(sa.table(table, schema=sa.quoted_name(quoted, False) or None)), []
    # SQLAlchemy would not find the name in :start::date.
    query = sa.text(re.sub(r"(?<![:\w]):(start|end)::", r"(:\1)::", re.sub(r";\s*$", "", source.query)) + "\n")
    binds = sorted(query.compile().params)
    if unknown := set(binds) - ({"start", "end"} if spec.partition else set()):
        raise UsageError(
            f"{spec.source_place}.query: it binds :{min(unknown)}. Only :start and :end can be "
            r"bound, and only with `partition`, which in a lookup needs `within`. Write a literal colon as \:."
        )
    return query.columns().subquery(RELATION), binds


class Selection:
    """Selects the declared columns. The database only narrows the rows down: the caller assigns partitions."""

    def __init__(self, spec: Spec, source: SqlSource, client: SqlClient, plan_probe: Callable[[], Probe]) -> None:
        self._spec = spec
        self._client = client
        self._decimal_comma = source.decimal == ","
        relation, self.binds = relation_of(spec, source, client)
        self._formats = spec.columns[spec.partition.column].format if spec.partition else []
        self._unit = EPOCH_UNITS.get("".join(self._formats))
        probe = plan_probe() if self.binds else Probe()
        self._probes = [self._probe_values(*span) for span in probe.spans] or [{}]
        header = client.header(sa.select(sa.text("*")).select_from(relation), self._probes[0])
        try:
            names = {name: header[position] for name, position in match_columns(header, spec.read_columns).items()}
        except DataError as error:
            raise UsageError(f"{spec.source_place}: {error}") from None
        self._select: Any = sa.select(*map(client.column, dict.fromkeys(names.values()))).select_from(relation)
        # A copy is known by its bytes, so its schema must not depend on the rows that a run happens to probe.
        stored = {} if client.describes_types else probe.stored
        types = self._types(stored)
        fields = {given: self._field(name, given, types[given]) for name, given in names.items()}
        self.schema = pa.schema(self._as_before(field, types[name], stored.get(name)) for name, field in fields.items())
        text = {given for name, given in names.items() if spec.columns[name].element == "string"}
        client.read_as(text, has_currency=bool(source.currency))
        if spec.partition:
            self.time_name = names[spec.partition.column]
            self._time: Any = client.column(self.time_name)
            self._sample = self._example(types[self.time_name].arrow)

    @property
    def text(self) -> str:
        return " ".join(str(self._select).split())

    @property
    def can_narrow(self) -> bool:
        """Whether a query can ask for a span of time. It cannot if times are text that does not sort by time."""
        return bool(self.binds) or (self._sample is not None and self._bound(datetime.now(UTC), 0) is not None)

    def everything(self, client: SqlClient) -> Iterator[pa.Table]:
        return client.tables(self._select, {}, self.schema)

    def between(self, client: SqlClient, start: datetime, end: datetime) -> Iterator[pa.Table]:
        bounds = {"start": self._bound(start, -1), "end": self._bound(end, 1)}
        if self.binds:
            moments = {"start": start, "end": end}
            values = {name: moments[name] if bounds[name] is None else bounds[name] for name in self.binds}
            return client.tables(self._select, values, self.schema)
        # BigQuery would bind a datetime as DATETIME, which it does not compare with a TIMESTAMP.
        kind = sa.TIMESTAMP(timezone=True) if getattr(bounds["start"], "tzinfo", None) else None
        first, after = (sa.literal(bound, kind) for bound in bounds.values())
        within = self._select.where(self._time >= first, self._time < after)
        return map(self._without_odd_days, client.tables(within, {}, self.schema))

    def unsorted(self) -> Iterator[pa.Table]:
        """The rows that `between` never gives: those without a time, and those whose time does not sort as one."""
        condition = self._time.is_(None)
        if self._unit:
            # In SQLite all text sorts after all numbers, so this finds words too.
            years = (datetime(year, 1, 1, tzinfo=UTC) for year in (USABLE_YEARS.start, USABLE_YEARS.stop))
            first, last = (int(year.timestamp()) * self._unit for year in years)
            condition |= (self._time < max(first, -_LARGEST)) | (self._time >= min(last, _LARGEST))
        yield from self._client.tables(self._select.where(condition), {}, self.schema)
        for start in range(0, len(self._odd_days), _DAYS_AT_ONCE):
            some = sa.or_(*(self._day == day for day in self._odd_days[start : start + _DAYS_AT_ONCE]))
            yield from self._client.tables(self._select.where(some), {}, self.schema)

    @property
    def _day(self) -> Any:
        return sa.func.substring(self._time, sa.literal_column("1"), sa.literal_column("10"))

    @cached_property
    def _odd_days(self) -> list[str]:
        """The first ten characters of text times, where they are no ISO date, as in `2026/01/02`."""
        if not isinstance(self._sample, str):
            return []
        days = self._select.with_only_columns(self._day.label("day")).where(self._time.is_not(None)).distinct()
        tables = self._client.tables(days, {}, pa.schema({"day": pa.string()}))
        return sorted({day for table in tables for day in table[0].to_pylist() if not _is_iso_date(day)})

    def _without_odd_days(self, table: pa.Table) -> pa.Table:
        if not self._odd_days:
            return table
        days = pc.utf8_slice_codeunits(table[self.time_name].cast(pa.string()), 0, 10)
        return table.filter(pc.invert(pc.is_in(days, pa.array(self._odd_days))))

    def _probe_values(self, start: datetime, end: datetime) -> Parameters:
        """Bounds for a time column of unknown type."""
        moments = {"start": start, "end": end}
        if self._unit:
            return {name: int(moments[name].timestamp()) * self._unit for name in self.binds}
        return {name: moments[name].astimezone(self._spec.zone).replace(tzinfo=None) for name in self.binds}

    def _types(self, stored: dict[str, pa.Field]) -> dict[str, ColumnType]:
        """The columns' types. The wider probe is made only for those that nothing else tells."""
        known: dict[str, ColumnType] = {}
        for values in self._probes:
            types = self._client.types(self._select, values) | known
            known = {name: found for name, found in types.items() if not pa.types.is_null(found.arrow)}
            if all(name in known or (name in stored and not self._decimal_comma) for name in types):
                break
        return types

    def _as_before(self, field: pa.Field, found: ColumnType, stored: pa.Field | None) -> pa.Field:
        """The stored copies' field, unless the probe has shown that it would give other values."""
        if stored is None:
            return field
        reads_alike = stored.type == field.type and not self._decimal_comma
        return stored if reads_alike or pa.types.is_null(found.arrow) else field

    def _field(self, name: str, given: str, found: ColumnType) -> pa.Field:
        column, kind = self._spec.columns[name], found.arrow
        if field_names(given, source_names(name, column)):
            return pa.field(given, pa.string())  # as JSON
        place = f"{self._spec.file}: columns.{name}: the warehouse's column {given!r} has type {found.name}"
        if not can_hold(column, kind):
            raise UsageError(f"{place}, which cannot be read as {column.type}. Change the type, or cast it in `query`.")
        if (column.format and pa.types.is_temporal(kind)) or (column.separator and pa.types.is_list(kind)):
            raise UsageError(f"{place}, which needs no parsing. Remove `{'format' if column.format else 'separator'}`.")
        stored = pa.binary() if column.type == "bytes" or "binary" in str(kind) else pa.string()
        is_number = pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        return pa.field(given, stored, metadata=NUMBER if is_number else None)

    def _example(self, kind: pa.DataType) -> Any:
        """A value like those of the time column. Asking for one may scan it, so only where the type says little."""
        if pa.types.is_temporal(kind):
            return pa.scalar(0, kind).as_py()
        present = self._select.with_only_columns(self._time).where(self._time.is_not(None))
        samples = (self._client.sample(present, values, 1)[0].to_pylist() for values in self._probes)
        return next((sample[0] for sample in samples if sample), None)

    def _bound(self, moment: datetime, outward: int) -> Any:
        """A moment in the time column's own type, so that neither the session's zone nor a cast has a say."""
        sample, local = self._sample, moment.astimezone(self._spec.zone)
        if self._unit and not isinstance(sample, str):
            return int(moment.timestamp()) * self._unit
        if sample is None or (isinstance(sample, datetime) and sample.tzinfo):
            return moment
        if isinstance(sample, datetime):
            # An hour of UTC can be an hour that the wall clock shows twice.
            hourly = self._spec.partition and self._spec.partition.grain == "hour"
            return local.replace(tzinfo=None) + timedelta(hours=outward if hourly else 0)
        if isinstance(sample, date):
            return (local + timedelta(hours=23, minutes=59) if outward > 0 else local).date()
        if isinstance(sample, str):
            # ISO text sorts by its own wall clock, whose offset may be any.
            day = moment.date() + timedelta(2 if outward > 0 else -1)
            return day.isoformat() if not self._formats and re.match(r"\d{4}-\d\d-\d\d", sample) else None
        return None


def _is_iso_date(text: str) -> bool:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        return False
    return day.isoformat() == text and day.year in USABLE_YEARS
