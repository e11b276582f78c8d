"""The SELECT statements that read a span of time. Names are quoted and values bound."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from shardline.errors import DataError, UsageError
from shardline.sources.database import Database
from shardline.sources.header import match_columns
from shardline.spec import Spec
from shardline.spec.source import SqlSource

_ALWAYS = {"start": datetime(1000, 1, 1), "end": datetime(9000, 1, 1)}
_EPOCH_UNITS = {"epoch": 1, "epoch_ms": 1000}


class Selection:
    """The database only narrows the rows down. Which partition holds a row is decided by the caller."""

    def __init__(self, spec: Spec, source: SqlSource, database: Database) -> None:
        self._spec = spec
        self._database = database
        if source.query:
            query = sa.text(re.sub(r";\s*$", "", source.query) + "\n")
            self.binds = sorted(query.compile().params)
            if unknown := set(self.binds) - set(_ALWAYS if spec.partition else ()):
                raise UsageError(
                    f"{spec.file}: source.query: it binds :{min(unknown)}. Only :start and :end can be "
                    r"bound, and only with `partition`. Write a literal colon as \:."
                )
            self._from: Any = query.columns().subquery("source")
        else:
            self.binds = []
            schema, _, table = (source.table or "").rpartition(".")
            self._from = sa.table(table, schema=sa.quoted_name(schema, False) if "." in schema else schema or None)
        self._always = {name: _ALWAYS[name] for name in self.binds}
        header = database.header(sa.select(sa.text("*")).select_from(self._from), self._always)
        try:
            positions = match_columns(header, spec.read_columns)
        except DataError as error:
            raise UsageError(f"{spec.file}: source: {error}") from None
        self._names = {name: header[position] for name, position in positions.items()}
        kinds = {self._names[name]: spec.columns[name].type for name in self._names}
        self.schema = pa.schema({name: pa.binary() if kind == "bytes" else pa.string() for name, kind in kinds.items()})
        self._select: Any = sa.select(*map(sa.column, self.schema.names)).select_from(self._from)
        if spec.partition:
            self.time_name = self._names[spec.partition.column]
            self._time: Any = sa.column(self.time_name)
            self._formats = spec.columns[spec.partition.column].format
            present = sa.select(self._time).select_from(self._from).where(self._time.is_not(None))
            self._sample = database.first(present, self._always)

    @property
    def text(self) -> str:
        return " ".join(str(self._select).split())

    @property
    def can_narrow(self) -> bool:
        """Not for times in a format whose order is not that of time."""
        return bool(self.binds) or self._bound(datetime.now(UTC), 0) is not None

    def everything(self) -> Iterator[pa.Table]:
        return self._database.tables(self._select, self._always, self.schema)

    def between(self, start: datetime, end: datetime) -> Iterator[pa.Table]:
        bounds = {"start": self._bound(start, -1), "end": self._bound(end, 1)}
        if self.binds:
            values = {name: bounds[name] or {"start": start, "end": end}[name] for name in self.binds}
            return self._database.tables(self._select, values, self.schema)
        within = self._select.where(self._time >= bounds["start"], self._time < bounds["end"])
        return self._database.tables(within, {}, self.schema)

    def timeless(self) -> Iterator[pa.Table]:
        """The rows that no span of time would return."""
        condition = self._time.is_(None)
        if isinstance(self._sample, str):
            condition |= (self._time < "1000") | (self._time >= "9000")
        return self._database.tables(self._select.where(condition), self._always, self.schema)

    def _bound(self, moment: datetime, outward: int) -> Any:
        """In the column's own type, so that neither the session's zone nor a cast has a say."""
        sample, local = self._sample, moment.astimezone(self._spec.zone)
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
        unit = _EPOCH_UNITS.get("".join(self._formats))
        return unit and int(moment.timestamp()) * unit
