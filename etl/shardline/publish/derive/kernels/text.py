"""Functions on text, which count in code points from 1."""

import tensorflow as tf

from shardline.publish.derive.kernels.base import Context, Lists, Value
from shardline.publish.derive.kernels.lists import slice_bounds
from shardline.publish.derive.tree import SqlType, case_table
from shardline.reader.serving.ops.tensors import Tensor, int64
from shardline.reader.serving.ops.unicode import code_points, encoded, replaced

_MOST_PLACES = 2**32 - 1


def letter_case(context: Context, value: Value) -> Tensor:
    return recased(value.data, "lower" if context.name.startswith("l") else "upper")


def recased(text: Tensor, function: str) -> Tensor:
    points = code_points(text)
    return encoded(points.with_values(replaced(points.values, case_table(function))))


def length(context: Context, value: Value) -> Tensor:
    return _length(value.data)


def byte_length(context: Context, value: Value) -> Tensor:
    return int64(tf.strings.length(value.data))


def concat(context: Context, *values: Value) -> Tensor:
    return tf.strings.join([tf.where(value.null, "", value.data) for value in values])


def concat_with(context: Context, separator: str, *values: Value) -> Tensor:
    joined = tf.strings.join([tf.where(value.null, "", tf.strings.join([separator, value.data])) for value in values])
    return _between(joined, int64(len(separator)), _length(joined))


def substring(context: Context, value: Value, first: Value, count: Value | None = None) -> Value:
    size = int64(_MOST_PLACES) if count is None else count.data
    start = tf.where(first.data < 0, _length(value.data) + first.data, first.data - 1)
    data = _between(value.data, start + tf.minimum(size, 0), start + tf.maximum(size, 0))
    return context.result(data, failed=_too_far(first.data) | _too_far(size))


def end(context: Context, value: Value, count: Value) -> Value:
    """A negative count leaves out that many at the other end."""
    size = _length(value.data)
    kept = tf.where(count.data < 0, size + count.data, count.data)
    if context.name == "left":
        return context.result(_between(value.data, int64(0), kept), failed=count.data > _MOST_PLACES)
    return context.result(_between(value.data, size - tf.clip_by_value(kept, int64(0), size), size))


def character(context: Context, value: Value, place: Value) -> Value:
    return substring(context, value, place, Value(place.type, tf.ones_like(place.data), place.null))


def sliced(context: Context, value: Value, first: Value, last: Value) -> Tensor:
    return _between(value.data, *slice_bounds(_length(value.data), first.data, last.data))


def pad(context: Context, value: Value, width: int, filler: str) -> Tensor:
    padding = _between(tf.fill([context.rows], (filler * width)[:width]), int64(0), width - _length(value.data))
    kept = _between(value.data, int64(0), int64(width))
    return tf.strings.join([padding, kept] if context.name == "lpad" else [kept, padding])


def affix(context: Context, value: Value, part: Value) -> Tensor:
    size, wanted = _length(value.data), _length(part.data)
    start = size - wanted if context.name in ("suffix", "ends_with") else int64(0)
    return tf.equal(_between(value.data, start, start + wanted), part.data)


def find(context: Context, value: Value, part: Value) -> Tensor:
    """Looks for a text that differs from row to row, which no regular expression can."""
    text, wanted = code_points(value.data), code_points(part.data)
    starts = tf.ragged.range(tf.maximum(text.row_lengths() - wanted.row_lengths() + 1, 0))
    rows = starts.value_rowids()
    steps = tf.ragged.range(tf.gather(wanted.row_lengths(), rows))
    attempts = steps.value_rowids()
    ours = tf.gather(text.values, tf.gather(tf.gather(text.row_splits, rows) + starts.values, attempts) + steps.values)
    theirs = tf.gather(wanted.values, tf.gather(tf.gather(wanted.row_splits, rows), attempts) + steps.values)
    misses = tf.math.unsorted_segment_sum(int64(tf.not_equal(ours, theirs)), attempts, tf.size(rows))
    first = tf.math.unsorted_segment_min(starts.values, tf.where(misses > 0, int64(-1), rows), context.rows)
    found = first <= text.row_lengths()
    return found if context.name == "contains" else tf.where(found, first + 1, int64(0))


def split(context: Context, value: Value, separator: str) -> Lists:
    words = tf.strings.split(value.data, separator)
    return Lists(words.row_splits, Value(SqlType("VARCHAR"), words.values, tf.zeros_like(words.values, tf.bool)))


def _length(text: Tensor) -> Tensor:
    return int64(tf.strings.length(text, "UTF8_CHAR"))


def _between(text: Tensor, start: Tensor, stop: Tensor) -> Tensor:
    """The characters between two places, which count from 0 and may lie outside the text."""
    size = _length(text)
    start, stop = (tf.minimum(tf.maximum(place, 0), size) for place in (start, stop))
    empty = stop <= start
    start, count = tf.where(empty, int64(0), start), tf.where(empty, int64(0), stop - start)
    return tf.strings.substr(tf.where(empty, " ", text), start, count, unit="UTF8_CHAR")


def _too_far(places: Tensor) -> Tensor:
    return (places > _MOST_PLACES) | (places < -_MOST_PLACES - 1)


# Functions that search text for a constant. DuckDB and TensorFlow both use RE2.

_ANYTHING = "(?s:.*)"
_WILDCARDS = {"%": _ANYTHING, "_": "(?s:.)"}
_SPACES = r"[ \x{a0}\x{1680}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}]"


def contains(context: Context, value: Value, part: str) -> Tensor:
    return tf.strings.regex_full_match(value.data, _ANYTHING + _literal(part) + _ANYTHING)


def like(context: Context, value: Value, pattern: str) -> Tensor:
    text = value.data
    if context.name.endswith("*"):
        text, pattern = recased(text, "lower"), pattern.translate(case_table("lower"))
    return tf.strings.regex_full_match(text, "".join(_WILDCARDS.get(letter, _literal(letter)) for letter in pattern))


def trim(context: Context, value: Value, characters: str | None = None) -> Tensor:
    if characters == "":
        return value.data
    run = (_SPACES if characters is None else f"[{_literal(characters)}]") + "+"
    pattern = {"ltrim": f"^{run}", "rtrim": f"{run}$", "trim": f"^{run}|{run}$"}[context.name]
    return tf.strings.regex_replace(value.data, pattern, "")


def replace(context: Context, value: Value, old: str, new: str) -> Tensor:
    return tf.strings.regex_replace(value.data, _literal(old), new.replace("\\", r"\\")) if old else value.data


def matches(context: Context, value: Value, pattern: str, flags: str = "") -> Tensor:
    around = "" if context.name == "regexp_full_match" else _ANYTHING
    return tf.strings.regex_full_match(value.data, around + _flagged(pattern, flags) + around)


def extract(context: Context, value: Value, pattern: str, group: int = 0) -> Tensor:
    # The empty groups stand in for those that the pattern lacks, and the last branch for a text without a match.
    whole = f"^(?:(?s:.*?)({pattern}){'()' * group}{_ANYTHING}|{_ANYTHING})$"
    return tf.strings.regex_replace(value.data, whole, rf"\{group + 1}", replace_global=False)


def regexp_replace(context: Context, value: Value, pattern: str, new: str, flags: str = "") -> Tensor:
    return tf.strings.regex_replace(value.data, _flagged(pattern, flags), new, replace_global="g" in flags)


def _literal(text: str) -> str:
    return "".join(rf"\x{{{ord(letter):x}}}" for letter in text)


def _flagged(pattern: str, flags: str) -> str:
    return f"(?{flags.replace('g', '')}:{pattern})"
