from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardline.spec import Partitioning

GRAINS = ["hour", "day", "week", "month", "year"]


@pytest.mark.parametrize(
    ("grain", "name"), list(zip(GRAINS, ["2013-01-01T03", "2012-12-31", "2013-W01", "2012-12", "2012"], strict=True))
)
def test_names(grain, name):
    partitioning = Partitioning(column="t", grain=grain, timezone="America/New_York")
    assert partitioning.window_at(datetime(2013, 1, 1, 3, 30, tzinfo=UTC)).name == name


@pytest.mark.parametrize(("day", "hours"), [("2013-03-10", 23), ("2013-11-03", 25)])
def test_days_of_a_clock_change(day, hours):
    window = Partitioning(column="t", timezone="America/New_York").window_named(day)
    assert window.end - window.start == timedelta(hours=hours)


@given(
    st.sampled_from(GRAINS),
    st.sampled_from(["UTC", "America/New_York", "America/Sao_Paulo", "Asia/Kolkata", "Australia/Lord_Howe"]),
    st.datetimes(datetime(1995, 1, 1), datetime(2035, 1, 1), timezones=st.just(UTC)),
)
def test_windows_tile_time(grain, zone, moment):
    partitioning = Partitioning(column="t", grain=grain, timezone=zone)
    window = partitioning.window_at(moment)
    assert window.start <= moment < window.end
    assert partitioning.window_named(window.name) == window
    assert partitioning.before(partitioning.window_at(window.end), 1) == [window]
