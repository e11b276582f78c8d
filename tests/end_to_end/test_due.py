"""What is due is redone, and no guard lifts another."""

import os
import random
import shutil
import time
from datetime import UTC, datetime

import pytest

import shardline
from shardline import api
from shardline.errors import UsageError
from shardline.sources.listing import Listing
from shardline.spec import load_spec
from shardline.spec.base import BUILD, PARSE, STEP_VERSIONS
from shardline.store.records import Drop
from tests.helpers.project import AT_AND_ID, DAILY, Project
from tests.helpers.tables import json_lines, write_parquet

COLUMNS = {"at": {"type": "timestamp", "role": "ignore"}, "user": "string", "n": "int"}
SETTLING = {"kind": "csv", "path": "drops", "mirror": True, "settle": 60}


def deliver(project, day, count, name=None, first=0):
    rows = (f"2024-03-{day:02}T{n % 24:02}:00Z,u{n % 5},{first + n}" for n in range(count))
    return project.drop(name or f"{day}.csv", "at,user,n", *rows)


def rows_by_day(project):
    return {staging.partition[-2:]: staging.rows.written for staging in project.plan_inputs().contents.stagings}


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
@pytest.mark.parametrize("root", [None, "./store/", "data/../store", "{folder}/store", "link", "."])
def test_a_store_never_ingests_itself(project, monkeypatch, kind, root):
    monkeypatch.chdir(project.folder)
    if kind == "parquet":
        write_parquet(project.folder / "data/a.parquet", id=[1, 2, 3])
    else:
        project.drop("a.jsonl", json_lines([{"id": n} for n in (1, 2, 3)]))
    (project.folder / "store").mkdir()
    (project.folder / "link").symlink_to("store")
    spec = {"name": "own", "source": {"kind": kind, "path": "."}, "columns": {"id": "int"}}
    root = root and root.format(folder=project.folder)
    for trial in (None, "try", None):
        result = shardline.run(spec, root=root, trial=trial)
        assert (result["rows"]["written"], result["version"], result["problems"]) == (3, 1, [])


@pytest.mark.heavy
@pytest.mark.parametrize("mirror", [False, True])
def test_store_files_that_were_read_are_withdrawn_and_an_archived_file_stays(project, monkeypatch, mirror):
    write_parquet(project.folder / "a.parquet", id=[1, 2, 3])
    write_parquet(project.folder / "staged/b.parquet", id=[4])
    project.declare({"id": "int"}, source={"kind": "parquet", "path": ".", "mirror": mirror})
    with monkeypatch.context() as patch:
        patch.setattr(Listing, "is_store_file", lambda *_: False)
        for _ in range(3):
            project.run()
    assert len(project.staged("id")) > 2 * 4  # so that the guards against shrinking have a say
    if not mirror:
        (project.folder / "staged/b.parquet").unlink()
    result = project.run()
    assert (result["published"], result["rows"]["written"], result["problems"]) == (True, 4, [])
    assert project.staged("id") == [1, 2, 3, 4]
    assert not project.run()["published"]


def test_a_path_within_the_store_is_refused_and_another_tools_dataset_json_hides_nothing(project):
    project.drop("dataset.json", '{"format": 1}')
    project.drop("staged/a.csv", "id", "1")
    project.drop("catalog.sqlite.csv", "id", "2")
    project.declare({"id": "int"}, source={"kind": "csv", "path": "."}).ingest()
    assert project.staged("id") == [1, 2]
    with pytest.raises(UsageError, match="store/data/staged lies in the store itself"):
        project.declare(source={"kind": "parquet", "path": "store/data/staged"}).ingest()


@pytest.mark.parametrize("edit", [{"on_null": "quarantine"}, {"role": "label"}])
def test_a_null_list_leaves_once_it_is_no_longer_taken_for_an_empty_one(project, edit):
    project.drop("a.csv", "id,tags", "1,[1]", "2,", "3,[]")
    project.declare({"id": "int", "tags": "list[int]"}, max_quarantined=1).ingest()
    assert project.staged("id") == [1, 2, 3]
    project.declare({"id": "int", "tags": {"type": "list[int]"} | edit}).ingest()
    assert project.staged("id") == [1, 3]


@pytest.mark.parametrize(("step", "parsed_again"), [(PARSE, True), (BUILD, False)])
def test_a_steps_new_version_reaches_the_stored_rows_and_spares_a_blocked_partitions(
    project, monkeypatch, step, parsed_again
):
    project.declare(COLUMNS, partition=DAILY)
    for day, count in ((1, 10), (2, 10), (2, 1)):
        deliver(project, day, count)
        project.ingest()
    fragments = set(project.dataset.glob("fragments/*"))
    monkeypatch.setitem(STEP_VERSIONS, step, STEP_VERSIONS[step] + 1)
    result = project.ingest()["ingest"]
    assert (result["staged"], result["rejected"], rows_by_day(project)) == (
        ["2024-03-01"],
        ["2024-03-02"],
        {"01": 10, "02": 10},
    )
    assert (set(project.dataset.glob("fragments/*")) != fragments) == parsed_again


