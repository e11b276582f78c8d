"""Whatever people do to folders, warehouses and specs, a partition has a plain model's rows or its last good ones.

A step that Shardline can understand must give the model's rows. After one that it cannot, a partition with other rows
must be blocked and have those that it had, and the step that the message names must lead to the model's rows.
"""

import gzip
import itertools
import shutil
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from shardline import api
from tests.helpers.house import House
from tests.helpers.project import Project

COLUMNS = {"at": {"type": "timestamp", "role": "ignore"}, "id": "int", "version": "int"}
EDITS = [
    {"where": "id % 4 = 0"},
    {"window": 2},
    {"window": 3},
    {"timezone": "Asia/Tokyo"},
    {"grain": "week"},
    {"optional": {"note": {"type": "string", "role": "ignore", "optional": True}}},
]
ROWS_A_DAY = 8
PICK = st.integers(0, 100)


@dataclass(frozen=True)
class Row:
    at: datetime
    id: int
    version: int = 0

    @property
    def stray(self):
        return self.at.month > 2


class Habits(RuleBasedStateMachine):
    """Spec edits, gc and the comparison with the model. `rows` are the rows that should count."""

    publishing = True
    columns = COLUMNS

    def __init__(self):
        super().__init__()
        self.project = Project(tempfile.mkdtemp())
        self.edits = []
        self.ids = itertools.count()
        self.months = itertools.count()
        self.made, self.last_good = {}, []

    def teardown(self):
        shutil.rmtree(self.project.folder)

    def new_rows(self, day):
        hours = [6, 18] * (ROWS_A_DAY // 2)  # in Tokyo these are two days
        return [self.new_row(datetime(2024, 1, 1, hour, tzinfo=UTC) + timedelta(day - 1)) for hour in hours]

    def new_row(self, at):
        row = Row(at, next(self.ids))
        return self.made.setdefault(row.id, row)

    def stray_row(self):
        month = next(self.months)
        return self.new_row(datetime(2024 + month // 9, 3 + month % 9, 1, 6, tzinfo=UTC))

    @property
    def settings(self):
        return {key: value for edit in self.edits for key, value in edit.items()}

    def declare(self, columns=None):
        found = self.settings
        partition = {"column": "at", "start": "2024-01-01"} | {k: found[k] for k in ("grain", "timezone") if k in found}
        columns = self.columns | found.get("optional", {}) | (columns or {})
        self.project.declare(columns, partition=partition, where=found.get("where"), window=found.get("window"))

    def slot(self, row):
        """The number of the row's partition."""
        day = row.at.astimezone(ZoneInfo(self.settings.get("timezone", "UTC"))).date().toordinal()
        return (day - 1) // 7 if "grain" in self.settings else day

    def expected(self):
        rows = self.rows
        if window := self.settings.get("window"):
            newest = max(self.slot(row) for row in rows if not row.stray)
            rows = [row for row in rows if newest - window < self.slot(row) <= newest]
        return sorted((row.id, row.version) for row in rows if "where" not in self.settings or row.id % 4 == 0)

    def night(self, **flags):
        """Returns the run's result and the rows of the newest release."""
        if not self.publishing:
            return self.project.ingest(**flags), self.project.releasable("id", "version")
        result = self.project.run(**flags)
        return result, sorted((row["id"][0], row["version"][0]) for row in self.project.records())

    def check(self, **flags):
        result, self.last_good = self.night(**flags)
        if self.expected() or "where" not in self.settings:
            assert result["problems"] == []
        assert self.last_good == self.expected() or (self.publishing and not self.expected())

    def check_blocked(self, *words, **flags):
        """Returns the blocked partitions."""
        result, held = self.night(**flags)
        blocked = result["partitions"]["blocked"]
        assert all(any(word in problem for word in words) for problem in result["problems"])
        if held not in (self.expected(), self.last_good):
            for name in {self.partition_of(id_) for id_, _ in (*held, *self.last_good, *self.expected())}:
                own, allowed = (
                    [row for row in rows if self.partition_of(row[0]) == name]
                    for rows in (held, self.last_good if name in blocked else self.expected())
                )
                assert own == allowed
        assert result["problems"] or held == self.expected() or (self.publishing and not self.expected())
        return blocked

    def partition_of(self, id_):
        local = self.made[id_].at.astimezone(ZoneInfo(self.settings.get("timezone", "UTC")))
        return f"{local:%G-W%V}" if "grain" in self.settings else f"{local:%F}"

    def before_edit(self):
        pass

    @rule(edit=st.sampled_from(EDITS))
    def edit(self, edit):
        self.before_edit()
        self.edits.append(edit)
        self.declare()
        self.check()

    @precondition(lambda self: self.edits)
    @rule()
    def undo(self):
        self.before_edit()
        self.edits.pop()
        self.declare()
        self.check()

    @rule()
    def collect(self):
        self.project.gc()
        self.check()


@dataclass
class Delivery:
    rows: list
    files: list = field(default_factory=list)
    forgotten: bool = False

    def text(self):
        return "".join(["at,id,version\n", *(f"{r.at.isoformat()},{r.id},{r.version}\n" for r in self.rows)]).encode()


class FolderHabits(Habits):
    kind = "csv"

    def __init__(self):
        super().__init__()
        self.project.declare(source={"kind": self.kind, "path": "drops/**/*"})
        self.names = itertools.count()
        self.deliveries = []
        self.days = []
        self.appends, self.later_days = False, itertools.count(13)
        self.declare()
        for day in (1, 2, 3):
            self.add(self.new_rows(day))
        self.check()

    @property
    def rows(self):
        return [row for delivery in self.deliveries if not delivery.forgotten for row in delivery.rows]

    def add(self, rows):
        delivery = Delivery(rows)
        self.deliveries.append(delivery)
        self.days.append(rows[0].at.date())
        delivery.files.append(self.write(self.new_name(False), delivery))

    def new_name(self, compressed):
        number = next(self.names)  # a new name sorts now before an old one, and now after
        return f"{number * 7 % 10}/{number}.csv{'.gz' * compressed}"

    def write(self, name, delivery):
        self.project.drop(name, gzip.compress(delivery.text()) if name.endswith(".gz") else delivery.text())
        return name

    def pick(self, number, wanted=lambda delivery: True):
        """One of the files in the folder, with its delivery."""
        found = [(delivery, name) for delivery in self.deliveries if wanted(delivery) for name in delivery.files]
        return found[number % len(found)] if found else (None, None)

    def remove(self, delivery, name):
        delivery.files.remove(name)
        (self.project.folder / "drops" / name).unlink()

    @rule(day=st.integers(2, 12))
    def deliver(self, day):
        rows = self.new_rows(day)
        if self.days.count(rows[0].at.date()) < 2:
            self.add(rows)
            self.check()

    @rule()
    def mistype_a_date(self):
        self.add([self.stray_row()])
        self.check()

    @rule(number=PICK, habit=st.sampled_from(["copy", "delete", "rename", "compress"]))
    def handle(self, number, habit):
        delivery, name = self.pick(number)
        if delivery is None:
            return
        if habit != "delete":
            packed = f"{name}.gz" if habit == "compress" and not name.endswith(".gz") else None
            delivery.files.append(self.write(packed or self.new_name(habit == "compress"), delivery))
        if habit != "copy":
            self.remove(delivery, name)
        self.check()

    @precondition(lambda self: not self.appends)
    @rule(number=PICK, moved=st.booleans())
    def correct(self, number, moved):
        delivery, name = self.pick(number, lambda delivery: not delivery.forgotten)
        if delivery is None:
            return
        outdated = Delivery(delivery.rows, [other for other in delivery.files if other != name], forgotten=True)
        delivery.rows = [Row(row.at, row.id, row.version + 1) for row in delivery.rows]
        if moved:
            self.remove(delivery, name)
        delivery.files = [self.write(f"fixed/{name}" if moved else name, delivery)]
        if moved or outdated.files:
            self.check_blocked("shardline forget")
            self.project.forget(f"drops/{name if moved else outdated.files[0]}")
            self.deliveries.append(outdated)
        self.check()

    def pick_later(self, number):
        """A file with a whole day's rows, and no copy. The first delivery stays as it is, so that there are rows."""
        return self.pick(
            number,
            lambda one: (
                one is not self.deliveries[0] and not one.forgotten and len(one.rows) > 4 and len(one.files) == 1
            ),
        )

    @precondition(lambda self: not self.appends)
    @rule(number=PICK, kept=st.sampled_from([0, 3]), accepted=st.booleans())
    def cut(self, number, kept, accepted):
        delivery, name = self.pick_later(number)
        if delivery is None:
            return
        whole, delivery.rows = delivery.rows, delivery.rows[:kept]
        self.write(name, delivery)
        blocked = self.check_blocked("shrink", "Nothing was published")
        if accepted and kept and "window" not in self.settings:
            self.check(accept=blocked)
        delivery.rows = whole
        self.write(name, delivery)
        self.check()

    @rule(number=PICK, way=st.sampled_from(["accept", "append", "restore"]))
    def overwrite_with_another_day(self, number, way):
        delivery, name = self.pick_later(number)
        if delivery is None or "window" in self.settings:
            return
        newer = Delivery(self.new_rows(next(self.later_days)), [name])
        self.write(name, newer)
        self.deliveries.append(newer)
        delivery.files, delivery.forgotten = [], not self.appends
        blocked = self.check_blocked("`append: true`", "Nothing was published")
        if way == "append" or self.appends:
            self.appends, delivery.forgotten = True, False
            self.project.declare(source=self.project.raw["source"] | {"append": True})
        elif way == "restore":
            delivery.files, delivery.forgotten = [self.write(name, delivery)], False
            newer.files = [self.write(self.new_name(False), newer)]
        self.check(accept=blocked if way == "accept" else [])

    @rule(number=PICK, accepted=st.booleans())
    def export_some_rows_again(self, number, accepted):
        delivery, _ = self.pick_later(number)
        if delivery is None or "where" in self.settings or "timezone" in self.settings or "window" in self.settings:
            return
        more = [self.new_row(delivery.rows[0].at) for _ in range(2)]
        again = Delivery([*delivery.rows[:4], *more])
        name = self.write(self.new_name(False), again)
        self.deliveries.append(Delivery(more))
        blocked = self.check_blocked("count twice")
        assert blocked
        if accepted:
            self.deliveries[-1] = again
            self.check(accept=blocked)
        self.deliveries[-1].forgotten = True
        self.project.forget(f"drops/{name}")
        self.check()

    @precondition(lambda self: "window" not in self.settings)
    @rule(day=st.integers(2, 12))
    def overwrite_as_spark_does(self, day):
        folder, (old, new) = f"job{next(self.names)}", (Delivery(self.new_rows(day)) for _ in range(2))
        self.deliveries.append(old)
        name = self.write(f"{folder}/part-00000-a.csv", old)
        self.check()
        (self.project.folder / "drops" / name).unlink()
        self.write(f"{folder}/part-00000-b.csv", new)
        self.deliveries[-1] = new
        assert self.check_blocked("`mirror: true`")
        self.project.forget(f"drops/{name}")
        self.check()

    @precondition(lambda self: self.publishing and not self.appends)
    @rule(number=PICK, whole=st.booleans(), accepted=st.booleans(), collected=st.booleans())
    def spoil_and_roll_back(self, number, whole, accepted, collected):
        delivery, name = self.pick_later(number)
        if delivery is None:
            return
        good, version, rows = self.last_good, self.project.manifest()["version"], delivery.rows
        delivery.rows = [Row(row.at, row.id, row.version + 1) for row in rows]
        self.write(name, delivery)
        self.check()
        partitions = [] if whole else sorted({self.partition_of(id_) for id_, _ in set(good) - set(self.last_good)})
        if self.last_good == good:
            return
        api.rollback(f"data@{version}", api.Caller(self.project.location), partitions, by="ana")
        if collected:
            self.project.gc()
            api.recover("data", self.project.location)
        result, held = self.night()
        assert (held, bool(result["problems"])) == (good, True)
        if not accepted:
            delivery.rows = [Row(row.at, row.id, row.version + 2) for row in rows]
            self.write(name, delivery)
        self.check(accept=result["partitions"]["blocked"] * accepted)

    @rule(number=PICK)
    def forget(self, number):
        delivery, name = self.pick(number, lambda delivery: delivery is not self.deliveries[0])
        if delivery:
            self.project.forget(f"drops/{name}")
            delivery.forgotten = True
            self.check()

    @rule()
    def add_a_column_that_no_file_has_and_undo(self):
        self.declare({"absent": {"type": "string", "role": "ignore"}})
        result, held = self.night()
        assert "optional" in " ".join(result["problems"])
        assert held == self.last_good or not self.publishing  # it is the release that is held
        self.declare()
        self.check()


class WarehouseHabits(Habits):
    """The first three days may be purged. Changes come from the 15th on, and are followed by a run for their dates."""

    def __init__(self):
        super().__init__()
        self.house = House(self.project, f"sqlite:///{self.project.folder}/house.db")
        self.house.execute("ALTER TABLE events ADD version int", "ALTER TABLE events ADD note text")
        self.rows, self.forgotten = [], []
        self.day = 14
        self.declare()
        for day in (1, 2, 3):
            self.insert(self.new_rows(day))
        self.check()

    def insert(self, rows):
        values = ", ".join(f"({row.id}, '{row.at.isoformat()}', {row.version})" for row in rows)
        self.house.execute(f'INSERT INTO events (id, "at", version) VALUES {values}')
        self.rows = self.rows + rows

    def delete(self, rows):
        self.house.execute(f"DELETE FROM events WHERE id IN ({', '.join(str(row.id) for row in rows)})")
        self.rows = [row for row in self.rows if row not in rows]

    def before_edit(self):
        """A forgotten window is known by its rows, so it would return once they are cut or read in another way."""
        self.delete(self.forgotten)
        self.forgotten = []

    def recent_day(self, number):
        self.before_edit()
        days = sorted({row.at.date() for row in self.rows if row.at.day >= 15})
        return [row for row in self.rows if days and row.at.date() == days[number % len(days)]]

    @staticmethod
    def dates(rows):
        return {"start": rows[0].at.date(), "end": rows[0].at.date() + timedelta(1)}

    @precondition(lambda self: self.day < 27)
    @rule()
    def deliver(self):
        self.before_edit()
        self.day += 1
        self.insert(rows := self.new_rows(self.day))
        self.check(**self.dates(rows))

    @rule()
    def mistype_a_date(self):
        self.insert([self.stray_row()])
        self.check()

    @rule(before=st.sampled_from(["2024-01-01T12", "2024-01-02", "2024-01-03T12", "2024-01-04"]))
    def purge(self, before):
        self.house.execute(f"""DELETE FROM events WHERE "at" < '{before}'""")
        self.check()

    @rule()
    def copy_the_table_back(self):
        self.house.execute(
            "CREATE TABLE other AS SELECT * FROM events ORDER BY id DESC",
            "DROP TABLE events",
            "ALTER TABLE other RENAME TO events",
        )
        self.check(start="2024-01-15", end="2024-01-31")

    @rule(number=PICK)
    def correct(self, number):
        if rows := self.recent_day(number):
            self.delete(rows)
            self.insert([Row(row.at, row.id, row.version + 1) for row in rows])
            self.check(**self.dates(rows))

    @rule(number=PICK)
    def cut_and_mend(self, number):
        if rows := self.recent_day(number):
            self.delete(rows)
            self.check_blocked("shrink", **self.dates(rows))
            self.insert(rows)
            self.check(**self.dates(rows))

    @precondition(lambda self: "timezone" not in self.settings)
    @rule(number=PICK)
    def forget(self, number):
        if rows := self.recent_day(number):
            self.project.forget(f"{rows[0].at:%G-W%V}" if "grain" in self.settings else f"{rows[0].at:%F}")
            self.forgotten = [row for row in self.rows if self.slot(row) == self.slot(rows[0])]
            self.rows = [row for row in self.rows if row not in self.forgotten]
            self.check(**self.dates(rows))


def play(habits, *, examples, **attributes):
    machine = type(habits.__name__, (habits,), attributes)
    phases = [Phase.generate]  # shrinking a failure would take minutes
    run_state_machine_as_test(machine, settings=settings(max_examples=examples, stateful_step_count=20, phases=phases))


@pytest.mark.heavy
@pytest.mark.parametrize("habits", [FolderHabits, WarehouseHabits])
def test_the_release_holds_the_models_rows_or_the_last_good_ones(habits):
    play(habits, publishing=True, examples=4)


@pytest.mark.system
@pytest.mark.parametrize("habits", [FolderHabits, WarehouseHabits])
def test_the_same_over_many_more_histories_without_converting(habits):
    play(habits, publishing=False, examples=30)


@pytest.mark.system
def test_the_same_over_more_histories_with_rollbacks():
    play(FolderHabits, publishing=True, examples=15)
