"""Drafts the expectations. Those of columns only warn, since a sample shows what is usual and not what is wrong."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import pyarrow.compute as pc

from shardline.scaffold.columns import ColumnDraft
from shardline.spec.base import SpecKeys
from shardline.spec.column import SCALED
from shardline.wording import counted, listed

_MOST_EXPECTATIONS = 50
_ENOUGH_ROWS = 50  # to set bounds
_FEW_TOKENS = 10


def draft_suite(drafts: list[ColumnDraft]) -> tuple[list[SpecKeys], list[str]]:
    """The expectations, and a note if there were too many."""
    entries = [entry for draft in sorted(drafts, key=lambda d: d.role != "label") for entry in _expectations(draft)]
    kept, cut = entries[:_MOST_EXPECTATIONS], entries[_MOST_EXPECTATIONS:]
    # Where rows are dropped, a partition may rightly have none: the newest, whose labels are not known yet.
    if not any(draft.keys.get("on_null") == "drop" for draft in drafts):
        kept.insert(0, {"type": "expect_table_row_count_to_be_between", "kwargs": {"min_value": 1}})
    if not cut:
        return kept, []
    columns = listed(list(dict.fromkeys(entry["kwargs"]["column"] for entry in cut)), 3)
    return kept, [f"To stay quick, the suite leaves out {counted(len(cut), 'more expectation')}, on {columns}."]


def _expectations(draft: ColumnDraft) -> list[SpecKeys]:
    if draft.role == "ignore" or draft.keys.keys() & {"optional", "expr"} or draft.is_list or draft.type == "image":
        return []
    found: dict[str, SpecKeys] = {} if draft.nulls else {"not_be_null": {}}
    if len(draft.values) - draft.values.null_count >= _ENOUGH_ROWS:
        if draft.keys.get("transform") in SCALED:
            found["be_between"] = _bounds(*pc.min_max(draft.values).as_py().values())
        elif draft.type == "string" and draft.distinct <= _FEW_TOKENS:
            found["be_in_set"] = {"value_set": sorted(draft.values.drop_null().unique().to_pylist())}
    return [
        {"type": f"expect_column_values_to_{name}", "kwargs": {"column": draft.name} | kwargs, "severity": "warning"}
        for name, kwargs in found.items()
    ]


def _bounds(low: float, high: float) -> SpecKeys:
    """The sample's range, and as much again on either side, rounded outwards to the range's second digit."""
    margin = Decimal(high) - Decimal(low)
    step = Decimal(10) ** (margin.adjusted() - 1)
    least = ((Decimal(low) - margin) / step).to_integral_value(ROUND_FLOOR) * step
    most = ((Decimal(high) + margin) / step).to_integral_value(ROUND_CEILING) * step
    return {"min_value": 0.0 if low >= 0 else float(least), "max_value": float(most)}