@pytest.fixture
def truncated(project):
    """Day 2 had 102 rows, and its large file now has 5."""
    lookups = {"users": {"source": {"kind": "csv", "path": "drops/users"}, "match": ["user"]}}
    project.declare(COLUMNS | {"city": {"type": "string", "lookup": "users"}}, partition=DAILY, lookups=lookups)
    project.drop("users/a.csv", "user,city", *(f"u{n},Oslo" for n in range(5)))
    project.drop("users/b.csv", "user,city", "nobody,Lima")
    for day in (1, 2, 3):
        deliver(project, day, 100)
    deliver(project, 2, 2, "late.csv", 500)
    project.run()
    deliver(project, 2, 5)
    assert project.run()["partitions"]["blocked"] == ["2024-03-02"]
    return project


def purge_outside_the_window(project):
    project.declare(window=1).run()
    project.erase("u3", purge=True)
    project.declare(window=None)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "action",
    [
        lambda project: project.forget("late.csv"),
        lambda project: project.forget("users/b.csv"),
        lambda project: (
            project.forget("late.csv"),
            project.run(),
            project.gc(),
            api.recover("data", project.location),
        ),
        lambda project: project.erase("u3", purge=True),
        purge_outside_the_window,
    ],
    ids=["forget", "forget of a lookup", "forget, gc and recover", "purge", "purge outside the window"],
)
def test_a_truncated_day_stays_blocked_until_it_is_whole(truncated, action):
    action(truncated)
    deliver(truncated, 2, 1, "later.csv", 600)
    assert truncated.run()["partitions"]["blocked"] == ["2024-03-02"]
    assert "2024-03-02" not in truncated.manifest()["partitions"]
    deliver(truncated, 2, 100)
    assert (truncated.run()["problems"], rows_by_day(truncated)["02"] > 80) == ([], True)


@pytest.mark.heavy
def test_a_trial_holds_a_truncated_day_back_too_and_forgetting_that_file_settles_it(truncated):
    assert truncated.run(trial="try")["partitions"]["blocked"] == ["2024-03-02"]
    assert truncated.forget("2.csv")["problems"] == []
    assert (rows_by_day(truncated)["02"], truncated.run(trial="try")["problems"]) == (2, [])


def week(project, one_file=False, **keys):
    """Nine days, of which the seventh has a fifth of the usual rows."""
    project.declare(COLUMNS, **{"partition": DAILY, "anomalies": "block"} | keys)
    chance, files = random.Random(1), {}
    for day in range(1, 10):
        rows = (
            f"2024-03-0{day}T{chance.randrange(24):02}:00Z,u{chance.randrange(20)},{chance.randrange(100)}"
            for _ in range(60 if day == 7 else 300)
        )
        files.setdefault("all" if one_file else day, []).extend(rows)
    for name, rows in files.items():
        project.drop(f"{name}.csv", "at,user,n", *rows)
    return project


@pytest.mark.parametrize("one_file", [False, True])
@pytest.mark.parametrize(("before", "after"), [({}, {"timezone": "Asia/Tokyo"}), ({"grain": "month"}, {})])
def test_rows_that_have_passed_stay_after_an_edit_of_partition(project, one_file, before, after):
    week(project, one_file, partition=DAILY | before).ingest(accept=[] if before else ["2024-03-07"])
    result = project.declare(partition=DAILY | after).ingest()
    assert (result["problems"], len(project.releasable("n")), bool(result["anomalies"])) == ([], 2460, True)


@pytest.mark.parametrize("one_file", [False, True])
def test_rows_that_have_not_passed_stay_out_after_an_edit_of_the_zone(project, one_file):
    assert week(project, one_file).ingest()["partitions"]["blocked"] == ["2024-03-07"]
    assert (
        "2024-03-07" in project.declare(partition=DAILY | {"timezone": "Europe/Oslo"}).ingest()["partitions"]["blocked"]
    )


@pytest.mark.heavy
def test_a_trial_keeps_what_its_original_let_through_and_no_more(project):
    week(project, one_file=True).run()
    assert project.run(trial="try")["partitions"]["blocked"] == ["2024-03-07"]
    project.run(accept="2024-03-07")
    result = project.run(trial="other")
    assert (result["problems"], result["rows"]["written"], [one["accepted"] for one in result["anomalies"]]) == (
        [],
        2460,
        [True],
    )
    assert project.run(trial="try")["problems"] == []


@pytest.mark.heavy
def test_rows_that_have_passed_return_to_the_window_after_a_purge(project):
    week(project).run(accept="2024-03-07")
    project.declare(window=2).run()
    project.erase("u1", purge=True)
    result = project.declare(window=None).run()
    assert (result["problems"], len(project.manifest()["partitions"])) == ([], 9)


def part(project, name, ids, settled=True):
    file = project.drop(name, "id", *ids)
    if settled:
        os.utime(file, (time.time() - 600,) * 2)
    return file


