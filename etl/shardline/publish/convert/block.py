"""A block of transformed rows, column by column."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import Offsets


@dataclass(frozen=True)
class FeatureValues:
    """One feature. Row i holds `flat[offsets[i]:offsets[i + 1]]`."""

    flat: NDArray[np.int64] | NDArray[np.float32] | pa.BinaryArray
    offsets: Offsets
    ragged: bool

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    def slice(self, start: int, stop: int) -> "FeatureValues":
        offsets = self.offsets[start : stop + 1]
        return FeatureValues(self.flat[offsets[0] : offsets[-1]], offsets - offsets[0], self.ragged)


FeatureBlock = dict[str, FeatureValues]
