"""Where to look for the types of a query that binds :start and :end, which gives no rows without bounds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from shardline.sources.base import Request
from shardline.sources.sql.wanted import SqlReading
from shardline.spec import Partitioning
from shardline.spec.windows import Window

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
