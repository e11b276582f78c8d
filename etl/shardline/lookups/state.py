"""The rows that a lookup has now, as the ledger tells them."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

from shardline.formats.digest import digest
from shardline.store.records import Drop, Join, Span

Reach = tuple[int, int]
"""The first and the last of a lookup's times that some rows can see, in microseconds since the epoch."""

EVERYTHING: Reach = (-(2**62), 2**62)
NOTHING: Reach = (EVERYTHING[1], EVERYTHING[0])


@dataclass(frozen=True)
class LookupState:
    drops: list[Drop]
    """The drops that count, and were cut under the present spec."""
    unreadable: list[Drop] = field(default_factory=list)
    """Those that count, but were not."""
    tombstones: list[Drop] = field(default_factory=list)
    """The entries that mark one of its drops as forgotten."""

    @cached_property
    def rows(self) -> int:
        return sum(fragment.rows for drop in self.drops for fragment in drop.fragments.values())

    @property
    def bytes(self) -> int:
        return sum(span.bytes for drop in self.drops for span in drop.spans.values())

    def fingerprint(self, reach: Reach) -> str:
        """Of the rows within reach. It stays if they move to other files, or come in another order."""
        first, last = reach
        checksum = self._begun.before(last + 1) - self._ended.before(first) if first <= last else 0
        return digest(checksum % 2**64, [drop.sha256 for drop in self.unreadable])

    def join(self, reach: Reach) -> Join:
        """The record of a join with the lookup as it is now, before any row has passed."""
        return Join(reach=reach, state=self.fingerprint(reach), forgotten=forgotten_within(self.tombstones, reach))

    @cached_property
    def _begun(self) -> "_RunningSum":
        return _RunningSum((span.first, span.checksum) for drop in self.drops for span in drop.spans.values())

    @cached_property
    def _ended(self) -> "_RunningSum":
        return _RunningSum((span.last, span.checksum) for drop in self.drops for span in drop.spans.values())


def overlaps(span: Span, reach: Reach) -> bool:
    return span.first <= reach[1] and span.last >= reach[0]


def reached_drops(drops: Iterable[Drop], reach: Reach) -> list[Drop]:
    return [drop for drop in drops if any(overlaps(span, reach) for span in drop.spans.values())]


def forgotten_within(tombstones: Iterable[Drop], reach: Reach) -> int:
    """It only ever grows, so a staging that counted fewer may hold forgotten values."""
    return len({drop.identity for drop in reached_drops(tombstones, reach)})


class _RunningSum:
    """Checksums added up by time, so that no partition's fingerprint takes a pass over the lookup's history."""

    def __init__(self, pairs: Iterable[tuple[int, int]]) -> None:
        ordered = sorted(pairs)
        self._times = [time for time, _ in ordered]
        self._sums = [0, *accumulate(checksum for _, checksum in ordered)]

    def before(self, time: int) -> int:
        return self._sums[bisect_left(self._times, time)]
