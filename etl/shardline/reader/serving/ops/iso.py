"""Reads ISO 8601 text in the graph."""

import tensorflow as tf

from shardline.formats.values import DAY, SECOND
from shardline.reader.core.zones import ZoneTable
from shardline.reader.serving.ops.calendar import day_of, earlier_instant, wall_time
from shardline.reader.serving.ops.tensors import Tensor, int64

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
