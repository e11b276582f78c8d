"""Any history of all three tables ends where a fresh build does, and where a search row by row does."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from shardline import api
from tests.helpers.lookups import seen_by
from tests.helpers.project import DAILY, Project

HOURS = st.sampled_from([0, 1, 22, 23, 24, 25, 47, 48, 49, 71, 100])
KEYS = st.sampled_from("ab")
FILES = st.integers(0, 2)
EDITS = [
    *(
        {"as_of": as_of}
        for as_of in ({}, {"within": 2}, {"within": 24, "delay": 1}, {"within": 48, "delay": 1, "last": 2})
    ),
    *({"window": window} for window in (None, 2)),
    *({"grain": grain} for grain in ("day", "week")),
    *({"where": where} for where in (None, "size is distinct from 1")),
]
HEADERS = {"rows": "k,hour", "events": "k,hour,value", "sizes": "k,size"}


class Histories(RuleBasedStateMachine):
    """A looked-up value is ten times its own hour and a digit, so that it shows when it became known."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.project, self.files, self.deliveries = Project(self.folder / "incremental"), {}, 0
        self.settings = {"as_of": {"within": 2}, "window": None, "grain": "day", "where": None}
        self.declare()
        self.deliver("rows/first", [("a", 24), ("b", 48)])
        self.deliver("events/first", [("a", 0, 0), ("b", 46, 460)])
        self.deliver("sizes/first", [("z", 0)])

    def declare(self):
        as_of = {key: value if key == "last" else f"{value}h" for key, value in self.settings["as_of"].items()}
        columns = {
            "k": "string",
            "hour": {"type": "timestamp", "format": "epoch"},
            "value": {"type": "list[float]" if "last" in as_of else "float", "lookup": "events"},
            "size": {"type": "float", "lookup": "sizes"},
        }
        lookups = {name: {"source": {"kind": "csv", "path": f"drops/{name}"}, "match": "k"} for name in HEADERS}
        lookups["events"] |= {"as_of": as_of | {"column": "hour"}, "format": "epoch"}
        lookups["sizes"]["on_change"] = "rewrite"
        lookups["events"]["source"]["append"] = False
        self.project.declare(
            columns,
            source=lookups.pop("rows")["source"],
            lookups=lookups,
            partition=DAILY | {"column": "hour", "grain": self.settings["grain"]},
            window=self.settings["window"],
            where=self.settings["where"],
        )

    def deliver(self, name, rows):
        self.deliveries += 1  # an unread column, so that no two deliveries have the same bytes
        table = name.partition("/")[0]
        spelled = rows if table == "sizes" else [(k, hour * 3600, *rest) for k, hour, *rest in rows]
        lines = (",".join(map(str, row)) + "," for row in spelled)
        self.files[name] = (
            rows,
            self.project.drop(f"{name}.csv", f"{HEADERS[table]},n{self.deliveries}", *lines).read_bytes(),
        )

    def rows_of(self, table, but=None):
        return [row for name, (rows, _) in self.files.items() if name.startswith(table) and name != but for row in rows]

    def ingest(self):
        assert self.project.ingest(allow_shrink=True)["problems"] == []

    @rule(file=FILES, rows=st.lists(st.tuples(KEYS, HOURS), max_size=5), now=st.booleans())
    def deliver_rows(self, file, rows, now):
        self.deliver(f"rows/{file}", rows)
        if now:
            self.ingest()

    @rule(file=FILES, rows=st.dictionaries(st.tuples(KEYS, HOURS), st.integers(0, 2), max_size=6), now=st.booleans())
    def deliver_events(self, file, rows, now):
        taken = {(k, hour): value for k, hour, value in self.rows_of("events", but=f"events/{file}")}
        self.deliver(f"events/{file}", [(*key, taken.get(key, key[1] * 10 + digit)) for key, digit in rows.items()])
        if now:
            self.ingest()

    @rule(file=FILES, rows=st.dictionaries(KEYS, st.integers(0, 2)), now=st.booleans())
    def deliver_sizes(self, file, rows, now):
        taken = dict(self.rows_of("sizes", but=f"sizes/{file}"))
        self.deliver(f"sizes/{file}", [(k, taken.get(k, size)) for k, size in rows.items()])
        if now:
            self.ingest()

    @precondition(lambda self: len(self.files) > 3)
    @rule(forget=st.booleans(), data=st.data())
    def archive_or_forget(self, forget, data):
        name = data.draw(st.sampled_from([name for name in sorted(self.files) if "first" not in name]))
        self.ingest()
        if forget:
            self.project.forget(f"drops/{name}.csv")
            del self.files[name]
        else:
            (self.project.folder / f"drops/{name}.csv").unlink(missing_ok=True)

    @rule(edit=st.sampled_from(EDITS))
    def edit(self, edit):
        self.settings |= edit
        self.declare()

    @rule(recover=st.booleans())
    def upkeep(self, recover):
        self.ingest()
        self.project.gc()
        if recover:
            api.recover("data", self.project.location)

    def teardown(self):
        try:
            self.compare()
        finally:
            shutil.rmtree(self.folder)

    def compare(self):
        self.ingest()
        fresh = Project(self.folder / "fresh").declare(**self.project.raw)
        for name, (_, content) in self.files.items():
            fresh.drop(f"{name}.csv", content)
        fresh.ingest()
        ours, theirs = (project.plan_inputs().contents for project in (self.project, fresh))
        assert not ours.lookups_due
        assert [(s.partition, s.fingerprint, s.rows) for s in ours.stagings] == [
            (s.partition, s.fingerprint, s.rows) for s in theirs.stagings
        ]
        as_of, sizes = self.settings["as_of"], dict(self.rows_of("sizes"))
        for row in (row for row in self.project.staged() if row["partition"] in ours.partitions):
            hour = row["hour"].timestamp() // 3600
            values = [] if row["value"] is None else row["value"] if "last" in as_of else [row["value"]]
            assert all(value // 10 <= hour - as_of.get("delay", 0) for value in values)
            events = [(at, value) for k, at, value in self.rows_of("events") if k == row["k"]]
            assert (values, row["size"]) == (seen_by(hour, events, **as_of), sizes.get(row["k"]))


@pytest.mark.system
def test_incremental_equals_fresh_and_no_value_is_later_than_its_row():
    run_state_machine_as_test(Histories, settings=settings(max_examples=15, stateful_step_count=12))
