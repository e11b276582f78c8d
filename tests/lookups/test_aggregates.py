"""Every aggregate equals a plain loop, however the work is divided."""

import io
import math
import random
from datetime import UTC, datetime, time, timedelta
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from shardline import api
from shardline.errors import UsageError
from shardline.lookups import events, file_arrays, join
from shardline.lookups.exact import Exact
from tests.helpers.lookups import KEY
from tests.helpers.project import AT_AND_ID, DAILY
from tests.helpers.record_files import record_file

BERLIN = ZoneInfo("Europe/Berlin")
NUMBERS = [0.1, 0.2, -0.3, 19.99, 1e15 + 1, 1e15 + 2, 1e36, -1e36, 1e-30, 0, None, None]
WHOLE = [1, 2, -3, 2**53 + 1, -(2**55), None]
AGGREGATES = {
    "rows": ("int", "count", None),
    "since": ("double", "seconds_since", None),
    "whole_since": ("int", "seconds_since", "x"),
    "shops": ("int", "distinct", "shop"),
    "given": ("int", "count", "shop"),
    **{kind: ("double", kind, "x") for kind in ("sum", "mean", "stddev", "min", "max")},
    **{f"whole_{kind}": ("int", kind, "n") for kind in ("sum", "max", "distinct")},
}
PAST = {"source": "self", "match": "user", "as_of": {"column": "at"}}


def stddev(values):
    exact = list(map(Fraction, values))
    return math.sqrt(float(len(exact) * sum(x * x for x in exact) - sum(exact) ** 2)) / len(exact)


def by_loop(kind, aggregate, pairs, moment):
    """Of (time, value) pairs without nulls."""
    values = [value for _, value in pairs]
    if aggregate in ("count", "distinct"):
        return len(values if aggregate == "count" else set(values))
    if aggregate == "sum":
        return sum(values) if kind == "int" else math.fsum(values)
    if not values:
        return None
    if aggregate == "seconds_since":
        seconds = min(abs(moment - at) for at, _ in pairs).total_seconds()
        return int(seconds) if kind == "int" else seconds
    return {"mean": lambda v: math.fsum(v) / len(v), "stddev": stddev, "min": min, "max": max}[aggregate](values)


def drawn(generator, count, dated):
    """Rows around a clock change, on a coarse grid, so that many share a time or lie on a window's edge."""
    start = generator.choice([datetime(2024, 3, 28, tzinfo=UTC), datetime(2024, 10, 24, tzinfo=UTC)])
    for number in range(count):
        at = start + timedelta(hours=generator.randrange(48) * 3, milliseconds=generator.choice([0, 0, 0, 500]))
        at = datetime.combine(at.date(), time(), BERLIN).astimezone(UTC) if dated else at
        choices = {"user": ["a", "a", "b", None], "x": NUMBERS, "n": WHOLE, "shop": ["s", "t", "u", None]}
        row = {"id": number, "at": at, "written": at + timedelta(hours=generator.choice([0, 1, 30]))}
        yield row | {name: generator.choice(some) for name, some in choices.items()}


def deliver(project, name, rows, dated):
    def cell(key, value):
        return "" if value is None else value.astimezone(BERLIN).date() if key == "at" and dated else value

    project.drop(name, ",".join(rows[0]), *(",".join(str(cell(*pair)) for pair in row.items()) for row in rows))


def shifted(at, hours, dated):
    return (at.astimezone(BERLIN if dated else UTC) + timedelta(hours=hours)).astimezone(UTC)


def is_seen(case, ours, theirs, hours):
    mode, dated, at, other = case["mode"], case["dated"], ours["at"], theirs["at"]
    if ours["user"] is None or ours["user"] != theirs["user"]:
        return False
    if mode == "after":
        return at < other <= shifted(at, hours, dated)
    delay = case["delay"] or 0
    within = shifted(at, -delay - hours, dated) <= other <= shifted(at, -delay, dated)
    is_strict = case["own"] or (dated and case["delay"] is None)
    is_known = mode == "as_of" or theirs["written"] <= at < theirs.get("until", at + timedelta(1))
    return within and is_known and not (is_strict and other == at)


CASES = [
    {"mode": mode, "own": own, "dated": dated, "delay": delay}
    for mode, own, dated, delay in [
        ("as_of", True, False, None),
        ("as_of", True, True, None),
        ("as_of", True, False, 24),
        ("as_of", False, False, None),
        ("as_of", False, True, None),
        ("as_of", False, True, 0),
        ("known", False, False, 3),
        ("known", True, False, None),
        ("after", True, False, None),
        ("after", True, True, None),
        ("after", False, False, None),
        ("corrected", False, False, None),
    ]
]


