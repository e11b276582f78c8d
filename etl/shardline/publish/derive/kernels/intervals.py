"""Differences of times, and intervals. With a zone, a day is from one time on the clock to the same on the next."""

import operator
from collections.abc import Callable
from dataclasses import replace

import tensorflow as tf

from shardline.formats.values import DAY, SECOND
from shardline.publish.derive.kernels import times
from shardline.publish.derive.kernels.base import Context, Value, float64
from shardline.publish.derive.kernels.floats import quotient
from shardline.publish.derive.kernels.integers import checked
from shardline.publish.derive.kernels.times import LENGTHS, MONTHS, UNDER_AN_HOUR
from shardline.publish.derive.subset import unit_of
from shardline.reader.serving.ops import calendar
from shardline.reader.serving.ops.tensors import Tensor, int64

_UNIT_INTERVALS = {
    "year": (12, 0, 0), "month": (1, 0, 0), "week": (0, 7, 0), "day": (0, 1, 0),
    "hour": (0, 0, LENGTHS["hour"]), "minute": (0, 0, LENGTHS["minute"]),
}  # fmt: skip


def of(context: Context, count: Value) -> Value:
    return _product(context, int64([_UNIT_INTERVALS[unit_of(context.name.removeprefix("to_"))]]), count.data)


def scaled(context: Context, left: Value, right: Value) -> Value:
    interval, count = (left, right) if left.kind == "interval" else (right, left)
    return _product(context, interval.data, count.data)


def part(context: Context, value: Value) -> Tensor:
    months, days, micros = tf.unstack(value.data, 3, axis=1)
    years, months = tf.truncatediv(months, int64(12)), tf.truncatemod(months, int64(12))
    if context.name == "epoch":
        seconds = (years * 365 + months * 30 + days) * 86_400 + years * 21_600
        return float64(seconds) + quotient(float64(micros), float64(SECOND))
    if context.name in ("year", "month", "day"):
        return {"year": years, "month": months, "day": days}[context.name]
    count = tf.truncatediv(micros, int64(LENGTHS[context.name]))
    return count if context.name == "hour" else tf.truncatemod(count, int64(60))


def moved(context: Context, left: Value, right: Value) -> Value:
    time, step = (right, left) if left.kind in ("interval", "int") else (left, right)
    interval = step.data if step.kind == "interval" else step.data[:, None] * int64([0, 1, 0])
    interval = -interval if context.name == "-" else interval
    months, days, micros = tf.unstack(interval, 3, axis=1)
    early = int64(0)
    if time.kind == "timestamp":
        # DuckDB adds all the microseconds first if any part is negative, and else only those below a millisecond.
        early = tf.where(tf.reduce_any(interval < 0, axis=1), micros, micros % 1000)
    data = _plus_months(context, replace(time, data=time.data + early), months)
    data = _plus_days(context, replace(time, data=data), days) + micros - early
    reach = tf.reduce_sum(tf.abs(float64(interval)) * float64([31 * DAY, DAY, 1]), axis=1)
    return times.bounded(context, data, tf.abs(float64(time.data)) + reach)


def difference(context: Context, end: Value, start: Value) -> Tensor:
    if context.type.kind == "int":
        return (end.data - start.data) // DAY
    early, late = _in_order(start, end)
    if early.kind == "timestamp":
        # The calendar counts milliseconds, so the end lends one if the start has more microseconds.
        spare = tf.truncatemod(late.data, int64(1000))
        lent = 1000 * int64((spare >= 0) & (early.data % 1000 > spare))
        days = _whole(context, "day", early, replace(late, data=late.data - lent))
    else:
        days = (late.data - early.data) // DAY
    size = tf.stack([tf.zeros_like(days), days, late.data - _plus_days(context, early, days)], axis=1)
    return tf.where((end.data < start.data)[:, None], -size, size)


