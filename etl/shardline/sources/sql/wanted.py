"""Which windows a run asks a warehouse for. It does no I/O."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import islice, takewhile
from typing import Self

from shardline.errors import UsageError
from shardline.formats.digest import digest
from shardline.spec import Spec
from shardline.spec.column import source_names
from shardline.spec.dataset import MAX_PARTITIONS
from shardline.spec.source import SqlSource
from shardline.spec.windows import Window
from shardline.store.records import Drop
from shardline.wording import stretches

MAY_BE_LATE = "rows may have come late"
_NO_ROWS = "the store has no rows of it"
_RECENT = {"hour": 72, "day": 3}


@dataclass(frozen=True)
class SqlReading:
    """Fingerprints of the table or query that was read, and of its columns. They are the stamp of a drop."""

    relation: str
    columns: list[str]

    @classmethod
    def of_spec(cls, spec: Spec, source: SqlSource) -> Self:
        columns = {digest(source_names(name, column)) for name, column in spec.read_columns.items()}
        return cls(digest(source.table, source.query), sorted(columns))

    @property
    def stamp(self) -> str:
        return json.dumps([self.relation, self.columns])

    def same_relation(self, drop: Drop) -> bool:
        return bool(json.loads(drop.stamp)[0] == self.relation)

    def is_served_by(self, drop: Drop) -> bool:
        """Whether the drop's copy came from this table or query, and has these columns."""
        return self.same_relation(drop) and set(self.columns) <= set(json.loads(drop.stamp)[1])


def wanted_windows(
    spec: Spec,
    reading: SqlReading,
    known: Mapping[str, Drop],
    dated: list[Window] | None,
    now: datetime,
    *,
    backfill: bool = False,
) -> dict[Window, str]:
    """Each window with its reason, oldest first. An empty one is asked for again, so that a gap can close."""
    partitioning = spec.partition
    assert partitioning
    assert partitioning.start
    start = partitioning.midnight(partitioning.start)
    drops = {
        window: drop
        for name, drop in known.items()
        if drop.state != "replaced" and (window := partitioning.window_named(name))
    }
    filled = {window for window, drop in drops.items() if drop.rows}
    if dated is None:
        begun = takewhile(lambda window: not partitioning.is_past_end(window), partitioning.windows(start, now))
        ended = [window for window in islice(begun, MAX_PARTITIONS + 1) if window.end <= now]
        if len(ended) > MAX_PARTITIONS:
            raise UsageError(
                f"{spec.file}: partition.start: over {MAX_PARTITIONS:,} partitions have ended since, which is "
                "the limit. Start later, or choose a coarser `grain`."
            )
        wanted = {window: reason for window in ended if (reason := _why_missing(window, drops.get(window)))}
        newest = [partitioning.window_at(max(filled).end)] if filled else []
    else:
        wanted = dict.fromkeys(dated, "its date was given")
        newest = [first for first, *_ in stretches(dated, lambda earlier, later: earlier.end == later.start)]
    for window in (earlier for later in newest for earlier in partitioning.before(later, partitioning.lookback or 0)):
        wanted.setdefault(window, "it is within `lookback`")
    for window in filled:
        if drops[window].state == "active" and not reading.is_served_by(drops[window]):
            wanted.setdefault(window, "the table, the query or its columns changed")
    # Dates that reach the newest stored rows are a night's, whoever gave them.
    if dated is None or (dated and not backfill and dated[-1] >= max(filled, default=dated[-1])):
        for window in (one for one, drop in drops.items() if dated and drop.state == "active" and not drop.rows):
            wanted.setdefault(window, _NO_ROWS)
        for window in stored_windows(spec, known, wanted)[-_RECENT.get(partitioning.grain, 1) :]:
            wanted[window] = MAY_BE_LATE
    return {
        window: wanted[window]
        for window in sorted(wanted)
        if window.end > start and not partitioning.is_past_end(window)
    }


def stored_windows(spec: Spec, known: Mapping[str, Drop], wanted: Collection[Window]) -> list[Window]:
    """Oldest first, the windows that may be read again for late rows, unless the spec's `lookback` decides that."""
    partitioning = spec.partition
    if partitioning is None or partitioning.start is None or partitioning.lookback is not None:
        return []
    names = (name for name, drop in known.items() if drop.state == "active" and drop.rows)
    windows, start = filter(None, map(partitioning.window_named, names)), partitioning.midnight(partitioning.start)
    return sorted(one for one in windows if one not in wanted and one.end > start and not partitioning.is_past_end(one))


def _why_missing(window: Window, drop: Drop | None) -> str | None:
    if drop is None or not drop.rows:
        return _NO_ROWS
    if drop.state == "active" and window.ends_after(drop.read_at):
        return "it was read before it had ended"
    return None