@pytest.mark.parametrize(("seed", "case"), enumerate(CASES), ids=str)
def test_every_aggregate_equals_a_plain_loop(project, monkeypatch, seed, case):
    generator, dated = random.Random(seed), case["dated"]
    rows, windows = list(drawn(generator, 90, dated)), (24, 48) if dated else (3, 24, 48)
    timing = {"column": "at"} | ({} if case["delay"] is None else {"delay": f"{case['delay']}h"})
    timing |= {"as_of": {}, "after": {"within": "2d"}}.get(case["mode"], {"known": "written", "ties": "keep"})
    source = "self" if case["own"] else {"kind": "csv", "path": "drops/theirs"}
    lookup = {"source": source, "match": "user", "after" if case["mode"] == "after" else "as_of": timing}
    read = {"at": "date" if dated else "timestamp", "written": "timestamp", "x": "double", "n": "int", "shop": "string"}
    columns = {"id": "int", "user": KEY} | {name: {"type": kind, "role": "ignore"} for name, kind in read.items()}
    for hours in windows:
        for name, (kind, aggregate, given) in AGGREGATES.items():
            keys = {"type": kind, "aggregate": aggregate, "over": f"{hours}h", "lookup": "t", "role": "ignore"}
            columns[f"{name}_{hours}"] = keys | ({"from": given} if given else {})

    def check(delivered, grain, **keys):
        partition = DAILY | {"timezone": "Europe/Berlin", "grain": grain} if grain else None
        project.declare(columns, partition=partition, lookups={"t": lookup}, anomalies="ignore", **keys)
        assert project.ingest()["problems"] == []
        held = {staging.partition for staging in project.plan_inputs().contents.stagings}
        found = [row for row in project.staged() if row["partition"] in held]
        assert len(found) > len(delivered) // 3
        for row in found:
            ours = rows[row["id"]]
            for hours in windows:
                seen = [theirs for theirs in delivered if is_seen(case, ours, theirs, hours)]
                for name, (kind, aggregate, given) in AGGREGATES.items():
                    pairs = [(one["at"], one[given or "id"]) for one in seen if one[given or "id"] is not None]
                    assert row[f"{name}_{hours}"] == by_loop(kind, aggregate, pairs, ours["at"]), (name, hours, ours)

    for name, some in (("1.csv", rows[:60]), ("2.csv", rows[60:])):  # the second has late rows for every day
        deliver(project, name, some, dated)
        if not case["own"]:
            deliver(project, f"theirs/{name}", [row | {"id": -row["id"]} for row in some], dated)
        check(rows[: some[-1]["id"] + 1], "day")
        monkeypatch.setattr(events, "CHUNK_ROWS", 8)
        monkeypatch.setattr(file_arrays, "RESIDENT_ROWS", 10)
    monkeypatch.setattr(
        join, "coalesced", lambda tables, _: (t.slice(n, 16) for t in tables for n in range(0, len(t), 16))
    )
    if case["mode"] == "corrected":
        lookup["key"] = "id"
        others = zip(rows[::2], drawn(generator, 45, dated), strict=True)
        again = [row | {name: other[name] for name in ("x", "n", "shop")} for row, other in others]
        for row, correction in zip(rows[::2], again, strict=True):
            row["until"] = correction["written"] = row["written"] + timedelta(hours=generator.choice([2, 9, 20]))
        deliver(project, "theirs/3.csv", [row | {"id": -row["id"]} for row in again], dated)
        rows += again
    if case["mode"] != "after":
        timing["time"] = "at"
        check(rows, "year" if dated else None)


@pytest.mark.parametrize("seed", range(4))
def test_sums_are_rounded_once_as_fsum_does(seed):
    generator = np.random.default_rng(seed)
    values = np.ldexp(generator.choice([1.0, -1.0, 3.0, 1 - 2**-53], (3000, 5)), generator.integers(-60, 60, (3000, 5)))
    values[:3] = [[2**53, 1, 2**-1074, 0, 0], [2**53, 1, 0, 0, 0], [-(2**53), -1, -1e-300, 3e38, -3e38]]
    total = Exact(len(values), {})
    for column in values.T:
        total -= Exact.of(-column)
    assert total.rounded().tolist() == list(map(math.fsum, values))


def spending(project, aggregate, amount="float", lookup=PAST, **keys):
    summed = {"type": "float", "lookup": "past", "aggregate": "sum", "from": "amount", "over": "7d"} | aggregate
    columns = AT_AND_ID | {"user": KEY, "amount": amount, "spent": {k: v for k, v in summed.items() if v}}
    return project.declare(columns, partition=DAILY, lookups={"past": lookup}, **keys)


