"""A partition that is unlike the usual ones is named, and ordinary variety is not."""

import shutil
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from shardline import api
from shardline.errors import UsageError
from shardline.store.base import Store
from tests.helpers.project import DAILY, Project

COLUMNS = {
    "at": {"type": "timestamp", "role": "ignore"},
    "id": "int",
    "month": {"type": "int", "expr": 'month("at")'},
    "price": "float",
    "refund": "float",
    "shop": {"type": "string", "transform": "vocabulary"},
    "user": {"type": "string", "transform": "vocabulary"},
    "bought": {"type": "bool", "role": "label"},
}
FIRST = date(2024, 1, 15)  # a Monday
NEXT = "2024-01-24"


def sales(number, rows=300):
    """The rows of the day that comes `number` days after the first."""
    random = np.random.default_rng(number)
    return pd.DataFrame(
        {
            "at": f"{FIRST + timedelta(number)}T12:00",
            "id": number * 1000 + np.arange(rows),
            "price": random.lognormal(3, 0.5, rows).round(2),
            "refund": (random.random(rows) < 0.09) * random.uniform(5, 10, rows).round(2),
            "shop": random.choice(["north", "south", "east"], rows, p=[0.6, 0.3, 0.1]),
            "user": [f"u{n}" for n in random.zipf(1.3, rows)],
            "bought": random.random(rows) < 0.3,
        }
    )


def deliver(project, rows, name=None):
    project.drop(name or f"{rows['at'][0][:10]}.csv", rows.to_csv(index=False).encode())


def night(project, rows, **flags):
    deliver(project, rows)
    return project.ingest(**flags)


def named(result):
    return [(anomaly["partition"], anomaly["column"]) for anomaly in result["anomalies"]]


