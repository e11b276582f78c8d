"""Measures what a partition's floats lose in the 32 bits of a record or a request."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import combined
from shardline.formats.values import FLOATS
from shardline.spec.dataset import Spec
from shardline.store.records import Record

_FEW_VALUES = 256  # a column that keeps more than these is of use
_FEWEST_VALUES = 4
_LOOK_AHEAD = 1024
_NOISE_BITS = np.int64(2**12 - 1)  # sums that should be equal differ in these


class Precision(Record):
    """It is the same however the rows were divided."""

    precise: list[str] = []
    """The `float` columns that an expression may read, and of which 32 bits do not hold every value's digits."""
    values: dict[str, list[float] | None] = {}
    """Enough of each column's distinct values to tell whether they collapse, or None where they cannot."""

    @classmethod
    def total(cls, slices: Sequence["Precision"]) -> "Precision":
        values: dict[str, list[float] | None] = {}
        for name, found in (entry for one in slices for entry in one.values.items()):
            known = values.get(name, [])
            values[name] = None if found is None or known is None else _telling(np.array([*known, *found]))
        return cls(precise=sorted({name for one in slices for name in one.precise}), values=values)

    def with_rows(self, spec: Spec, table: pa.Table) -> "Precision":
        expressions = " ".join(column.expr or "" for column in spec.columns.values()).casefold()
        precise, values = [], dict[str, list[float] | None]()
        for name, column in spec.columns.items():
            is_read = column.element == "float" and name.casefold() in expressions and name not in self.precise
            is_open = column.element in FLOATS and self.values.get(name, []) is not None
            if is_read or is_open:
                numbers = combined(table[name]).flatten() if column.is_list else combined(table[name])
                precise += [name] if is_read and _has_more_digits(numbers) else []
                values |= {name: _distinct(numbers)} if is_open else {}
        return self.total([self, Precision(precise=precise, values=values)])

    @property
    def collapsed(self) -> dict[str, int]:
        """The columns that have at most half as many values in 32 bits, each with that number."""
        counts = {name: (len(found), _narrow_count(np.array(found))) for name, found in self.values.items() if found}
        return {name: narrow for name, (wide, narrow) in counts.items() if wide >= max(_FEWEST_VALUES, 2 * narrow)}


def _has_more_digits(numbers: pa.Array) -> bool:
    for some in (numbers[:_LOOK_AHEAD], numbers):
        distinct = some.unique()
        shortest = distinct.cast(pa.float32(), safe=False).cast(pa.string()).cast(pa.float64())
        if pc.any(pc.not_equal(shortest, distinct)).as_py():
            return True
    return False


def _distinct(numbers: pa.Array) -> list[float] | None:
    if _narrow_count(numbers[:_LOOK_AHEAD].drop_null().to_numpy()) > _FEW_VALUES:
        return None
    bits = numbers.unique().drop_null().to_numpy().view(np.int64)
    return _telling(((bits + _NOISE_BITS // 2) & ~_NOISE_BITS).view(np.float64))


def _telling(values: NDArray[np.float64]) -> list[float] | None:
    """The least value for each one in 32 bits, and enough others."""
    values = np.unique(values)
    _, firsts = np.unique(values.astype(np.float32), return_index=True)
    return np.union1d(values[firsts], values[: 2 * _FEW_VALUES]).tolist() if len(firsts) <= _FEW_VALUES else None


def _narrow_count(values: NDArray[np.float64]) -> int:
    return len(np.unique(values.astype(np.float32)))
