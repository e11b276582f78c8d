"""Whether a share of a partition's rows, such as that of its nulls, is unlike the same share in other partitions."""

from dataclasses import dataclass

import numpy as np

from shardline.profiles.profile import Floats

_LEAST_G = 20.0
"""Chance alone gives this G statistic about once in 130,000 times."""
_BAND_WIDTHS = 2
_WIDEST_MARGIN = 1.4
NARROWEST_MARGIN = 0.7
"""Odds of twice, or half, those of any other partition."""
LENIENT_MARGIN = 2.0


@dataclass(frozen=True)
class OddShare:
    index: int
    share: float
    usual: float


def oddest_share(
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
    g = 2 * (size * _divergence(shares, both) + sizes.sum() * _divergence(pooled, both))
    odd = outside & clear & (g >= _LEAST_G)
    if not odd.any():
        return None
    index = int(np.argmax(np.where(odd, g * (1 + (shares > pooled)), 0)))  # what grew tells more than what shrank
    return OddShare(index, float(shares[index]), float(np.median(peers[:, index])))


def _log_odds(shares: Floats, sizes: Floats | float) -> Floats:
    return np.log((shares * sizes + 0.5) / ((1 - shares) * sizes + 0.5))


def _divergence(shares: Floats, expected: Floats) -> Floats:
    p, q = (np.clip(values, 1e-12, 1 - 1e-12) for values in (shares, expected))
    return p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))
