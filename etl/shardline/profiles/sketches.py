"""A partition's columns, each cut down to the few numbers that the anomaly checks compare."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator

from shardline.columns.arrays import combined
from shardline.formats.values import TIMES
from shardline.profiles.profile import Floats, Profile, added, sketch, summed
from shardline.spec import Column

TOP_TOKENS = 1000
_MANY_TOKENS = 10_000
_POINTS = 128
_MOST_CLASSES = 50
_FEWEST_NONZERO = 20
_TAIL = 0.02


_Array = Annotated[
    Floats,
    PlainValidator(lambda given: np.frombuffer(base64.b64decode(given), "<f8") if isinstance(given, str) else given),
    PlainSerializer(lambda array: base64.b64encode(array.astype("<f8").tobytes()).decode()),
]
"""A worker's receipt holds a sketch as JSON."""


@dataclass(frozen=True)
class Numbers:
    points: _Array
    shares: _Array
    """The share of values below the first point, which is 0, and then up to each point."""
    mean: float
    magnitude: float | None
    """The median size of the values that are not 0, if there are enough of them."""
    tails: tuple[float, float] | None = None
    """The sizes that a fiftieth of those lie below, and above."""

    def share_up_to(self, cuts: Floats) -> Floats:
        return self.shares[self.points.searchsorted(cuts, side="right")]

    def share_below(self, cuts: Floats) -> Floats:
        return self.shares[self.points.searchsorted(cuts, side="left")]

    @cached_property
    def deciles(self) -> Floats:
        return self.points[np.searchsorted(self.shares[1:], np.arange(1, 10) / 10)]


@dataclass(frozen=True)
class TopTokens:
    counts: dict[str, int]
    """The most frequent tokens, in that order."""
    complete: bool

    @cached_property
    def hashes(self) -> NDArray[np.int64]:
        return np.fromiter(map(hash, self.counts), np.int64, len(self.counts))

    @cached_property
    def weights(self) -> NDArray[np.int64]:
        return np.fromiter(self.counts.values(), np.int64, len(self.counts))


@dataclass(frozen=True)
class ColumnSketch:
    rows: int
    nulls: int
    values: int
    """How many are present. In a list column they are the elements."""
    numbers: Numbers | None
    tokens: TopTokens | None

    @property
    def draws(self) -> int:
        """How many independent values it has. The elements of one list are not independent."""
        return min(self.values, self.rows - self.nulls)

    @property
    def constant(self) -> bool:
        return len(self.tokens.counts) == 1 if self.tokens else bool(self.numbers and len(self.numbers.points) == 1)


def sketch_columns(profile: Profile, rows: int, columns: Mapping[str, Column]) -> dict[str, ColumnSketch]:
    """Merges all splits. It is far quicker than a `Profile.summary` of each column."""
    table = profile.table
    entries: dict[str, list[int]] = {}
    for index, name in enumerate(table["column"].to_pylist()):
        entries.setdefault(name, []).append(index)
    counts, nulls, means = (table[name].to_numpy() for name in ("count", "nulls", "mean"))
    lists = {name: combined(table[name]) for name in ("points", "weights", "tokens", "counts")}
    points, weights = (lists[name].to_numpy(zero_copy_only=False) for name in ("points", "weights"))
    counted = lists["tokens"].is_valid().to_numpy(zero_copy_only=False)

    sketches = {}
    for name, column in columns.items():
        if not (at := entries.get(name)):
            continue
        values, numbers, tokens = int(counts[at].sum()), None, None
        if not values or column.element in (*TIMES, "image"):
            pass
        elif column.raw_dtype == "string" or column.transform == "vocabulary":
            tokens = _tokens(lists["tokens"].take(at), lists["counts"].take(at)) if counted[at].all() else None
        elif column.transform != "hash":
            mean = float(means[at] @ counts[at]) / values
            numbers = _numbers(np.concatenate(points[at]), np.concatenate(weights[at]), mean)
            if column.element == "bool" or (column.role == "label" and column.element == "int"):
                tokens = _classes(numbers, values, column)
        sketches[name] = ColumnSketch(rows, int(nulls[at].sum()), values, numbers, tokens)
    return sketches


def _tokens(tokens: pa.Array, counts: pa.Array) -> TopTokens:
    table = pa.table({"token": tokens.flatten(), "count": counts.flatten()})
    first = len(tokens[0])  # mostly the training rows' tokens, which are distinct already
    if first == len(table):
        totals = table
    else:
        totals = added(table[:first], summed([table[first:]])) if first > _MANY_TOKENS else summed([table])
    top = totals.take(np.argsort(-totals["count"].to_numpy(), kind="stable")[:TOP_TOKENS])
    return TopTokens(
        dict(zip(top["token"].to_pylist(), top["count"].to_pylist(), strict=True)), len(top) == len(totals)
    )


def _numbers(points: Floats, weights: NDArray[np.int64], mean: float) -> Numbers:
    order = np.argsort(points)
    kept, held = sketch(points[order], np.cumsum(weights[order]), _POINTS)
    sizes, weights = np.abs(points[points != 0]), weights[points != 0]
    shares = np.append(0, np.cumsum(held)) / held.sum()
    if weights.sum() < _FEWEST_NONZERO:
        return Numbers(kept, shares, mean, None)
    order = np.argsort(sizes)
    ranks = weights.sum() * np.array([_TAIL, 0.5, 1 - _TAIL])
    low, middle, high = sizes[order[np.searchsorted(np.cumsum(weights[order]), ranks)]].tolist()
    return Numbers(kept, shares, mean, middle, (low, high))


def _classes(numbers: Numbers, values: int, column: Column) -> TopTokens | None:
    """A bool's values, or the few of an int label, as tokens."""
    if len(numbers.points) > _MOST_CLASSES:
        return None
    names = [str(bool(point)).lower() if column.element == "bool" else str(int(point)) for point in numbers.points]
    counts = np.rint(np.diff(numbers.shares) * values).astype(int).tolist()
    return TopTokens(dict(sorted(zip(names, counts, strict=True), key=lambda pair: -pair[1])), complete=True)
