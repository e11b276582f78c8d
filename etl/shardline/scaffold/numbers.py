"""Tells from their distribution which numbers are no amounts: markers of a missing value, and ids."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_FEWEST_VALUES = 10
_NEIGHBOURS = 5
_MANY_IDS = 50
_NINES = re.compile(r"-?9{2,}(\.9+)?")


def missing_markers(columns: Mapping[str, pa.Array]) -> dict[str, str]:
    """By column, the number that stands for a missing value, such as -200 or 9999.

    It is the least or the greatest, repeats, and stands apart. It is also made of nines, or is the only negative
    value, or does the same in another column.
    """
    outliers = {name: found for name, numbers in columns.items() if (found := _outlier(numbers))}
    columns_of = Counter(text for text, _ in outliers.values())
    return {
        name: text
        for name, (text, is_telling) in outliers.items()
        if is_telling or (columns_of[text] > 1 and text.startswith("-"))
    }


def _outlier(numbers: pa.Array) -> tuple[str, bool] | None:
    values, counts = np.unique(numbers.drop_null().to_numpy().astype(np.float64), return_counts=True)
    if len(values) <= _FEWEST_VALUES:
        return None
    for own, count in ((values, counts), (values[::-1], counts[::-1])):
        text, gap, span = f"{own[0]:.15g}", abs(own[1] - own[0]), abs(own[-1] - own[1])
        is_spike = count[0] >= 3 * np.median(count[1 : 1 + _NEIGHBOURS])
        is_far = gap > span / 2
        is_sole_negative = own[0] < 0 <= own[1] and own[0].is_integer()
        if count[0] > 1 and is_far and (is_sole_negative or _NINES.fullmatch(text)):
            return text, True
        if is_spike and (is_sole_negative or is_far):
            return text, bool(is_sole_negative)
    return None


def are_ids(numbers: NDArray[np.int64]) -> bool:
    """Whether they number things, such as users or films."""
    return len(numbers) > _MANY_IDS and (_head_groups(numbers) or _are_unevenly_common(numbers))


def _head_groups(numbers: NDArray[np.int64]) -> bool:
    """Whether each value has one short run of rows. Sorted amounts have that too, but with gaps and of any length."""
    starts = np.flatnonzero(np.r_[True, numbers[1:] != numbers[:-1]])
    heads, lengths = numbers[starts], np.diff(starts, append=len(numbers))
    if not 2 <= lengths.mean() < len(heads) or len(heads) < 2 * _MANY_IDS or len(np.unique(heads)) < len(heads):
        return False
    is_sorted = (heads[1:] > heads[:-1]).all() or (heads[1:] < heads[:-1]).all()
    return bool(not is_sorted or (lengths[:-1] == lengths[0]).all() or (heads.min(), heads.max()) == (1, len(heads)))


def _are_unevenly_common(numbers: NDArray[np.int64]) -> bool:
    """Whether many values from 0 or 1 on occur, and how often one does says nothing of the next.

    The counts of an amount's neighbouring values differ little, or only by chance, but for round ones.
    """
    if numbers.min() not in (0, 1) or not _MANY_IDS <= numbers.max() <= len(numbers):
        return False
    counts = np.bincount(numbers)
    first = np.arange(1, len(counts) - 2, 5)  # 1 and 3, 6 and 8: both odd or both even, and neither round
    near, far = counts[first], counts[first + 2]
    difference, total = np.abs(near - far), np.maximum(near + far, 1)
    is_uneven = np.median(difference**2 / total) > 2 and np.median(difference / total) > 0.2
    has_trend = max(np.mean(near > far), np.mean(near < far)) > 0.7
    return bool(is_uneven and not has_trend and np.mean(counts > 0) > 0.4)
