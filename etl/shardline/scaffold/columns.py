"""What to do with each column: its role, transform and fill, and what to expect of it."""

import re
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardline.formats.values import TIMES
from shardline.scaffold.types import TypeGuess
from shardline.sources.header import loose_name
from shardline.spec.base import SpecKeys
from shardline.spec.dataset import Drift
from shardline.wording import counted

_IDENTIFIER = re.compile(r"(^|_)(id|uuid|key|code|zip|zipcode|postcode)$")
_MANY_TOKENS = 1000
_SOME_TOKENS = 200
_FEW_TOKENS = 10
_ENOUGH_ROWS = 50  # to tell that values never repeat, or to set bounds


@dataclass
class ColumnDraft:
    name: str
    source: str
    guess: TypeGuess
    keys: SpecKeys
    comment: str
    identifies: bool = False
    long_tailed: bool = False
    """Whether it has a vocabulary to which each night is likely to add."""

    @property
    def missing(self) -> float:
        return self.guess.values.null_count / len(self.guess.values)


def column_name(source: str, taken: set[str]) -> str:
    """A name that SQL expressions can use without quotes."""
    stem = re.sub(r"\W+", "_", loose_name(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", source))).strip("_") or "column"
    stem = f"column_{stem}" if stem[0].isdigit() else re.sub("__+", "_", stem)
    return next(name for name in (stem, *(f"{stem}_{n}" for n in range(2, len(taken) + 3))) if name not in taken)


def draft_column(name: str, source: str, guess: TypeGuess, *, label: bool) -> ColumnDraft:
    values, kind = guess.values, guess.keys["type"]
    present = values.drop_null()
    distinct = 0 if kind.startswith("list") else len(present.unique())
    keys: SpecKeys = {}
    facts = [_extent(guess, distinct)] if len(present) else []
    if values.null_count and len(present):
        facts.append(f"{values.null_count:,} null")
    named = bool(_IDENTIFIER.search(name)) and kind in ("int", "string")
    wordy = kind == "string" and (pc.mean(pc.utf8_length(present)).as_py() or 0) > 50
    unique = distinct == len(values) and (named or (kind == "string" and not wordy and distinct >= _ENOUGH_ROWS))
    if label:
        keys = {"role": "label"}
        if kind == "string":
            keys["transform"] = "vocabulary"
        if values.null_count:
            keys["on_null"] = "drop"
    elif guess.doubt or kind in TIMES or unique:
        keys = {"role": "ignore"}
        if guess.doubt:
            facts.append(guess.doubt)
        elif unique:
            facts.append("names a row, so it is no feature")
    elif named or (kind in ("string", "list[string]") and not wordy):
        keys = {"transform": "vocabulary"} | ({"min_count": 5} if distinct > _MANY_TOKENS else {})
    elif kind == "bool" or (kind == "int" and distinct <= 2 and set(present.unique().to_pylist()) <= {0, 1}):
        keys = {"fill": False if kind == "bool" else 0} if values.null_count else {}
    elif kind in ("int", "float"):
        keys = {"transform": "zscore"}
        if values.null_count:
            facts.append("filled with the mean")
    elif kind == "list[int]" and (values.null_count or present.flatten().null_count):
        keys = {"fill": 0}
    long_tailed = not label and keys.get("transform") == "vocabulary" and _is_long_tailed(present)
    return ColumnDraft(name, source, guess, guess.keys | keys, "; ".join(facts), unique and not label, long_tailed)


def expectations(draft: ColumnDraft) -> list[dict[str, Any]]:
    """A column's expectations. They only warn, since a sample shows what is usual and not what is wrong."""
    values, kind = draft.guess.values, draft.keys["type"]
    found: dict[str, dict[str, Any]] = {}
    if draft.keys.get("role") == "ignore" or draft.keys.get("optional") or kind.startswith("list"):
        return []
    if not values.null_count:
        found["not_be_null"] = {}
    if len(values) - values.null_count >= _ENOUGH_ROWS:
        if draft.keys.get("transform") == "zscore":
            low, high = pc.min_max(values).as_py().values()
            margin = (high - low) or abs(high) or 1
            bounds = (0 if low >= 0 else low - margin, high + margin)
            found["be_between"] = {
                k: float(f"{v:.3g}") for k, v in zip(("min_value", "max_value"), bounds, strict=True)
            }
        elif kind == "string" and len(tokens := values.drop_null().unique()) <= _FEW_TOKENS:
            found["be_in_set"] = {"value_set": sorted(tokens.to_pylist())}
    return [
        {"type": f"expect_column_values_to_{name}", "kwargs": {"column": draft.name} | kwargs, "severity": "warning"}
        for name, kwargs in found.items()
    ]


def _is_long_tailed(present: pa.Array) -> bool:
    """The share of values that occur only once estimates that of the next rows which will be new (Good-Turing)."""
    counts = (present.flatten() if pa.types.is_list(present.type) else present).value_counts().field(1).to_numpy()
    return len(counts) > _MANY_TOKENS or (
        len(counts) > _SOME_TOKENS and (counts == 1).sum() > Drift().unseen * counts.sum()
    )


def _extent(guess: TypeGuess, distinct: int) -> str:
    kind = guess.keys["type"]
    if kind.startswith("list"):
        return "{min} to {max} elements".format(**pc.min_max(pc.list_value_length(guess.values)).as_py())
    if kind not in ("int", "float", *TIMES):
        return counted(distinct, "value")
    spelling = {"int": "d", "float": ".6g"}.get(kind, "%Y-%m-%d")
    return " to ".join(format(end, spelling) for end in pc.min_max(guess.values).as_py().values())
