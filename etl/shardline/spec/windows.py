"""The `partition` and `split` sections: time windows, their names, and where splits begin."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, model_validator

from shardline.formats.manifest import SPLITS, SplitName
from shardline.spec.base import BUILD, FIT, PARSE, PLAN, SYNC, Section, SpecKeys, Texts, fault
from shardline.spec.durations import earlier_by, micros_of

ALL = "all"
GAP = "gap"
"""While rows are staged, the split of those that `split.gap` filters."""
_TICK = timedelta(microseconds=1)


@dataclass(frozen=True, order=True)
class Window:
    """The instants from `start` up to, but without, `end`. Both are in UTC. Names sort by time."""

    name: str
    start: datetime = field(hash=False)
    end: datetime = field(hash=False)

    def ends_after(self, timestamp: str) -> bool:
        """`timestamp` is a time in UTC as records hold it, such as when a drop was read."""
        return timestamp < self.end.strftime("%Y-%m-%dT%H:%M:%S")


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise fault((), "unknown time zone. Use an IANA name such as America/New_York.") from None
    return name


ZoneName = Annotated[str, AfterValidator(_known_zone)]


class Partitioning(Section):
    column: Annotated[str, PARSE] = Field(description="The date or timestamp column that places a row.")
    grain: Annotated[Literal["hour", "day", "week", "month", "year"], PARSE] = "day"
    timezone: Annotated[ZoneName, PARSE | FIT] = Field("UTC", description="Also the zone of times that carry none.")
    start: Annotated[date | None, SYNC] = Field(None, description="The first date to read from a warehouse.")
    end: Annotated[date | None, SYNC] = Field(None, description="The last date to read from a warehouse.")
    lookback: Annotated[NonNegativeInt | None, SYNC] = Field(
        None, description="Earlier partitions to read again for late rows. Default: 3 days, and more while they differ."
    )
    wait: Annotated[str | None, SYNC | PLAN] = Field(
        None, description="A partition is left out until the data is this far past its end, as in 30d."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        micros_of("wait", self.wait)
        if self.start and self.end and self.end < self.start:
            raise fault("end", "this is before `start`. Swap them.")
        return self

    def is_past_end(self, window: Window) -> bool:
        return self.end is not None and window.start.astimezone(self.zone).date() > self.end

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    def midnight(self, day: date) -> datetime:
        return datetime.combine(day, time(), self.zone).astimezone(UTC)

    def window_at(self, moment: datetime) -> Window:
        if self.grain == "hour":
            start = moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
            return Window(start.isoformat()[:13], start, start + timedelta(hours=1))
        day = moment.astimezone(self.zone).date()
        if self.grain == "day":
            first, after, name = day, day + timedelta(1), day.isoformat()
        elif self.grain == "week":
            year, week, weekday = day.isocalendar()
            first = day - timedelta(weekday - 1)
            after, name = first + timedelta(7), f"{year:04d}-W{week:02d}"
        elif self.grain == "month":
            first = day.replace(day=1)
            after, name = (first + timedelta(31)).replace(day=1), first.isoformat()[:7]
        else:
            first, after, name = date(day.year, 1, 1), date(day.year + 1, 1, 1), f"{day.year:04d}"
        return Window(name, self.midnight(first), self.midnight(after))

    @lru_cache(2**17)  # noqa: B019  a run asks for every partition several times, and there are few partitionings
    def window_named(self, name: str) -> Window | None:
        """The window of a partition's name, or None if the name is not one of this grain."""
        suffix = {"week": "-1", "month": "-01", "year": "-01-01"}.get(self.grain, "")
        try:
            moment = datetime.fromisoformat(name + suffix)
            window = self.window_at(moment.replace(tzinfo=UTC if self.grain == "hour" else self.zone))
        except (ValueError, OverflowError):
            return None
        return window if window.name == name else None

    def follows(self, earlier: str, later: str) -> bool:
        """Whether one partition begins where another ends."""
        first, second = self.window_named(earlier), self.window_named(later)
        return bool(first and second and first.end == second.start)

    def windows(self, start: datetime, end: datetime) -> Iterator[Window]:
        """The windows that hold any instant from `start` up to, but without, `end`."""
        while start < end:
            window = self.window_at(start)
            yield window
            start = window.end

    def before(self, window: Window, count: int) -> list[Window]:
        """The `count` windows that precede it, oldest first."""
        found: list[Window] = []
        while len(found) < count and window.start.year > 1:
            window = self.window_at(window.start - _TICK)
            found.append(window)
        return found[::-1]


def partitioning_of(spec: SpecKeys) -> Partitioning | None:
    return Partitioning(**spec["partition"]) if spec.get("partition") else None


# The `split` section.

_RELATIVE = re.compile(r"-(\d{1,5})([hdw])")
_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


class Splitting(Section):
    hash: Annotated[Texts, BUILD] = Field([], description="The columns whose hash decides a row's split, or `all`.")
    weights: Annotated[dict[SplitName, NonNegativeFloat], BUILD] = Field({"train": 80, "validation": 10, "test": 10})
    column: Annotated[str | None, BUILD] = Field(None, description="A column that holds train, validation or test.")
    dates: Annotated[dict[Literal["validation", "test"], Annotated[str, BeforeValidator(str)]], BUILD] = Field(
        {}, description="Where each split begins: a date, or a distance such as `-14d`."
    )
    gap: Annotated[str | None, BUILD] = Field(
        None, description="Filters the rows this long before each date, as in 7d."
    )

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(map(bool, (self.hash, self.column, self.dates))) != 1:
            raise fault((), "give one of `hash`, `column` and `dates`.")
        if "weights" in self.model_fields_set and not self.hash:
            raise fault("weights", "this key needs `hash`.")
        if micros_of("gap", self.gap) and not self.dates:
            raise fault("gap", "this key needs `dates`.")
        if not self.weights.get("train") or sum(self.weights.values()) == float("inf"):
            raise fault("weights", "give `train` a weight above 0, and keep all weights finite.")
        order = [_position(name, self.dates[name]) for name in ("validation", "test") if name in self.dates]
        if len(order) == 2 and type(order[0]) is type(order[1]) and order[0] >= order[1]:  # type: ignore[operator]
            raise fault("dates", "validation must begin before test.")
        return self

    @property
    def is_relative(self) -> bool:
        """Whether a split begins at a distance from the newest partition."""
        return any(map(_RELATIVE.fullmatch, self.dates.values()))

    def boundaries(self, partitioning: Partitioning, anchor: datetime | None) -> dict[str, datetime]:
        """Where the dated splits begin, each after its gap. Relative ones count back from `anchor`, and need one."""
        found: dict[str, datetime] = {}
        for name, text in self.dates.items():
            position = _position(name, text)
            if isinstance(position, date):
                found[name] = partitioning.midnight(position)
            elif anchor:
                # Days are counted on the wall clock, so that they end at midnight across a clock change.
                found[name] = (anchor if text[-1] == "h" else anchor.astimezone(partitioning.zone)) + position
        gap, starts = micros_of("gap", self.gap), {}
        for split in filter(found.__contains__, SPLITS):
            if gap:
                starts[f"{GAP} before {split}"] = earlier_by(found[split], gap, partitioning.zone)
            starts[split] = found[split]
        return starts


def _position(name: str, text: str) -> date | timedelta:
    if match := _RELATIVE.fullmatch(text):
        return -timedelta(**{_UNITS[match[2]]: int(match[1])})
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise fault(("dates", name), "give a date such as 2013-11-01, or -14d, -2w or -6h.") from None
