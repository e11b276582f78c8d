"""The one rule for what is due: a partition's key differs from that of its last attempt."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from statistics import median_high
from typing import NamedTuple

from shardline.catalog import PartitionState
from shardline.dataset.keys import FirstKeys, drops_key
from shardline.dataset.ledger import entries_of, without_overwritten
from shardline.dataset.lookups import lookup_states
from shardline.dataset.revocations import Revocations, forgotten_images
from shardline.dataset.runs import RunContext
from shardline.dataset.split_columns import hashed_spellings, split_columns
from shardline.formats.digest import digest
from shardline.formats.names import natural_order
from shardline.lookups.state import LookupState, forgotten_within, refused_within
from shardline.spec import ALL, Spec
from shardline.spec.durations import earlier_by
from shardline.spec.settings import BuildSettings
from shardline.spec.source import FileSource
from shardline.spec.windows import Window
from shardline.store.records import Drop, Finding, Staging, subject_of
from shardline.wording import counted, listed, stretches

_RECENT = 14
_STRAY_SHARE = 0.25


@dataclass(frozen=True)
class Anchor:
    """The newest partition of the real data. `wait`, `window` and relative split dates count back from it."""

    window: Window | None = None
    """The newest window that has ended and holds real data."""
    strays: list[str] = field(default_factory=list)
    """The partitions after the real data, whose few rows are taken for mistyped dates."""
    usual_rows: int = 0

    def settled(self, spec: Spec) -> Window | None:
        """The newest window that no longer waits."""
        if not (self.window and spec.partition and spec.wait):
            return self.window
        edge = spec.partition.window_at(earlier_by(self.window.end, spec.wait, spec.zone))
        return next(iter(spec.partition.before(edge, 1)), None)


def find_anchor(rows: Mapping[Window, int], now: datetime) -> Anchor:
    """After a gap, adjacent partitions are strays until together they have over a quarter of a usual one's rows."""
    real: list[Window] = []
    strays: list[str] = []
    usual = 0
    filled = sorted((window for window, count in rows.items() if count), key=attrgetter("name"))
    for stretch in stretches(filled, lambda earlier, later: earlier.end == later.start):
        if sum(rows[window] for window in stretch) <= _STRAY_SHARE * usual:
            strays += [window.name for window in stretch]
        else:
            real += stretch
            strays, usual = [], median_high(rows[window] for window in real[-_RECENT:])
    return Anchor(max((window for window in real if window.end <= now), default=None), strays, usual)


class InputKey(NamedTuple):
    """All that decides what becomes of a partition."""

    settings: str
    drops: str
    """A hash of the build's version, the settings and the drops' contents."""
    lookups: Mapping[str, tuple[str, int]]
    """For each lookup, a hash of the rows within reach, and how many drops there are forgotten."""
    erased: bool
    """Whether rows that the attempt holds have been erased."""
    ended: bool
    """The checks of a partition that has not ended are lenient."""
    held: bool
    """Whether what blocked the attempt would still do so. A key that no build reads, such as `mirror`, may lift it."""

    def difference(self, last: "InputKey | None") -> str | None:
        """Why a partition with this key is due."""
        if last and self.settings != last.settings:
            return "the spec, the suite or a split's date changed"
        if last is None or self.drops != last.drops:
            return "its drops changed"
        if changed := self.changed_lookups(last):
            return f"the lookup {changed[0]} changed"
        if self.ended != last.ended:
            return "it has ended"
        return None if self == last else "it is to be checked again"

    def changed_lookups(self, last: "InputKey | None") -> list[str]:
        return [name for name, rows in self.lookups.items() if last and last.lookups.get(name, rows) != rows]


