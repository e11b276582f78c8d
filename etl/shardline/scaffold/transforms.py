"""Chooses a feature's transform, and what stands in for its nulls."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.words import SPACELESS, words_of
from shardline.scaffold.columns import ColumnDraft
from shardline.scaffold.numbers import are_ids
from shardline.scaffold.reading import (
    CALENDAR,
    CATEGORY,
    COORDINATE,
    IDENTIFIER,
    PROBED_ROWS,
    SIZE,
    TARGET,
    TIME,
    Remark,
    share,
)
from shardline.scaffold.types import needs_double
from shardline.spec.dataset import Drift

_MANY_TOKENS = 1000
_SOME_TOKENS = 200
_FEW_CATEGORIES = 12
_MOST_CATEGORIES = 100
_MOST_RARE = 0.2  # of a column's values may go without an id for `min_count`
_ENOUGH_ROWS = 20
_TOKENIZED_ROWS = 50_000
_LONG_CODE = 10**9


def choose_transform(draft: ColumnDraft, *, beside_images: bool) -> None:
    if is_free_text(draft):
        draft.keys["tokenize"] = "words"
    if takes_vocabulary(draft):
        draft.keys["transform"] = "vocabulary"
        if (least := _least_count(draft)) > 1:
            draft.keys["min_count"] = least
        if draft.type in ("int", "list[int]") or (draft.type == "string" and share(draft.values, "^[0-9]+$") == 1):
            draft.remark(Remark.CODE)
    elif draft.type == "bool" and draft.nulls:
        draft.keys["fill"] = False
    elif draft.type == "list[int]" and (draft.nulls or draft.values.flatten().null_count):
        draft.keys["fill"] = 0
    elif draft.type == "image" and draft.nulls:
        draft.keys["on_null"] = "drop"
        draft.remark(Remark.DROPPED, detail=f"{draft.nulls:,}")
    elif draft.type in ("int", "float"):
        _choose_for_number(draft, beside_images=beside_images)


def takes_vocabulary(draft: ColumnDraft) -> bool:
    if draft.type in ("string", "list[string]"):
        return True
    if draft.type in ("int", "list[int]") and IDENTIFIER.search(draft.name):
        return True
    if draft.type != "int" or _is_flag(draft) or COORDINATE.search(draft.name):
        return False
    if CATEGORY.search(draft.name):
        # Values that hardly repeat are amounts, as in `sales_by_region`.
        return draft.distinct <= min(_MOST_CATEGORIES, max(_FEW_CATEGORIES, len(draft.values) / 2))
    # Amounts of that size hardly repeat, and differ in their number of digits.
    low, high = pc.min_max(draft.values).as_py().values()
    if low >= _LONG_CODE:
        return len(str(low)) == len(str(high)) and 1 < draft.distinct <= len(draft.values) / 2
    return not (CALENDAR.search(draft.name) or TIME.search(draft.name)) and are_ids(draft.values.drop_null().to_numpy())


def is_free_text(draft: ColumnDraft) -> bool:
    """Whether the values are phrases that seldom repeat, and not the names of categories."""
    if draft.type not in ("string", "list[string]"):
        return False
    texts = (draft.values.flatten() if draft.is_list else draft.values).drop_null()
    # Two characters of a script without spaces make about one word.
    word = rf"[{SPACELESS}]{{1,2}}|\pL[^\s{SPACELESS}]*"
    words = pc.mean(pc.count_substring_regex(texts[:PROBED_ROWS], word)).as_py() or 0
    distinct = len(texts.unique()) if words >= 2.5 else 0
    return 2 * distinct > len(texts) or (words >= 8 and distinct > _MOST_CATEGORIES)


def is_long_tailed(draft: ColumnDraft) -> bool:
    """Whether each night is likely to add to its vocabulary.

    The share of values that occur only once estimates that of the next rows which will be new (Good-Turing).
    """
    if draft.role != "feature" or draft.keys.get("transform") != "vocabulary" or draft.source is None:
        return False
    counts = _token_counts(draft)
    return len(counts) > _MANY_TOKENS or (
        len(counts) > _SOME_TOKENS and (counts == 1).sum() > Drift().unseen * counts.sum()
    )


def _choose_for_number(draft: ColumnDraft, *, beside_images: bool) -> None:
    is_class = beside_images and draft.type == "int" and draft.distinct <= _MANY_TOKENS and _counts_classes(draft)
    if _is_flag(draft) or draft.distinct == 1 or is_class or TARGET.search(draft.name):
        if draft.nulls and draft.type == "int":
            draft.keys["transform"] = "vocabulary"
            draft.facts.append("null has an id of its own")
        elif draft.nulls:
            draft.keys["fill"] = 0
        if is_class and not _is_flag(draft):
            draft.remark(Remark.CODE)
        return
    draft.keys["transform"] = "log" if _is_skewed(draft.values) else "zscore"
    if draft.keys["transform"] == "log":
        draft.facts.append("skewed")
    elif needs_double(draft.name, draft.values):
        draft.keys["type"] = "double"
        draft.facts.append("32 bits would merge values")
    if draft.nulls:
        draft.facts.append("filled with the mean")


def _is_flag(draft: ColumnDraft) -> bool:
    return draft.distinct <= 2 and set(draft.values.drop_null().unique().to_pylist()) <= {0, 1}


def _counts_classes(draft: ColumnDraft) -> bool:
    low, high = pc.min_max(draft.values).as_py().values()
    return low >= 0 and high <= _MANY_TOKENS and not SIZE.search(draft.name)


def _is_skewed(numbers: pa.Array) -> bool:
    """Whether a long tail of counts or amounts would leave most z-scores close together."""
    values = numbers.drop_null().to_numpy().astype(np.float64)
    if len(values) < _ENOUGH_ROWS or values.min() < 0:
        return False
    # Zeros alone make no tail: a pixel is mostly 0, and else near its limit.
    if values.max() < 10 * max(float(np.median(values[values > 0])), 1):
        return False
    return bool(np.mean(((values - values.mean()) / values.std()) ** 3) > 2)


def _least_count(draft: ColumnDraft) -> int:
    """The highest `min_count` that leaves most values of a large vocabulary an id."""
    counts = _token_counts(draft)
    if len(counts) <= _MANY_TOKENS:
        return 1
    # Only about four in five of a token's rows are for training.
    return next((n for n in (5, 2) if counts[0.8 * counts < n].sum() <= _MOST_RARE * counts.sum()), 1)


def _token_counts(draft: ColumnDraft) -> np.ndarray:
    tokens = draft.values.drop_null()
    if "tokenize" in draft.keys:
        tokens = words_of(tokens[:_TOKENIZED_ROWS], slice(None))
    return (tokens.flatten() if pa.types.is_list(tokens.type) else tokens).value_counts().field(1).to_numpy()
