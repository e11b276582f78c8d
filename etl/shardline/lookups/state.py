"""The rows that a lookup has now, as the ledger tells them."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import accumulate

from shardline.formats.digest import digest
from shardline.formats.names import history_parts
from shardline.spec.settings import TableSpec
from shardline.spec.source import CellOptions
from shardline.spec.windows import Window
from shardline.store.records import Drop, Join, Span, Staging

Reach = tuple[int, int]
"""The first and the last of a lookup's times that some rows can see, in microseconds since the epoch."""

EVERYTHING: Reach = (-(2**62), 2**62)
NOTHING: Reach = (EVERYTHING[1], EVERYTHING[0])


@dataclass(frozen=True)
class Superseded:
    """Some rows of a lookup without a time, as they were until a later reading changed them."""

    drop: Drop
    options: CellOptions

    @cached_property
    def until(self) -> int:
        return micros_at(datetime.fromisoformat(self.drop.read_at))

    @property
    def change(self) -> str:
        """The keys that `returned` had no row until then."""
        return history_parts(self.drop.name)[1]


@dataclass(frozen=True)
class LookupState:
    table: TableSpec
    """It has no password."""
    drops: list[Drop]
    """The drops that count, and were cut under the present spec. Each of the dataset's own has one partition's rows."""
    unreadable: list[Drop] = field(default_factory=list)
    """Those that count, but were not."""
    tombstones: list[Drop] = field(default_factory=list)
    """The entries that mark one of its drops as forgotten."""
    history: list[Superseded] = field(default_factory=list)
    newest: list[str] = field(default_factory=list)
    """The columns that take no part in the history, since only labels read them."""
    refused: Mapping[str, Reach] = field(default_factory=dict)
    """The files that the last extract refused, with the times that each may hold."""
    blocked: Mapping[str, list[Drop]] = field(default_factory=dict)
    """Of the dataset's own rows, what was delivered for the partitions that `drops` has as they last passed."""
    shares_files: bool = False
    """Whether it reads some of the source's files, though under another `path`."""
    ordered: bool = True

    @cached_property
    def rows(self) -> int:
        return sum(fragment.rows for drop in self.drops for fragment in drop.fragments.values())

    @property
    def bytes(self) -> int:
        return sum(span.bytes for drop in self.drops for span in drop.spans.values())

    @cached_property
    def first_time(self) -> int:
        return times_of(self.drops)[0]

    @property
    def is_strict(self) -> bool:
        """Whether a row may find itself here, so that it sees none of its own time."""
        return self.table.repeats_source or self.shares_files

    @cached_property
    def is_daily(self) -> bool:
        """Whether its times are dates, though their type has a time of day."""
        spans = [span for drop in self.drops for span in drop.spans.values()]
        return self.table.dates_end and bool(spans) and all(span.midnights for span in spans)

    def own_drops(self, reach: Reach) -> list[Drop]:
        """Those within reach that were read for it, and not for the dataset's source."""
        return [] if self.table.own else reached_drops(self.drops, reach)

    def judging(self, partitions: Collection[str]) -> "LookupState":
        """With the delivered rows of these partitions, blocked or not."""
        if not (names := self.blocked.keys() & set(partitions)):
            return self
        others = (drop for drop in self.drops if names.isdisjoint(drop.fragments))
        delivered = (drop for name in sorted(names) for drop in self.blocked[name])
        blocked = {name: drops for name, drops in self.blocked.items() if name not in names}
        return replace(self, drops=[*others, *delivered], blocked=blocked)

    @cached_property
    def as_delivered(self) -> "LookupState":
        return self.judging(self.blocked)

    def fingerprint(self, reach: Reach) -> str:
        """Of the rows within reach. Without `key`, it stays if they move to other files, or come in another order."""
        return digest(self._checksums.within(reach) % 2**64, [drop.sha256 for drop in self.unreadable], *self._rules)

    def rows_within(self, reach: Reach) -> int:
        """Of the fragments that it touches."""
        return self._sizes.within(reach)

    def join(self, reach: Reach) -> Join:
        """The record of a join with the lookup as it is now, before any row has passed."""
        join = Join(reach=reach, state=self.fingerprint(reach), forgotten=forgotten_within(self.tombstones, reach))
        if not self.table.own:
            return join
        names = [name for drop in reached_drops(self.drops, reach) for name in drop.spans]
        own = min(names, default=""), max(names, default="")
        return join.model_copy(update={"own": own, "delivered": self.as_delivered.fingerprint(reach)})

    @cached_property
    def _rules(self) -> list[str]:
        history = sorted((one.drop.name, one.drop.copy_sha256) for one in self.history)
        rules = {digest(history, self.newest): history, "strict": self.is_strict, "daily": self.is_daily}
        return [rule for rule, holds in rules.items() if holds]

    @cached_property
    def _checksums(self) -> "_SumByTime":
        def weight(drop: Drop) -> int:  # under `key`, the names decide which row wins
            return int(digest(drop.name), 16) | 1 if self.table.key else 1

        return _SumByTime([(span, span.checksum * weight(drop)) for drop in self.drops for span in drop.spans.values()])

    @cached_property
    def _sizes(self) -> "_SumByTime":
        return _SumByTime([(span, one.fragments[name].rows) for one in self.drops for name, span in one.spans.items()])


def micros_at(moment: datetime) -> int:
    return (moment - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


def times_in(window: Window | None) -> Reach:
    """From its start to its end. Without one it is all times."""
    return (micros_at(window.start), micros_at(window.end)) if window else EVERYTHING


def meet(one: Reach, other: Reach) -> bool:
    return one[0] <= other[1] and one[1] >= other[0]


def overlaps(span: Span, reach: Reach) -> bool:
    return meet((span.first, span.last), reach)


def reached_drops(drops: Iterable[Drop], reach: Reach) -> list[Drop]:
    return [drop for drop in drops if any(overlaps(span, reach) for span in drop.spans.values())]


def forgotten_within(tombstones: Iterable[Drop], reach: Reach) -> int:
    """It only ever grows, so a staging that counted fewer may hold forgotten values."""
    return len({drop.identity for drop in reached_drops(tombstones, reach)})


class _SumByTime:
    """A number for each span, added up by time, so that no partition takes a pass over the lookup's history."""

    def __init__(self, numbers: list[tuple[Span, int]]) -> None:
        begun, ended = sorted((one.first, n) for one, n in numbers), sorted((one.last, n) for one, n in numbers)
        self._firsts, self._lasts = ([time for time, _ in pairs] for pairs in (begun, ended))
        self._begun, self._ended = ([0, *accumulate(n for _, n in pairs)] for pairs in (begun, ended))

    def within(self, reach: Reach) -> int:
        first, last = reach
        total = self._begun[bisect_left(self._firsts, last + 1)] - self._ended[bisect_left(self._lasts, first)]
        return total if first <= last else 0


def refused_within(lookups: Mapping[str, LookupState], staging: Staging) -> list[tuple[str, str]]:
    """Each lookup and file that was refused, and may have rows for a staging."""
    joins = ((name, join) for name, join in staging.lookups.items() if name in lookups)
    return [
        (name, file) for name, join in joins for file, times in lookups[name].refused.items() if meet(times, join.reach)
    ]


def times_of(drops: Iterable[Drop]) -> Reach:
    spans = [span for drop in drops for span in drop.spans.values()]
    return min((span.first for span in spans), default=NOTHING[0]), max(
        (span.last for span in spans), default=NOTHING[1]
    )
