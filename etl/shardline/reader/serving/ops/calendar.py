"""The Gregorian calendar and time zones. Times are microseconds since the epoch, and days count from it too."""

import numpy as np
import tensorflow as tf

from shardline.formats.values import DAY, SECOND
from shardline.reader.core.zones import CYCLE, FIRST_CYCLE, Times, ZoneTable
from shardline.reader.serving.ops.tensors import Tensor, int64

_CYCLE_MONTHS = 4800
_MONTH_STARTS = (np.datetime64("1970-01") + np.arange(_CYCLE_MONTHS)).astype("datetime64[D]").astype(np.int32)
_CYCLE_DAYS = CYCLE // DAY


def month_number(year: Tensor, month: Tensor) -> Tensor:
    """Months since January 1970."""
    return (year - 1970) * 12 + month - 1


def first_day(months: Tensor) -> Tensor:
    """The day on which a month begins, by its number."""
    return months // _CYCLE_MONTHS * _CYCLE_DAYS + int64(tf.gather(_MONTH_STARTS, months % _CYCLE_MONTHS))


def month_length(months: Tensor) -> Tensor:
    return first_day(months + 1) - first_day(months)


def month_of(days: Tensor) -> Tensor:
    """The number of the month that a day lies in."""
    within = tf.searchsorted(_MONTH_STARTS[1:], tf.cast(days % _CYCLE_DAYS, tf.int32), "right", tf.int64)
    return days // _CYCLE_DAYS * _CYCLE_MONTHS + within


def day_of(year: Tensor, month: Tensor, day: Tensor) -> tuple[Tensor, Tensor]:
    """A date's day, and whether the calendar has that date."""
    months = month_number(year, month)
    return first_day(months) + day - 1, (month >= 1) & (month <= 12) & (day >= 1) & (day <= month_length(months))


def wall_time(zone: ZoneTable, instants: Tensor) -> Tensor:
    """`ZoneTable.wall`, in the graph."""
    return instants + tf.gather(zone.offsets, _entries(zone.starts, instants))


def earlier_instant(zone: ZoneTable, walls: Tensor) -> Tensor:
    """`ZoneTable.instant`, in the graph. It is how a source's times are read."""
    entries = _entries(zone.wall_starts, walls)
    return tf.maximum(walls - tf.gather(zone.offsets, entries), tf.gather(zone.starts, entries) + _later_cycles(walls))


def later_instant(zone: ZoneTable, walls: Tensor) -> Tensor:
    """DuckDB's reading: a time that the clock shows twice is the later one, and a skipped one moves on by the skip."""
    return walls - tf.gather(zone.offsets, _entries(zone.starts + zone.offsets, walls))


def _later_cycles(times: Tensor) -> Tensor:
    return tf.maximum((times - FIRST_CYCLE) // CYCLE, 0) * CYCLE


def _entries(starts: Times, times: Tensor) -> Tensor:
    return tf.maximum(tf.searchsorted(starts, times - _later_cycles(times), side="right") - 1, 0)


# Reads ISO 8601 text in the graph.

_DATE = r"(\d{4})-?(\d\d)-?(\d\d)"
_TIME = r"[T ](\d\d)(?::?(\d\d)(?::?(\d\d)(?:[.,](\d{1,6})\d*)?)?)?"
_ZONE = r" ?(?:Z|UTC|GMT|[+-](\d\d)(?::?(\d\d))?)"
_PATTERN = rf"(?i)^{_DATE}(?:{_TIME}(?:{_ZONE})?)?$"
# A field that is left out reads as 0. The fraction is cut to its six places afterwards.
_FIELDS = r"\1 \2 \3 0\4 0\5 0\6 0\8 0\9 \7000000"


def parse_iso(text: Tensor, zone: ZoneTable, *, as_date: bool) -> tuple[Tensor, Tensor]:
    """The times as `exact_value` gives them, and which texts are valid."""
    matches = tf.strings.regex_full_match(text, _PATTERN)
    text = tf.where(matches, text, "1970-01-01")
    words = tf.raw_ops.StringSplitV2(input=tf.strings.regex_replace(text, _PATTERN, _FIELDS), sep=" ").values
    fields = tf.reshape(tf.strings.to_number(tf.strings.substr(words, 0, 6), tf.int64), [-1, 9])
    year, month, day, hour, minute, second, zone_hours, zone_minutes, fraction = tf.unstack(fields, axis=1)
    days, exists = day_of(year, month, day)
    valid = matches & exists & (year > 0) & tf.reduce_all(fields[:, 3:8] < int64([24, 60, 60, 24, 60]), axis=1)
    written = days * DAY + (hour * 3600 + minute * 60 + second) * SECOND + fraction
    offset = (zone_hours * 3600 + zone_minutes * 60) * SECOND
    instant = tf.where(tf.strings.regex_full_match(text, "(?i).*[T ].*-.*"), written + offset, written - offset)
    zoned = tf.strings.regex_full_match(text, f"(?i).*{_TIME}{_ZONE}")
    instant = tf.where(zoned, instant, earlier_instant(zone, written))
    return wall_time(zone, instant) // DAY * DAY if as_date else instant, valid
