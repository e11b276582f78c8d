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
    """Whether they number things: most from 0 or 1 on occur, and how often one does says nothing of the next.

    The counts of an amount's neighbouring values differ only by chance, but for round ones.
    """
    if not len(numbers) or numbers.min() not in (0, 1) or not _MANY_IDS <= numbers.max() <= len(numbers):
        return False
    counts = np.bincount(numbers)
    if np.mean(counts > 0) < 0.7:
        return False
    first = np.arange(1, len(counts) - 2, 5)  # 1 and 3, 6 and 8: both odd or both even, and neither round
    near, far = counts[first], counts[first + 2]
    return bool(np.median((near - far) ** 2 / np.maximum(near + far, 1)) > 4)
