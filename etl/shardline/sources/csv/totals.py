"""Finds the row of totals below a table."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, mask_of
from shardline.columns.scalars import to_float
from shardline.spec.source import CellOptions

_LABEL = re.compile(
    r"\W*((grand )?totals?( g[eé]n[eé]ral)?|sum|summe|gesamt(summe|ergebnis)?"
    r"|ergebnis|totale|totaal|summa?|итого|合计|合計)\W*",
    re.IGNORECASE,
)
_FEWEST_ROWS = 3
_SOME_ROWS = 10
"""Below this many, a value may well be larger than all the others together."""


def may_be_totals(cells: list[str]) -> bool:
    """A cheap test of the last row alone: it begins with a label or a gap, and has no other words."""
    filled = [cell for cell in cells if cell.strip()]
    if len(cells) < 2 or not filled:
        return False
    return bool(_LABEL.fullmatch(filled[0])) or (not cells[0].strip() and not re.search(r"[^\W\d_]", "".join(filled)))


def ends_in_totals(rows: pa.Table, options: CellOptions) -> bool:
    """`rows` are a file's last, as text, with all its columns. Those further up only add to the totals."""
    columns = [pc.utf8_trim_whitespace(combined(cells)).fill_null("") for cells in rows.columns]
    filled = [cells for cells in columns if cells[-1].as_py()]
    is_labelled = bool(_LABEL.fullmatch(filled[0][-1].as_py()))
    if len(rows) < 2 or (is_labelled and pc.index(filled[0], filled[0][-1]).as_py() < len(rows) - 1):
        return False  # a value like any other, as Total is among fuel stations
    has_gap = any(not cells[-1].as_py() and mask_of(pc.not_equal(cells[:-1], "")).all() for cells in columns)
    numbers = [_numbers(cells, options) for cells in filled[is_labelled:]]
    if is_labelled:
        return has_gap or any(_is_sum(values, may_exceed=True) for values in numbers)
    may_exceed = len(rows) > _SOME_ROWS
    return has_gap and len(rows) > _FEWEST_ROWS and all(_is_sum(values, may_exceed=may_exceed) for values in numbers)


def _numbers(cells: pa.Array, options: CellOptions) -> np.ndarray:
    return to_float(cells, options).fill_null(0.0).to_numpy()


def _is_sum(values: np.ndarray, *, may_exceed: bool) -> bool:
    """The total is larger than the sum where the first rows are out of sight, or some were erased."""
    total, above = values[-1], values[:-1].sum()
    is_larger = may_exceed and values.min() >= 0 and total > above > 0
    return bool(total and (np.isclose(total, above, rtol=1e-3) or is_larger))
