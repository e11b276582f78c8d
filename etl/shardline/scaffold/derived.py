"""Drafts the columns that an `expr` derives. Each keeps to what is served."""

import pyarrow as pa
import pyarrow.compute as pc

from shardline.formats.values import TIMES
from shardline.scaffold.columns import ColumnDraft, days_of
from shardline.scaffold.names import column_name, in_sql
from shardline.scaffold.reading import TypeGuess, try_type
from shardline.sources.sample import NULL_WORDS
from shardline.spec.base import SpecKeys
from shardline.spec.source import CellOptions

LIFETIME_YEARS = 30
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


def years_spanned(times: pa.Array) -> int:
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
    elif years_spanned(times) > LIFETIME_YEARS:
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
