"""The card of each feature: its course over the partitions, and its distribution."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from shardline.audit.diff import load_both, load_statistics
from shardline.audit.moves import Move
from shardline.audit.releases import LoadedRelease
from shardline.audit.report.timeline import CourseChart, course_chart, time_axis
from shardline.formats.values import TIMES
from shardline.profiles.course import load_courses
from shardline.profiles.profile import Summary
from shardline.profiles.totals import compare
from shardline.results import Anomaly
from shardline.spec import Partitioning
from shardline.store.records import Staging

# The geometry of a column's distribution. The template draws it as SVG.

_BINS = 24
_TOKENS = 8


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


_ABOUT = ("type", "aggregate", "over", "tokenize", "transform", "role")
_LEADING_CARDS = 6


@dataclass(frozen=True)
class FeatureCard:
    name: str
    about: str
    courses: list[CourseChart]
    odd: list[str]
    """The partitions that are pointed out."""
    chart: TokenChart | Histogram | None = None
    nulls: float = 0
    drift: float = 0
    """The share of its training values that has moved since the release before."""


def odd_partitions(anomalies: Iterable[Anomaly], moves: Iterable[Move]) -> dict[str, list[str]]:
    """By column. Both keep the order given, with the anomalies first."""
    pairs = [(anomaly.column, anomaly.partition) for anomaly in anomalies if not anomaly.accepted]
    found: dict[str, list[str]] = {}
    for column, partition in dict.fromkeys([*pairs, *((m.column, m.partition) for m in moves)]):
        if column is not None:
            found.setdefault(column, []).append(partition)
    return found


def notable_columns(release: LoadedRelease, odd: Iterable[str]) -> list[str]:
    """The labels, and then the odd ones."""
    labels = (name for name, column in release.columns.items() if column.role == "label")
    return [name for name in dict.fromkeys([*labels, *odd]) if name in release.columns]


def course_cards(
    release: LoadedRelease,
    names: Sequence[str],
    stagings: Sequence[Staging],
    odd: Mapping[str, list[str]],
    partitioning: Partitioning | None,
) -> list[FeatureCard]:
    """Over the given stagings, which need not be the release's. They are in the order of time."""
    columns = {name: release.columns[name] for name in names}
    courses = load_courses(release.dataset.store, stagings, columns) if columns and len(stagings) > 1 else {}
    partitions = [staging.partition for staging in stagings]
    axis = {name: place for place, name in enumerate(time_axis(partitions, partitioning))}
    cards = []
    for name in names:
        settings, marked = release.fitted.recipe.columns[name], odd.get(name, [])
        about = ", ".join(settings[key] for key in _ABOUT if key in settings)
        about += f", from {settings['lookup']}" if "lookup" in settings else ""
        charts = (course_chart(series, partitions, axis, marked) for series in courses.get(name, []))
        cards.append(FeatureCard(name, about, list(filter(None, charts)), marked))
    return cards


def leading_cards(
    release: LoadedRelease,
    names: Sequence[str],
    stagings: Sequence[Staging],
    odd: Mapping[str, list[str]],
    partitioning: Partitioning | None,
) -> list[FeatureCard]:
    """Those of the first few columns that have a course to draw, for a page that is not about all features."""
    cards = course_cards(release, names[:_LEADING_CARDS], stagings, odd, partitioning)
    return [card for card in cards if card.courses]


def with_distributions(
    cards: list[FeatureCard], release: LoadedRelease, parent: LoadedRelease | None, since: str
) -> list[FeatureCard]:
    """Of the partitions from `since` on."""
    if not (names := [card.name for card in cards]):
        return []
    before, now = load_both(parent, release, names, since) if parent else (None, load_statistics(release, names, since))
    completed = []
    for card in cards:
        name, column, drift = card.name, release.columns[card.name], 0.0
        series = {split: now.summary(name, split) for split in release.manifest.splits}
        first = next(iter(series))
        # A text's series count its words, and its nulls are a share of rows.
        nulls = (now.profile.summary(name, [first]) if column.tokenize else series[first]).null_share
        if parent and before:
            series["parent"] = before.summary(name)
            if "train" in series and name in parent.columns:
                drift = compare(series["parent"], series["train"]).distance
        chart = distribution(series, times=column.type in TIMES)
        completed.append(replace(card, chart=chart, nulls=nulls, drift=drift))
    return completed
