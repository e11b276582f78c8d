"""Rows in memory, column by column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(slots=True)
class RowBuffer:
    count: int
    values: dict[str, NDArray[Any]]
    """Each column's array. That of a ragged column holds the elements of all rows, end to end."""
    offsets: dict[str, NDArray[np.int64]]
    """For each ragged column, where each row starts, and where the last one ends."""

    @classmethod
    def join(cls, parts: Sequence["RowBuffer"]) -> "RowBuffer":
        if len(parts) == 1:
            return parts[0]
        values = {name: np.concatenate([part.values[name] for part in parts]) for name in parts[0].values}
        lengths = {name: np.concatenate([np.diff(part.offsets[name]) for part in parts]) for name in parts[0].offsets}
        return cls.of(sum(part.count for part in parts), values, lengths)

    @classmethod
    def of(cls, count: int, values: dict[str, NDArray[Any]], lengths: Mapping[str, NDArray[Any]]) -> "RowBuffer":
        return cls(count, values, {name: np.append(0, np.cumsum(n, dtype=np.int64)) for name, n in lengths.items()})

    def slice(self, start: int, stop: int) -> "RowBuffer":
        if (start, stop) == (0, self.count):
            return self
        offsets = {name: offsets[start : stop + 1] for name, offsets in self.offsets.items()}
        values = {
            name: values[offsets[name][0] : offsets[name][-1]] if name in offsets else values[start:stop]
            for name, values in self.values.items()
        }
        return RowBuffer(stop - start, values, {name: found - found[0] for name, found in offsets.items()})

    def take(self, picks: NDArray[np.int64]) -> "RowBuffer":
        values, lengths = {}, {}
        for name, column in self.values.items():
            if name not in self.offsets:
                values[name] = column.take(picks, axis=0)
                continue
            starts = self.offsets[name][picks]
            lengths[name] = sizes = self.offsets[name][picks + 1] - starts
            if sizes.sum() > 64 * len(picks):  # copying row by row then beats an index for each element
                spans = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
                values[name] = np.concatenate([column[start:stop] for start, stop in spans])
            else:
                values[name] = column.take(np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum()))
        return RowBuffer.of(len(picks), values, lengths)
