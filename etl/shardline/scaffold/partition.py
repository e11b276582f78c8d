"""Drafts the partitions, and the columns that an `expr` derives."""

import re
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.parse import parse_cells
from shardline.formats.values import EPOCH_UNITS, TIMES, USABLE_YEARS
from shardline.scaffold.columns import ColumnDraft, days_of
from shardline.scaffold.reading import Remark, TypeGuess, column_name, in_sql, try_type
from shardline.sources.sample import NULL_WORDS, Sample
from shardline.sources.sql.warehouse import least_value
from shardline.spec import Column, Spec
from shardline.spec.base import SpecKeys
from shardline.spec.source import CellOptions, SqlSource

_BIRTH = re.compile("born|birth|(^|_)dob$")
_LIFETIME_YEARS = 30
"""Times that span more may be birthdays."""


def with_date(drafts: list[ColumnDraft]) -> list[ColumnDraft]:
    """Adds a date, where there is no time but a year, a month and a day, as Hive's folders often give."""
    parts = [d for name in ("year", "month", "day") for d in drafts if d.name == name and d.type == "int"]
    if len(parts) < 3 or any(d.type in TIMES for d in drafts) or any(d.values.null_count for d in parts):
        return drafts
    text = pc.binary_join_element_wise(*(part.values.cast(pa.string()) for part in parts), "-")
    if (guess := try_type(text, {"type": "date"}, CellOptions(), 0)) is None:
        return drafts
    keys = {"type": "date", "role": "ignore", "expr": "make_date(year, month, day)"}
    return [*drafts, ColumnDraft(column_name("date", {draft.name for draft in drafts}), None, guess, keys)]


def with_features(drafts: list[ColumnDraft]) -> list[ColumnDraft]:
    """Adds after each time its parts, and after each column whose nulls say something whether it is one."""
    taken, result = {draft.name for draft in drafts}, []
    given = {draft.name for draft in drafts if draft.type not in TIMES}
    for draft in drafts:
        result.append(draft)
        column = in_sql(draft.name)
        if draft.type in TIMES and draft.role == "ignore":
            # The source's own hour or weekday is in local time, and so better than that of its first time.
            parts = {part: values for part, values in _parts(draft).items() if part not in given}
            given.clear()
            for part, values in parts.items():
                keys = {"type": "int", "transform": "zscore" if part == "year" else "vocabulary"}
                result.append(_derived(f"{draft.name}_{part}", values, keys | {"expr": f"{part}({column})"}, taken))
        elif draft.role == "feature" and not draft.is_list and ("fill" in draft.keys or _has_own_words(draft)):
            keys = {"type": "bool", "expr": f"{column} is null"}
            result.append(_derived(f"{draft.name}_missing", draft.values.is_null(), keys, taken))
            result[-1].facts.append("tells a null from the value that fills it")
    return result


def _look_like_birthdays(draft: ColumnDraft) -> bool:
    """Readings may span as long, but they come in order."""
    if _years_spanned(draft.values) <= _LIFETIME_YEARS:
        return False
    steps = np.diff(days_of(draft.values).cast(pa.int32()).to_numpy())
    return bool(np.median(np.abs(steps)) > 31 and (_BIRTH.search(draft.name) or 0.1 < np.mean(steps < 0) < 0.9))


def _years_spanned(times: pa.Array) -> int:
    years = pc.min_max(pc.year(days_of(times))).as_py()
    return (years["max"] or 0) - (years["min"] or 0)


def _has_own_words(draft: ColumnDraft) -> bool:
    """Whether a word such as `trace` is read as null, though it says more than that a number is missing."""
    return draft.type != "string" and not set(draft.keys.get("null_values", [])) <= set(NULL_WORDS)


def _parts(draft: ColumnDraft) -> dict[str, pa.Array]:
    """The parts of a time that vary, by the function that gives them."""
    times, days = draft.values, days_of(draft.values).unique()
    if _stand_for_months(days):
        parts = {"year": pc.year(times), "month": pc.month(times)}
    elif _look_like_birthdays(draft):
        parts = {"year": pc.year(times)}
    else:
        parts = {"hour": pc.hour(times)} if draft.type == "timestamp" else {}
        parts["weekday"] = pc.day_of_week(times, week_start=7)
        # With fewer, the rows to come would bring months that training never saw.
        if len(pc.month(days).unique()) == 12:
            parts["month"] = pc.month(times)
    return {part: values for part, values in parts.items() if len(values.drop_null().unique()) > 1}


def _stand_for_months(days: pa.Array) -> bool:
    """Whether these distinct days all begin a month or all end one, so that their weekdays mean nothing."""
    next_days = pc.add(days.cast(pa.int32()), pa.scalar(1, pa.int32())).cast(pa.date32())
    return len(days) > 2 and any(pc.max(pc.day(some)).as_py() == 1 for some in (days, next_days))


def _derived(stem: str, values: pa.Array, keys: SpecKeys, taken: set[str]) -> ColumnDraft:
    name = column_name(stem, taken)
    taken.add(name)
    return ColumnDraft(name, None, TypeGuess({"type": keys["type"]}, values), keys)


# Drafts the partitions.

_ROWS_FOR_A_DAY = 10_000
_ROWS_FOR_A_MONTH = 100
_FEW_MONTHS = 24
_MOST_MISSING = 0.01


def draft_partition(spec: Spec, sample: Sample, drafts: list[ColumnDraft]) -> SpecKeys | None:
    """Partitions by the first time column that suits."""
    for draft in drafts:
        if draft.type not in TIMES:
            continue
        if objection := _objection(draft, warehouse=isinstance(spec.source, SqlSource)):
            draft.remark(Remark.NO_PARTITION, detail=objection)
            continue
        if draft.nulls:
            draft.remark(Remark.NO_TIME, "rows without it are quarantined", f"{draft.nulls:,}")
        return _keys(spec, sample, draft)
    return None


def _objection(draft: ColumnDraft, *, warehouse: bool) -> str | None:
    days = days_of(draft.values)
    if draft.values.null_count > _MOST_MISSING * len(draft.values) or draft.keys.get("optional"):
        return "too often missing"
    if _look_like_birthdays(draft):
        return "it spans decades"
    if len(days) < len(draft.values) - draft.values.null_count or days[0].as_py().year not in USABLE_YEARS:
        return "its years are out of range"
    if warehouse and (draft.source is None or draft.keys.get("format") in (*EPOCH_UNITS, "%Y%m%d")):
        return "the warehouse has it as numbers"
    return None


def _keys(spec: Spec, sample: Sample, draft: ColumnDraft) -> SpecKeys:
    days = days_of(draft.values)
    months = len(pc.floor_temporal(days, unit="month").unique())
    thin = sample.files <= 1 and months > _FEW_MONTHS and len(days) < _ROWS_FOR_A_MONTH * months
    keys = {"column": draft.name, "grain": "year" if thin or _years_spanned(days) > 10 else "month", "timezone": "UTC"}
    if isinstance(spec.source, SqlSource) and draft.source:
        first = pc.min(days).as_py()
        least = least_value(spec, spec.source, draft.source)
        moment = parse_cells(least, Column(**draft.guess.keys), spec.source, "UTC")[0]
        start = min(first, moment.cast(pa.date32())[0].as_py() or first)
        # A day early, since the zone may be edited to one where the first row falls on the day before.
        return keys | {"grain": "day", "start": str(start - timedelta(days=1))}
    count = len(days.unique())
    daily = len(days) / count >= _ROWS_FOR_A_DAY or (sample.files > 1 and count <= 2 * min(sample.files, 10))
    return keys | {"grain": "day"} if daily else keys
