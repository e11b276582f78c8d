"""Finds the label, the columns that a model could learn nothing from, and those that give the label away."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import list_parts, mask_of, segment_sums
from shardline.errors import DataError, UsageError, suggest
from shardline.formats.values import TIMES
from shardline.scaffold.columns import ColumnDraft
from shardline.scaffold.reading import CALENDAR, IDENTIFIER, ROW_NUMBER, Remark, column_name
from shardline.scaffold.transforms import is_free_text
from shardline.sources.header import loose_name
from shardline.spec.images import Measures

_SOME_ROWS = 10
_ENOUGH_ROWS = 20  # to tell that values never repeat
_LONGEST_CYCLE = 60  # minutes count up and begin again too


def find_label(drafts: list[ColumnDraft], label: str) -> ColumnDraft:
    spelled = loose_name(label)
    matches = [d for d in drafts if d.source == label]
    matches += [d for d in drafts if spelled in (d.name, loose_name(d.source or ""))]
    if not matches:
        known = [draft.source or draft.name for draft in drafts]
        raise UsageError(f"--label: the source has no column {label!r}. {suggest(label, known)}")
    if matches[0].values.null_count == len(matches[0].values):
        raise DataError(f"--label: the column {label!r} is empty in the sample. Choose another, or other files.")
    return matches[0]


def make_label(draft: ColumnDraft) -> None:
    draft.keys["role"] = "label"
    if draft.type in ("string", "list[string]") and not is_free_text(draft):
        draft.keys["transform"] = "vocabulary"
    if draft.nulls:
        draft.keys["on_null"] = "drop"
        draft.remark(Remark.DROPPED, detail=f"{draft.nulls:,}")
    elif draft.type == "list[int]" and draft.values.flatten().null_count:
        draft.keys["fill"] = 0
        draft.facts.append("a null element becomes 0")


def ignore_useless(drafts: list[ColumnDraft]) -> None:
    """Ignores each feature that is of no use as it is, whatever the split and the label."""
    measures = {measure for d in drafts if d.type == "image" for measure in Measures.of(d.name)}
    for draft in drafts:
        if draft.role != "feature":
            continue
        if draft.values.null_count == len(draft.values):
            draft.ignore(Remark.EMPTY, "empty in the sample, so set its type")
        elif draft.guess.doubt or draft.type in TIMES:
            draft.keys["role"] = "ignore"
        elif draft.is_list or draft.type in ("image", "bytes"):
            continue
        elif column_name(draft.source or "") in measures:
            draft.ignore(Remark.MEASURED, "the image itself is measured")
        elif names_rows(draft) or _counts_rows(draft):
            draft.ignore(Remark.IDENTIFIER, "names a row, so it is no feature")
        elif draft.distinct == 1 and not draft.nulls and len(draft.values) >= _SOME_ROWS:
            draft.ignore(Remark.CONSTANT, "constant, so it is no feature")


def names_rows(draft: ColumnDraft) -> bool:
    """Whether the column is an id, with another value in each row."""
    rows = len(draft.values)
    if draft.type not in ("int", "string") or rows < 2 or draft.distinct < rows - draft.guess.failed:
        return False
    if IDENTIFIER.search(draft.name) or ROW_NUMBER.search(draft.name):
        return True
    if draft.type == "string":
        return rows >= _SOME_ROWS and not is_free_text(draft)
    low, high = pc.min_max(draft.values).as_py().values()
    return rows >= _ENOUGH_ROWS and high - low + 1 == rows and not CALENDAR.search(draft.name)


def _counts_rows(draft: ColumnDraft) -> bool:
    """Whether it goes up by one from row to row, but for gaps and for where another file begins."""
    if draft.type != "int" or draft.values.null_count or CALENDAR.search(draft.name):
        return False
    if draft.distinct <= _LONGEST_CYCLE and not ROW_NUMBER.search(draft.name):
        return False
    steps = np.diff(draft.values.to_numpy())
    again = int(np.sum(steps <= 0))
    may_restart = not IDENTIFIER.search(draft.name) and again <= _SOME_ROWS
    return len(steps) > 0 and bool(np.mean(steps == 1) > 0.9) and (not again or may_restart)


# Finds the features that give the label away, with which a model would look perfect and be useless.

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
    for draft in (draft for draft in drafts if draft.role == "feature"):
        if how := _list_leak(draft, label) if draft.is_list else _scalar_leak(draft, label):
            draft.ignore(Remark.LEAK, f"gives the label away: {how}", how)


def _scalar_leak(column: ColumnDraft, label: ColumnDraft) -> str | None:
    if column.type not in _SCALARS or label.type not in _SCALARS or label.distinct < 2:
        return None
    rows = np.flatnonzero(label.codes)
    if len(rows) > _MOST_ROWS:  # at random, since every nth row may be in step with the label
        rows = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
    return _leak(column, label, rows)


def _list_leak(column: ColumnDraft, label: ColumnDraft) -> str | None:
    """A label's own list is compared element by element, and a single label is looked for in the list."""
    offsets, values = list_parts(column.values[:_MOST_ROWS])
    if not label.is_list:
        labels = label.values[:_MOST_ROWS]
        if values.type != labels.type or label.distinct < 2 or len(labels) < _ROWS_TO_TELL:
            return None
        is_own = mask_of(pc.equal(values, labels.take(np.repeat(np.arange(len(labels)), np.diff(offsets)))))
        is_other = mask_of(pc.is_in(values, labels.drop_null())) & ~is_own
        own, others = (segment_sums(found.view(np.uint8), offsets) > 0 for found in (is_own, is_other))
        return "it has the label among its values" if np.mean(own & ~others) >= 1 - _SLACK else None
    label_offsets, tags = list_parts(label.values[:_MOST_ROWS])
    if not len(tags) or not np.array_equal(offsets, label_offsets):
        return None
    elements, classes = _of_elements(column, values), _of_elements(label, tags)
    if values.equals(tags):
        return "it equals the label"
    # Words may well tell their tags, which is what a model is to learn. But no tag tells its word.
    is_told = min(elements.distinct, classes.distinct) > 1 and _tells(classes.codes, elements.codes)
    return "it is the label, recoded" if is_told and len(tags) >= _ROWS_TO_TELL else None


def _of_elements(draft: ColumnDraft, values: pa.Array) -> ColumnDraft:
    return replace(draft, guess=replace(draft.guess, values=values))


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
