"""Whether a column's values have left the statistics that a graph was fitted on."""

from dataclasses import dataclass

import numpy as np

from shardline.profiles.profile import Moments, Summary
from shardline.results import optional


@dataclass(frozen=True, kw_only=True)
class ColumnDrift:
    """How a column differs between two sets of rows. Each pair is the old figure and the new."""

    nulls: tuple[float, float]
    mean: tuple[float, float] | None = optional()
    std: tuple[float, float] | None = optional()
    tokens: tuple[int, int] | None = optional()
    distance: float
    """The largest share of values that has moved, from 0 to 1."""


def shift(mean: float, std: float, now: Moments, limit: float) -> str | None:
    """Describes a move of mean or spread by over `limit` standard deviations, if there is one."""
    for what, before, after in (("mean", mean, now.mean), ("spread", std, now.std)):
        if now.count and abs(after - before) > limit * std:
            size = f", by {abs(after - before) / std:.2f} standard deviations" if std else ""
            return f"its {what} moved from {before:.4g} to {after:.4g}{size}"
    return None


def compare(old: Summary, new: Summary) -> ColumnDrift:
    """Measures tokens by their total variation distance, and numbers by their Kolmogorov-Smirnov distance."""
    mean = std = tokens = None
    distance = 0.0
    if len(old.points) and len(new.points):
        mean, std = (old.mean, new.mean), (old.std, new.std)
        points = np.union1d(old.points, new.points)
        distance = float(np.abs(old.share_up_to(points) - new.share_up_to(points)).max())
    if old.tokens is not None and new.tokens is not None and old.count and new.count:
        tokens = (len(old.tokens), len(new.tokens))
        both = old.tokens.join(new.tokens, "token", join_type="full outer", right_suffix="_new")
        before, after = (both[name].fill_null(0).to_numpy() for name in ("count", "count_new"))
        distance = float(np.abs(before / old.count - after / new.count).sum() / 2)
    distance = max(distance, abs(old.null_share - new.null_share))
    return ColumnDrift(nulls=(old.null_share, new.null_share), mean=mean, std=std, tokens=tokens, distance=distance)
