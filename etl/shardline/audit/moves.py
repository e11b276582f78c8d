"""Which columns moved most in single partitions, where the rest of a release cannot hide them."""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardline.audit.releases import LoadedRelease
from shardline.profiles.course import Series, load_courses
from shardline.profiles.profile import Floats
from shardline.results import hidden
from shardline.spec import Column
from shardline.store import Store
from shardline.store.records import Staging

_NEIGHBOURS = 28
_FEWEST_NEIGHBOURS = 5
"""Fewer do not show how much partitions differ, so none is called unusual against them."""
_MOST_MOVES = 50
_STANDS_OUT = 4.0
_HIGHEST_SCORE = 1000  # that of a column which was constant
_LEAST_SPREAD = 0.05
"""Partitions are taken to differ by at least this share of the spread of their rows, however many rows they have."""


@dataclass(frozen=True)
class Move:
    partition: str
    column: str
    figure: str
    """Such as `mean` or `share of nulls`."""
    before: float
    after: float
    added: bool
    """If so, `before` is the median of the nearest partitions, and not the partition's own earlier figure."""
    score: float
    """The move, in the standard deviations by which those partitions differ."""
    stands_out: bool
    unusual: bool
    """Whether `after` is far from those partitions too, as it is not where a correction has undone a fault."""
    message: str
    text: str = hidden()
    """The message without the partition's name."""


def moves_between(old: LoadedRelease, new: LoadedRelease, *, latest: int = 0) -> list[Move]:
    """Compares each changed partition with its earlier rows, and each added one with the usual of the old release.

    With `latest`, it looks at no more than so many of them.
    """
    subjects = [
        staging
        for name, staging in new.stagings.items()
        if name not in old.stagings or old.stagings[name].fingerprint != staging.fingerprint
    ][-latest:]
    columns = {
        name: column
        for name, column in new.columns.items()
        if name in old.columns and old.columns[name].type == column.type
    }
    return largest_moves(new.dataset.store, subjects, old.stagings.values(), columns, old.dataset.store)


def largest_moves(
    store: Store,
    subjects: Iterable[Staging],
    others: Iterable[Staging],
    columns: Mapping[str, Column],
    others_store: Store | None = None,
) -> list[Move]:
    """Those with an anomaly come first, a label's before all, and then the largest. A column has one in a partition."""
    subjects = [staging for staging in subjects if staging.parts]
    filled = sorted((staging for staging in others if staging.parts), key=lambda staging: staging.partition)
    names = [staging.partition for staging in filled]
    nearby = [_nearest(names, staging.partition) for staging in subjects]
    if not (subjects and filled and columns):
        return []
    # Only the neighbours' profiles are read, so one night costs the same however long the history is.
    used = sorted({index for span in set(nearby) for index in span})
    stores = {staging.id: others_store or store for staging in filled}
    courses = load_courses(store, [*(filled[index] for index in used), *subjects], columns, stores)
    figures = _Figures([series for course in courses.values() for series in course])
    ranked: list[_Candidate] = []
    for at, (staging, span) in enumerate(zip(subjects, nearby, strict=True), len(used)):
        first = bisect_left(used, span.start)
        own = bisect_left(names, staging.partition)
        earlier = first + own - span.start if names[own : own + 1] == [staging.partition] else None
        # Its own earlier rows are no neighbour: a fault there would widen the spread, and hide its correction.
        neighbours = [index for index in range(first, first + len(span)) if index != earlier] or [first]
        before, scores, from_usual = figures.compare(at, neighbours, earlier)
        odd = {anomaly.column: 1 + (anomaly.kind == "labels") for anomaly in staging.anomalies if not anomaly.accepted}
        for index in figures.largest(scores, odd):
            series, score = figures.series[index], float(scores[index])
            grade = odd.get(series.column, 0) if score > 1 else 0
            distance = from_usual[index] if len(neighbours) >= _FEWEST_NEIGHBOURS else 0
            ranked.append(
                _Candidate(grade, score, staging.partition, series, at, before[index], distance, earlier is None)
            )
        ranked = heapq.nlargest(_MOST_MOVES, ranked, key=lambda candidate: candidate[:3])
    return [candidate.move() for candidate in ranked]


