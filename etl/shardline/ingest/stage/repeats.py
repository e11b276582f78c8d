"""Finds two drops that bring a partition the same rows, although their contents differ."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from shardline.store.records import Record, Repeat


class RepeatTally(Record):
    """What one part showed: for each drop its rows and its distinct ones, and the rows that two drops share."""

    rows: list[int]
    distinct: list[int]
    shared: list[tuple[int, int, int]]


class RepeatedRows:
    def __init__(self, drops: list[str]) -> None:
        self._drops = drops
        self._rows = np.zeros(len(drops), np.int64)
        self._distinct = np.zeros(len(drops), np.int64)
        self._shared: Counter[tuple[int, int]] = Counter()

    def see(self, hashes: NDArray[np.uint64], drops: NDArray[np.integer]) -> None:
        """Takes ascending row hashes, each with the index of its drop. Equal hashes must come in one call."""
        if len(self._drops) < 2:
            return
        same = hashes[1:] == hashes[:-1]
        repeated = np.append(same, False) | np.append(False, same)
        pairs = np.unique(np.stack([hashes[repeated], drops[repeated].astype(np.uint64)], axis=1), axis=0)
        owners = pairs[:, 1].astype(np.int64)
        self._rows += np.bincount(drops, minlength=len(self._drops))
        self._distinct += np.bincount(np.append(drops[~repeated], owners), minlength=len(self._drops))
        shared = np.flatnonzero(pairs[1:, 0] == pairs[:-1, 0])
        self._shared.update(zip(owners[shared].tolist(), owners[shared + 1].tolist(), strict=True))

    @property
    def tally(self) -> RepeatTally:
        shared = [(*pair, count) for pair, count in self._shared.items()]
        return RepeatTally(rows=self._rows.tolist(), distinct=self._distinct.tolist(), shared=shared)

    def add(self, tally: RepeatTally) -> None:
        self._rows += tally.rows
        self._distinct += tally.distinct
        self._shared.update({(first, second): count for first, second, count in tally.shared})

    def most_shared(self) -> list[Repeat]:
        rows, distinct = self._rows.tolist(), self._distinct.tolist()
        return [
            Repeat(
                drops=(self._drops[one], self._drops[other]),
                shared=count,
                rows=(rows[one], rows[other]),
                distinct=(distinct[one], distinct[other]),
            )
            for (one, other), count in self._shared.most_common()
        ]
