"""Whether a column's values have left the statistics that a graph was fitted on."""

from typing import Any

import numpy as np

from shardline.profiles.profile import Summary


def shift(mean: float, std: float, now: Summary, limit: float) -> str | None:
    """Words a move of mean or spread by over `limit` standard deviations."""
    for what, before, after in (("mean", mean, now.mean), ("spread", std, now.std)):
        if now.count and abs(after - before) > limit * std:
            size = f", by {abs(after - before) / std:.2f} standard deviations" if std else ""
            return f"its {what} moved from {before:.4g} to {after:.4g}{size}"
    return None


def compare(old: Summary, new: Summary) -> dict[str, Any]:
    """Each figure as [old, new], and a `distance` from 0 to 1: the largest share of values that has moved.

    That is the total variation distance for tokens, and the Kolmogorov-Smirnov distance for numbers.
    """
    found: dict[str, Any] = {"nulls": [s.nulls / max(s.count + s.nulls, 1) for s in (old, new)]}
    distance = 0.0
    if len(old.points) and len(new.points):
        found |= {"mean": [old.mean, new.mean], "std": [old.std, new.std]}
        points = np.union1d(old.points, new.points)
        distance = float(np.abs(old.share_up_to(points) - new.share_up_to(points)).max())
    if old.tokens is not None and new.tokens is not None and old.count and new.count:
        found["tokens"] = [len(old.tokens), len(new.tokens)]
        both = old.tokens.join(new.tokens, "token", join_type="full outer", right_suffix="_new")
        before, after = (both[name].fill_null(0).to_numpy() for name in ("count", "count_new"))
        distance = float(np.abs(before / old.count - after / new.count).sum() / 2)
    return found | {"distance": max(distance, abs(found["nulls"][0] - found["nulls"][1]))}