class _Candidate(NamedTuple):
    grade: int
    """2 for a label's anomaly, 1 for another column's, and else 0."""
    score: float
    partition: str
    series: Series
    at: int
    before: float
    from_usual: float
    added: bool

    def move(self) -> Move:
        series, after = self.series, float(self.series.values[self.at])
        old, new = series.text(self.before), series.text(after)
        how = f"is {new}, against the usual {old}" if self.added else f"went from {old} to {new}"
        return Move(
            partition=self.partition,
            column=series.column,
            figure=series.title,
            before=float(self.before),
            after=after,
            added=self.added,
            score=self.score,
            stands_out=self.grade > 0 or bool((self.from_usual if self.added else self.score) >= _STANDS_OUT),
            unusual=self.grade > 0 or bool(min(self.score, self.from_usual) >= _STANDS_OUT),
            message=f"{self.partition}: {series.subject} {how}.",
            text=f"{series.subject} {how}.",
        )


class _Figures:
    """All series side by side, with a row for each partition."""

    def __init__(self, series: list[Series]) -> None:
        self.series = series
        self._columns = np.array([one.column for one in series], object)
        self._is_share = np.array([one.kind != "mean" for one in series])
        self._values = np.ma.masked_invalid(np.stack([one.values for one in series], axis=1))
        self._rows = np.stack([one.rows for one in series], axis=1)
        variances = np.stack([one.variances for one in series], axis=1)
        self._variances = np.ma.masked_invalid(np.where(self._is_share, 1.0, variances))

    def compare(self, own: int, neighbours: list[int], earlier: int | None) -> tuple[Floats, Floats, Floats]:
        """Each series' figure before, and the scores of its distances from that and from the usual one."""
        usual = np.ma.median(self._values[neighbours], axis=0)
        before = usual if earlier is None else self._values[earlier]
        within = self._variances[neighbours].mean(axis=0)
        within = np.ma.where(within > 0, within, self._variances[own])
        chance = 1 / np.maximum(self._rows[own], 1) + 1 / np.maximum(self._rows[neighbours].mean(axis=0), 1)
        spread = np.ma.sqrt(self._level(self._values[neighbours]).var(axis=0) + within * (chance + _LEAST_SPREAD**2))

        def score(other: np.ma.MaskedArray) -> Floats:
            """It is 0 where either figure is missing."""
            distance = abs(self._level(self._values[own]) - self._level(other))
            return np.round((distance / np.ma.maximum(spread, distance / _HIGHEST_SCORE)).filled(0), 6)

        return before.filled(np.nan), score(before), score(usual)

    def largest(self, scores: Floats, odd: Mapping[str | None, int]) -> list[int]:
        """The series that may be among the largest moves of all: of each column, the one that moved most."""
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
        best = {self._columns[index]: int(index) for index in order[::-1]}
        return sorted(best.values(), key=lambda index: (self._columns[index] in odd, scores[index]))[-_MOST_MOVES:]

    def _level(self, values: np.ma.MaskedArray) -> np.ma.MaskedArray:
        """On this scale a share has the same variance whatever its size."""
        return np.ma.where(self._is_share, 2 * np.ma.arcsin(np.ma.sqrt(values.clip(0, 1))), values)


def _nearest(names: Sequence[str], name: str) -> range:
    """The partitions up to this one. Where those are too few, later ones follow."""
    start = max(bisect_left(names, name) + 1 - _NEIGHBOURS, 0)
    return range(max(min(start, len(names) - _NEIGHBOURS), 0), min(start + _NEIGHBOURS, len(names)))
