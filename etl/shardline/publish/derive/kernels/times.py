"""Parts of dates and times. A timestamp has them in the dataset's zone."""

import re
from dataclasses import replace

import tensorflow as tf

from shardline.formats.values import DAY, SECOND
from shardline.publish.derive.kernels.base import Context, Value, float64
from shardline.publish.derive.kernels.floats import quotient
from shardline.publish.derive.subset import unit_of
from shardline.publish.derive.tree import LAST_TIME
from shardline.reader.serving.ops import calendar
from shardline.reader.serving.ops.tensors import Tensor, int64

LENGTHS = {
    "week": 7 * DAY,
    "day": DAY,
    "hour": 3600 * SECOND,
    "minute": 60 * SECOND,
    "second": SECOND,
    "millisecond": 1000,
}
MONTHS = {"year": 12, "quarter": 3, "month": 1}
UNDER_AN_HOUR = ("minute", "second", "millisecond")
"""The units that DuckDB counts without its calendar, so that a change of the clock does not matter."""

_DAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_NUMBERS = {
    "Y": ("year", 4), "m": ("month", 2), "d": ("day", 2), "j": ("dayofyear", 3), "u": ("isodow", 1),
    "w": ("dayofweek", 1), "H": ("hour", 2), "M": ("minute", 2), "S": ("second", 2), "V": ("week", 2),
}  # fmt: skip


def wall(context: Context, value: Value) -> Tensor:
    """What the clock shows."""
    return calendar.wall_time(context.zone, value.data) if value.kind == "timestamp" else value.data


def bounded(context: Context, times: Tensor, estimate: Tensor) -> Value:
    """A computed time. `estimate` is a float near it, which cannot have overflowed."""
    sound = tf.abs(estimate) < float64(LAST_TIME)
    return context.result(tf.where(sound, times, int64(0)), failed=~sound)


def cast(context: Context, value: Value) -> Tensor:
    shown = wall(context, value)
    if context.type.kind == "timestamp":
        return calendar.later_instant(context.zone, shown)
    return {"date": shown // DAY * DAY, "time": shown % DAY, "local": shown}[context.type.kind]


def in_zone(context: Context, zone: str, value: Value) -> Tensor:
    return cast(replace(context, zone_name=zone), value)


def date_part(context: Context, value: Value) -> Tensor:
    number = _part(context.name, wall(context, value))
    if value.kind == "timestamp" and context.name == "year":
        return tf.where(number < 1, 1 - number, number)  # with a zone, DuckDB counts years within their era
    return number


def name(context: Context, value: Value) -> Tensor:
    return _directive("A" if context.name == "dayname" else "B", wall(context, value))


def formatted(context: Context, value: Value, pattern: str) -> Value:
    """Fails on years that have no four digits, which DuckDB spells in ways of its own."""
    shown = wall(context, value)
    pieces = [_directive(piece[1], shown) if piece[0] == "%" else piece for piece in re.findall("%.|[^%]+", pattern)]
    year = _part("year", shown)
    odd_year = (year < 1) | (year > 9999) if re.search("%[Yy]", pattern) else None
    return context.result(tf.strings.join([tf.fill([context.rows], ""), *pieces]), failed=odd_year)


def epoch(context: Context, value: Value) -> Tensor:
    if context.name == "epoch_ms":
        return tf.truncatediv(value.data + tf.sign(value.data) * 500, int64(1000))
    if context.name == "epoch_us":
        return value.data
    if value.kind != "timestamp":
        return quotient(float64(value.data), float64(SECOND))
    return quotient(float64(value.data // 1000), float64(1000)) + quotient(float64(value.data % 1000), float64(SECOND))


def from_epoch(context: Context, value: Value) -> Value:
    if value.kind == "int":
        return bounded(context, value.data * 1000, float64(value.data) * 1000)
    micros = tf.math.rint(value.data * SECOND)
    return bounded(context, int64(micros), micros)


def make_date(context: Context, year: Value, month: Value, day: Value) -> Value:
    days, exists = calendar.day_of(year.data, month.data, day.data)
    return bounded(context, days * DAY, tf.where(exists, float64(year.data) * (366 * DAY), float64(LAST_TIME)))


def last_day(context: Context, value: Value) -> Tensor:
    return (calendar.first_day(calendar.month_of(value.data // DAY) + 1) - 1) * DAY


def truncated(context: Context, unit: str, value: Value) -> Tensor:
    unit, shown = unit_of(unit), wall(context, value)
    if unit in MONTHS:
        start = calendar.first_day(calendar.month_of(shown // DAY) // MONTHS[unit] * MONTHS[unit]) * DAY
    else:
        start = shown - (shown + 3 * DAY) % LENGTHS[unit]  # the epoch is a Thursday
    if value.kind != "timestamp":
        return start
    if unit == "quarter":
        # DuckDB goes by way of the month's start, and keeps the hour if that midnight was skipped.
        start += calendar.wall_time(context.zone, truncated(context, "month", value)) % DAY
    return value.data - (shown - start) if unit in UNDER_AN_HOUR else calendar.later_instant(context.zone, start)


def _part(part: str, shown: Tensor) -> Tensor:
    days = shown // DAY
    match part:
        case "hour" | "minute" | "second":
            return shown // LENGTHS[part] % (24 if part == "hour" else 60)
        case "isodow":
            return (days + 3) % 7 + 1
        case "dayofweek" | "weekday":
            return (days + 4) % 7
        case "yearweek":
            year, week = _part("isoyear", shown), _part("week", shown)
            return year * 100 + tf.where(year > 0, week, -week)
        case "isoyear" | "week" | "weekofyear":
            thursday = (days - (days + 3) % 7 + 3) * DAY
            return _part("year", thursday) if part == "isoyear" else (_part("dayofyear", thursday) + 6) // 7
    months = calendar.month_of(days)
    match part:
        case "year":
            return months // 12 + 1970
        case "quarter" | "month":
            return months % 12 // MONTHS[part] + 1
    return days - calendar.first_day(months // 12 * 12 if part == "dayofyear" else months) + 1


def _directive(letter: str, shown: Tensor) -> Tensor:
    if letter in "aAbB":
        part, names = ("isodow", _DAY_NAMES) if letter in "aA" else ("month", _MONTH_NAMES)
        return tf.gather([word if letter.isupper() else word[:3] for word in names], _part(part, shown) - 1)
    if letter == "%":
        return "%"
    if letter == "y":
        return tf.strings.as_string(_part("year", shown) % 100, width=2, fill="0")
    part, width = _NUMBERS[letter]
    return tf.strings.as_string(_part(part, shown), width=width, fill="0")
