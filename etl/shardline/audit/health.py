"""A dataset's present state: what is blocked, missing or anomalous, whichever run found it. It reads no rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from croniter import croniter

from shardline.catalog import PartitionState
from shardline.dataset.dataset import Dataset
from shardline.dataset.revocations import Revocations, forgotten_in
from shardline.dataset.status import find_anchor
from shardline.erasures.records import load_erasures
from shardline.formats.manifest import Manifest
from shardline.results import Anomaly, gravest_first
from shardline.spec import ALL, Partitioning
from shardline.spec.base import SpecKeys
from shardline.spec.windows import Window, partitioning_of
from shardline.store.records import INGESTING, PUBLISHING, Run
from shardline.wording import Message

_MOST_WINDOWS = 50_000
_GRACE = timedelta(hours=1)  # for a scheduled run to read its partitions


@dataclass(frozen=True)
class Health:
    now: datetime
    spec: SpecKeys
    """That of the last ingest."""
    partitions: dict[str, PartitionState]
    """Those that the next release would be made from, in the order of time."""
    missing: list[str]
    """Those without rows, unless their drops were forgotten."""
    waiting: list[str]
    """Those that are left out until their labels can be known."""
    left_out: set[str]
    """The blocked ones whose earlier rows may no longer be published."""
    anomalies: list[Anomaly]
    """Those of the rows that are let through, unless they were accepted."""
    unpublished: list[str]
    refused: dict[str, str]
    held: str | None
    failed: list[Run]
    """The last ingest and the last publish, if they ended in an error."""

    @property
    def blocked(self) -> dict[str, PartitionState]:
        """The newest comes first."""
        return {name: state for name, state in reversed(self.partitions.items()) if state.attempt.reason}

    @property
    def is_well(self) -> bool:
        return not (self.blocked or self.missing or self.anomalies or self.refused or self.held or self.failed)


def load_health(dataset: Dataset, newest: Manifest | None, now: datetime, *, scheduled: bool) -> Health:
    """With `scheduled`, the partitions that the spec's schedule should have brought by now count as missing."""
    history, outcome = dataset.catalog.history, dataset.catalog.state.of("outcome")
    ingest, publish = history.last_run(INGESTING), history.last_run(PUBLISHING)
    spec = history.spec_of(ingest or newest)
    waiting = set(outcome.get("waiting", []))
    states = {name: state for name, state in sorted(dataset.catalog.partitions().items()) if name not in waiting}
    if partitioning := partitioning_of(spec):
        due = _due(partitioning, spec.get("schedule"), now) if scheduled else None
        states, missing = _within_reach(spec, partitioning, states, dataset.catalog.state.clock("ingest") or now, due)
    else:
        states, missing = {name: state for name, state in states.items() if name == ALL}, []
    released = {name: partition.fingerprint for name, partition in newest.partitions.items()} if newest else {}
    good = [state.good for state in states.values() if state.good and state.good.rows.read]
    tombstones = dataset.catalog.tombstones()
    revocations = Revocations(dataset.catalog.ledger() if tombstones else (), tombstones, load_erasures(dataset.store))
    return Health(
        now=now,
        spec=spec,
        partitions=states,
        missing=[name for name in missing if name not in waiting and not forgotten_in(name, tombstones)],
        waiting=sorted(waiting),
        left_out={
            name
            for name, state in states.items()
            if state.attempt.reason and state.good
            if state.good.settings != state.attempt.settings or revocations.causes(state.good)
        },
        anomalies=gravest_first(anomaly for staging in good for anomaly in staging.anomalies if not anomaly.accepted),
        unpublished=[
            staging.partition
            for staging in good
            if released.get(staging.partition) != staging.fingerprint and not states[staging.partition].attempt.reason
        ],
        refused=outcome.get("refused", {}),
        held=Message.loads(outcome["held"]) if "held" in outcome else None,
        failed=[run for run in dict.fromkeys([ingest, publish]) if run and run.status == "failed"],
    )


def windows_between(partitioning: Partitioning, first: Window, last: Window) -> list[str]:
    """Both inclusive. A date that was mistyped by centuries does not make the list endless."""
    count = (last.start - first.start) // (last.end - last.start)
    start = first.start if count < _MOST_WINDOWS else last.start - _MOST_WINDOWS * (last.end - last.start)
    return [window.name for window in partitioning.windows(start, last.end)]


def _due(partitioning: Partitioning, schedule: str | None, now: datetime) -> Window | None:
    """The newest partition that a scheduled run should have read."""
    if not schedule or not croniter.is_valid(schedule):
        return None
    started = croniter(schedule, (now - _GRACE).astimezone(partitioning.zone)).get_prev(datetime)
    return partitioning.before(partitioning.window_at(started), 1)[0]


def _within_reach(
    spec: SpecKeys, partitioning: Partitioning, states: Mapping[str, PartitionState], now: datetime, due: Window | None
) -> tuple[dict[str, PartitionState], list[str]]:
    """The states within `window` and of the spec's grain, and the partitions among and after them that have no rows."""
    windows = {name: window for name in states if (window := partitioning.window_named(name))}
    rows = {w: max(s.rows.read for s in (states[n].attempt, states[n].good) if s) for n, w in windows.items()}
    anchor = find_anchor(rows, now).window
    first = min((window for window, count in rows.items() if count), default=None)
    if partitioning.start and spec["source"]["kind"] == "sql":
        first = partitioning.window_at(partitioning.midnight(partitioning.start))
    if spec.get("window") and anchor:
        oldest = [*partitioning.before(anchor, spec["window"] - 1), anchor][0]
        windows = {name: window for name, window in windows.items() if window >= oldest}
        first = max(first or oldest, oldest)
    if due and partitioning.end and partitioning.is_past_end(due) and spec["source"]["kind"] == "sql":
        due = partitioning.window_at(partitioning.midnight(partitioning.end))
    last = max(filter(None, (anchor, due)), default=None)
    present = {name for name, window in windows.items() if rows[window] or states[name].attempt.reason}
    expected = windows_between(partitioning, first, last) if first and last else []
    return {name: states[name] for name in windows}, [name for name in expected if name not in present]
