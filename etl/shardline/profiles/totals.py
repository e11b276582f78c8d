"""The running statistics of a release's rows, from which a plan tells whether to refit.

They are brought up to date from the profiles of the parts that came and went. Counts are whole numbers and moments are
kept by part, so the result never depends on the way there.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, list_parts
from shardline.formats.transform import Tokens
from shardline.profiles.profile import Floats, Moments, merged_moments
from shardline.profiles.stored import Counted, entry_of, profile_batches, token_counts
from shardline.profiles.tokens import NO_TOKENS, added, summed, without
from shardline.store import Store

_FIGURES = ("count", "nulls", "mean", "squares")  # and then the least and the greatest value


@dataclass(frozen=True)
class Scope:
    """What totals are kept of."""

    numbers: list[str]
    counted: Counted
    numbered: Mapping[str, Tokens]
    """For each counted column, the tokens that have an id. They need no counts."""

    @property
    def entries(self) -> dict[str, list[str]]:
        """For each counted column, its name in a profile, and the splits that count."""
        return {name: [entry_of(name, column), *column.counted_splits] for name, column in self.counted.items()}


class Waiting(NamedTuple):
    """A column's tokens that have no id."""

    counts: pa.Table
    values: int
    """How many values the column has, with an id or without."""


@dataclass(frozen=True)
class Totals:
    scope: Scope
    parts: list[str]
    """The fingerprints of the parts that they are of."""
    figures: Floats
    """Of the training rows, by part and by column of `scope.numbers`."""
    waiting: dict[str, Waiting]

    @classmethod
    def empty(cls, scope: Scope) -> "Totals":
        waiting = dict.fromkeys(scope.counted, Waiting(NO_TOKENS, 0))
        return cls(scope, [], np.zeros((0, len(scope.numbers), len(_FIGURES) + 2)), waiting)

    def moments(self) -> dict[str, Moments]:
        found = {}
        for index, name in enumerate(self.scope.numbers):
            counts, nulls, means, squares, lows, highs = self.figures[:, index].T
            present = counts > 0
            low, high = (float(lows[present].min()), float(highs[present].max())) if present.any() else (0.0, 0.0)
            mean, between = merged_moments(np.unique([low, high]), means, counts.astype(np.int64))
            found[name] = Moments(int(counts.sum()), int(nulls.sum()), mean, between + math.fsum(squares), low, high)
        return found

    def after_numbering(self, numbered: Mapping[str, Tokens]) -> "Totals":
        """For vocabularies that have grown at their ends."""
        waiting = {
            name: Waiting(without(counts, numbered[name].tokens[len(self.scope.numbered[name].tokens) :]), values)
            for name, (counts, values) in self.waiting.items()
        }
        return replace(self, scope=replace(self.scope, numbered=numbered), waiting=waiting)


def updated(totals: Totals, store: Store, parts: Mapping[str, int], *, save: bool) -> Totals:
    """The totals of `parts`, which has how often each fingerprint occurs. `save` is that of `profile_batches`."""
    scope, wanted, kept, gone = totals.scope, Counter(parts), [], []
    for index, fingerprint in enumerate(totals.parts):
        if wanted[fingerprint] > 0:
            wanted[fingerprint] -= 1
            kept.append(index)
        else:
            gone.append(fingerprint)
    new = list(wanted.elements())
    if not new and not gone:
        return totals
    if len(gone) > len(kept):
        return updated(Totals.empty(scope), store, parts, save=save)

    changes = {name: _Sum() for name in scope.counted}
    figures = np.zeros((len(new), *totals.figures.shape[1:]))
    for sign, changed in ((1, new), (-1, gone if scope.counted else [])):
        for batch in profile_batches(store, changed, scope.counted, save=save):
            if sign > 0:
                _enter_figures(figures, batch, scope.numbers)
            for name, column in scope.counted.items():
                counts = token_counts(batch, entry_of(name, column), column.counted_splits)
                changes[name].add(pa.table({"token": counts["token"], "count": pc.multiply(counts["count"], sign)}))
    waiting = {}
    for name, (counts, values) in totals.waiting.items():
        change = changes.pop(name).total()
        values += pc.sum(change["count"]).as_py() or 0
        waiting[name] = Waiting(added(counts, without(change, scope.numbered[name].tokens)), values)
    figures = np.concatenate([totals.figures[kept], figures])
    return Totals(scope, [*(totals.parts[index] for index in kept), *new], figures, waiting)


class _Sum:
    """Adds up counts, and holds little more than twice their sum."""

    def __init__(self) -> None:
        self._sum = NO_TOKENS
        self._more: list[pa.Table] = []

    def add(self, counts: pa.Table) -> None:
        self._more.append(counts)
        if sum(table.nbytes for table in self._more) > self._sum.nbytes:
            self.total()

    def total(self) -> pa.Table:
        if self._more:
            self._sum, self._more = summed([self._sum, *self._more]), []
        return self._sum


def _enter_figures(figures: Floats, batch: pa.Table, columns: Sequence[str]) -> None:
    at = pc.index_in(batch["column"], pa.array(columns, pa.string()))
    rows = batch.append_column("at", at).filter(pc.and_(at.is_valid(), pc.equal(batch["split"], "train")))
    offsets, values = list_parts(combined(rows["points"]))
    points = np.append(values.to_numpy(), 0)  # a row without values points to any one
    found = [*(rows[name].to_numpy() for name in _FIGURES), points[offsets[:-1]], points[offsets[1:] - 1]]
    figures[rows["part"].to_numpy(), rows["at"].to_numpy()] = np.stack(found, axis=1)