@pytest.mark.parametrize(
    ("aggregate", "amount", "words"),
    [
        ({}, "string", r"columns\.spent: `aggregate: sum` cannot .* 'amount', which has type string. Name a number"),
        ({"type": "int"}, "float", "has type float. Declare the aggregate a float"),
        ({"type": "string"}, "string", r"columns\.spent\.type: `aggregate: sum` gives a number"),
        ({"type": "int", "aggregate": "mean"}, "int", "Declare float or double"),
        ({"over": None}, "float", r"columns\.spent\.aggregate: an aggregate needs a window. Add one, as in `over: 7d`"),
        ({"over": "0s"}, "float", "over: give a time above zero"),
        ({"over": "a week"}, "float", "over: give a number with a unit"),
        ({"aggregate": None}, "float", "over: this key needs `aggregate`"),
        ({"lookup": None}, "float", "aggregate: this key needs `lookup`"),
        ({"from": "price"}, "float", "'price' is none of them"),
        ({"map": {"1": 2}}, "float", "map: this key belongs on the column that `from` names"),
    ],
    ids=str,
)
def test_a_bad_aggregate_is_named_before_anything_is_stored(project, aggregate, amount, words):
    project.drop("a.csv", "at,id,user,amount", "2024-01-01T10:00,1,u,5")
    with pytest.raises(UsageError, match=words):
        spending(project, aggregate, amount).ingest()
    assert not list(project.dataset.glob("sources/*"))


@pytest.mark.parametrize(
    ("lookup", "words"),
    [
        ({"source": {"kind": "csv", "path": "t.csv"}, "match": "user"}, "Give the lookup past `as_of` or `after`"),
        (PAST | {"as_of": None, "after": {"column": "at", "within": "2d"}}, "rows wait only for `after.within`"),
    ],
)
def test_a_lookup_must_cover_the_window(project, lookup, words):
    with pytest.raises(UsageError, match=words):
        spending(project, {}, lookup=lookup).ingest()


def test_text_in_another_table_is_no_number(project):
    project.drop("a.csv", "at,id,user,amount", "2024-01-02T10:00,1,u,5")
    project.drop("t/a.csv", "at,user,amount", "2024-01-01T10:00,u,much")
    report = spending(project, {}, lookup=PAST | {"source": {"kind": "csv", "path": "drops/t"}}).ingest()
    assert ("amount: not a valid double" in report["problems"][0], project.staged()) == (True, [])


@pytest.mark.parametrize(("kind", "amount"), [("int", 2**62 + 1), ("float", 3e38)])
def test_a_sum_that_no_record_can_hold_is_quarantined(project, kind, amount):
    project.drop("a.csv", "at,id,user,amount", *(f"2024-01-01T1{n}:00,{n},u,{amount}" for n in range(3)))
    spending(project, {"type": kind}, kind, max_quarantined=0.5).ingest()
    assert project.staged("id") == [0, 1]
    assert project.quarantined()[0][2] == f"spent: the sum is too large for type {kind}"


def test_within_is_the_default_window_and_aggregates_go_with_a_history_and_where(project):
    project.drop("a.csv", "at,id,user,amount", *(f"2024-01-0{n}T10:00,{n},u,{10**n}" for n in range(1, 6)))
    lookup = PAST | {"as_of": {"column": "at", "within": "3d", "last": 1}, "where": "id <> 3"}
    last = {"last": {"type": "list[int]", "lookup": "past", "from": "id", "role": "ignore"}}
    spending(project, {"over": None}, lookup=lookup).declare(project.raw["columns"] | last).ingest()
    assert project.staged("spent", "last") == [(0, None), (10, [1]), (110, [2]), (110, [2]), (10_100, [4])]


def theirs(project, name, rows, kind="csv"):
    """Each row is an hour of 1 January, an amount, and a column that the spec does not declare."""
    table = pd.DataFrame([(f"2024-01-01T{hour:02d}:00", "u", *rest) for hour, *rest in rows])
    table.columns = ["at", "user", "amount", "order"]
    if kind == "excel":
        table.to_excel(workbook := io.BytesIO(), index=False)
        return project.drop(f"t/{name}.xlsx", workbook.getvalue())
    written = {"csv": table.to_csv(index=False).encode(), "parquet": table.to_parquet()}
    written["tfrecord"] = record_file("tfrecord", table.to_dict("records"))
    return project.drop(f"t/{name}.{kind}", written.get(kind) or table.to_json(orient="records", lines=True).encode())


