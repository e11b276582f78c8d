"""The partitions that a run is asked to build again."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Self

from shardline.dataset.ledger import known_drops
from shardline.dataset.runs import RunContext
from shardline.errors import UsageError
from shardline.formats.values import USABLE_YEARS
from shardline.spec import Partitioning
from shardline.spec.windows import Window
from shardline.wording import Control, Message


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
