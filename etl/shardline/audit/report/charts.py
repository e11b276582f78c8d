"""The geometry of the report's charts. The template draws it as SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from shardline.formats.manifest import Rows
from shardline.profiles.profile import Summary

_BINS = 24
_TOKENS = 8
_MOST_BARS = 500


@dataclass(frozen=True)
class Slot:
    """One window on the time axis."""

    name: str
    rows: Rows | None
    blocked: bool


@dataclass(frozen=True)
class Bar:
    """One or more windows. The heights are in percent of the tallest bar."""

    name: str
    rows: Rows
    written: float
    quarantined: float
    dropped: float
    blocked: bool
    gap: bool


@dataclass(frozen=True)
class Timeline:
    bars: list[Bar]
    top: int
    """The rows of the tallest bar."""
    gaps: list[str]


@dataclass(frozen=True)
class TokenRow:
    token: str
    bars: dict[str, tuple[float, float]]
    """For each series, the token's share and the width of its bar in percent."""


@dataclass(frozen=True)
class TokenChart:
    rows: list[TokenRow]
    distinct: int
    kind: str = "tokens"


@dataclass(frozen=True)
class Histogram:
    lines: dict[str, str]
    """For each series, the points of its SVG polyline."""
    low: str
    high: str
    summary: str
    kind: str = "histogram"


def timeline(slots: Sequence[Slot]) -> Timeline:
    """The rows of each window. Long histories get several windows to a bar."""
    step = -(-len(slots) // _MOST_BARS) or 1
    groups = [slots[start : start + step] for start in range(0, len(slots), step)]
    totals = [Rows.total(slot.rows for slot in group if slot.rows) for group in groups]
    top = max((rows.read for rows in totals), default=0) or 1
    bars = [
        Bar(
            name=group[0].name + (f" to {group[-1].name}" if len(group) > 1 else ""),
            rows=rows,
            written=100 * rows.written / top,
            quarantined=100 * rows.quarantined / top,
            dropped=100 * (rows.filtered + rows.duplicate) / top,
            blocked=any(slot.blocked for slot in group),
            gap=any(slot.rows is None and not slot.blocked for slot in group),
        )
        for group, rows in zip(groups, totals, strict=True)
    ]
    return Timeline(bars, top, [slot.name for slot in slots if not slot.rows and not slot.blocked])


def distribution(series: Mapping[str, Summary], *, times: bool) -> TokenChart | Histogram | None:
    """One column in each split, and in the parent release, as shares of its present values."""
    present = {name: summary for name, summary in series.items() if summary.count}
    first = next(iter(present.values()), None)
    if first and all(summary.tokens is not None for summary in present.values()):
        return _tokens(present, first)
    numeric = {name: summary for name, summary in present.items() if len(summary.points)}
    return _histogram(numeric, times) if numeric else None


def _tokens(series: Mapping[str, Summary], first: Summary) -> TokenChart:
    assert first.tokens is not None
    shares = {name: summary.shares_of(first.tokens["token"][:_TOKENS]) for name, summary in series.items()}
    top = max(map(max, shares.values())) or 1
    rows = [
        TokenRow(token, {name: (found[index], 100 * found[index] / top) for name, found in shares.items()})
        for index, token in enumerate(first.tokens["token"][:_TOKENS].to_pylist())
    ]
    return TokenChart(rows, len(first.tokens))


def _histogram(series: Mapping[str, Summary], times: bool) -> Histogram:
    """Bins the values between the 1st and 99th percentile. The outer bins take what lies beyond."""
    first = next(iter(series.values()))
    ends = [summary.quantiles([0, 1] if len(summary.points) <= _BINS else [0.01, 0.99]) for summary in series.values()]
    low, high = min(end[0] for end in ends), max(end[1] for end in ends)
    if (first.points == np.round(first.points)).all() and high - low < 2**40:  # each bin as many whole numbers
        width = np.ceil((high - low + 1) / _BINS)
        edges = np.arange(low + width - 0.5, high, width)
    else:
        edges = np.linspace(low, high, _BINS + 1)[1:-1]
    shares = {name: np.diff([0, *summary.share_up_to(edges), 1]) for name, summary in series.items()}
    top, xs = max(map(max, shares.values())), np.linspace(0, 100, len(edges) + 2)
    lines = {
        name: " ".join(f"{xs[i]:.1f},{y:.1f} {xs[i + 1]:.1f},{y:.1f}" for i, y in enumerate(100 - 96 * found / top))
        for name, found in shares.items()
    }
    label = _date if times else "{:,.6g}".format
    summary = f"mean {label(first.mean)}" + ("" if times else f", deviation {first.std:,.4g}")
    return Histogram(lines, label(low), label(high), summary)


def _date(seconds: float) -> str:
    return datetime.fromtimestamp(min(max(seconds, -6e10), 2.5e11), UTC).date().isoformat()
