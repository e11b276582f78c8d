"""Whether a column's values have left the statistics that a graph was fitted on."""

from shardline.profiles.profile import Summary


def shift(mean: float, std: float, now: Summary, limit: float) -> str | None:
    """Words a move of mean or spread by over `limit` standard deviations."""
    for what, before, after in (("mean", mean, now.mean), ("spread", std, now.std)):
        if now.count and abs(after - before) > limit * std:
            size = f", by {abs(after - before) / std:.2f} standard deviations" if std else ""
            return f"its {what} moved from {before:.4g} to {after:.4g}{size}"
    return None
