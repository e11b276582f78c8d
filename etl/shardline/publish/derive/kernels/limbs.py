"""Whole numbers of up to 45 digits, as DuckDB's decimals need. Even `miles * 1.609` is one of 22.

A number is a row of limbs, each of nine digits and the lowest first. Only the last has a sign.
"""

import tensorflow as tf

from shardline.reader.serving.ops.tensors import Tensor, int64

COUNT = 5
BASE = 10**9


def of(number: int) -> list[int]:
    return [*(number // BASE**place % BASE for place in range(COUNT - 1)), number // BASE ** (COUNT - 1)]


def from_ints(numbers: Tensor) -> Tensor:
    return carried(tf.pad(numbers[:, None], [[0, 0], [0, COUNT - 1]]))


def to_ints(limbs: Tensor) -> Tensor:
    """Right for numbers that fit. The higher limbs of a negative one count modulo 2**64, as the sum does."""
    weights = [(BASE**place + 2**63) % 2**64 - 2**63 for place in range(COUNT)]
    return tf.reduce_sum(limbs * int64(weights), axis=1)


def to_floats(limbs: Tensor) -> Tensor:
    """Exact up to 2**53."""
    size = tf.cast(magnitude(limbs), tf.float64)
    total = tf.reduce_sum(size * tf.constant([float(BASE**place) for place in range(COUNT)], tf.float64), axis=1)
    return tf.where(is_negative(limbs), -total, total)


def carried(limbs: Tensor) -> Tensor:
    """Brings limbs of any size and sign back into their ranges."""
    parts = tf.unstack(limbs, axis=1)
    for place in range(len(parts) - 1):
        parts[place], parts[place + 1] = parts[place] % BASE, parts[place + 1] + parts[place] // BASE
    return tf.stack(parts, axis=1)


def is_negative(limbs: Tensor) -> Tensor:
    return limbs[:, -1] < 0


def is_zero(limbs: Tensor) -> Tensor:
    return tf.reduce_all(tf.equal(limbs, 0), axis=1)


def negated(limbs: Tensor, where: Tensor) -> Tensor:
    return carried(tf.where(where[:, None], -limbs, limbs))


def magnitude(limbs: Tensor) -> Tensor:
    return negated(limbs, is_negative(limbs))


def is_outside(limbs: Tensor, least: int, most: int) -> Tensor:
    return is_negative(carried(limbs - int64(of(least)))) | is_negative(carried(int64(of(most)) - limbs))


def product(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The product, and where it has too many digits to be held."""
    left, right = magnitude(first), magnitude(second)
    shifted = [tf.pad(left[:, n : n + 1] * right, [[0, 0], [n, COUNT - 1 - n]]) for n in range(COUNT)]
    whole = carried(tf.add_n(shifted))
    return negated(whole[:, :COUNT], is_negative(first) ^ is_negative(second)), ~is_zero(whole[:, COUNT:])


def shifted_up(limbs: Tensor, digits: int) -> tuple[Tensor, Tensor | None]:
    """As `product`, with a power of ten."""
    return product(limbs, int64([of(10**digits)])) if digits else (limbs, None)


def shifted_down(limbs: Tensor, digits: int, rounding: str) -> Tensor:
    """Divides by a power of ten. `rounding` is `floor`, `ceil`, `trunc`, or `round` for halves away from zero."""
    if not digits:
        return limbs
    unit = 10**digits
    added = {"floor": (0, 0), "ceil": (unit - 1,) * 2, "trunc": (0, unit - 1), "round": (unit // 2, unit // 2 - 1)}
    positive, negative = (int64(of(number)) for number in added[rounding])
    parts = tf.unstack(carried(limbs + tf.where(is_negative(limbs)[:, None], negative, positive)), axis=1)
    whole_limbs, divisor = digits // 9, 10 ** (digits % 9)
    parts = parts[whole_limbs:]
    for place in reversed(range(1, len(parts))):
        parts[place], parts[place - 1] = parts[place] // divisor, parts[place - 1] + parts[place] % divisor * BASE
    parts[0] //= divisor
    return carried(tf.pad(tf.stack(parts, axis=1), [[0, 0], [0, whole_limbs]]))