@dataclass(frozen=True)
class PartitionStatus:
    name: str
    window: Window | None
    """Its span of time, unless the spec has no `partition`."""
    ended: bool
    drops: list[Drop]
    """The drops that have rows for it, in the order of their names. Under `key` that is the natural order."""
    overwritten: list[Drop]
    """The earlier versions of files that had rows for it, while the spec does not say whether those count."""
    starts: dict[str, int | None]
    """The dated splits that reach it, and the epoch second at which each begins if that is inside it."""
    key: InputKey
    last_key: InputKey | None
    state: PartitionState | None
    in_window: bool
    """Whether a release is to hold it."""
    waiting: bool
    """Whether the data is not yet far enough past its end for its labels to be known."""
    revoked: bool
    """Whether its last good rows come in part from a forgotten drop, or hold erased ones."""
    stray: bool
    """Whether it lies after the real data, with rows so few that their dates are likely mistyped."""

    @property
    def due(self) -> bool:
        return self.key != self.last_key

    @property
    def changed_lookups(self) -> list[str]:
        return self.key.changed_lookups(self.last_key)

    @property
    def good(self) -> Staging | None:
        """The last staging that was admitted."""
        return self.state.good if self.state else None

    @property
    def publishable(self) -> Staging | None:
        """The same, if it was made under the present settings and none of its inputs is revoked."""
        return self.good if self.good and self.good.settings == self.key.settings and not self.revoked else None

    @property
    def blocked(self) -> str | None:
        """The reason, if its newest staging was blocked."""
        return self.state.attempt.reason if self.state else None

    @property
    def delivered(self) -> int:
        """How many rows its drops have for it."""
        return _delivered(self.name, self.drops)


@dataclass(frozen=True)
class DatasetStatus:
    partitions: list[PartitionStatus]
    """Every partition that has drops or has been staged, in the order of time."""
    states: Mapping[str, PartitionState]
    """With those of another grain, which an earlier spec left."""
    drops: list[Drop]
    """The drops that count."""
    ledger: Mapping[str, Drop]
    """The entries of the source's origin."""
    revocations: Revocations
    anchor: Anchor
    lookups: Mapping[str, LookupState]
    settings: BuildSettings
    rekeyed: dict[str, dict[str, str]]
    """The new keys of the stagings that the catalog still has under a key of the first form, by id."""

    @property
    def waiting(self) -> list[str]:
        return [one.name for one in self.partitions if one.waiting and one.delivered]


def load_status(context: RunContext, now: datetime) -> DatasetStatus:
    spec, catalog = context.spec, context.catalog
    settings = BuildSettings.of(
        spec, context.suite, split_columns(spec, context.dataset), hashed_spellings(spec, context.dataset)
    )
    # Partitions first: whoever swaps one in after this has at least the ledger that is read next.
    states, entries = catalog.partitions(), catalog.ledger()
    ledger = entries_of(context, entries)
    revocations = Revocations(ledger.values(), catalog.tombstones(), context.erasures)
    counting, earlier = without_overwritten(spec, ledger.values())
    undecided = isinstance(spec.source, FileSource) and spec.source.append is None and not spec.source.mirror
    overwritten = _by_partition(earlier if undecided else [])
    ordered = sorted(counting, key=lambda drop: natural_order(drop.name)) if spec.key else counting
    members: dict[str, list[Drop]] = {name: [] for name in (*states, *overwritten)} | _by_partition(ordered)
    windows = _windows(spec, members)
    lookups = lookup_states(context, entries, revocations, members, states)
    causes = {name: revocations.causes(state.good) for name, state in states.items()}
    for name, one in states.items() if spec.images else ():
        if one.good and one.attempt.reason and forgotten_images(context.dataset, one.good, ledger):
            causes[name].add("forget")
    # A partition whose delivery was cut keeps its last good rows, and so its weight.
    held = {name: state.good.rows.read for name, state in states.items() if state.good and "forget" not in causes[name]}
    weights = {w: max(_delivered(name, members[name]), held.get(name, 0)) for name, w in windows.items() if w}
    anchor = find_anchor(weights, now)
    settled = anchor.settled(spec)
    released, strays = _released(spec, settled) if context.only is None else context.only, set(anchor.strays)
    boundaries = {}
    if spec.split and spec.partition:
        boundaries = spec.split.boundaries(spec.partition, settled.end if settled else None)

    first_keys, undated, wait, partitions = FirstKeys(context), digest(settings.key, {}), spec.wait, []
    for name, window in sorted(windows.items()):
        starts = _starts(boundaries, window) if window else {}
        own = digest(settings.key, starts) if starts else undated
        if state := states.get(name):
            state = states[name] = first_keys.rekeyed(state, own, starts, members[name])
        ended = window is None or window.end <= now
        waiting = bool(window and wait and (settled is None or window > settled))
        key, last_key = InputKey(own, drops_key(own, members[name], settings.rules), {}, False, ended, False), None
        if state:
            key = key._replace(held=_is_held(spec, state.attempt, overwritten.get(name, []), lookups))
            key, last_key = _keys(key, state, lookups, revocations)
        partitions.append(
            PartitionStatus(
                name=name,
                window=window,
                ended=ended,
                drops=members[name],
                overwritten=overwritten.get(name, []),
                starts=starts,
                key=key,
                last_key=last_key,
                state=state,
                in_window=not waiting and (released is None or name in released),
                waiting=waiting,
                revoked=bool(causes.get(name)),
                stray=name in strays,
            )
        )
    return DatasetStatus(partitions, states, counting, ledger, revocations, anchor, lookups, settings, first_keys.found)


