"""Drafts the partitions."""

from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.parse import parse_cells
from shardline.formats.values import EPOCH_UNITS, TIMES, USABLE_YEARS
from shardline.scaffold.columns import ColumnDraft, days_of
from shardline.scaffold.derived import LIFETIME_YEARS, years_spanned
from shardline.scaffold.notes import Remark
from shardline.sources.sample import Sample
from shardline.sources.sql.sample import least_value
from shardline.spec import Column, Spec
from shardline.spec.base import SpecKeys
from shardline.spec.source import SqlSource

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
    if years_spanned(draft.values) > LIFETIME_YEARS:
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
    keys = {"column": draft.name, "grain": "year" if thin or years_spanned(days) > 10 else "month", "timezone": "UTC"}
    if isinstance(spec.source, SqlSource) and draft.source:
        first = pc.min(days).as_py()
        least = least_value(spec, spec.source, draft.source)
        moment = parse_cells(least, Column(**draft.guess.keys), spec.source, "UTC")[0]
        start = min(first, moment.cast(pa.date32())[0].as_py() or first)
        # A day early, since the zone may be edited to one where the first row falls on the day before.
        return keys | {"grain": "day", "start": str(start - timedelta(days=1)), "lookback": 1}
    count = len(days.unique())
    daily = len(days) / count >= _ROWS_FOR_A_DAY or (sample.files > 1 and count <= 2 * min(sample.files, 10))
    return keys | {"grain": "day"} if daily else keys
