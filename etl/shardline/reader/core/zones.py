"""A time zone as a table of its offsets, for converting many times at once. All times are in microseconds."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from shardline.formats.values import DAY, SECOND

Times = NDArray[np.int64]

CYCLE = 146_097 * DAY
"""The calendar repeats after 400 years, weekdays and all, and so do a zone's last rules."""
FIRST_CYCLE = int(datetime(2100, 1, 1, tzinfo=UTC).timestamp()) * SECOND
"""From here on, every zone follows a yearly rule. The table holds one cycle of it."""

_FIRST_PROBE = int(datetime(1840, 1, 1, tzinfo=UTC).timestamp()) * SECOND
_PROBE_STEP = 3 * DAY  # no zone has kept an offset for a shorter time


@dataclass(frozen=True)
class ZoneTable:
    starts: Times
    """The instant at which each offset begins. The first is before all times."""
    offsets: Times

    @classmethod
    def probed(cls, offsets_at: Callable[[Times], Times]) -> "ZoneTable":
        """Finds a zone's transitions by asking for the offset at instants, which is all that libraries tell."""
        probes = np.arange(_FIRST_PROBE, FIRST_CYCLE + CYCLE + 2 * _PROBE_STEP, _PROBE_STEP)
        offsets = offsets_at(probes)
        changes = np.flatnonzero(np.diff(offsets))
        before, after = probes[changes] // SECOND, probes[changes + 1] // SECOND
        while (after - before > 1).any():
            middle = (before + after) // 2
            unchanged = offsets_at(middle * SECOND) == offsets[changes]
            before, after = np.where(unchanged, middle, before), np.where(unchanged, after, middle)
        return cls(np.append(-(2**62), after * SECOND), np.append(offsets[0], offsets[changes + 1]))

    @property
    def wall_starts(self) -> Times:
        """What the clock shows just before each transition."""
        return self.starts + np.append(0, self.offsets[:-1])

    def wall(self, instants: Times) -> Times:
        """What the clock shows at each instant."""
        return instants + self.offsets[_entries(self.starts, instants - _later_cycles(instants))]

    def instant(self, walls: Times) -> Times:
        """A time that the clock shows twice is the earlier one, and one that it skips is the moment of the skip."""
        cycles = _later_cycles(walls)
        entries = _entries(self.wall_starts, walls - cycles)
        return np.maximum(walls - self.offsets[entries], self.starts[entries] + cycles)


@functools.cache
def zone_table(name: str) -> ZoneTable:
    """The zone by the machine's own time zone database, which is the one that times are parsed with."""
    zone = ZoneInfo(name)

    def offsets_at(instants: Times) -> Times:
        offsets = (datetime.fromtimestamp(second, zone).utcoffset() for second in (instants // SECOND).tolist())
        return np.array([offset.total_seconds() if offset else 0 for offset in offsets], np.int64) * SECOND

    return ZoneTable.probed(offsets_at)


def _later_cycles(times: Times) -> Times:
    return np.maximum((times - FIRST_CYCLE) // CYCLE, 0) * CYCLE


def _entries(starts: Times, times: Times) -> NDArray[np.intp]:
    return np.searchsorted(starts[1:], times, side="right")
