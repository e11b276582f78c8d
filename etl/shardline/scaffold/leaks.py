"""Finds the features that give the label away, with which a model would look perfect and be useless."""

from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shardline.scaffold.columns import ColumnDraft
from shardline.scaffold.notes import Remark

_ROWS_TO_TELL = 20
_MOST_ROWS = 50_000
_ROWS_A_VALUE = 5
"""With fewer, values tell their rows' labels by chance."""
_SLACK = 0.02
"""A leak may leave this share of the errors that guessing the commonest class makes."""
_MOST_BANDS = 20
_NUMBERS = ("int", "float")
_SCALARS = (*_NUMBERS, "bool", "string")

Codes = NDArray[np.intp]


def ignore_leaks(drafts: list[ColumnDraft], label: ColumnDraft) -> None:
    if label.type not in _SCALARS or label.distinct < 2:
        return
    rows = np.flatnonzero(label.codes)
    if len(rows) > _MOST_ROWS:  # at random, since every nth row may be in step with the label
        rows = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
    for draft in drafts:
        if draft.role == "feature" and draft.type in _SCALARS and (how := _leak(draft, label, rows)):
            draft.ignore(Remark.LEAK, f"gives the label away: {how}", how)


def _leak(column: ColumnDraft, label: ColumnDraft, rows: Codes) -> str | None:
    if len(rows) >= _ROWS_A_VALUE and column.values.take(rows).equals(label.values.take(rows)):
        return "it equals the label"
    if len(rows) < _ROWS_TO_TELL:
        return None
    values, classes = column.codes[rows], label.codes[rows]
    if _tells((values == 0).astype(np.intp), classes):
        return "it is null for one class"
    if _tells(values, classes):
        return "it is the label, recoded" if _tells(classes, values) else "each value has one label"
    rows = rows[values > 0]
    if len(rows) < _ROWS_TO_TELL:
        return None
    if column.type in _NUMBERS and _are_bands(label.codes[rows], _numbers(column, rows)):
        return "the label is a threshold of it"
    if label.type in _NUMBERS and _are_bands(column.codes[rows], _numbers(label, rows)):
        return "it is a threshold of the label"
    if column.type in _NUMBERS and label.type in _NUMBERS and min(column.distinct, label.distinct) > _MOST_BANDS:
        ranks = [pd.Series(_numbers(draft, rows)).rank() for draft in (column, label)]
        if min(rank.nunique() for rank in ranks) > 1 and abs(ranks[0].corr(ranks[1])) > 0.9999:
            return "it is the label on another scale"
    return None


def _numbers(draft: ColumnDraft, rows: Codes) -> NDArray[np.float64]:
    return draft.values.take(rows).to_numpy().astype(np.float64)


def _tells(values: Codes, classes: Codes) -> bool:
    """Whether the rows of each value have one class."""
    size = int(classes.max()) + 1
    pairs, counts = np.unique(values * size + classes, return_counts=True)
    best = np.maximum.reduceat(counts, np.flatnonzero(np.diff(pairs // size, prepend=-1)))
    errors, blind_errors = len(values) - best.sum(), len(values) - np.bincount(classes).max()
    if blind_errors < _ROWS_A_VALUE or errors > _SLACK * blind_errors:
        return False
    # A value that has one row has one class anyway, so the rare classes must be told by values that repeat.
    rare = classes != np.bincount(classes).argmax()
    return len(np.unique(values[rare])) * _ROWS_A_VALUE <= rare.sum()


def _are_bands(classes: Codes, numbers: NDArray[np.float64]) -> bool:
    """Whether each class has a range of the numbers to itself."""
    sizes = np.bincount(classes)
    present = np.flatnonzero(sizes)
    if not 2 <= len(present) <= _MOST_BANDS or len(numbers) - sizes.max() < _ROWS_A_VALUE:
        return False
    bands = sorted((band.min(), band.max()) for band in (numbers[classes == code] for code in present))
    return len(bands) * _ROWS_A_VALUE <= len(numbers) and all(high < low for (_, high), (low, _) in pairwise(bands))
