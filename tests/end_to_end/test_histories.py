"""Any history of drops, spec edits, releases and gc ends where a fresh build of the final input does."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from shardline.formats.manifest import SPLITS, Rows
from shardline.publish.convert.item import Receipt
from tests.helpers.project import DAILY, Project

COLUMNS = {
    "at": "timestamp",
    "k": "int",
    "x": {"type": "float", "transform": "zscore"},
    "w": {"type": "string", "transform": "vocabulary"},
}
EDITS = [
    *({"where": where} for where in (None, "k != 1")),
    *({"key": key} for key in (None, "k")),
    *({"window": window} for window in (None, 2)),
    *({"partition": partition} for partition in (DAILY, DAILY | {"grain": "week"}, DAILY | {"timezone": "Asia/Tokyo"})),
    *({"split": split} for split in ({"hash": "k"}, {"dates": {"validation": "-1d"}})),
    *({"columns": COLUMNS | extra} for extra in ({}, {"x": {"type": "float", "on_null": "drop"}}, {"w": "bytes"})),
]
TIMES = ["2024-01-06T01:00Z", "2024-01-06T20:00Z", "2024-01-07T12:00Z", "2024-01-08T12:00Z", ""]
ROWS = st.lists(
    st.tuples(*map(st.sampled_from, (TIMES, "0123", ["", "1", "2.5", "bad"], "abc"))).map(",".join), max_size=6
)
NAMES = st.sampled_from(["a.csv", "b.csv", "c.csv"])


class History:
    """A project, beside a plain record of the files that should count."""

    def __init__(self, folder):
        self.project = Project(Path(folder) / "incremental").declare(COLUMNS, partition=DAILY, max_quarantined=1)
        self.files = {}
        self.deliveries = 0
        self.deliver("first.csv", ["2024-01-05T12:00Z,0,1,a", "2024-01-06T12:00Z,9,3,b"])

    def deliver(self, name, rows):
        self.deliveries += 1  # an unread column, so that no two deliveries have the same bytes
        self.files[name] = self.project.drop(
            name, f"at,k,x,w,n{self.deliveries}", *(f"{r}," for r in rows)
        ).read_bytes()

    def copy(self, name):
        self.files[f"z{name}"] = self.project.drop(f"z{name}", self.files[name]).read_bytes()

    def archive(self, name):
        self.project.ingest(allow_shrink=True)
        (self.project.folder / "drops" / name).unlink(missing_ok=True)

    def forget(self, name):
        self.project.ingest(allow_shrink=True)
        self.project.forget(f"drops/{name}")
        self.files = {other: content for other, content in self.files.items() if content != self.files[name]}

    def fresh(self):
        fresh = Project(tempfile.mkdtemp(dir=self.project.folder.parent)).declare(**self.project.raw)
        for name, content in self.files.items():
            fresh.drop(name, content)
        return fresh


def ingest_all(project):
    """These files are meant as they are, whatever they lose or repeat."""
    project.ingest()
    assert project.ingest(allow_shrink=True, accept=["all"])["problems"] == []


def staged_outcome(project):
    """What the next release would hold: each partition's rows and counts, and the rows without a time."""
    import pyarrow.parquet as pq

    ingest_all(project)
    contents = project.plan_inputs().contents
    rows = {
        staging.partition: [pq.read_table(project.dataset / f"staged/{p.fingerprint}.parquet") for p in staging.parts]
        for staging in contents.stagings
    }
    counts = {name: (partition.fingerprint, partition.rows) for name, partition in contents.partitions.items()}
    return rows, counts, contents.unassigned


def has_training_rows(project):
    return any(staging.count("train") for staging in project.plan_inputs().contents.stagings)


