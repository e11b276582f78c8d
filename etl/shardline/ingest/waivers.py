"""What a user lets through that would be blocked."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Waivers:
    allow_shrink: bool = False
    """A partition, and the release, may lose over half of their rows."""
    accept: frozenset[str] = frozenset()
    """The partitions whose anomalies are accepted."""
