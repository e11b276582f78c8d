"""The geometry of the report's charts. The template draws it as SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from shardline.manifest import Rows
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


def timeline(slots: Sequence[Slot]) -> dict[str, Any]:
    """Bars with heights in percent. Long histories get several windows to a bar."""
    step = -(-len(slots) // _MOST_BARS) or 1
    groups = [slots[start : start + step] for start in range(0, len(slots), step)]
    totals = [Rows.total(slot.rows for slot in group if slot.rows) for group in groups]
    top = max((rows.read for rows in totals), default=0) or 1
    bars = [
        {
            "name": group[0].name + (f" to {group[-1].name}" if len(group) > 1 else ""),
            "rows": rows,
            "written": 100 * rows.written / top,
            "quarantined": 100 * rows.quarantined / top,
            "dropped": 100 * (rows.filtered + rows.duplicate) / top,
            "blocked": any(slot.blocked for slot in group),
            "gap": any(slot.rows is None and not slot.blocked for slot in group),
        }
        for group, rows in zip(groups, totals, strict=True)
    ]
    return {"bars": bars, "top": top, "gaps": [slot.name for slot in slots if not slot.rows and not slot.blocked]}


def distribution(series: Mapping[str, Summary], *, times: bool) -> dict[str, Any]:
    """One column in each split, and in the parent release, as shares of its present values."""
    present = {name: summary for name, summary in series.items() if summary.count}
    first = next(iter(present.values()), None)
    if first and all(summary.tokens is not None for summary in present.values()):
        return _tokens(present, first)
    numeric = {name: summary for name, summary in present.items() if len(summary.points)}
    return _histogram(numeric, times) if numeric else {"kind": "none"}


def _tokens(series: Mapping[str, Summary], first: Summary) -> dict[str, Any]:
    assert first.tokens is not None
    shares = {name: summary.shares_of(first.tokens["token"][:_TOKENS]) for name, summary in series.items()}
    top = max(map(max, shares.values())) or 1
    rows = [
        {"token": token, "bars": {name: (found[index], 100 * found[index] / top) for name, found in shares.items()}}
        for index, token in enumerate(first.tokens["token"][:_TOKENS].to_pylist())
    ]
    return {"kind": "tokens", "rows": rows, "distinct": len(first.tokens)}


def _histogram(series: Mapping[str, Summary], times: bool) -> dict[str, Any]:
    """Between the 1st and 99th percentile. The outer bins take what lies beyond."""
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
    return {"kind": "histogram", "lines": lines, "low": label(low), "high": label(high), "summary": summary}


def _date(seconds: float) -> str:
    return datetime.fromtimestamp(min(max(seconds, -6e10), 2.5e11), UTC).date().isoformat()
