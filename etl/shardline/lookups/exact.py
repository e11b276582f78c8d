"""Sums and products of whole arrays without rounding, so that no result depends on where a running sum began."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

# 2**34 digits of this size can be added up in 64 bits, and so can the products of the longest numbers.
_BITS = 28
_MASK = 2**_BITS - 1


@dataclass(frozen=True)
class Exact:
    """Numbers as sums of `digit * 2 ** (_BITS * place)`. A digit may be negative, or too large until it is carried."""

    size: int
    digits: Mapping[int, Ints]
    """By place. One that is missing has zeros."""
    is_carried: bool = False

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Exact":
        """Of ints or finite doubles."""
        if values.dtype.kind != "f":
            ints = values.astype(np.int64)
            return cls(len(values), {0: ints & _MASK, 1: ints >> _BITS}).carried()
        digits, rest = {}, values.astype(np.float64)
        while largest := max(rest.max(initial=0), -rest.min(initial=0)):
            place = (int(np.frexp(largest)[1]) - 1) // _BITS
            whole = np.trunc(_scaled(rest, -place))
            digits[place] = whole.astype(np.int64)
            rest -= _scaled(whole, place)
        return cls(len(values), digits)

    def __sub__(self, other: "Exact") -> "Exact":
        places = {*self.digits, *other.digits}
        return Exact(self.size, {at: self.digits.get(at, 0) - other.digits.get(at, 0) for at in places})  # type: ignore[misc]

    def times(self, counts: Ints) -> "Exact":
        return Exact(self.size, {place: digit * counts for place, digit in self.carried().digits.items()})

    def squared(self) -> "Exact":
        products: dict[int, Ints] = {}
        for (one, first), (other, second) in combinations_with_replacement(self.carried().digits.items(), 2):
            products[one + other] = (first * second << (one != other)) + products.get(one + other, 0)
        return Exact(self.size, products).carried()

    def carried(self) -> "Exact":
        """With digits of `_BITS` bits, of which only the highest may be negative."""
        if self.is_carried:
            return self
        digits, carry = {}, np.zeros(self.size, np.int64)
        place, highest = min(self.digits, default=0), max(self.digits, default=0)
        while place <= highest or (carry.size and not -_MASK <= carry.min() <= carry.max() <= _MASK):
            carry = carry + self.digits.get(place, 0)
            digits[place], carry, place = carry & _MASK, carry >> _BITS, place + 1
        return Exact(self.size, {at: one for at, one in (digits | {place: carry}).items() if one.any()}, True)

    def rounded(self) -> Floats:
        """The nearest doubles, as `math.fsum` gives them."""
        digits = self.carried().digits
        sign = np.where(digits[max(digits)] < 0, -1, 1) if digits else np.ones(self.size, np.int64)
        if sign.min(initial=1) < 0:
            digits = Exact(self.size, {place: digit * sign for place, digit in digits.items()}).carried().digits
        total, error, is_more = np.zeros(self.size), np.zeros(self.size), np.zeros(self.size, bool)
        for place in sorted(digits, reverse=True):
            term, is_exact = _scaled(digits[place].astype(np.float64), place), error == 0
            is_more |= ~is_exact & (term > 0)
            term *= is_exact
            added = total + term
            total, error = added, error + (term - (added - total))
        # What was rounded down from half way goes up, if further digits follow.
        above = total + 2 * error
        return np.copysign(np.where(is_more & (error > 0) & (above - total == 2 * error), above, total), sign)

    def as_ints(self) -> tuple[Ints, NDArray[np.bool_]]:
        """Of whole numbers: their values, and which are too large for 64 bits."""
        total = np.zeros(self.size, np.int64)
        for place, digit in self.digits.items():
            total += digit << _BITS * place  # it wraps around, which leaves a sum that fits right
        return total, np.abs(self.rounded() - total) > 2.0**62


def _scaled(values: Floats, places: int) -> Floats:
    """A product is several times as fast as `ldexp`, but its factor must be a double."""
    bits = _BITS * places
    return values * 2.0**bits if abs(bits) < 1000 else np.ldexp(values, bits)
