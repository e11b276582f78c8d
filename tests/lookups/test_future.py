"""With no option set, a lookup gives no row what came after it."""

from datetime import date

import pandas as pd
import pytest

from shardline.errors import UsageError
from shardline.reader import open_release
from tests.helpers.lookups import KEY
from tests.helpers.project import AT_AND_ID, DAILY

VALUE = {"type": "int", "lookup": "t", "role": "ignore"}
HISTORY = {"type": "list[int]", "lookup": "t", "role": "ignore"}
OWN_FILES = {"kind": "csv", "path": "drops/*.csv"}


def declare(project, kind="csv", value=VALUE, columns=None, partition=DAILY, spec=None, **lookup):
    table = {"source": {"kind": kind, "path": f"drops/t/*.{kind}"}, "match": ["user"], "as_of": {"column": "seen"}}
    lookups = {"t": {key: given for key, given in (table | lookup).items() if given is not None}}
    declared = AT_AND_ID | {"user": KEY, "v": value} | (columns or {})
    return project.declare(declared, partition=partition, lookups=lookups, **spec or {})


def ours(project, *times):
    project.drop("a.csv", "at,id,user", *(f"{time},{n},u" for n, time in enumerate(times)))


def parquet(project, **columns):
    project.drop("t/a.parquet", pd.DataFrame({"user": "u"} | columns).to_parquet())


def values(project):
    assert project.ingest()["problems"] == []
    return [value for _, value in project.releasable("id", "v")]


DAYS = {
    "text": lambda project: project.drop("t/a.csv", "user,seen,v", "u,2024-03-30,30", "u,2024-03-31,31"),
    "a format": lambda project: project.drop("t/a.csv", "user,seen,v", "u,30.03.2024,30", "u,31.03.2024,31"),
    "dates": lambda project: parquet(project, seen=[date(2024, 3, 30), date(2024, 3, 31)], v=[30, 31]),
    "pandas": lambda project: parquet(project, seen=pd.to_datetime(["2024-03-30", "2024-03-31"]), v=[30, 31]),
}


@pytest.mark.parametrize("form", DAYS)
def test_a_days_total_is_known_at_its_end(project, form):
    DAYS[form](project)
    ours(project, "2024-03-30T23:59", "2024-03-31T00:00", "2024-03-31T23:59", "2024-04-01T00:00")  # a day of 23 hours
    keys = {"kind": "csv" if form in ("text", "a format") else "parquet", "format": ["%d.%m.%Y"] * (form == "a format")}
    keys["partition"] = DAILY | {"timezone": "Europe/Berlin"}
    assert values(declare(project, **keys)) == [None, 30, 30, 31]
    assert values(declare(project, **keys, as_of={"column": "seen", "delay": "0s"})) == [30, 31, 31, 31]


def test_a_midnight_that_is_spelled_out_is_known_at_once(project):
    project.drop("t/a.csv", "user,seen,v", "u,2024-01-01,1", "u,2024-01-02T00:00,2")
    ours(project, "2024-01-01T12:00", "2024-01-02T00:00")
    assert values(declare(project)) == [None, 2]


@pytest.mark.parametrize("source", ["self", OWN_FILES, OWN_FILES | {"path": "drops/[ab].csv"}], ids=str)
@pytest.mark.parametrize(("kind", "clock"), [("timestamp", "T10:00"), ("date", "")])
def test_a_row_sees_only_the_rows_strictly_before_it(project, source, kind, clock):
    project.drop("a.csv", "at,id,user", *(f"2024-01-0{day}{clock},{day},u" for day in (1, 2, 3)))
    columns = {"at": {"type": kind, "role": "ignore"}}
    declare(project, value=VALUE | {"from": "id"}, columns=columns, source=source, as_of={"column": "at"})
    assert values(project) == [None, 1, 2]


@pytest.mark.parametrize("source", ["self", OWN_FILES], ids=str)
def test_the_own_rows_are_stored_once_and_a_night_stages_only_its_day(project, source):
    declare(project, value=VALUE | {"from": "id"}, source=source, as_of={"column": "at"})
    for day in (1, 2, 3):
        project.drop(f"{day}.csv", "at,id,user", f"2024-01-0{day}T10:00,{day},u")
        assert project.ingest()["ingest"]["staged"] == [f"2024-01-0{day}"]
    assert len(list(project.dataset.glob("fragments/*"))) == 3
    project.forget("2.csv")
    assert project.releasable("id", "v") == [(1, None), (3, 1)]


