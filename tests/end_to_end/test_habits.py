"""What people do to folders, warehouses and specs never publishes other rows than a plain model's without a word.

A step that Shardline can understand must give the model's rows. One that it cannot must be named, and the advice that
the message gives must then lead to the model's rows.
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

    def __init__(self):
        super().__init__()
        self.project = Project(tempfile.mkdtemp())
        self.edits = []
        self.ids = itertools.count()
        self.months = itertools.count()

    def teardown(self):
        shutil.rmtree(self.project.folder)

    def new_rows(self, day):
        hours = [6, 18] * (ROWS_A_DAY // 2)  # in Tokyo these are two days
        return [Row(datetime(2024, 1, 1, hour, tzinfo=UTC) + timedelta(day - 1), next(self.ids)) for hour in hours]

    def stray_row(self):
        month = next(self.months)
        return Row(datetime(2024 + month // 9, 3 + month % 9, 1, 6, tzinfo=UTC), next(self.ids))

    @property
    def settings(self):
        return {key: value for edit in self.edits for key, value in edit.items()}

    def declare(self, columns=None):
        found = self.settings
        partition = {"column": "at", "start": "2024-01-01"} | {k: found[k] for k in ("grain", "timezone") if k in found}
        columns = COLUMNS | found.get("optional", {}) | (columns or {})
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

    def night(self, **dates):
        """Returns the run's result and the rows of the newest release."""
        if not self.publishing:
            return self.project.ingest(**dates), self.project.releasable("id", "version")
        result = self.project.run(**dates)
        return result, sorted((row["id"][0], row["version"][0]) for row in self.project.records())

    def check(self, **dates):
        result, held = self.night(**dates)
        assert result["problems"] == []
        assert held == self.expected() or (self.publishing and not self.expected())
        if "window" in self.settings and any(row.stray for row in self.rows):
            assert any(note.startswith("Stray dates") for note in result["notes"])

    def check_named(self, *words, **dates):
        result, held = self.night(**dates)
        said = " ".join(
            result["problems"] + [note for note in result["notes"] if note.startswith(("Warning", "Stray"))]
        )
        assert held == self.expected() or any(word in said for word in words)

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
    def __init__(self):
        super().__init__()
        self.project.declare(source={"kind": "csv", "path": "drops/**/*"})
        self.names = itertools.count()
        self.deliveries = []
        self.days = []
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
            self.check_named("shardline forget")
            self.project.forget(f"drops/{name if moved else outdated.files[0]}")
            self.deliveries.append(outdated)
        self.check()

    @rule(number=PICK, kept=st.sampled_from([0, 1]))
    def cut_and_mend(self, number, kept):
        delivery, name = self.pick(number, lambda delivery: not delivery.forgotten and len(delivery.rows) > 1)
        if delivery is None or delivery is self.deliveries[0]:
            return
        whole, delivery.rows = delivery.rows, delivery.rows[:kept]
        self.write(name, delivery)
        # Under `where` a cut may cost too few rows to block. What it leaves after a gap is named as a stray.
        self.check_named("shardline forget" if len(delivery.files) > 1 else "shrink", f"drops/{name}")
        delivery.rows = whole
        self.write(name, delivery)
        self.check()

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
        self.check_named("optional")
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
            self.check_named("shrink", **self.dates(rows))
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


def play(habits, *, publishing, examples):
    machine = type(habits.__name__, (habits,), {"publishing": publishing})
    phases = [Phase.generate]  # shrinking a failure would take minutes
    run_state_machine_as_test(machine, settings=settings(max_examples=examples, stateful_step_count=20, phases=phases))


@pytest.mark.heavy
@pytest.mark.parametrize("habits", [FolderHabits, WarehouseHabits])
def test_the_release_holds_the_models_rows_or_the_run_names_a_problem(habits):
    play(habits, publishing=True, examples=4)


@pytest.mark.system
@pytest.mark.parametrize("habits", [FolderHabits, WarehouseHabits])
def test_the_same_over_many_more_histories_without_converting(habits):
    play(habits, publishing=False, examples=30)