@pytest.fixture(scope="module")
def nine_days(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sales")).declare(COLUMNS, partition=DAILY)
    for number in range(9):
        deliver(project, sales(number))
    assert project.ingest()["anomalies"] == []
    return project


@pytest.fixture
def shop(nine_days, tmp_path):
    return Project(shutil.copytree(nine_days.folder, tmp_path / "copy")).declare(**nine_days.raw)


FAULTS = {
    "labels": (lambda d: d.assign(bought=False), {"bought": "is false in 100% of rows, against the usual 68%."}),
    "units": (lambda d: d.assign(price=d.price * 100), {"price": "has a typical size of 2,"}),
    "units of a rare value": (lambda d: d.assign(refund=d.refund * 100), {"refund": "has a typical size of 7"}),
    "nulls": (lambda d: d.assign(price=None), {"price": "is null in 100% of rows, against the usual 0%."}),
    "swap": (lambda d: d.assign(shop=d.user, user=d.shop), {"shop": "such as 'u1'", "user": "such as 'north'"}),
    "a third": (lambda d: d[:100], {None: "it has 100 rows, against the usual 300."}),
    "thrice": (lambda d: sales(9, 900), {None: "it has 900 rows, against the usual 300."}),
    "spelling": (lambda d: d.assign(user=d.user.str.upper()), {"user": "such as 'U1', in 100% of rows"}),
    "mix": (lambda d: d.assign(shop="east"), {"shop": "is 'east' in 100% of rows, against the usual"}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_with_its_figure_and_the_usual_one(shop, fault):
    damage, expected = FAULTS[fault]
    result = night(shop.declare(anomalies="warn"), damage(sales(9)))
    assert result["problems"] == []
    assert named(result) == [(NEXT, column) for column in expected]
    for anomaly in result["anomalies"]:
        assert anomaly["message"].startswith(f"{NEXT}: {anomaly['column'] or 'it'} ")
        assert expected[anomaly["column"]] in anomaly["message"]
    assert shop.ingest()["anomalies"] == []
    assert night(shop, sales(10))["anomalies"] == []


def test_a_fault_that_repeats_is_named_until_it_is_the_rule(shop):
    shop.declare(anomalies="warn")
    found = [bool(night(shop, sales(number, 900).assign(bought=False))["anomalies"]) for number in range(9, 14)]
    assert found == [True, True, True, False, False]


@pytest.mark.parametrize(
    "rows",
    [lambda n: 30 if n % 7 > 4 else 300, lambda n: 1 + n * 5 % 9, lambda n: int(50 * 1.08**n)],
    ids=["weekends", "tiny", "growing"],
)
def test_rhythm_growth_small_partitions_rising_ids_and_a_new_month_are_usual(project, rows):
    project.declare(COLUMNS, partition=DAILY)
    for number in range(24):
        deliver(project, sales(number, rows(number)))
    assert project.ingest()["anomalies"] == []


def test_a_weekday_with_a_weekends_rows_is_named(project):
    project.declare(COLUMNS, partition=DAILY)
    for number in range(10):
        deliver(project, sales(number, 100 if number in (5, 6, 9) else 300))
    assert named(project.ingest()) == [(NEXT, None)]


def test_hours_are_compared_with_the_same_hour(project):
    def rows(hour):
        return 5 if hour % 24 < 6 or hour == 36 else 60

    project.declare({"at": COLUMNS["at"], "x": "int"}, partition=DAILY | {"grain": "hour"})
    times = (datetime(2024, 1, 15) + timedelta(hours=hour) for hour in range(40) for _ in range(rows(hour)))
    project.drop("a.csv", "at,x", *(f"{time},1" for time in times))
    assert named(project.ingest()) == [("2024-01-16T12", None)]


def test_a_partition_is_compared_with_its_own_earlier_rows(project):
    project.declare(COLUMNS, anomalies="warn")
    assert night(project, sales(0))["anomalies"] == []
    rows, label = night(project, sales(0).query("id % 3 < 2").assign(bought=True))["anomalies"]
    assert rows["message"] == "all: it has 200 rows, against 300 before."
    assert label["message"] == f"all: bought is true in 100% of rows, against {sales(0).bought.mean():.0%} before."
    assert night(project, sales(0))["anomalies"] == []


def test_a_partition_that_has_not_ended_is_judged_in_full_once_it_has(project):
    def ingest_at(day, hour):
        return project.ingest_at(datetime(2024, 1, day, hour, tzinfo=UTC))

    project.declare(COLUMNS, partition=DAILY, anomalies="warn")
    for number in range(4):
        deliver(project, sales(number))
    deliver(project, sales(4, 50).assign(shop="north", refund=None))
    assert named(ingest_at(19, 13)) == [("2024-01-19", "refund")]
    assert ingest_at(19, 23)["ingest"]["staged"] == []
    assert named(ingest_at(20, 1)) == [("2024-01-19", None), ("2024-01-19", "shop")]
    assert ingest_at(20, 2)["ingest"]["staged"] == []


def test_a_night_reads_a_dozen_profiles_however_long_the_history(project, monkeypatch):
    project.declare(COLUMNS, partition=DAILY)
    deliver(project, pd.concat([sales(number, 3) for number in range(45)], ignore_index=True))
    project.ingest()
    opened, open_file = [], Store.open
    monkeypatch.setattr(Store, "open", lambda store, path: opened.append(path) or open_file(store, path))
    night(project, sales(45, 3))
    assert sum(path.startswith("profiles/") for path in opened) == 12


def test_ignore_checks_nothing(shop):
    assert night(shop.declare(anomalies="ignore"), sales(9).assign(bought=False))["anomalies"] == []


@pytest.fixture
def blocked(shop):
    result = night(shop.declare(anomalies="block"), sales(9).assign(bought=False))
    [problem] = result["problems"]
    assert problem.startswith(f"{NEXT} is blocked: bought is false in 100% of rows")
    assert problem.endswith(f"Correct the source, or run with --accept {NEXT}.")
    assert (result["ingest"]["staged"], named(result)) == ([], [(NEXT, "bought")])
    return shop


def test_a_blocked_partition_stays_out_until_it_is_corrected(blocked):
    api.recover("data", blocked.location)
    assert blocked.ingest(allow_shrink=True)["partitions"]["blocked"] == [NEXT]
    assert NEXT not in blocked.releasable("partition")
    assert night(blocked, sales(9))["problems"] == []


def test_accepting_holds_for_late_rows_a_spec_edit_and_the_days_that_follow(blocked):
    with pytest.raises(UsageError, match=f"Did you mean '{NEXT}'"):
        blocked.ingest(accept=["2024-1-24"])
    result = blocked.ingest(accept=[NEXT])
    assert (result["problems"], result["anomalies"][0]["accepted"]) == ([], True)
    deliver(blocked, sales(9, 310).assign(bought=False))
    deliver(blocked, sales(10).assign(bought=False))
    assert blocked.ingest()["problems"] == []
    assert blocked.declare(where="price > 10").ingest()["problems"] == []


def test_going_back_to_warn_lets_it_through(blocked):
    result = blocked.declare(anomalies="warn").ingest()
    assert (result["problems"], result["ingest"]["staged"], named(result)) == ([], [NEXT], [(NEXT, "bought")])


def test_a_ruined_correction_leaves_the_last_good_rows(shop):
    before = shop.staged("id", "bought")
    assert night(shop.declare(anomalies="block"), sales(1).assign(bought=False))["problems"]
    assert shop.releasable("id", "bought") == before


def test_forget_blocks_nothing(shop):
    deliver(shop, sales(9)[:50], "small.csv")
    deliver(shop, sales(9)[50:].reset_index(drop=True), "large.csv")
    shop.declare(anomalies="block").ingest()
    result = shop.forget("large.csv")
    assert (result["problems"], named(result)) == ([], [(NEXT, None)])


@pytest.mark.heavy
def test_the_summary_the_diff_and_the_report_name_it(shop):
    shop.run()
    deliver(shop, sales(9).assign(shop="<b>"))
    [anomaly] = shop.plan()["anomalies"]
    assert f"Anomaly: {anomaly['message']}" in shop.cli("ingest", "data.yaml").stdout
    assert shop.publish()["anomalies"] == [anomaly]
    assert api.diff("data@1", "2", shop.location).as_json()["anomalies"] == [anomaly]
    assert anomaly["message"] in shop.cli("diff", "data@1", "2").stdout
    page = shop.report()
    assert f"{NEXT}: shop has a new value, such as &#39;&lt;b&gt;&#39;" in page.partition("Rows per partition")[0]
