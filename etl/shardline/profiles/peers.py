"""The partitions that one is compared with, and whether its number of rows is like theirs."""

import math
from bisect import bisect_left, insort
from collections.abc import Hashable, Mapping
from statistics import median

from shardline.profiles.anomalies import FEWEST_PEERS
from shardline.spec import Partitioning
from shardline.spec.windows import Window
from shardline.store.records import Finding, Staging
from shardline.wording import counted

_RECENT = 8
_SAME_PHASE = 4
_LEAST_FACTOR = 1.8
_FACTOR_WITHOUT_RHYTHM = 2.5
_FACTOR_IN_A_LULL = 20.0
_SPREADS = 6
_LEAST_Z = 4


class Peers:
    """The ended partitions that have good rows. However many there are, a partition meets a dozen at most."""

    def __init__(self, partitioning: Partitioning, stagings: Mapping[Window, Staging]) -> None:
        self._partitioning = partitioning
        self._stagings: dict[Window, Staging] = {}
        self._all: list[Window] = []
        self._by_phase: dict[Hashable, list[Window]] = {}
        for window, staging in stagings.items():
            self.add(window, staging)

    def add(self, window: Window, staging: Staging) -> None:
        if window not in self._stagings:
            for windows in (self._all, *(self._by_phase.setdefault(phase, []) for phase in self._phases(window))):
                insort(windows, window)
        self._stagings[window] = staging

    def of(self, window: Window) -> list[Staging]:
        """The nearest partitions, and the nearest of the same weekday or hour."""
        nearest = dict.fromkeys([*_nearest(self._all, window, _RECENT), *self._same_phase(window)])
        return [self._stagings[peer] for peer in nearest]

    def beside(self, window: Window) -> list[Staging]:
        """The partition before it, the one after it, and the nearest of the same weekday or hour."""
        at = bisect_left(self._all, window)
        later = [other for other in self._all[at : at + 2] if other != window][:1]
        nearest = dict.fromkeys([*self._all[max(at - 1, 0) : at], *later, *self._same_phase(window)[:1]])
        return [self._stagings[peer] for peer in nearest]

    def odd_rows(self, window: Window, rows: int) -> Finding | None:
        """Finds a number of rows that fits neither the weekly rhythm nor the latest trend."""
        recent = _nearest(self._all, window, _RECENT)
        if len(recent) < FEWEST_PEERS:
            return None
        if usual := self._usual_for_phase(window):
            ratios = [self._rows(peer) / own for peer in recent if (own := self._usual_for_phase(peer))]
            expected, factor = [usual, usual * _trend(ratios)], max(_LEAST_FACTOR, _spread(ratios))
        else:
            alike, factor = self._without_rhythm(window, recent)
            counts = [self._rows(peer) for peer in alike]
            usual, factor = median(counts), max(factor, _spread(counts))
            expected = [usual, usual * _trend([count / usual for count in counts])]
        expected += [self._rows(peer) for peer in recent[:FEWEST_PEERS] if self._has_odd_rows(peer, accepted=True)]
        low, high = min(expected), max(expected)
        witnesses = max(sum(usual / factor < self._rows(peer) < usual * factor for peer in recent), 1)
        # Twice the square root of a Poisson count has a standard deviation of 1.
        z = 2 * abs(math.sqrt(rows) - math.sqrt(low if rows < low else high)) / math.sqrt(1 + 1 / witnesses)
        if low / factor < rows < high * factor or z < _LEAST_Z:
            return None
        return Finding.of(
            "rows", f"it has {counted(rows, 'row')}, against the usual {usual:,.0f}.", seen=rows, usual=usual
        )

    def _rows(self, window: Window) -> int:
        return self._stagings[window].passed

    def _has_odd_rows(self, window: Window, *, accepted: bool) -> bool:
        return any(found.kind == "rows" and found.accepted == accepted for found in self._stagings[window].findings)

    def _usual_for_phase(self, window: Window) -> float | None:
        peers = self._same_phase(window)
        if len(peers) < FEWEST_PEERS:  # too few for a median to pass over an odd one
            peers = [peer for peer in peers if not self._has_odd_rows(peer, accepted=False)]
        return median(map(self._rows, peers)) if peers else None

    def _same_phase(self, window: Window) -> list[Window]:
        found = (_nearest(self._by_phase.get(phase, []), window, _SAME_PHASE) for phase in self._phases(window))
        return next(filter(None, found), [])

    def _phases(self, window: Window) -> list[Hashable]:
        """The places of a window in the week, the most exact one first."""
        local = window.start.astimezone(self._partitioning.zone)
        if self._partitioning.grain == "hour":
            return [(local.weekday(), local.hour), ("weekend" if self._is_weekend(window) else "workday", local.hour)]
        return [local.weekday()] if self._partitioning.grain == "day" else []

    def _without_rhythm(self, window: Window, recent: list[Window]) -> tuple[list[Window], float]:
        """The peers and the factor that allow for a rhythm not seen yet: that of a day's hours, or of the weekend."""
        if self._partitioning.grain != "day":
            return recent, math.inf if self._partitioning.grain == "hour" else _LEAST_FACTOR
        alike = [peer for peer in recent if self._is_weekend(peer) == self._is_weekend(window)]
        return (alike, _FACTOR_WITHOUT_RHYTHM) if alike else (recent, _FACTOR_IN_A_LULL)

    def _is_weekend(self, window: Window) -> bool:
        return window.start.astimezone(self._partitioning.zone).weekday() >= 5


def _trend(ratios: list[float]) -> float:
    """The factor by which each of the latest partitions, at least, has left the usual."""
    latest = ratios[:FEWEST_PEERS]
    return median([min(latest), max(latest), 1]) if len(latest) == FEWEST_PEERS else 1


def _nearest(windows: list[Window], window: Window, count: int) -> list[Window]:
    """The windows before it, the nearest first. Where those are too few, later ones follow."""
    at = bisect_left(windows, window)
    later = [other for other in windows[at : at + count + 1] if other != window]
    return [*windows[max(at - count, 0) : at][::-1], *later][:count]


def _spread(values: list[float] | list[int]) -> float:
    """The factor within which values that vary as these do would stay."""
    logs = [math.log(value) for value in values]
    return math.exp(_SPREADS * median(abs(log - median(logs)) for log in logs)) if logs else 1.0
