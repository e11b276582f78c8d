"""How one column of a partition is unlike the same column in other partitions, or in its own earlier rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from shardline.formats.values import FLOATS
from shardline.profiles.profile import Floats
from shardline.profiles.sketches import TOP_TOKENS, ColumnSketch, Numbers, TopTokens
from shardline.results import AnomalyKind
from shardline.spec import Column
from shardline.store.records import Finding
from shardline.wording import Message, figure

LEAST_G = 20.0
"""Chance alone gives this G statistic about once in 130,000 times."""
_BAND_WIDTHS = 2
_WIDEST_MARGIN = 1.4
_NARROWEST_MARGIN = 0.7
"""Odds of twice, or half, those of any other partition."""
_LENIENT_MARGIN = 2.0


@dataclass(frozen=True)
class OddShare:
    index: int
    share: float
    usual: float


def _oddest_share(
    shares: Floats, size: float, peers: Floats, sizes: Floats, *, least_change: float, least_margin: float
) -> OddShare | None:
    """Tests several shares of `size` rows. `peers` has a row of the same shares for each partition of `sizes` rows.

    A share is odd if it is beyond chance, and lies outside the peers' range both by `least_change` and by a margin in
    log odds, which grows with that range. So neither small partitions nor restless columns raise an alarm.
    """
    beyond = np.maximum(peers.min(axis=0) - shares, shares - peers.max(axis=0))
    if not (outside := beyond > least_change).any():
        return None
    odds, peer_odds = _log_odds(shares, size), _log_odds(peers, np.maximum(sizes, size)[:, None])
    low, high = peer_odds.min(axis=0), peer_odds.max(axis=0)
    margin = np.maximum(np.minimum(_BAND_WIDTHS * (high - low), _WIDEST_MARGIN), least_margin)
    # A share of 0 or 1 has odds only as extreme as its size can show.
    clear = (np.maximum(low - odds, odds - high) >= margin) | (shares == 0) | (shares == 1)
    pooled = sizes @ peers / sizes.sum()
    both = (shares * size + pooled * sizes.sum()) / (size + sizes.sum())
    g = 2 * (size * divergence(shares, both) + sizes.sum() * divergence(pooled, both))
    odd = outside & clear & (g >= LEAST_G)
    if not odd.any():
        return None
    index = int(np.argmax(np.where(odd, g * (1 + (shares > pooled)), 0)))  # what grew tells more than what shrank
    return OddShare(index, float(shares[index]), float(np.median(peers[:, index])))


def _log_odds(shares: Floats, sizes: Floats | float) -> Floats:
    return np.log((shares * sizes + 0.5) / ((1 - shares) * sizes + 0.5))


def divergence(shares: Floats, expected: Floats) -> Floats:
    p, q = (np.clip(values, 1e-12, 1 - 1e-12) for values in (shares, expected))
    return p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))


FEWEST_PEERS = 3
_LEAST_CHANGE = 0.1
"""The share of rows that must have moved. A label's rate has no such floor, since it may be small to begin with."""
_WIDEST_BAND = 0.5
_LEAST_FACTOR = 5.0
_TESTED_TOKENS = 10
_SHOWN_CHARACTERS = 40