@pytest.mark.parametrize("source", ["self", OWN_FILES, OWN_FILES | {"path": "drops/t/*.csv"}], ids=str)
def test_three_equal_charges_in_one_second_are_three(project, source):
    rows = [*(f"2024-01-01T10:00:00,{n},u,5" for n in range(3)), "2024-01-01T11:00,3,u,9"]
    project.drop("a.csv", "at,id,user,amount", *rows)
    for name, some in (("t/a.csv", rows[:2]), ("t/overlapping.csv", rows[1:])):
        project.drop(name, "at,id,user,amount", *some)
    as_of = {"column": "at", "within": "1d", "last": 9, "ties": "keep", "delay": "1s"}
    declare(project, value=HISTORY | {"from": "amount"}, columns={"amount": "int"}, source=source, as_of=as_of)
    assert values(project) == [None, None, None, [5, 5, 5]]


@pytest.mark.parametrize("source", ["self", OWN_FILES], ids=str)
def test_a_history_has_the_rows_that_the_source_has(project, source):
    def day_one(*amounts):
        project.drop("1.csv", "at,id,user,amount", *(f"2024-01-01T0{n}:00,{n},u,{x}" for n, x in enumerate(amounts)))

    def history():
        return dict(project.releasable("id", "v"))[9]

    as_of = {"column": "at", "within": "9d", "last": 9}
    declare(
        project, "csv", HISTORY | {"from": "amount"}, {"amount": "int"}, spec={"key": "id"}, source=source, as_of=as_of
    )
    day_one(1, 2, 3, 4)
    project.drop("2.csv", "at,id,user,amount", "2024-01-01T01:30,1,u,20", "2024-01-02T12:00,9,u,0")
    assert (project.ingest()["problems"], history()) == ([], [1, 20, 3, 4])
    day_one(7, "x", "y", 8)
    assert (project.ingest()["partitions"]["blocked"], history()) == (["2024-01-01"], [1, 20, 3, 4])
    assert project.ingest()["ingest"]["rejected"] == []
    day_one(7)
    assert (project.ingest()["partitions"]["blocked"], history()) == ([], [7, 20])


def test_an_accepted_day_joins_the_histories_after_it(project):
    declare(project, value=VALUE | {"from": "id"}, source="self", as_of={"column": "at"})
    project.drop("1.csv", "at,id,user", *(f"2024-01-01T0{n}:00,{n},u" for n in range(5)))
    project.drop("2.csv", "at,id,user", "2024-01-02T12:00,9,u")
    project.ingest()
    project.drop("1.csv", "at,id,user", "2024-01-01T01:00,7,u", "2024-01-01T02:00,8,u")
    assert project.ingest()["partitions"]["blocked"] == ["2024-01-01"]
    assert project.releasable("id", "v")[-1] == (9, 4)
    project.ingest(accept=["2024-01-01"])
    assert project.releasable("id", "v") == [(7, None), (8, 7), (9, 8)]


def test_the_own_rows_may_be_derived_but_not_undeclared_or_looked_up(project):
    ours(project, "2024-01-01T10:00", "2024-01-01T11:00")
    own = {"source": "self", "as_of": {"column": "at"}}
    twice = {"twice": {"type": "int", "expr": "2 * id + 4"}}
    assert values(declare(project, value=VALUE | {"from": "twice"}, columns=twice, **own)) == [None, 4]
    with pytest.raises(UsageError, match=r"lookups\.t: .* 'amount' is none of them. Declare it"):
        declare(project, value=VALUE | {"from": "amount"}, **own).ingest()
    with pytest.raises(UsageError, match=r"lookups\.t: the dataset's own rows are taken before any lookup"):
        declare(project, value=VALUE | {"from": "w"}, columns={"w": {"type": "int", "expr": "v + 1"}}, **own).ingest()


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_times_without_a_zone_beside_ours_with_one_are_refused_until_it_is_named(project, kind):
    parquet(project, seen=pd.to_datetime(["2024-01-01T02:30", "2024-01-01T08:00"]), v=[1, 2])
    project.drop("t/a.csv", "user,seen,v", "u,2024-01-01 02:30,1", "u,2024-01-01 08:00,2")
    ours(project, "2024-01-01T03:00Z")
    tokyo = DAILY | {"timezone": "Asia/Tokyo"}
    problem = declare(project, kind, partition=tokyo).ingest()["problems"][0]
    assert problem.endswith("Give the lookup `timezone: UTC` or `timezone: Asia/Tokyo`.")
    assert project.staged() == []
    assert values(declare(project, kind, partition=tokyo, timezone="UTC")) == [1]
    ours(project, "2024-01-01T12:00")
    project.ingest()
    assert values(declare(project, kind, partition=tokyo)) == [2]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_nanoseconds_count(project, kind):
    times = ["2024-01-01T10:00:00.000000300", "2024-01-01T10:00:00.000000900"]
    parquet(project, seen=pd.to_datetime(times), v=[2, 1])
    project.drop("t/a.csv", "user,seen,v", f"u,{times[0]},2", f"u,{times[1]},1")
    ours(project, "2024-01-01T10:00:00.000000100", "2024-01-01T10:00:00.000001")
    assert values(declare(project, kind)) == [None, 1]