def spent_in_theirs(project, kind="csv", **keys):
    project.drop("a.csv", "at,id,user,amount", "2024-01-02T10:00,1,u,0")
    report = spending(project, {}, lookup=PAST | {"source": {"kind": kind, "path": "drops/t"}} | keys).ingest()
    return report["problems"][0] if report["problems"] else project.releasable("spent")


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl", "excel", "tfrecord"])
def test_files_may_overlap_and_events_that_only_look_alike_all_count(project, kind):
    theirs(project, "1", [(1, 1, "a"), (2, 10, "b"), (3, 100, "c"), (3, 100, "c")], kind)
    theirs(project, "2", [(2, 10, "b"), (3, 100, "c"), (3, 100, "d"), (4, 1000, "e")], kind)
    assert spent_in_theirs(project, kind) == [1311]


def test_a_file_that_seems_to_correct_another_is_refused_until_the_spec_tells(project):
    theirs(project, "1", [(hour, 1, f"o{hour}") for hour in range(12)])
    theirs(project, "2", [(5, 100, "o5")])
    assert spent_in_theirs(project).startswith("drops/t/2.csv was refused: in the lookup past, the key and time of 1")
    assert spent_in_theirs(project, as_of={"column": "at", "ties": "keep"}) == [112]
    assert spent_in_theirs(project, key="order") == [111]


@pytest.mark.parametrize("first", [0, 6], ids=["among repeated rows", "among newer rows"])
def test_so_is_one_correction_in_a_long_file(project, first):
    theirs(project, "1", [(hour, 1, f"o{hour}") for hour in range(6)])
    theirs(project, "2", [(5, 100, "o5"), *((hour, 1, f"o{hour}") for hour in range(first, 24) if hour != 5)])
    assert spent_in_theirs(project).startswith("drops/t/2.csv was refused: in the lookup past, the key and time of 1")
    assert spent_in_theirs(project, key="order") == [123]


def test_late_events_are_no_corrections_though_one_meets_another_by_chance(project):
    theirs(project, "1", [(hour, 1, f"o{hour}") for hour in range(1, 24, 2)])
    theirs(project, "2", [(hour, 10, f"p{hour}") for hour in (5, *range(0, 24, 2))])
    assert spent_in_theirs(project) == [142]


def test_a_row_that_was_written_again_is_refused_too(project):
    theirs(project, "1", [(1, 1, "2024-01-01T02:00"), (1, 5, "2024-01-01T09:00")])
    as_of = {"column": "at", "known": "order"}
    assert "If they are corrections, give the lookup `key`" in spent_in_theirs(project, as_of=as_of)
    assert spent_in_theirs(project, as_of=as_of, key=["user", "at"]) == [5]


def payments(project, day, scale=1, count=200):
    generator = random.Random(day)
    rows = ((generator.randrange(24), generator.randrange(40), generator.randint(10, 90) * scale) for _ in range(count))
    lines = (
        f"2024-01-{day:02d}T{hour:02d}:{n % 60:02d},{day}{n:03d},u{user},{x}" for n, (hour, user, x) in enumerate(rows)
    )
    project.drop(f"{day}.csv", "at,id,user,amount", *lines)


def test_a_window_that_fills_is_no_anomaly_and_a_night_stages_one_day_without_a_note(project):
    spending(project, {"over": "14d"}, {"type": "float", "role": "ignore"}, anomalies="block")
    project.declare(project.raw["columns"] | {"id": {"type": "int", "role": "id"}})
    for day in range(1, 12):
        payments(project, day)
    assert project.ingest()["anomalies"] == []
    for day in range(12, 22):
        payments(project, day)
        report = project.ingest()
        assert (report["ingest"]["staged"], report["notes"], report["anomalies"]) == ([f"2024-01-{day}"], [], [])


def test_a_day_in_other_units_is_blocked_and_enters_no_later_sum(project):
    spending(project, {"over": "3d"}, {"type": "float", "role": "ignore"})
    for day in range(1, 15):
        payments(project, day, scale=100 if day == 11 else 1)
    assert project.ingest()["partitions"]["blocked"] == ["2024-01-11"]
    assert max(project.releasable("spent")) < 3000


@pytest.mark.heavy
def test_plan_diff_trials_and_erase_know_an_aggregate(project):
    for day in (1, 2):
        project.drop(
            f"{day}.csv", "at,id,user,amount", *(f"2024-01-0{day}T1{n}:00,{day}{n},u{n},{day}{n}" for n in (1, 2))
        )
    everyone = PAST | {"match": []}
    spending(project, {}, lookup=everyone).run()
    assert project.column("spent") == [0, 11, 23, 44]
    change = "spent changes its meaning, by columns.spent.over"
    assert spending(project, {"over": "2h"}, lookup=everyone).plan()["model"]["changes"] == [change]
    project.run(trial="try", start="2024-01-02", end="2024-01-02")
    assert change in api.diff("data@1", "try@1", project.location).model.changes
    assert spending(project, {}, lookup=everyone).erase("u1", purge=True)["holding"] == []
    assert project.column("spent") == [0, 12]
