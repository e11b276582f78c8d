"""The anomalies of a column that no ordinary day has.

Each is measured against the peers' median, which one odd peer cannot move. It is none if a neighbour that has passed
is like it, as after a lasting change was accepted, or on each Sunday.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardline.profiles.anomalies import FEWEST_PEERS, LEAST_G, Comparison, divergence, percent, quoted
from shardline.profiles.profile import Floats
from shardline.profiles.sketches import ColumnSketch
from shardline.store.records import Finding
from shardline.wording import figure

_REMNANT = 0.1
"""What is left of a column is almost nothing if it is at most this share both of the rows and of the usual."""
_LEAST_PRESENT = 0.25
"""A column that is usually present in fewer rows is almost all null already."""
_LEAST_SKETCHED_SHARE = 0.05
_LEAST_FACTOR = 6.0
_LEAST_FACTOR_OF_EACH = 3.0
_UNEVEN = 15.0
_STEADY = 0.02
_CLEARLY_MOVED = 1.3
_ALIKE_FACTOR = 4.0
_SPREADS = 5


@dataclass(frozen=True)
class SevereComparison(Comparison):
    """Its `peers` are in the order of time."""

    neighbours: Sequence[ColumnSketch] = ()

    def anomaly(self) -> Finding | None:
        if len(self.peers) < self._fewest:
            return None
        return self._of_column(self._all_null() or self._constant_label() or self._other_scale() or self._all_new())

    def of_file(self) -> Finding | None:
        """Files may each hold one class or one shop's tokens, and may lack an `optional` column."""
        if len(self.peers) < FEWEST_PEERS:
            return None
        found = None if self.column.optional else self._all_null()
        if found is None and 2 * sum(peer.constant for peer in self.peers) < len(self.peers):
            found = self._constant_label()
        return self._of_column(found or self._other_scale())

    def _all_null(self) -> Finding | None:
        def present(sketch: ColumnSketch) -> float:
            return 1 - sketch.nulls / sketch.rows

        # Where all rows take their values from a few series, a gap in a sparse one is no news.
        least = 1 - _REMNANT if self.shared else _LEAST_PRESENT
        if (usual := self._collapse(present, self.own.rows, self.peers, least)) is None:
            return None
        return self._share("nulls", "is null", 1 - present(self.own), 1 - usual, "of rows").about(severe=True)

    def _constant_label(self) -> Finding | None:
        own, peers = self.own, [peer for peer in self.peers if peer.values]
        if self.column.role != "label" or not own.values or len(peers) < self._fewest:
            return None
        if own.tokens:
            token = next(iter(own.tokens.counts))
        elif own.numbers:
            token = repr(float(own.numbers.points[np.diff(own.numbers.shares).argmax()]))
        else:
            return None

        def others(sketch: ColumnSketch) -> float:
            if sketch.tokens and own.tokens:
                return 1 - sketch.tokens.counts.get(token, 0) / sketch.values
            if not sketch.numbers:
                return 1.0
            value = np.array([float(token)])
            return 1 - float((sketch.numbers.share_up_to(value) - sketch.numbers.share_below(value))[0])

        if (usual := self._collapse(others, own.draws, peers, 0 if own.tokens else _LEAST_SKETCHED_SHARE)) is None:
            return None
        shown = quoted(token) if self.column.raw_dtype == "string" else token
        return self._share("labels", f"is {shown}", 1 - others(own), 1 - usual).about(token, severe=True)

    def _other_scale(self) -> Finding | None:
        own, peers = _log_sizes(self.own), [sizes for peer in self.peers if (sizes := _log_sizes(peer)) is not None]
        if own is None or len(peers) < self._fewest or self.own.tokens:
            return None
        usual = np.sort(peers, axis=0)[len(peers) // 2]
        spreads = np.sort(abs(np.array(peers) - usual), axis=0)[(len(peers) - 1) // 2]
        small, typical, large = np.exp((own - usual) * np.sign(own[-1] - usual[-1]))
        # Other units move the small values as far as the large ones. A storm, or a rising id, moves some far more.
        is_even = min(small, typical, large) >= _LEAST_FACTOR_OF_EACH and 1 / _UNEVEN < small / large < _UNEVEN
        is_far = math.log(small * typical * large) / 3 >= max(math.log(_LEAST_FACTOR), _SPREADS * spreads.mean())
        # A column with a ceiling, such as the visibility, has small values that say little.
        has_ceiling = not self.earlier and spreads[-1] < _STEADY
        if not ((is_even and is_far) or (has_ceiling and large >= _LEAST_FACTOR and typical >= _CLEARLY_MOVED)):
            return None
        if self._is_of_the_day() and not (has_ceiling and _is_no_wrap(math.exp(own[1]), math.exp(usual[1]))):
            return None
        near = (abs(own - sizes) for one in self.neighbours if (sizes := _log_sizes(one)) is not None)
        if any((moved[-1] if has_ceiling else moved.mean()) < math.log(_ALIKE_FACTOR) for moved in near):
            return None
        seen, before = math.exp(own[1]), math.exp(usual[1])
        text = f"{self.name} has a typical size of {figure(seen)}, {self._against(figure(before))}."
        return Finding.of("values", text, seen=seen, usual=before).about(severe=True)

    def _is_of_the_day(self) -> bool:
        """The day of the month, or its sine, has a value or two in each partition, and may leap to any other."""
        few = [bool(one.numbers and len(one.numbers.points) <= 2) for one in (self.own, *self.peers)]
        return few[0] and 2 * sum(few[1:]) > len(self.peers)

    def _all_new(self) -> Finding | None:
        """What is usual is told by each peer's share of the tokens that none before it had."""
        own, peers = self.own.tokens, [peer.tokens for peer in self.peers if peer.tokens]
        if own is None or len(peers) < self._fewest:
            return None
        earlier = [*peers, *(one.tokens for one in self.neighbours if one.tokens)]
        new = ~np.isin(own.hashes, np.concatenate([tokens.hashes for tokens in earlier]))
        known = 1 - own.weights[new].sum() / own.weights.sum()
        if known > _REMNANT or new.sum() < 2:  # one new token may be the month's name
            return None
        if all(len(one.counts) <= 2 for one in (own, *peers)) and len({t for one in peers for t in one.counts}) > 2:
            return None  # and two the dates of another zone
        if self.earlier:  # Good and Turing's estimate
            shares = [peers[0].weights[peers[0].weights > 1].sum() / peers[0].weights.sum()]
        else:
            before = (np.concatenate([one.hashes for one in peers[:at]]) for at in range(1, len(peers)))
            pairs = zip(peers[1:], before, strict=True)
            shares = [one.weights[np.isin(one.hashes, hashes)].sum() / one.weights.sum() for one, hashes in pairs]
        usual, low = _middle_and_low(shares)
        if low < _LEAST_PRESENT or not _is_remnant(known, min(self.own.draws, own.weights.sum()), usual, low):
            return None
        example = quoted(list(own.counts)[int(new.argmax())])
        return self._share("tokens", f"has a new value, such as {example},", 1 - known, 1 - usual).about(severe=True)

    def _collapse(
        self, rest: Callable[[ColumnSketch], float], size: int, peers: Sequence[ColumnSketch], least: float
    ) -> float | None:
        """The usual `rest`, if this partition has almost none. A quarter of the peers may have under the `least`."""
        usual, low = _middle_and_low(map(rest, peers))
        if not low or low < least or not _is_remnant(rest(self.own), size, usual, low):
            return None
        return None if any(rest(one) <= 2 * _REMNANT * low for one in self.neighbours) else usual


def _is_no_wrap(seen: float, usual: float) -> bool:
    """A steady number of the calendar starts again from a small whole one, and its sine passes through all but 0."""
    return min(seen, usual) > 1e-6 and not (seen < min(usual, 12) and math.isclose(seen, round(seen)))


def _middle_and_low(shares: Iterable[float]) -> tuple[float, float]:
    """The median, and the lower quartile."""
    ordered = sorted(shares)
    return ordered[len(ordered) // 2], ordered[len(ordered) // 4]


def _is_remnant(share: float, size: int, usual: float, low: float) -> bool:
    return share <= _REMNANT * low + 1e-9 and _is_beyond_chance(share, size, usual)


def _is_beyond_chance(share: float, size: int, usual: float) -> bool:
    """No share is taken for certain, so a few rows prove nothing."""
    return bool(2 * size * divergence(np.array(share), np.array(min(usual, 1 - _REMNANT / 2))) >= LEAST_G)


def _log_sizes(sketch: ColumnSketch) -> Floats | None:
    """The logarithms of its small, its typical and its large size."""
    numbers = sketch.numbers
    if not (numbers and numbers.magnitude and numbers.tails):
        return None
    return np.log([numbers.tails[0], numbers.magnitude, numbers.tails[1]])


def biased_quarantine(name: str, kept: Mapping[str, int], lost: Mapping[str, int], share: float) -> Finding | None:
    """Finds a class of which the quarantine took most rows, though it took only this `share` of all."""
    for token, count in sorted(lost.items(), key=lambda item: (-item[1], item[0])):
        rows = count + kept.get(token, 0)
        if 2 * count > rows and count / rows > share and _is_beyond_chance(count / rows, rows, share):
            text = (
                f"{name} is {quoted(token)} in {rows:,} rows, and the quarantine took {count:,} of them, against "
                f"{percent(share)} of all rows."
            )
            found = Finding.of("labels", text, seen=count / rows, usual=share).about("quarantine", token, severe=True)
            return found.model_copy(update={"column": name})
    return None


def respelled_class(name: str, own: Collection[str], known: Collection[str]) -> Finding | None:
    """Finds a class that the partitions of one backfill spell in two ways. No build sees both."""
    spellings = {folded(token): token for token in known}
    for token in own:
        if token not in known and (usual := spellings.get(folded(token))):
            text = f"{name} has the class {quoted(token)}, against the usual {quoted(usual)}."
            found = Finding.of("labels", text, "Join them with `map`, or list both in `tokens`.")
            return found.about(token, severe=True).model_copy(update={"column": name})
    return None


def folded(token: str) -> str:
    """What the spellings of one class share. A lone letter keeps its case, which tells handwritten ones apart."""
    return " ".join(token.casefold().split()) if len(token) > 1 else token