CORRECTED = ["u,2024-01-01T09:00,2024-01-01T09:00,10,a", "u,2024-01-01T11:00,2024-01-01T11:00,20,b"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [10, 20, 20, 21]),
        ({"key": "event"}, [10, 20, 20, 21]),
        ({"last": 3}, [[10], [10, 20], [11, 20], [11, 21]]),
    ],
    ids=str,
)
def test_a_correction_reaches_only_later_rows_and_overrides_no_newer_event(project, keys, expected):
    later = ["u,2024-01-01T09:00,2024-01-01T13:00,11,a", "u,2024-01-01T11:00,2024-01-02T09:00,21,b"]
    project.drop("t/a.csv", "user,seen,written,v,event", *CORRECTED, *later)
    ours(project, "2024-01-01T10:00", "2024-01-01T12:00", "2024-01-01T14:00", "2024-01-02T09:00")
    assert "A correction needs `known`" in declare(project).ingest()["problems"][0]
    as_of = {"column": "seen", "known": "written", "within": "2d", "last": keys.get("last")}
    declare(project, value=HISTORY if "last" in keys else VALUE, as_of=as_of, key=keys.get("key"))
    assert values(project) == expected


def test_a_long_history_costs_only_what_is_within_reach(project, monkeypatch):
    from shardline.lookups import database, timeline

    monkeypatch.setattr(database, "MEMORY", "60MB")
    rows = (f"{pd.Timestamp('2024-01-01') + pd.Timedelta(seconds=n)},{n},u" for n in range(10_000))
    project.drop("a.csv", "at,id,user", *rows)
    sizes, of = [], timeline.Matches.of

    def counting(self, rows):
        counts, values = of(self, rows)
        sizes.append(len(values))
        return counts, values

    monkeypatch.setattr(timeline.Matches, "of", counting)
    as_of = {"column": "at", "within": "8s", "last": 10_000}
    declare(project, value=HISTORY | {"from": "id"}, source="self", as_of=as_of)
    assert values(project)[-1] == list(range(9991, 9999))
    assert 0 < sum(sizes) <= 8 * 10_000


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"where": "status = 'paid'"}, 2),
        ({"where": "price < 10 and not test"}, 1),
        ({"where": "v in (1, 2) and seen < timestamp '2024-01-01 01:30'"}, 1),
        ({"where": "checked >= date '2024-01-02' and price * 2 > 15"}, 2),
        ({"key": "order_id", "order_by": "version"}, 2),
        ({"key": "order_id", "order_by": "checked"}, 2),
        ({"key": "order_id"}, 3),
        ({"key": "order_id", "where": "status = 'paid'"}, 1),
    ],
    ids=str,
)
def test_where_key_and_order_by_choose_among_columns_that_need_not_be_declared(project, keys, expected):
    project.drop(
        "t/a.csv",
        "user,seen,v,status,price,test,order_id,version,checked",
        "u,2024-01-01T01:00,1,paid,9.5,false,a,1,2024-01-01",
        "u,2024-01-01T02:00,2,paid,100,false,b,10,2024-01-03",
        "u,2024-01-01T03:00,3,void,2,true,b,9,2024-01-02",
    )
    ours(project, "2024-01-01T12:00")
    assert values(declare(project, **keys)) == [expected]


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("price < cost", "nothing tells whether 'price' is a number"),
        ("v + 1", "must be true or false"),
        ("v >", "Parser"),
    ],
)
def test_a_bad_condition_is_named(project, where, words):
    project.drop("t/a.csv", "user,seen,v,price,cost", "u,2024-01-01T01:00,1,9,10")
    ours(project, "2024-01-01T12:00")
    with pytest.raises(UsageError, match=rf"lookups\.t\.where: .*{words}"):
        declare(project, where=where).ingest()


