"""What each partition should be staged from, and whether it is. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from shardline.catalog import PartitionState
from shardline.digest import digest
from shardline.quality.suite import Suite
from shardline.records import Drop, Staging
from shardline.spec import ALL, Spec
from shardline.spec.windows import Window


@dataclass(frozen=True)
class Target:
    """One partition."""

    name: str
    drops: list[Drop]
    """In the order of their names."""
    starts: dict[str, int | None]
    """The dated splits that reach it, and the epoch second at which each begins if that is inside it."""
    settings: str
    inputs: str
    state: PartitionState | None
    in_window: bool
    withdrawn: bool
    """Its last good rows come in part from a forgotten drop."""

    @property
    def attempted(self) -> bool:
        return self.state is not None and self.state.attempt.inputs == self.inputs

    @property
    def blocked(self) -> str | None:
        return self.state.attempt.reason if self.state else None

    @property
    def good(self) -> Staging | None:
        return self.state.good if self.state else None

    @property
    def stale(self) -> bool:
        """Its last good rows may not be published."""
        return self.good is not None and (self.good.settings != self.settings or self.withdrawn)


@dataclass(frozen=True)
class Survey:
    targets: list[Target]
    """In the order of time."""
    drops: list[Drop]
    """Those that count: active, and the first by name among those of the same bytes."""


def survey(
    spec: Spec,
    suite: Suite | None,
    ledger: Mapping[str, Drop],
    states: Mapping[str, PartitionState],
    now: datetime,
) -> Survey:
    """`ledger` has the entries of the source's origin."""
    counting: dict[tuple[str, str | None], Drop] = {}
    for name in sorted(ledger):
        if ledger[name].state == "active":
            counting.setdefault((ledger[name].sha256, ledger[name].partition), ledger[name])
    members: dict[str, list[Drop]] = {name: [] for name in states}
    for drop in counting.values():
        for name in drop.fragments:
            members.setdefault(name, []).append(drop)

    windows = _windows(spec, members)
    ended = [
        w for name, w in windows.items() if w and w.end <= now and any(d.fragments[name].rows for d in members[name])
    ]
    anchor = max(ended, default=None)
    released = _released(spec, anchor)
    boundaries = (
        spec.split.boundaries(spec.partition, anchor.end if anchor else None) if spec.split and spec.partition else {}
    )
    shared = digest(spec.staging(), suite and suite.fingerprint)
    forgotten = {name for name, drop in ledger.items() if drop.state == "forgotten"}

    targets = []
    for name, window in sorted(windows.items()):
        starts = _starts(boundaries, window) if window else {}
        settings, state = digest(shared, starts), states.get(name)
        targets.append(
            Target(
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
    return Survey(targets, list(counting.values()))


def _windows(spec: Spec, names: Mapping[str, object]) -> dict[str, Window | None]:
    """Without the partitions of another grain, which an earlier spec left."""
    if spec.partition is None:
        return {ALL: None} if ALL in names else {}
    return {name: window for name in names if (window := spec.partition.window_named(name))}


def _released(spec: Spec, anchor: Window | None) -> set[str] | None:
    if spec.window is None or spec.partition is None:
        return None
    return {window.name for window in [*spec.partition.before(anchor, spec.window - 1), anchor]} if anchor else set()


def _starts(boundaries: Mapping[str, datetime], window: Window) -> dict[str, int | None]:
    """Alike for any boundaries that give the window's rows the same splits, so only crossings restage."""
    starts: dict[str, int | None] = {}
    for split, start in boundaries.items():
        if start <= window.start:
            starts = {split: None}
        elif start < window.end:
            starts[split] = int(start.timestamp())
    return starts