@pytest.mark.parametrize(
    "names", [("part-00000-b", "part-00001-b"), ("new", "newer"), ("part-00000-a", "part-00001-a")]
)
def test_a_mirror_takes_a_half_settled_overwrite_whole_or_not_at_all(project, names):
    part(project, "part-00000-a.csv", range(60))
    part(project, "part-00001-a.csv", range(60, 100))
    project.declare({"id": "int"}, source=SETTLING).ingest()
    shutil.rmtree(project.folder / "drops")
    part(project, f"{names[0]}.csv", range(1000, 1060))
    part(project, f"{names[1]}.csv", range(1060, 1100), settled=False)
    assert f"All rows stay as they were until drops/{names[1]}.csv is ready" in project.ingest()["notes"][-1]
    assert project.staged("id") == list(range(100))
    part(project, f"{names[1]}.csv", range(1060, 1100))
    project.ingest()
    assert project.staged("id") == list(range(1000, 1100))


def test_a_mirror_adds_all_parts_of_a_job_together_and_does_not_wait_for_the_next_job(project):
    part(project, "part-00000-a.csv", [1])
    part(project, "part-00001-a.csv", [2], settled=False)
    project.declare({"id": "int"}, source=SETTLING).ingest()
    assert project.staged("id") == []
    part(project, "part-00001-a.csv", [2])
    part(project, "part-00000-b.csv", [3], settled=False)
    project.ingest()
    assert project.staged("id") == [1, 2]


@pytest.mark.heavy
@pytest.mark.parametrize("corrected", [False, True])
def test_a_trials_own_history_loses_a_file_that_the_original_forgot(project, corrected):
    columns = {"at": COLUMNS["at"], "user": "string", "item": "string"}
    for day in (1, 2, 3):
        project.drop(f"{day}.csv", "at,user,item", f"2024-03-0{day}T01:00,ann,item{day}")
    project.declare(columns, partition=DAILY).run()
    as_of = {"column": "at", "within": "9d", "delay": "1s", "last": 5}
    edit = {"lookups": {"past": {"source": project.raw["source"], "match": ["user"], "as_of": as_of}}}
    edit["columns"] = columns | {"seen": {"type": "list[string]", "lookup": "past", "from": "item"}}
    trial = Project(project.folder).declare(**project.raw | edit)
    trial.run(trial="try")
    project.declare()
    if corrected:
        project.drop("1.csv", "at,user,item", "2024-03-01T01:00,ann,other")
        project.run()
    project.forget("1.csv")
    assert trial.declare().run(trial="try")["problems"] == []
    trial.dataset = project.root / "try"
    assert [row["seen"] for row in trial.records(by="item")] == [[], [b"item2"]]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("module", "statement"), [("factor.py", "from factor import K"), ("rules/inner.py", "from rules import K")]
)
def test_an_edit_of_a_module_that_preprocess_imports_is_a_refit(project, module, statement):
    (project.folder / "rules").mkdir()
    (project.folder / "rules/__init__.py").write_text("from .inner import K")
    (project.folder / "own.py").write_text(f"{statement}\ndef preprocessing_fn(raw): return {{'y': raw['id'] * K}}")
    project.declare({"id": "int"}, preprocess="own.py").drop("a.csv", "id", "1", "2")
    for factor in (2, 3):  # within one process, and perhaps one second
        (project.folder / module).write_text(f"K = {factor}")
        assert (project.run()["refit"], project.column("y")) == (True, [factor, 2 * factor])
    assert not project.run()["published"]


def test_entering_a_drop_looks_at_no_more_entries_in_a_long_ledger(project, monkeypatch):
    def looks_for_one_more(count):
        for n in range(count):
            project.drop(f"{n}.csv", "id", n)
        project.declare({"id": "int"}).ingest()
        for n in range(10):
            project.drop(f"new-{count}-{n}.csv", "id", -count - n)
        looks, caller = [], api.Caller(project.location)
        with monkeypatch.context() as patch:
            patch.setattr(
                Drop, "identity", property(lambda drop, real=Drop.identity.fget: looks.append(1) or real(drop))
            )
            api.extract(load_spec(project.spec), caller, api.Dates())
        return len(looks)

    few, many = looks_for_one_more(20), looks_for_one_more(120)
    assert many - few <= 110  # one look at each entry, where ten new drops each took a pass over all


@pytest.mark.heavy
def test_a_permit_to_shrink_and_the_clock_outlive_the_catalog(project):
    project.declare(AT_AND_ID, partition=DAILY, window=1).day(1, 100)
    project.day(2, 100)
    project.ingest_at(datetime(2024, 1, 2, 12, tzinfo=UTC))
    (project.root / "catalog.sqlite").unlink()
    api.recover("data", project.location)
    project.publish()
    assert list(project.manifest()["partitions"]) == ["2024-01-01"]
    project.declare(window=None).run()
    project.day(1, 3)
    project.day(2, 3)
    project.ingest(allow_shrink=True)
    (project.root / "catalog.sqlite").unlink()
    api.recover("data", project.location)
    assert (project.publish()["problems"], project.manifest()["version"]) == ([], 3)