def test_a_table_that_is_cut_short_is_refused_until_the_loss_is_allowed(project):
    project.drop("a.csv", "at,id,user", *(f"2024-01-01T12:00,{n},u{n}" for n in range(100)))
    project.drop("t/a.csv", "user,v", *(f"u{n},{n}" for n in range(100)))
    declare(project, as_of=None).ingest()
    project.drop("t/a.csv", "user,v", *(f"u{n},{n}" for n in range(5)))
    [problem] = project.ingest()["problems"]
    assert problem.endswith(
        "it would shrink from 100 to 5 rows. Deliver it whole. If the loss is meant, use --allow-shrink."
    )
    assert project.ingest(allow_shrink=True)["problems"] == []
    assert values(project) == list(range(100))


@pytest.mark.parametrize("rows", [["w,2024-01-02T01:00,2"], ["u,2024-01-02T01:00,2", "w,2023-12-01T01:00,0"]], ids=str)
def test_a_table_with_times_that_is_overwritten_with_later_rows_loses_none(project, rows):
    project.drop("t/a.csv", "user,seen,v", "u,2024-01-01T01:00,1")
    ours(project, "2024-01-01T12:00")
    declare(project).ingest()
    project.drop("t/a.csv", "user,seen,v", *rows)
    assert "set `append: true` in the lookup's source" in project.ingest()["problems"][0]
    assert project.staged("v") == [1]
    assert values(declare(project, source={"kind": "csv", "path": "drops/t/*.csv", "append": True})) == [1]


def test_labels_that_are_overwritten_with_the_next_ones_are_not_lost(project):
    project.drop("t/a.csv", "user,v", "u,1")
    ours(project, "2024-01-01T12:00")
    declare(project, value=VALUE | {"role": "label", "fill": 0}, as_of=None).ingest()
    project.drop("t/a.csv", "user,v", "w,1")
    assert "set `append: true` in the lookup's source" in project.ingest()["problems"][0]
    assert project.staged("v") == [1]


def test_no_row_is_published_without_the_refused_file_that_has_its_label(project):
    project.drop("a.csv", "id,user", "1,u", "2,w")
    project.drop("t/1.csv", "user,v,reported", "u,1,2024-01-01")
    project.drop("t/2.csv", "user,v,reported", "u,2,2024-01-02", "w,1,2024-01-02")
    label = VALUE | {"role": "label", "fill": 0}
    lookup = {"source": {"kind": "csv", "path": "drops/t"}, "match": "user"}
    report = project.declare({"id": "int", "user": KEY, "v": label}, lookups={"t": lookup}).run()
    assert (report["published"], report["partitions"]["blocked"]) == (False, ["all"])
    assert "give the lookup `key` and `order_by`" in report["problems"][0]
    assert values(project.declare(lookups={"t": lookup | {"key": "user", "order_by": "reported"}})) == [2, 1]


def test_a_refused_file_holds_back_only_the_days_that_it_may_reach_and_only_while_it_is_there(project):
    project.drop("t/1.csv", "user,seen,v", "u,2024-01-01T01:00,1")
    bad = project.drop("t/2.csv", "user,seen,v", "u,2024-01-02T01:00,2", "u,2024-01-02T01:00,3")
    ours(project, "2024-01-01T12:00", "2024-01-02T12:00")
    assert declare(project).ingest()["partitions"]["blocked"] == ["2024-01-02"]
    bad.unlink()
    assert values(project) == [1, 1]


def test_no_history_is_published_without_a_refused_file_of_the_source(project):
    declare(project, value=VALUE | {"from": "id"}, source="self", as_of={"column": "at"})
    project.drop("1.csv", "at,id,user", "2024-01-01T10:00,1,u")
    project.ingest()
    project.drop("2.csv", "at,number,user", "2024-01-02T10:00,2,u")
    project.drop("3.csv", "at,id,user", "2024-01-03T10:00,3,u")
    assert (project.ingest()["partitions"]["blocked"], project.releasable("id")) == (["2024-01-03"], [1])
    project.drop("2.csv", "at,id,user", "2024-01-02T10:00,2,u")
    assert values(project) == [None, 1, 2]


@pytest.mark.heavy
def test_an_embedded_table_has_the_rows_that_count(project):
    project.drop("t/a.csv", "user,v,version,open", "u,1,1,true", "u,2,2,true", "w,3,1,true", "w,4,2,false")
    ours(project, "2024-01-01T12:00")
    value = VALUE | {"role": "feature", "fill": -1}
    declare(project, value=value, as_of=None, embed=True, key="user", order_by="version", where="open").run()
    served = open_release(project.dataset).transform({"id": [1, 2], "user": ["u", "w"]})
    assert served["v"].numpy().tolist() == [2, -1]
