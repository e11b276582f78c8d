"""What each partition should be staged from, and whether it has been."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from shardline.catalog import PartitionState
from shardline.dataset.anchor import Anchor, find_anchor
from shardline.dataset.ledger import Forgotten, counting_drops, entries_of
from shardline.dataset.lookups import changed_lookups, lookup_states
from shardline.dataset.runs import RunContext
from shardline.formats.digest import digest
from shardline.lookups.state import LookupState
from shardline.spec import ALL, Spec
from shardline.spec.suite import Suite
from shardline.spec.windows import Window
from shardline.store.records import Drop, Staging
from shardline.wording import counted, listed


@dataclass(frozen=True)
class PartitionStatus:
    name: str
    window: Window | None
    """Its span of time, unless the spec has no `partition`."""
    ended: bool
    drops: list[Drop]
    """The drops that have rows for it, in the order of their names."""
    starts: dict[str, int | None]
    """The dated splits that reach it, and the epoch second at which each begins if that is inside it."""
    settings: str
    """A fingerprint of the settings that it should be staged under."""
    inputs: str
    """A fingerprint of those settings and its drops together."""
    state: PartitionState | None
    in_window: bool
    withdrawn: bool
    """Whether its last good rows come in part from a forgotten drop."""
    erased: Collection[str]
    """The ids of the dataset's stagings that hold erased rows."""
    stray: bool
    """Whether it lies after the real data, with rows so few that their dates are likely mistyped."""
    changed_lookups: list[str]
    """The lookups that have changed within its reach since its newest staging."""

    @property
    def delivered(self) -> int:
        """How many rows its drops have for it."""
        return _delivered(self.name, self.drops)

    @property
    def attempted(self) -> bool:
        """Whether it has been staged, or blocked, from its present inputs."""
        if self.state is None or self.state.attempt.id in self.erased:
            return False
        return self.state.attempt.inputs == self.inputs and not self.changed_lookups

    @property
    def blocked(self) -> str | None:
        """The reason, if its newest staging was blocked."""
        return self.state.attempt.reason if self.state else None

    @property
    def good(self) -> Staging | None:
        return self.state.good if self.state else None

    @property
    def stale(self) -> bool:
        """Whether its last good rows may no longer be published."""
        good = self.good
        return good is not None and (good.settings != self.settings or self.withdrawn or good.id in self.erased)


@dataclass(frozen=True)
class DatasetStatus:
    partitions: list[PartitionStatus]
    """Every partition that has drops or has been staged, in the order of time."""
    drops: list[Drop]
    """The drops that count."""
    ledger: Mapping[str, Drop]
    """The entries of the source's origin."""
    forgotten: Forgotten
    anchor: Anchor
    lookups: Mapping[str, LookupState]


def load_status(context: RunContext, now: datetime) -> DatasetStatus:
    # Partitions first: whoever swaps one in after this has at least the ledger that is read next.
    states, entries, marks = context.catalog.partitions(), context.catalog.ledger(), context.catalog.forgotten()
    ledger, lookups = entries_of(context, entries), lookup_states(context, entries, marks)
    forgotten = Forgotten(ledger.values(), marks, context.erasures)
    return partition_status(context.spec, context.suite, ledger, forgotten, states, now, lookups, context.only)


def partition_status(
    spec: Spec,
    suite: Suite | None,
    ledger: Mapping[str, Drop],
    forgotten: Forgotten,
    states: Mapping[str, PartitionState],
    now: datetime,
    lookups: Mapping[str, LookupState],
    only: Collection[str] | None,
) -> DatasetStatus:
    """Works out every partition's status, without I/O. `ledger` has the entries of the source's origin.

    `only` takes the place of the spec's `window`.
    """
    counting = counting_drops(ledger.values())
    members: dict[str, list[Drop]] = {name: [] for name in states}
    for drop in counting:
        for name in drop.fragments:
            members.setdefault(name, []).append(drop)
    windows = _windows(spec, members)
    withdrawn = {name for name, state in states.items() if state.good and forgotten.by_drop(state.good)}

    # A partition whose delivery was cut keeps its last good rows, and so its weight.
    held = {name: state.good.rows.read for name, state in states.items() if state.good and name not in withdrawn}
    weights = {
        window: max(_delivered(name, members[name]), held.get(name, 0)) for name, window in windows.items() if window
    }
    anchor = find_anchor(weights, now)
    released, strays = _released(spec, anchor.window) if only is None else only, set(anchor.strays)
    boundaries = {}
    if spec.split and spec.partition:
        boundaries = spec.split.boundaries(spec.partition, anchor.window.end if anchor.window else None)

    shared = digest(spec.staging(), suite and suite.fingerprint)
    undated, partitions = digest(shared, {}), []
    for name, window in sorted(windows.items()):
        starts = _starts(boundaries, window) if window else {}
        settings = digest(shared, starts) if starts else undated
        partitions.append(
            PartitionStatus(
                name=name,
                window=window,
                ended=window is None or window.end <= now,
                drops=members[name],
                starts=starts,
                settings=settings,
                inputs=_inputs(settings, *[(d.name, d.copy_sha256, d.settings, d.images) for d in members[name]]),
                state=states.get(name),
                in_window=released is None or name in released,
                withdrawn=name in withdrawn,
                erased=forgotten.erased,
                stray=name in strays,
                changed_lookups=changed_lookups(states.get(name), lookups),
            )
        )
    return DatasetStatus(partitions, counting, ledger, forgotten, anchor, lookups)


def stray_notes(spec: Spec, status: DatasetStatus) -> list[str]:
    """Names the stray partitions, where something counts back from the newest one."""
    strays = [partition for partition in status.partitions if partition.stray and partition.delivered]
    if not strays or not (spec.window or (spec.split and spec.split.is_relative)):
        return []
    rows = counted(sum(partition.delivered for partition in strays), "row")
    drops = sorted({drop.name for partition in strays for drop in partition.drops})
    what = "`window`, which leaves them out" if spec.window else "the split dates"
    return [
        f"Stray dates: {listed([partition.name for partition in strays], 8)}, with {rows} from {listed(drops, 2)}. "
        f"They come after a gap, and a usual partition has {status.anchor.usual_rows:,} rows, so they do not move "
        f"{what}. If they are mistyped, correct them."
    ]


@lru_cache(2**17)  # a run asks for every partition several times
def _inputs(settings: str, *drops: tuple[str | None, ...]) -> str:
    return digest(settings, drops)


def _delivered(name: str, drops: list[Drop]) -> int:
    return sum(drop.fragments[name].rows for drop in drops)


def _windows(spec: Spec, names: Mapping[str, object]) -> dict[str, Window | None]:
    """Each partition's window. Those of another grain, which an earlier spec left, are left out."""
    if spec.partition is None:
        return {ALL: None} if ALL in names else {}
    return {name: window for name in names if (window := spec.partition.window_named(name))}


def _released(spec: Spec, anchor: Window | None) -> set[str] | None:
    """The partitions within the spec's `window`, or None if it has none."""
    if spec.window is None or spec.partition is None:
        return None
    return {window.name for window in [*spec.partition.before(anchor, spec.window - 1), anchor]} if anchor else set()


def _starts(boundaries: Mapping[str, datetime], window: Window) -> dict[str, int | None]:
    """The dated splits that reach a window. A boundary that moves outside the window changes nothing here."""
    starts: dict[str, int | None] = {}
    for split, start in boundaries.items():
        if start <= window.start:
            starts = {split: None}
        elif start < window.end:
            starts[split] = int(start.timestamp())
    return starts
