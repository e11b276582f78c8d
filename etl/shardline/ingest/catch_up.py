"""The partitions of a warehouse that no scheduled run has read, because the scheduler was down or the DAG paused."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from shardline.dataset.ledger import known_drops
from shardline.dataset.runs import RunContext
from shardline.ingest.periods import Interval
from shardline.spec import Partitioning
from shardline.spec.windows import Window
from shardline.wording import ranges

CATCH_UP_DAYS = 14


@dataclass(frozen=True)
class CatchUp:
    windows: list[Window] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def catch_up(context: RunContext, until: datetime | None, start: datetime) -> CatchUp:
    """For the run whose interval begins at `start`. `until` is the end of the last scheduled run's, if any."""
    partitioning = context.spec.partition
    assert partitioning
    assert partitioning.start
    horizon = start - timedelta(CATCH_UP_DAYS)
    read = {
        window
        for name, drop in known_drops(context).items()
        if drop.state != "replaced" and (window := partitioning.window_named(name))
        if not window.ends_after(drop.read_at)
    }
    # The first scheduled run joins on to a backfill that ended lately. An older gap was left on purpose.
    since = until or max((window.end for window in read if horizon <= window.end <= start), default=start)
    since = max(since, partitioning.midnight(partitioning.start))
    windows = Interval(since, start).windows(partitioning)
    missed = [window for window in windows if window not in read and not partitioning.is_past_end(window)]
    recent, old = [window for window in missed if window.end > horizon], [w for w in missed if w.end <= horizon]
    notes = []
    if recent:
        notes.append(f"Also reading {_named(partitioning, recent)}, which no scheduled run has read.")
    if old:
        notes.append(
            f"No run has read {_named(partitioning, old)}. A scheduled run catches up on {CATCH_UP_DAYS} days at most, "
            "so backfill these."
        )
    again = (window for name in _blocked_before(context) if (window := partitioning.window_named(name)))
    return CatchUp(sorted({*recent, *(window for window in again if window.end <= start)}), notes)


def _blocked_before(context: RunContext) -> list[str]:
    """What a run that was cleared had blocked. It may have caught up on those, and must now read their correction."""
    history, run = context.catalog.history, context.run
    tries = history.runs_of(run.dag_id or "", run.dag_run_id or "")
    return history.blocked_by([earlier.id for earlier in tries])


def _named(partitioning: Partitioning, windows: list[Window]) -> str:
    return ranges([window.name for window in windows], partitioning.follows)
