"""Which of a lookup's times each of our rows can see."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.scalars import micros_before, to_date
from shardline.columns.schema import TIMESTAMP
from shardline.formats.values import DAY, EPOCH, USABLE_YEARS
from shardline.lookups.state import EVERYTHING, LookupState, Reach, micros_at, times_in
from shardline.spec import Spec
from shardline.spec.windows import Partitioning

Micros = NDArray[np.int64]


def bounds(spec: Spec, state: LookupState, times: pa.Array, length: int | None) -> tuple[Micros, Micros]:
    """The first and the last of the lookup's times that each of ours sees, in a window of this length."""
    as_of, zone = spec.lookups[state.table.lookup].as_of, spec.zone.key
    own, is_date = micros_before(times, 0, zone), pa.types.is_date(times.type)
    if as_of is None:
        first = micros_before(times, -DAY, zone) if is_date and state.is_strict else own + 1
        last = micros_before(times, -(length or 0) - DAY * is_date, zone) - is_date
        if state.is_daily and not state.is_strict:  # its day's midnight stands for the day's end
            first, last = midnights(first, state), midnights(last + 1, state) - 1
        return first, last
    delay = as_of.delay_micros
    first = np.full(len(times), EVERYTHING[0]) if length is None else micros_before(times, delay + length, zone)
    last = micros_before(times, delay, zone)
    if state.is_daily:
        first, last = first if length is None else midnights(first, state), midnights(own, state) - 1
    return first, np.minimum(last, own - 1) if state.is_strict else last


def reach_of(spec: Spec, state: LookupState, first: Micros, last: Micros) -> Reach:
    """The stored times that decide what rows with these bounds get. There must be such a row."""
    table, earliest, latest = state.table, int(first.min()), int(last.max())
    latest += sees_rounded_up(spec, state)
    if table.key and table.times and not table.own:  # any row of a window may win over one within reach
        return _window_around(earliest - 1, table.times)[0], _window_around(latest, table.times)[1]
    return earliest, latest


def sees_rounded_up(spec: Spec, state: LookupState) -> bool:
    """Stored times are rounded up. Where our own time is out of reach, what lies just before it is not."""
    return state.is_strict or bool(spec.lookups[state.table.lookup].after)


def joined(one: Reach, other: Reach) -> Reach:
    return min(one[0], other[0]), max(one[1], other[1])


def midnights(micros: Micros, state: LookupState) -> Micros:
    """Where the lookup's day of each time begins."""
    zone = state.table.zone.key
    return micros_before(to_date(pa.array(micros).cast(TIMESTAMP), [], zone), 0, zone)


def _window_around(micros: int, windows: Partitioning) -> Reach:
    first, last = datetime(USABLE_YEARS.start, 1, 2, tzinfo=UTC), datetime(USABLE_YEARS.stop - 1, 1, 1, tzinfo=UTC)
    if not micros_at(first) < micros < micros_at(last):
        return micros, micros
    return times_in(windows.window_at(EPOCH + timedelta(microseconds=micros)))