def age(context: Context, end: Value, start: Value) -> Tensor:
    """Subtracts field by field. A month that is borrowed has the length of the earlier time's."""
    early, late = (times.wall(context, value) for value in _in_order(start, end))
    first, last = calendar.month_of(early // DAY), calendar.month_of(late // DAY)
    rest = (late - calendar.first_day(last) * DAY) - (early - calendar.first_day(first) * DAY)
    borrowed = int64(rest < 0)
    rest += borrowed * calendar.month_length(first) * DAY
    size = tf.stack([last - first - borrowed, rest // DAY, rest % DAY], axis=1)
    return tf.where((end.data < start.data)[:, None], -size, size)


def boundaries(context: Context, unit: str, start: Value, end: Value) -> Tensor:
    """`date_diff`: how many units begin between two times. Its week is seven days, from any day."""
    cut = "day" if unit_of(unit) == "week" else unit
    start, end = (replace(value, data=times.truncated(context, cut, value)) for value in (start, end))
    return whole_units(context, unit, start, end)


def whole_units(context: Context, unit: str, start: Value, end: Value) -> Tensor:
    """`date_sub`: how many whole units lie between two times."""
    unit, zoned = unit_of(unit), start.kind == "timestamp"
    if zoned and unit not in UNDER_AN_HOUR:
        return _whole(context, unit, start, end)
    if unit in MONTHS:
        return _whole(context, unit, *_in_order(start, end)) * tf.sign(end.data - start.data)
    return tf.truncatediv(end.data - start.data, int64(LENGTHS[unit]))


def _whole(context: Context, unit: str, start: Value, end: Value) -> Tensor:
    """The most units that can be added to the start, towards the end, without passing it."""
    if start.kind == "timestamp":
        # The calendar counts milliseconds. It rounds the start down, and the end towards the epoch.
        start = replace(start, data=start.data // 1000 * 1000)
        end = replace(end, data=tf.truncatediv(end.data, int64(1000)) * 1000)
    if unit == "hour":
        return tf.truncatediv(end.data - start.data, int64(LENGTHS[unit]))
    first, last = (times.wall(context, value) // DAY for value in (start, end))
    plus: Callable[[Context, Value, Tensor], Tensor] = _plus_days
    if unit in MONTHS:
        first, last, plus = calendar.month_of(first), calendar.month_of(last), _plus_months
    direction = tf.sign(end.data - start.data)
    # The dates alone tell it to within one either way. The three are tried at once.
    tried = tf.maximum(((last - first) * direction)[:, None] + int64([-1, 0, 1]), 0)
    reached = plus(context, replace(start, data=tf.repeat(start.data, 3)), tf.reshape(tried * direction[:, None], [-1]))
    fits = (end.data[:, None] - tf.reshape(reached, [-1, 3])) * direction[:, None] >= 0
    most = tf.reduce_max(tf.where(fits, tried, tf.maximum(tried[:, :1] - 1, 0)), axis=1)
    return most // (MONTHS.get(unit) or LENGTHS[unit] // DAY) * direction


def _plus_months(context: Context, time: Value, months: Tensor) -> Tensor:
    """A day that the month lacks becomes its last."""
    shown = times.wall(context, time)
    month = calendar.month_of(shown // DAY)
    day = tf.minimum(shown // DAY - calendar.first_day(month), calendar.month_length(month + months) - 1)
    shown = (calendar.first_day(month + months) + day) * DAY + shown % DAY
    if time.kind != "timestamp":
        return shown
    return tf.where(tf.equal(months, 0), time.data, calendar.later_instant(context.zone, shown))


def _plus_days(context: Context, time: Value, days: Tensor) -> Tensor:
    """Adds days of 24 hours, and then makes up for a change of the clock, unless that would lead into a skip."""
    plain = time.data + days * DAY
    if time.kind != "timestamp":
        return plain
    before, after = (calendar.wall_time(context.zone, instant) - instant for instant in (time.data, plain))
    change = tf.truncatemod(before - after, int64(DAY))
    missed = tf.not_equal((calendar.wall_time(context.zone, plain + change) - time.data - before) % DAY, 0)
    return tf.where(missed & (change < 0), plain, plain + change)


def _in_order(one: Value, other: Value) -> tuple[Value, Value]:
    return replace(one, data=tf.minimum(one.data, other.data)), replace(one, data=tf.maximum(one.data, other.data))


def _product(context: Context, intervals: Tensor, counts: Tensor) -> Value:
    data, overflow = checked(operator.mul, intervals, counts[:, None])
    too_long = (data[:, :2] >= 2**31) | (data[:, :2] < -(2**31))
    return context.result(data, failed=tf.reduce_any(overflow, axis=1) | tf.reduce_any(too_long, axis=1))
