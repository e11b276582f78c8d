"""The partitions that a run is asked to build again, and those that a scheduled run catches up on."""

from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Self

from shardline.dataset.ledger import known_drops
from shardline.dataset.runs import RunContext
from shardline.errors import UsageError
from shardline.formats.values import USABLE_YEARS
from shardline.spec import Partitioning
from shardline.spec.windows import Window
from shardline.wording import Control, Message, ranges


@dataclass(frozen=True)
class Dates:
    """The partitions of some dates, both inclusive. An open end reaches as far as there can be rows.

    Without any date, a run builds whatever is new.
    """

    start: date | None = None
    end: date | None = None

    @classmethod
    def parse(cls, start: date | str | None, end: date | str | None, *, from_controls: bool = False) -> Self:
        """Takes dates as ISO text too. An error names the flag or field, or else Python's argument."""
        first, last = (Control("start"), Control("end")) if from_controls else ("start", "end")
        return cls(_date(start, first), _date(end, last))


@dataclass(frozen=True)
class Interval:
    """The partitions that end within a scheduler's data interval, its end included."""

    start: datetime
    end: datetime
    scheduled: bool = False
    """Whether the schedule itself started the run, which then catches up on those that it missed."""
    backfill: bool = False
    """Whether it is one of a backfill's runs, which leave late rows to each other."""

    def windows(self, partitioning: Partitioning) -> list[Window]:
        return [window for window in partitioning.windows(self.start, self.end) if window.end <= self.end]


def windows_in(context: RunContext, period: Dates | Interval) -> list[Window] | None:
    """The period's windows, or None for whatever is new. Dates give a dataset without partitions an empty list."""
    partitioning = context.spec.partition
    if isinstance(period, Interval):
        return period.windows(partitioning) if partitioning else None
    start, end = period.start, period.end
    if start is None and end is None:
        return None
    if start and end and start > end:
        raise UsageError(Message(Control("start"), f" {start} is after ", Control("end"), f" {end}. Swap them."))
    if partitioning is None:
        return []
    for day in filter(None, (start, end)):
        if day.year not in USABLE_YEARS:
            fault = f"{day} is not between the years 1000 and 9000. Check "
            raise UsageError(Message(fault, Control("start"), " and ", Control("end"), "."))
    first = partitioning.midnight(start) if start else _earliest(context, partitioning)
    last = partitioning.midnight(end + timedelta(1)) if end else partitioning.window_at(context.now).start
    return list(partitioning.windows(first, last))


def _earliest(context: RunContext, partitioning: Partitioning) -> datetime:
    if partitioning.start:
        return partitioning.midnight(partitioning.start)
    names = (name for drop in known_drops(context).values() for name in drop.fragments)
    return min((window.start for name in names if (window := partitioning.window_named(name))), default=context.now)


def _date(value: date | str | None, name: str | Control) -> date | None:
    try:
        return date.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        raise UsageError(Message(name, f": {value!r} is not a date. Write it as 2013-01-31.")) from None


# The partitions of a warehouse that no scheduled run has read, because the scheduler was down or the DAG paused.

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
    return history.blocked_by(tries)


def _named(partitioning: Partitioning, windows: list[Window]) -> str:
    return ranges([window.name for window in windows], partitioning.follows)
