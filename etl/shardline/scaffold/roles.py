"""Finds the label, and the columns that a model could learn nothing from."""

import numpy as np
import pyarrow.compute as pc

from shardline.errors import DataError, UsageError, suggest
from shardline.formats.values import TIMES
from shardline.scaffold import names
from shardline.scaffold.columns import ColumnDraft
from shardline.scaffold.notes import Remark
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
        elif names.column_name(draft.source or "") in measures:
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
    if names.IDENTIFIER.search(draft.name) or names.ROW_NUMBER.search(draft.name):
        return True
    if draft.type == "string":
        return rows >= _SOME_ROWS and not is_free_text(draft)
    low, high = pc.min_max(draft.values).as_py().values()
    return rows >= _ENOUGH_ROWS and high - low + 1 == rows and not names.CALENDAR.search(draft.name)


def _counts_rows(draft: ColumnDraft) -> bool:
    """Whether it goes up by one from row to row, but for gaps and for where another file begins."""
    if draft.type != "int" or draft.values.null_count or names.CALENDAR.search(draft.name):
        return False
    if draft.distinct <= _LONGEST_CYCLE and not names.ROW_NUMBER.search(draft.name):
        return False
    steps = np.diff(draft.values.to_numpy())
    again = int(np.sum(steps <= 0))
    may_restart = not names.IDENTIFIER.search(draft.name) and again <= _SOME_ROWS
    return len(steps) > 0 and bool(np.mean(steps == 1) > 0.9) and (not again or may_restart)
