"""A table that is overwritten leaves the rows of earlier times alone."""

import random
from itertools import pairwise

import pytest

from shardline import api
from tests.helpers.lookups import KEY, read_at
from tests.helpers.project import AT_AND_ID, DAILY

USERS = {"source": {"kind": "csv", "path": "drops/users/*.csv"}, "match": ["user"]}
ORDERS = {"type": "int", "lookup": "users", "fill": -1}


class Shop:
    """Row 21 is user a's at noon on day 2, and row 22 is b's. The table is read at 02:00."""

    def __init__(self, project, monkeypatch, columns=None, **lookup):
        self.project, self.monkeypatch = project, monkeypatch
        self.declare(columns, **lookup)

    def declare(self, columns=None, **lookup):
        declared = AT_AND_ID | {"user": KEY, "orders": ORDERS} | (columns or {})
        self.project.declare(declared, partition=DAILY, lookups={"users": USERS | lookup})

    def night(self, day, *users, header="user,orders", name="all.csv"):
        read_at(self.monkeypatch, f"2024-01-{day:02d}T02:00")
        self.project.drop(f"users/{name}", header, *users)
        rows = (f"2024-01-{day:02d}T12:00,{day}{n},{user}" for n, user in enumerate("ab", 1))
        self.project.drop(f"{day}.csv", "at,id,user", *rows)
        report = self.project.ingest()
        assert report["problems"] == []
        return report

    def values(self, column="orders"):
        return dict(self.project.releasable("id", column))

    def restaged(self, column="orders"):
        self.project.ingest("2024-01-01", "2024-01-31")
        return self.values(column)


def test_by_the_real_clock_old_rows_keep_their_values_and_the_run_says_how_to_correct_them(project):
    project.declare(AT_AND_ID | {"user": KEY, "orders": ORDERS}, partition=DAILY, lookups={"users": USERS})
    project.drop("1.csv", "at,id,user", "2024-01-01T12:00,1,a", "2024-01-01T12:00,2,b", "2024-01-01T12:00,3,c")
    project.drop("users/all.csv", "user,orders", "a,1", "b,2")
    project.ingest()
    project.drop("users/all.csv", "user,orders", "a,10", "b,2")
    report = project.ingest()
    assert (report["ingest"]["staged"], project.staged("orders")) == ([], [None, 1, 2])
    [note] = report["notes"]
    assert note.startswith("Lookup users: 1 key changed. Rows from before now keep the earlier values.")
    project.drop("users/all.csv", "user,orders", "a,10", "b,2", "c,3")
    project.ingest()
    assert project.staged("id", "orders") == [(1, 1), (2, 2), (3, 3)]
    project.forget(note.rstrip("`.").rpartition(" ")[2])
    assert project.staged("id", "orders") == [(1, 10), (2, 2), (3, 3)]


def test_each_row_gets_the_version_of_its_time_and_a_night_stages_only_its_day(project, monkeypatch):
    shop = Shop(project, monkeypatch)
    for day, (a, b) in enumerate([(1, 5), (2, 5), (1, 6), (3, 6)], 1):
        assert shop.night(day, f"a,{a}", f"b,{b}")["ingest"]["staged"] == [f"2024-01-0{day}"]
    assert shop.values() == shop.restaged() == {11: 1, 12: 5, 21: 2, 22: 5, 31: 1, 32: 6, 41: 3, 42: 6}


def test_a_key_has_no_row_while_it_is_gone(project, monkeypatch):
    shop = Shop(project, monkeypatch)
    shop.night(1, "a,1", "b,5")
    shop.night(2, "b,5")
    shop.night(3, "a,7", "b,5")
    assert [shop.restaged()[row] for row in (11, 21, 31)] == [1, None, 7]


def test_a_row_that_where_comes_to_want_is_no_late_key(project, monkeypatch):
    shop = Shop(project, monkeypatch, where="status = 'banned'")
    shop.night(1, "a,1,fine", "b,5,banned", header="user,orders,status")
    shop.night(2, "a,1,banned", "b,5,fine", header="user,orders,status")
    assert shop.restaged() == {11: None, 12: 5, 21: 1, 22: None}


def test_a_later_snapshot_under_key_is_a_later_version(project, monkeypatch):
    shop = Shop(project, monkeypatch, key="user")
    shop.night(1, "a,1", "b,5", name="9.csv")
    shop.night(2, "a,2", name="10.csv")
    assert shop.restaged() == {11: 1, 12: 5, 21: 2, 22: 5}


