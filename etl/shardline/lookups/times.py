"""The moment from which a lookup's row can be seen, which its parsed time alone does not tell."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import Mask, mask_of
from shardline.columns.scalars import ZONED, micros_before, to_date, to_timestamp
from shardline.columns.texts import as_text
from shardline.formats.values import DAY, EPOCH_UNITS
from shardline.spec.column import Column
from shardline.spec.settings import TableSpec

ZONELESS, TYPED_MIDNIGHT = 1, 2
DAYS_END = -1000
_TIME_OF_DAY = r"[0-9][Tt ]+[0-9]"
_HOURS = re.compile("%[HIXTRc]")
_BELOW_MICROS = r"[.,][0-9]{6}(?P<digits>[0-9]{1,3})"


class StoredTimes(NamedTuple):
    micros: NDArray[np.int64]
    """Rounded up, so that no row is seen early."""
    nanos: NDArray[np.int16]
    """How far the time lies from that: zero or less. A day's end lies just before the next midnight."""
    form: NDArray[np.int8]


def stored_times(cells: pa.Array, times: pa.Array, column: Column, table: TableSpec) -> StoredTimes:
    """`times` are the parsed `cells`."""
    zone = table.zone.key
    micros, form = times.cast(pa.int64()).fill_null(0).to_numpy(), np.zeros(len(times), np.int8)
    is_date, is_zoneless, nanos = written_forms(cells, column.format, zone)
    form[is_zoneless] = ZONELESS
    if pa.types.is_timestamp(cells.type) and not table.own:
        is_midnight = micros == micros_before(to_date(times, [], zone), 0, zone)
        form[is_midnight] |= TYPED_MIDNIGHT
    micros, nanos = micros + (nanos > 0), np.where(nanos > 0, nanos - 1000, nanos)
    if table.dates_end and is_date.any():
        micros = np.where(is_date, micros_before(to_date(times, [], zone), -DAY, zone), micros)
        nanos = np.where(is_date, DAYS_END, nanos)
    return StoredTimes(micros, nanos.astype(np.int16), form)


def written_forms(cells: pa.Array, formats: list[str], zone: str) -> tuple[Mask, Mask, NDArray[np.int64]]:
    """Which times are mere dates, which have a time of day but no zone, and the nanoseconds that parsing drops."""
    present, nanos = mask_of(cells.is_valid()), np.zeros(len(cells), np.int64)
    if pa.types.is_date(cells.type):
        return present, np.zeros_like(present), nanos
    if pa.types.is_timestamp(cells.type):
        if cells.type.unit == "ns":
            given = cells.cast(pa.int64()).fill_null(0).to_numpy()
            nanos = np.fmod(given, 1000)  # parsing cuts towards 1970
        return np.zeros_like(present), present & (cells.type.tz is None), nanos
    text = pc.utf8_trim_whitespace(as_text(cells))
    if (pc.max(pc.binary_length(text)).as_py() or 0) > len("2024-01-01 00:00:00.000000"):
        digits = pc.struct_field(pc.extract_regex(text, _BELOW_MICROS), 0)
        nanos = pc.utf8_rpad(digits, 3, "0").cast(pa.int64()).fill_null(0).to_numpy()
    if not formats:
        has_time = mask_of(pc.match_substring_regex(text, _TIME_OF_DAY))
        has_zone = mask_of(pc.match_substring_regex(text, rf"(?i){ZONED}| (UTC|GMT)$"))
        return present & ~has_time, has_time & ~has_zone, nanos

    def read_by(some: list[str]) -> Mask:
        if len(some) in (0, len(formats)):
            return present & bool(some)
        return mask_of(to_timestamp(text, some, zone).is_valid())

    patterns = [one for one in formats if one not in EPOCH_UNITS and "%z" not in one.lower()]
    with_hours = [one for one in patterns if _HOURS.search(one)]
    return read_by([one for one in patterns if one not in with_hours]), read_by(with_hours), nanos