@dataclass(frozen=True)
class Comparison:
    name: str
    column: Column
    own: ColumnSketch
    peers: Sequence[ColumnSketch]
    earlier: bool = False
    """Whether the one peer is the partition's own earlier rows."""
    unended: bool = False
    """Whether more rows are to come. A morning is unlike a whole day, so only gross faults are looked for."""
    shared: bool = False
    """Whether many rows take each value from a few series, such as the weather. A foggy day is then no fault."""

    def anomaly(self) -> Finding | None:
        if len(self.peers) < self._fewest:
            return None
        found = self._nulls()
        if found is None and not self._follows_the_calendar():
            found = (None if self.shared else self._tokens()) or self._values()
        return self._of_column(found)

    def _of_column(self, found: Finding | None) -> Finding | None:
        if found is None:
            return None
        is_of_labels = self.column.role == "label" and found.kind != "nulls"
        return found.model_copy(update={"column": self.name, "kind": "labels" if is_of_labels else found.kind})

    def _share(self, kind: AnomalyKind, subject: str, share: float, usual: float, of: str | None = None) -> Finding:
        figures = f"{percent(share)} {of or self._of_rows}, {self._against(percent(usual))}"
        return Finding.of(kind, f"{self.name} {subject} in {figures}.", seen=share, usual=usual)

    @property
    def _fewest(self) -> int:
        return 1 if self.earlier else FEWEST_PEERS

    @property
    def _of_rows(self) -> str:
        return "of its values" if self.column.is_list else "of rows"

    def _against(self, usual: str) -> str:
        return f"against {usual} before" if self.earlier else f"against the usual {usual}"

    def _odd(
        self, shares: Floats, size: float, peers: Floats, sizes: Sequence[float], least_change: float = _LEAST_CHANGE
    ) -> OddShare | None:
        # Late rows may differ from the first ones as a morning does from an evening.
        grown = self.earlier and not 0.8 <= self.own.rows / self.peers[0].rows <= 1.25
        margin = _LENIENT_MARGIN if grown or self.unended else _NARROWEST_MARGIN
        return _oddest_share(
            shares, size, peers, np.array(sizes, float), least_change=least_change, least_margin=margin
        )

    def _follows_the_calendar(self) -> bool:
        """A column such as `month` has one value in a partition, and another in a later one."""
        if self.column.role == "label" or self.column.element in FLOATS or not self.own.constant:
            return False
        return 2 * sum(peer.constant for peer in self.peers) > len(self.peers)

    def _nulls(self) -> Finding | None:
        own, peers = self.own, np.array([[peer.nulls / peer.rows] for peer in self.peers])
        odd = self._odd(np.array([own.nulls / own.rows]), own.rows, peers, [peer.rows for peer in self.peers])
        return None if odd is None else self._share("nulls", "is null", odd.share, odd.usual, "of rows")

    def _tokens(self) -> Finding | None:
        peers = [(peer, peer.tokens) for peer in self.peers if peer.tokens]
        if len(peers) < self._fewest or not self.own.values:
            return None
        if self.own.tokens:
            return self._new_tokens(self.own.tokens, peers) or self._token_mix(self.own.tokens, peers)
        most = max(len(tokens.counts) for _, tokens in peers)
        if self.own.numbers or len(peers) < len(self.peers) or 4 * most > TOP_TOKENS:
            return None
        text = f"{self.name} has over {TOP_TOKENS:,} distinct values, {self._against(f'{most:,}')}."
        return Finding.of("tokens", text, seen=TOP_TOKENS, usual=most)

    def _new_tokens(self, own: TopTokens, peers: list[tuple[ColumnSketch, TopTokens]]) -> Finding | None:
        """Each peer's share of the tokens that no other peer has tells how many new ones are usual."""
        known = [tokens for _, tokens in peers]
        if not all(tokens.complete for tokens in known) and (
            self.earlier or 2 * self.own.rows < min(peer.rows for peer, _ in peers)
        ):
            return None  # a small partition's most frequent tokens reach further into the tail than the peers' do
        seen, inverse, holders = np.unique(
            np.concatenate([tokens.hashes for tokens in known]), return_inverse=True, return_counts=True
        )
        new = ~np.isin(own.hashes, seen, assume_unique=True)
        if not new.any():
            return None
        if self.earlier:  # Good and Turing's estimate
            alone = [known[0].weights == 1]
        else:
            alone = np.split(holders[inverse] == 1, np.cumsum([len(tokens.counts) for tokens in known])[:-1])
        usual = np.array([[t.weights[mask].sum() / t.weights.sum()] for t, mask in zip(known, alone, strict=True)])
        share = own.weights[new].sum() / own.weights.sum()
        sizes = [min(peer.draws, tokens.weights.sum()) for peer, tokens in peers]
        odd = self._odd(np.array([share]), min(self.own.draws, own.weights.sum()), usual, sizes)
        if odd is None or odd.share < odd.usual:
            return None
        example = quoted(next(islice(own.counts, int(new.argmax()), None)))
        return self._share("tokens", f"has a new value, such as {example},", odd.share, odd.usual)

    def _token_mix(self, own: TopTokens, peers: list[tuple[ColumnSketch, TopTokens]]) -> Finding | None:
        label = self.column.role == "label"
        if self.unended and not (label and self.own.constant):
            return None
        # The partition's own commonest token is tested too, since it may have taken the place of all others.
        common = (token for _, tokens in peers for token in islice(tokens.counts, _TESTED_TOKENS))
        tested = list(dict.fromkeys([next(iter(own.counts)), *common]))
        shares = np.array([own.counts.get(token, 0) for token in tested]) / self.own.values
        usual = np.array([[tokens.counts.get(token, 0) / peer.values for token in tested] for peer, tokens in peers])
        steady = np.ptp(usual, axis=0) <= _WIDEST_BAND if not label else np.ones(len(tested), bool)
        sizes = [peer.draws for peer, _ in peers]
        least_change = 0 if label and len(tested) <= _TESTED_TOKENS else _LEAST_CHANGE
        odd = self._odd(shares[steady], self.own.draws, usual[:, steady], sizes, least_change)
        if odd is None:
            return None
        token = tested[np.flatnonzero(steady)[odd.index]]
        shown = token if self.column.raw_dtype != "string" else quoted(token)
        return self._share("tokens", f"is {shown}", odd.share, odd.usual).about(token)

    def _values(self) -> Finding | None:
        own, peers = self.own.numbers, [(peer, peer.numbers) for peer in self.peers if peer.numbers]
        if own is None or len(peers) < self._fewest or (self.own.tokens and all(peer.tokens for peer, _ in peers)):
            return None
        if self.unended and not (self.column.role == "label" and self.own.constant):
            return None
        shift = None if self.shared else self._shift(own, peers)
        if not (shift := shift or self._magnitude(own, [numbers for _, numbers in peers])):
            return None
        usual = float(np.median([numbers.mean for _, numbers in peers]))
        text = f"{shift.text} Its mean is {figure(own.mean)}, {self._against(figure(usual))}."
        return shift.model_copy(update={"text": Message(text)})

    def _shift(self, own: Numbers, peers: list[tuple[ColumnSketch, Numbers]]) -> Finding | None:
        """Compares the shares of values on each side of the usual deciles, and far beyond the usual extremes."""
        known = [numbers for _, numbers in peers]
        low, high = min(numbers.points[0] for numbers in known), max(numbers.points[-1] for numbers in known)
        deciles = np.sort([numbers.deciles for numbers in known], axis=0)[len(known) // 2]
        cuts = np.append(deciles, [2 * low - high, 2 * high - low])

        def shares(numbers: Numbers) -> Floats:
            return np.concatenate([numbers.share_below(cuts), 1 - numbers.share_up_to(cuts)])

        usual = np.array([shares(numbers) for numbers in known])
        # Peers that disagree, as those of a rising id do, have no usual share.
        steady = np.flatnonzero(np.ptp(usual, axis=0) <= _WIDEST_BAND)
        odd = self._odd(shares(own)[steady], self.own.draws, usual[:, steady], [peer.draws for peer, _ in peers])
        if odd is None:
            return None
        over, cut = divmod(int(steady[odd.index]), len(cuts))
        return self._share(
            "values", f"is {'over' if over else 'under'} {figure(cuts[cut])}", odd.share, odd.usual
        ).about(over)

    def _magnitude(self, own: Numbers, peers: list[Numbers]) -> Finding | None:
        """Finds other units in a column that is mostly 0, or whose usual shares are wide apart."""
        sizes = [numbers.magnitude for numbers in peers if numbers.magnitude]
        if not own.magnitude or len(sizes) < self._fewest:
            return None
        factor = max(_LEAST_FACTOR, max(sizes) / min(sizes))
        if min(sizes) / factor < own.magnitude < max(sizes) * factor:
            return None
        usual = float(np.median(sizes))
        text = f"{self.name} has a typical size of {figure(own.magnitude)}, {self._against(figure(usual))}."
        return Finding.of("values", text, seen=own.magnitude, usual=usual)


def percent(share: float) -> str:
    """Only none and all read as 0% and 100%."""
    if share in (0, 1) or 0.0995 <= share < 0.995:
        return f"{share:.0%}"
    return f"{min(max(share, 0.0001), 0.9999) * 100:.{2 if share < 0.5 else 4}g}%"


def quoted(token: str) -> str:
    return repr(token if len(token) <= _SHOWN_CHARACTERS else f"{token[:_SHOWN_CHARACTERS]}...")