def is_blocking(spec: Spec, anomaly: Finding) -> bool:
    """Whether the spec blocks new rows for it. Rows that count twice are wrong whatever `anomalies` says."""
    return anomaly.kind == "repeats" or spec.anomalies == "block" or (anomaly.severe and spec.anomalies == "severe")


def _is_held(spec: Spec, attempt: Staging, overwritten: list[Drop], lookups: Mapping[str, LookupState]) -> bool:
    def still_blocks(finding: Finding) -> bool:
        if finding.kind == "overwritten":
            return any(subject_of(drop.name) == finding.subject for drop in overwritten)
        if finding.kind == "refused":
            return bool(refused_within(lookups, attempt))
        if finding.kind == "precision":
            return spec.narrows(finding.column or "")
        if finding.kind == "replaced":
            return isinstance(spec.source, FileSource) and spec.source.mirror is None
        return not finding.is_anomaly or is_blocking(spec, finding)

    return any(still_blocks(finding) for finding in attempt.findings if finding.blocks)


def _by_partition(drops: list[Drop]) -> dict[str, list[Drop]]:
    found: dict[str, list[Drop]] = {}
    for drop in drops:
        for name in drop.fragments:
            found.setdefault(name, []).append(drop)
    return found


def _keys(
    key: InputKey, state: PartitionState, lookups: Mapping[str, LookupState], revocations: Revocations
) -> tuple[InputKey, InputKey]:
    """The present key, completed by what the last attempt could reach, and that attempt's own."""
    attempt, now, then = state.attempt, {}, {}
    for name, join in attempt.lookups.items():
        if lookup := lookups.get(name):
            if attempt.reason and join.delivered:  # or its being blocked would make it due, again and again
                lookup, join = lookup.as_delivered, join.model_copy(update={"state": join.delivered})
            rows = lookup.fingerprint(join.reach)
            now[name] = rows, max(forgotten_within(lookup.tombstones, join.reach), join.forgotten)
            then[name] = rows if rows == state.confirmed.get(name) else join.state, join.forgotten
    erased, ended = revocations.have_erased_from(attempt), key.ended or not attempt.unended
    return (
        InputKey(key.settings, key.drops, now, erased, ended, key.held),
        InputKey(attempt.settings, attempt.inputs, then, False, not attempt.unended, attempt.reason is not None),
    )


def stray_notes(spec: Spec, status: DatasetStatus) -> list[str]:
    """Names the stray partitions, where something counts back from the newest one."""
    strays = [partition for partition in status.partitions if partition.stray and partition.delivered]
    if not strays or not (spec.window or spec.wait or (spec.split and spec.split.is_relative)):
        return []
    rows = counted(sum(partition.delivered for partition in strays), "row")
    drops = sorted({drop.name for partition in strays for drop in partition.drops})
    what = "`window`, which leaves them out" if spec.window else "the wait" if spec.wait else "the split dates"
    return [
        f"Stray dates: {listed([partition.name for partition in strays], 8)}, with {rows} from {listed(drops, 2)}. "
        f"They come after a gap, and a usual partition has {status.anchor.usual_rows:,} rows, so they do not move "
        f"{what}. If they are mistyped, correct them."
    ]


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
