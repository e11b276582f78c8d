"""Turns the text that a suite compares with a date or timestamp column into times. JSON has no way to write one."""

import re
from datetime import datetime
from typing import Any

import pandas as pd

from shardline.formats.values import TIMES
from shardline.spec import Spec

_TEXT = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_TEXTS = rf"(?:{_TEXT}|[\[(](?:\s*{_TEXT}\s*,?)+\s*[\])])"
_COMPARES = r"\s*(?:[=!<>]=|[<>]|\b(?:not\s+)?in\b)\s*"
# A name in pandas' query language, with the text on either side of it. Any other text is matched to be passed over.
_COMPARISON = re.compile(
    rf"(?P<before>{_TEXT}{_COMPARES})?(?P<name>`(?:[^`]|``)+`|(?<![.\w])[^\W\d]\w*)"
    rf"(?P<after>{_COMPARES}{_TEXTS}|\.isin\({_TEXTS}|\.between\(\s*{_TEXT}\s*,\s*{_TEXT})?|{_TEXT}"
)


def typed_kwargs(kwargs: dict[str, Any], spec: Spec) -> dict[str, Any]:
    """An expectation's arguments, with its bounds and sets in the type of their columns."""

    def typed(value: Any, key: str = "column") -> Any:
        return _typed(value, kwargs.get(key, ""), spec)

    found = dict(kwargs)
    for key in ("min_value", "max_value"):
        if isinstance(bound := typed(kwargs.get(key)), datetime):
            found[key] = bound.isoformat()  # GX would cut a datetime to its date
    if isinstance(values := kwargs.get("value_set"), list):
        found["value_set"] = [typed(value) for value in values]
    if isinstance(pairs := kwargs.get("value_pairs_set"), list):
        found["value_pairs_set"] = [(typed(a, "column_A"), typed(b, "column_B")) for a, b in pairs]
    return found


def typed_condition(query: str, spec: Spec) -> str:
    """A row condition in pandas' query language, in which times are compared with times.

    To pandas a time never equals a text, so `day == "2024-01-02"` would choose no row, and check nothing.
    """

    def rewrite(match: re.Match[str]) -> str:
        name = (match["name"] or "").removeprefix("`").removesuffix("`").replace("``", "`")
        kind = spec.columns[name].type if name in spec.columns else None
        if kind == "bool" and not re.match(rf"\.|{_COMPARES}", query[match.end("name") :]):
            return f"{match[0]}.astype('boolean')"  # alone, a column with a null is no mask
        if kind not in TIMES:
            return match[0]
        before, after = (
            re.sub(_TEXT, lambda text: f"@Timestamp('{_typed(text[0][1:-1], name, spec).isoformat()}')", side or "")
            for side in match.group("before", "after")
        )
        return before + match["name"] + after

    return _COMPARISON.sub(rewrite, query)


def _typed(value: Any, name: str, spec: Spec) -> Any:
    """A time without a zone is in the dataset's, as any other is. A date column holds midnights without a zone."""
    column = spec.columns.get(name)
    if column is None or column.type not in TIMES or not isinstance(value, str):
        return value
    try:
        moment = pd.Timestamp(value).to_pydatetime()
    except ValueError:
        raise ValueError(f"{value!r} is no {column.type}, which {name} is") from None
    if column.type == "date":
        return moment.astimezone(spec.zone).replace(tzinfo=None) if moment.tzinfo else moment
    return pd.Timestamp(moment if moment.tzinfo else moment.replace(tzinfo=spec.zone)).tz_convert("UTC")
