"""Text as code points, and Unicode's composed form, for which TensorFlow has no operation."""

import functools
import itertools
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from shardline.reader.serving.ops.tensors import Tensor, int64, looked_up

CODE_POINTS = 0x110000
_LAST_DECOMPOSABLE = 0x2FFFF
_SYLLABLES = range(0xAC00, 0xD7A4)


def code_points(text: Tensor) -> tf.RaggedTensor:
    decoded = tf.raw_ops.UnicodeDecode(input=text, input_encoding="UTF-8")
    return tf.RaggedTensor.from_row_splits(decoded.char_values, decoded.row_splits, validate=False)


def encoded(points: tf.RaggedTensor) -> Tensor:
    return tf.raw_ops.UnicodeEncode(input_values=points.values, input_splits=points.row_splits, output_encoding="UTF-8")


def replaced(points: Tensor, replacements: Mapping[int, int]) -> Tensor:
    """Code points after a mapping, such as one to lower case. TensorFlow's own differs by context and version."""
    keys = sorted(replacements)
    places, found = looked_up(keys, points)
    return tf.where(found, tf.gather(tf.constant([replacements[key] for key in keys], points.dtype), places), points)


def character_class(points: Iterable[int]) -> str:
    """A regular expression's class for ascending code points."""
    runs = ([point for _, point in run] for _, run in itertools.groupby(enumerate(points), lambda p: p[1] - p[0]))
    return "[" + "".join(rf"\x{{{run[0]:x}}}-\x{{{run[-1]:x}}}" for run in runs) + "]"


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def composed(text: Tensor) -> Tensor:
    """The texts in NFC, as staging keeps them. Nearly all are so already, and cost one search."""
    doubtful = tf.strings.regex_full_match(text, rf"(?s).*{_tables().doubtful}.*")

    def normalised() -> Tensor:
        points = _joined(_ordered(_decomposed(code_points(text))))
        return tf.where(doubtful, encoded(points), text)

    return tf.ensure_shape(tf.cond(tf.reduce_any(doubtful), normalised, lambda: text), [None])


@dataclass(frozen=True)
class _Tables:
    parts: dict[int, list[int]]
    """Each character's full decomposition. Hangul's syllables need none, since no mark goes inside one."""
    classes: dict[int, int]
    """Each mark's combining class."""
    pairs: dict[int, int]
    """The character that two make, by `first * CODE_POINTS + second`."""
    doubtful: str
    """A pattern for the characters without which a text is in NFC."""


@functools.cache
def _tables() -> _Tables:
    characters = [chr(point) for point in range(_LAST_DECOMPOSABLE)]
    whole = {c: parts for c in characters if (parts := unicodedata.normalize("NFD", c)) != c}
    changing = {ord(c) for c in whole if not unicodedata.is_normalized("NFC", c)}
    pairs = {}
    for character, parts in whole.items():
        if ord(character) in _SYLLABLES:
            first, second = ord(unicodedata.normalize("NFC", parts[:-1])), ord(parts[-1])
        elif ord(character) not in changing:
            first, second = (int(part, 16) for part in unicodedata.decomposition(character).split())
        else:
            continue
        pairs[first * CODE_POINTS + second] = ord(character)
    classes = {ord(c): rank for c in characters if (rank := unicodedata.combining(c))}
    return _Tables(
        parts={ord(c): list(map(ord, parts)) for c, parts in whole.items() if ord(c) not in _SYLLABLES},
        classes=classes,
        pairs=dict(sorted(pairs.items())),
        doubtful=character_class(sorted({*changing, *classes, *(key % CODE_POINTS for key in pairs)})),
    )


def _decomposed(points: tf.RaggedTensor) -> tf.RaggedTensor:
    parts = _tables().parts
    width = max(map(len, parts.values()))
    table = np.array([[*found, *[-1] * (width - len(found))] for found in parts.values()], np.int32)
    places, found = looked_up(list(parts), points.values)
    alone = tf.pad(points.values[:, None], [[0, 0], [0, width - 1]], constant_values=-1)
    spread = tf.reshape(tf.where(found[:, None], tf.gather(table, places), alone), [-1])
    return _kept(tf.RaggedTensor.from_row_splits(spread, points.row_splits * width, validate=False), spread >= 0)


def _ordered(points: tf.RaggedTensor) -> tf.RaggedTensor:
    """Sorts the marks behind each character by their class."""
    classes = _classes(points.values)
    runs = tf.cumsum(int64(tf.equal(classes, 0))) + points.value_rowids()
    return points.with_values(tf.gather(points.values, tf.argsort(runs * 256 + classes, stable=True)))


def _joined(points: tf.RaggedTensor) -> tf.RaggedTensor:
    """Has each character take in the first mark that it can, until none can."""
    pairs = _tables().pairs

    def join(_: Tensor, values: Tensor, splits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        points = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
        classes, places = _classes(values), tf.range(tf.size(values, tf.int64))
        starters = tf.concat([int64([-1]), tf.where(tf.equal(classes, 0))[:, 0]], 0)
        bases = tf.gather(starters, tf.searchsorted(starters, places) - 1)
        in_row = bases >= tf.gather(splits, points.value_rowids())
        unblocked = tf.equal(bases, places - 1) | (tf.roll(classes, 1, 0) < classes)
        bases = tf.maximum(bases, 0)
        entries, paired = looked_up(list(pairs), int64(tf.gather(values, bases)) * CODE_POINTS + int64(values))
        able = in_row & unblocked & paired
        firsts = tf.math.unsorted_segment_min(places, tf.where(able, bases, int64(-1)), tf.size(values))
        taken = tf.equal(tf.gather(firsts, bases), places) & ~tf.gather(able, bases)
        wholes = tf.gather(tf.constant(list(pairs.values()), tf.int32), entries[taken])
        points = _kept(points.with_values(tf.tensor_scatter_nd_update(values, bases[taken][:, None], wholes)), ~taken)
        return tf.reduce_any(taken), points.values, points.row_splits

    start, shapes = (True, points.values, points.row_splits), tuple(map(tf.TensorShape, ([], [None], [None])))
    _, values, splits = tf.while_loop(lambda changed, *_: changed, join, start, shape_invariants=shapes)
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def _classes(values: Tensor) -> Tensor:
    classes = _tables().classes
    places, found = looked_up(list(classes), values)
    return tf.gather(int64(list(classes.values())), places) * int64(found)


def _kept(points: tf.RaggedTensor, mask: Tensor) -> tf.RaggedTensor:
    splits = tf.gather(tf.concat([int64([0]), tf.cumsum(int64(mask))], 0), points.row_splits)
    return tf.RaggedTensor.from_row_splits(points.values[mask], splits, validate=False)
