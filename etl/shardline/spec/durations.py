"""Lengths of time, as a spec gives them."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from shardline.formats.values import DAY, SECOND
from shardline.spec.base import fault

_DURATION = re.compile(r"(\d{1,12}(?:\.\d{1,6})?) ?(ms|s|m|min|h|d|w)")
_UNITS = {"ms": 1000, "s": SECOND, "m": 60 * SECOND, "min": 60 * SECOND, "h": 3600 * SECOND, "d": DAY, "w": 7 * DAY}
_LONGEST = 36_500 * DAY


def micros_of(key: str, text: str | None) -> int:
    """None counts as zero."""
    if text is None or text == "0":
        return 0
    if not (match := _DURATION.fullmatch(text.strip())):
        raise fault(key, "give a number with a unit, such as 500ms, 1s, 15m, 3h, 90d or 2w.")
    if (micros := int(Decimal(match[1]) * _UNITS[match[2]])) > _LONGEST:
        raise fault(key, "this is over 36,500 days, which is the limit.")
    return micros


def in_seconds(micros: int) -> str:
    """One spelling for `24h` and `1d`, so that they are one setting."""
    return f"{Decimal(micros) / SECOND:f}s"


def earlier_by(moment: datetime, micros: int, zone: ZoneInfo) -> datetime:
    """Whole days are counted on the wall clock, so that they end at midnight across a clock change."""
    return (moment.astimezone(UTC if micros % DAY else zone) - timedelta(microseconds=micros)).astimezone(UTC)