def test_what_only_a_label_reads_is_the_newest_until_a_feature_reads_it(project, monkeypatch):
    columns = {"left": ORDERS | {"role": "ignore"}, "churn": {"type": "bool", "expr": '"left" > 0', "role": "label"}}
    shop = Shop(project, monkeypatch, columns)
    shop.night(1, "a,1,0", "b,5,0", header="user,orders,left")
    shop.night(2, "a,2,1", "b,5,0", header="user,orders,left")
    assert shop.night(3, "a,3,1", "b,6,0", header="user,orders,left")["ingest"]["staged"] == ["2024-01-03"]
    assert (shop.values()[11], shop.values("churn")[11]) == (1, True)
    shop.declare(columns | {"left": ORDERS})
    project.ingest()
    assert shop.values("left")[11] == 0


@pytest.mark.parametrize("keys", [{"on_change": "rewrite"}, {"embed": True}], ids=str)
def test_the_newest_can_be_asked_for_and_the_history_is_not_lost_by_that(project, monkeypatch, keys):
    shop = Shop(project, monkeypatch)
    shop.night(1, "a,1", "b,5")
    shop.night(2, "a,2", "b,5")
    for lookup, first in ((keys, 2), ({}, 1)):
        shop.declare(**lookup)
        project.ingest()
        assert shop.values()[11] == first


def test_without_a_time_rows_get_the_newest(project):
    project.declare({"id": "int", "user": KEY, "orders": ORDERS}, lookups={"users": USERS})
    project.drop("1.csv", "id,user", "1,a")
    for orders in (1, 2):
        project.drop("users/all.csv", "user,orders", f"a,{orders}")
        assert (project.ingest()["notes"], project.staged("orders")) == ([], [orders])


def test_an_edit_reads_the_history_anew_and_a_new_columns_begins_when_it_is_declared(project, monkeypatch):
    shop = Shop(project, monkeypatch)
    shop.night(1, "a,1", "b,5")
    shop.night(2, "a,2", "b,5")
    project.gc()
    shop.declare({"orders": ORDERS | {"type": "float", "map": {"1": 1.5}}, "age": ORDERS})
    shop.night(3, "a,3,30", "b,5,50", header="user,orders,age")
    shop.night(4, "a,3,31", "b,5,50", header="user,orders,age")
    found = [(shop.restaged()[row], shop.values("age")[row]) for row in (11, 21, 31, 41)]
    assert found == [(1.5, 30), (2, 30), (3, 30), (3, 31)]


def holds(project, text):
    """Whether a history's file, which is compressed, or any other has a text."""
    from shardline.columns.kept_cells import holds_cells, read_cells
    from shardline.spec import Column

    columns = {"city": Column(type="string")}
    kept = (file for file in project.files() if holds_cells(file))
    cells = [cell for file in kept for table in read_cells(file, columns) for cell in table["city"].to_pylist()]
    return text in cells or any(text.encode() in content for content in project.files().values())


def moving_shop(project, monkeypatch):
    shop = Shop(project, monkeypatch, {"city": {"type": "string", "lookup": "users"}})
    shop.night(1, "a,1,Aarhus", "b,5,Bergen", header="user,orders,city")
    shop.night(2, "a,1,Altona", "b,5,Bilbao", header="user,orders,city")
    return shop


def test_forget_and_gc_remove_a_files_history(project, monkeypatch):
    moving_shop(project, monkeypatch)
    project.gc()
    assert holds(project, "Aarhus")
    project.drop("users/more.csv", "user,orders,city", "c,1,Cork")
    project.ingest()
    project.forget("users/all.csv")
    project.gc()
    assert (project.staged("city"), holds(project, "Aarhus")) == ([None] * 4, False)


@pytest.mark.heavy
def test_erase_reaches_a_persons_earlier_rows_and_leaves_those_of_others(project, monkeypatch):
    shop = moving_shop(project, monkeypatch)
    project.run()
    project.erase("a", purge=True)
    assert (holds(project, "Aarhus"), holds(project, "Bergen")) == (False, True)
    assert shop.restaged("city") == {12: "Bergen", 22: "Bilbao"}


@pytest.mark.heavy
def test_a_trial_has_its_originals_history(project, monkeypatch):
    moving_shop(project, monkeypatch)
    project.run()
    api.run(project.plan_inputs().spec, api.Caller(project.location), api.Dates(), api.RefitRequest(), trial="try")
    assert api.diff("data@1", "try@1", project.location).partitions.unchanged == 2


def test_a_night_adds_about_what_changed_besides_the_copy(project, monkeypatch):
    shop, generator = Shop(project, monkeypatch), random.Random(1)
    orders = [generator.randrange(10**9) for _ in range(20_000)]
    sizes = []
    for day in (1, 2, 3):
        orders[day::100] = [generator.randrange(10**9) for _ in orders[day::100]]
        shop.night(day, *(f"u{n},{count}" for n, count in enumerate(orders)))
        sizes.append(sum(map(len, project.files().values())))
    copy = (project.folder / "drops/users/all.csv").stat().st_size
    assert all(copy < later - earlier < 1.08 * copy for earlier, later in pairwise(sizes))