def publish(project):
    """Returns whether the newest release now holds what is staged. Only a lack of rows may prevent that."""
    ingest_all(project)
    if not has_training_rows(project):
        return False
    assert project.publish()["problems"] == []
    return True


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.history = History(self.folder)

    @rule(name=NAMES, rows=ROWS)
    def deliver(self, name, rows):
        self.history.deliver(name, rows)

    @precondition(lambda self: len(self.history.files) > 1)
    @rule(action=st.sampled_from(["archive", "forget", "copy"]), data=st.data())
    def handle(self, action, data):
        name = data.draw(st.sampled_from(sorted(set(self.history.files) - {"first.csv"})))
        if action != "copy" or (self.history.project.folder / "drops" / name).exists():
            self.history.project.ingest()
            getattr(self.history, action)(name)
            self.history.project.ingest()

    @rule(edit=st.sampled_from(EDITS))
    def edit(self, edit):
        self.history.project.declare(**edit)

    @rule()
    def night(self):
        self.history.project.ingest()

    @rule()
    def collect(self):
        self.history.project.ingest()
        self.history.project.gc()

    def teardown(self):
        try:
            self.compare(self.history.project, self.history.fresh())
        finally:
            shutil.rmtree(self.folder)

    def compare(self, project, fresh):
        assert staged_outcome(project) == staged_outcome(fresh)
        if has_training_rows(fresh) and not project.plan_inputs().last:
            assert [item.id for item in project.items()] == [item.id for item in fresh.items()]


class PublishedHistories(Histories):
    """The same, with releases on the way. The last one must hold the rows that a fresh build stages."""

    compared = 0

    def __init__(self):
        super().__init__()
        self.history.project.declare(refit="never")

    @rule(collect=st.booleans())
    def release(self, collect):
        publish(self.history.project)
        if collect:
            self.history.project.gc()

    def compare(self, project, fresh):
        super().compare(project, fresh)
        if not publish(project):
            return
        project.gc()
        assert project.verify(deep=True)["ok"]
        rows, counts, unassigned = staged_outcome(fresh)
        manifest = project.manifest()
        assert {name: (p["fingerprint"], Rows(**p["rows"])) for name, p in manifest["partitions"].items()} == counts
        assert manifest["unassigned"] == unassigned
        staged = [row for tables in rows.values() for table in tables for row in table.to_pylist()]
        stored = [(split, row["at"][0], row["k"][0]) for split in manifest["splits"] for row in project.records(split)]
        assert sorted(stored) == sorted((SPLITS[row["__split"]], row["at"].timestamp(), row["k"]) for row in staged)
        PublishedHistories.compared += 1


def test_any_history_stages_what_a_fresh_build_does():
    run_state_machine_as_test(Histories, settings=settings(max_examples=25, stateful_step_count=12))


@pytest.mark.system
@pytest.mark.heavy
def test_any_history_with_releases_and_gc_publishes_what_a_fresh_build_stages():
    run_state_machine_as_test(PublishedHistories, settings=settings(max_examples=10, stateful_step_count=12))
    assert PublishedHistories.compared >= 5


@pytest.mark.heavy
@pytest.mark.parametrize(
    "edits", [[{"key": "k"}, {"where": "k != 1"}], [{"split": {"dates": {"test": "-1d"}}}, {"window": 3}]]
)
def test_whole_runs_give_the_bytes_of_a_fresh_build(tmp_path, edits):
    history = History(tmp_path)
    history.deliver("a.csv", ["2024-01-06T01:00Z,1,2,a", "2024-01-07T01:00Z,2,,c", "2024-01-07T02:00Z,2,4,b"])
    project = history.project.declare(refit="never")
    project.run()
    history.deliver("b.csv", ["2024-01-08T01:00Z,3,9,a", "2024-01-06T01:00Z,1,7,b"])
    history.deliver("c.csv", ["2024-01-07T01:00Z,5,100,a"])
    project.declare(**edits[0]).run(allow_shrink=True)
    history.archive("b.csv")
    history.forget("c.csv")
    history.deliver("a.csv", ["2024-01-06T01:00Z,1,2,a", "2024-01-07T01:00Z,2,5,c"])
    assert not project.declare(**edits[1]).run(allow_shrink=True)["refit"]

    # A fresh fit would differ from the frozen one, so the fresh rows are converted with a copy of that.
    fresh = history.fresh()
    fresh.ingest()
    shutil.copytree(project.dataset / "transforms", fresh.dataset / "transforms")
    transform = project.manifest()["transform"]["id"]
    items = [item.model_copy(update={"transform": transform}) for item in fresh.items()]
    from shardline.publish.convert.worker import convert

    receipts = [Receipt.model_validate_json(convert(fresh.location.store("data"), i.model_dump_json())) for i in items]
    built = sorted(shard.sha256 for receipt in receipts for shards in receipt.shards.values() for shard in shards)
    assert built == sorted(shard["sha256"] for shard in project.shards())
    assert len(built) >= 3
