"""What each partition should be staged from, and whether it has been."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from shardline.catalog import PartitionState
from shardline.dataset.ledger import known_drops
from shardline.dataset.runs import RunContext
from shardline.formats.digest import digest
from shardline.spec import ALL, Spec
from shardline.spec.suite import Suite
from shardline.spec.windows import Window
from shardline.store.records import Drop, Staging


@dataclass(frozen=True)
class PartitionStatus:
    name: str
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

    @property
    def attempted(self) -> bool:
        """Whether it has been staged, or blocked, from its present inputs."""
        return self.state is not None and self.state.attempt.inputs == self.inputs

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
        return self.good is not None and (self.good.settings != self.settings or self.withdrawn)


@dataclass(frozen=True)
class DatasetStatus:
    partitions: list[PartitionStatus]
    """Every partition that has drops or has been staged, in the order of time."""
    drops: list[Drop]
    """The drops that count: the active ones, and of those with the same bytes the first by name."""
    ledger: Mapping[str, Drop]


def load_status(context: RunContext, now: datetime) -> DatasetStatus:
    # Partitions first: whoever swaps one in after this has at least the ledger that is read next.
    states = context.catalog.partitions()
    return partition_status(context.spec, context.suite, known_drops(context), states, now)


def partition_status(
    spec: Spec,
    suite: Suite | None,
    ledger: Mapping[str, Drop],
    states: Mapping[str, PartitionState],
    now: datetime,
) -> DatasetStatus:
    """Works out every partition's status, without I/O. `ledger` has the entries of the source's origin."""
    counting: dict[tuple[str, str | None], Drop] = {}
    for name in sorted(ledger):
        if ledger[name].state == "active":
            counting.setdefault((ledger[name].sha256, ledger[name].partition), ledger[name])
    members: dict[str, list[Drop]] = {name: [] for name in states}
    for drop in counting.values():
        for name in drop.fragments:
            members.setdefault(name, []).append(drop)

    windows = _windows(spec, members)
    anchor = _anchor(windows, members, now)
    released = _released(spec, anchor)
    boundaries = {}
    if spec.split and spec.partition:
        boundaries = spec.split.boundaries(spec.partition, anchor.end if anchor else None)
    shared = digest(spec.staging(), suite and suite.fingerprint)
    forgotten = {name for name, drop in ledger.items() if drop.state == "forgotten"}

    partitions = []
    for name, window in sorted(windows.items()):
        starts = _starts(boundaries, window) if window else {}
        settings, state = digest(shared, starts), states.get(name)
        partitions.append(
            PartitionStatus(
                name=name,
                drops=members[name],
                starts=starts,
                settings=settings,
                inputs=digest(settings, [[d.name, d.sha256, d.settings, d.images] for d in members[name]]),
                state=state,
                in_window=released is None or name in released,
                withdrawn=bool(state and state.good and forgotten.intersection(state.good.drops)),
            )
        )
    return DatasetStatus(partitions, list(counting.values()), ledger)


def _windows(spec: Spec, names: Mapping[str, object]) -> dict[str, Window | None]:
    """Each partition's window. Those of another grain, which an earlier spec left, are left out."""
    if spec.partition is None:
        return {ALL: None} if ALL in names else {}
    return {name: window for name in names if (window := spec.partition.window_named(name))}


def _anchor(windows: Mapping[str, Window | None], members: Mapping[str, list[Drop]], now: datetime) -> Window | None:
    """The newest window that has ended and has rows. `window` and relative split dates count back from it."""
    filled = [window for name, window in windows.items() if any(drop.fragments[name].rows for drop in members[name])]
    return max((window for window in filled if window and window.end <= now), default=None)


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
