"""Rows in memory, column by column."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Takes many stretches out of one array at once.

_ALIGNMENT = 64
_LONG = 64  # elements, from which a copy for each stretch beats an index for each element


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An empty array that TensorFlow can take without copying it."""
    if dtype.hasobject:
        return np.empty(shape, dtype)
    memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def runs(data: NDArray[np.uint8], starts: NDArray[np.int64], size: int) -> NDArray[np.void]:
    """The `size` bytes from each start."""
    return np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))[starts]


def joined(array: NDArray[Any], starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> NDArray[Any]:
    """Stretches of any sizes, end to end."""
    if (total := sizes.sum()) > _LONG * len(starts):
        bounds = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        return np.concatenate([array[start:stop] for start, stop in bounds], out=aligned((int(total),), array.dtype))
    return array.take(np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(total))


def varints(data: NDArray[np.uint8], starts: NDArray[np.int64], sizes: NDArray[Any]) -> NDArray[np.int64]:
    """The numbers whose varints lie there."""
    values = (data.take(starts) & 127).astype(np.int64)
    for index in range(1, int(sizes.max(initial=0))):
        bits = (data.take(starts + index, mode="clip") & 127) * (sizes > index)
        values |= bits.astype(np.int64) << 7 * index
    return values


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

    def copy(self) -> "RowBuffer":
        """Its arrays may be views, which would keep the other columns of their records in memory."""
        return RowBuffer(self.count, {name: values.copy() for name, values in self.values.items()}, self.offsets)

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
                values[name] = column.take(picks, 0, aligned((len(picks), *column.shape[1:]), column.dtype), "clip")
                continue
            starts = self.offsets[name][picks]
            lengths[name] = self.offsets[name][picks + 1] - starts
            values[name] = joined(column, starts, lengths[name])
        return RowBuffer.of(len(picks), values, lengths)

    def widened(self) -> "RowBuffer":
        """With all ints in 64 bits. They may be narrower until they are batched."""
        values = dict(self.values)
        for name, column in self.values.items():
            if column.dtype.kind == "i" and column.itemsize < 8:
                values[name] = aligned(column.shape, np.dtype(np.int64))
                values[name][...] = column
        return RowBuffer(self.count, values, self.offsets)
