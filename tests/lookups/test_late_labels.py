"""No row is labelled before its label can be known, and no row changes its split unawares."""

import io
import random
import sqlite3
from datetime import date, datetime, timedelta

import pytest
from PIL import Image

from shardline import api
from shardline.catalog.history import Amendments
from shardline.dataset.dataset import open_dataset
from shardline.errors import UsageError
from shardline.spec import load_spec
from shardline.store.records import SpecDocument
from tests.helpers.project import AT_AND_ID, DAILY

DISPUTES = {
    "source": {"kind": "csv", "path": "drops/disputes"},
    "match": "id",
    "after": {"column": "on", "within": "3d"},
}
DISPUTED = {"reason": {"type": "string", "lookup": "disputes", "role": "ignore"}}
FRAUD = {"fraud": {"type": "bool", "expr": "reason is not null", "role": "label"}}


def days(first, last):
    return [f"2024-01-{day:02d}" for day in range(first, last + 1)]


def with_days(project, count, **keys):
    for day in range(1, count + 1):
        project.day(day)
    return project.declare(AT_AND_ID, **keys)


def test_a_row_gets_the_first_row_after_it_once_that_can_be_known(project):
    with_days(project, 4).declare(AT_AND_ID | DISPUTED | FRAUD, partition=DAILY, lookups={"disputes": DISPUTES})
    project.drop(
        "disputes/a.csv",
        "id,on,reason",
        *("1000,2024-01-03T00:00,second", "1000,2024-01-02T00:00,first", "1001,2024-01-01T12:00,not after"),
        *("1002,2024-01-04T12:00,just", "1003,2024-01-04T12:00:01,late", "1004,2024-01-01,that day"),
    )
    report = project.ingest()
    assert (report["partitions"], report["problems"]) == ({"blocked": [], "waiting": days(2, 4)}, [])
    assert [row for row in project.staged("id", "reason") if row[1]] == [
        (1000, "first"),
        (1002, "just"),
        (1004, "that day"),
    ]
    assert not any("no match" in note for note in report["notes"])
    assert project.ingest("2024-01-04", "2024-01-04")["ingest"]["staged"] == []


@pytest.mark.parametrize(("kind", "clock"), [("timestamp", "T10:00"), ("date", "")])
def test_a_label_may_come_from_the_own_later_rows(project, kind, clock):
    project.drop("a.csv", "at,id,user", *(f"2024-01-0{day}{clock},{day},u" for day in (1, 3, 6, 8)))
    later = {"source": "self", "match": "user", "after": {"column": "at", "within": "2d"}}
    columns = {
        "at": kind,
        "id": "int",
        "user": "string",
        "next": {"type": "int", "lookup": "later", "from": "id", "role": "ignore"},
    }
    project.declare(columns, partition=DAILY, lookups={"later": later}).ingest()
    assert project.staged("id", "next") == [(1, 3), (3, None), (6, 8)]


@pytest.mark.parametrize(
    "columns",
    [
        {"reason": DISPUTED["reason"] | {"role": "feature"}},
        FRAUD | {"a": {"type": "int", "expr": "fraud::int", "role": "ignore"}, "b": {"type": "int", "expr": "a + 1"}},
        {"size": {"type": "int", "lookup": "sizes"}},
    ],
    ids=["itself", "through expressions", "through a match"],
)
def test_a_feature_that_depends_on_later_rows_is_refused_before_anything_is_stored(project, columns):
    sizes = {"sizes": {"source": DISPUTES["source"], "match": "reason"}} if "size" in columns else {}
    with_days(project, 1).declare(
        AT_AND_ID | DISPUTED | columns, partition=DAILY, lookups={"disputes": DISPUTES} | sizes
    )
    for command in (project.run, project.plan, project.publish):
        with pytest.raises(UsageError, match=rf"columns\.{list(columns)[-1]}: this feature would see the future"):
            command()
    assert not project.dataset.exists()


@pytest.mark.heavy
def test_nor_may_preprocess_make_such_a_feature(project):
    (project.folder / "own.py").write_text("def preprocessing_fn(raw): return {'told': raw['reason'] != ''}")
    project.drop("disputes/a.csv", "id,on,reason", "1000,2024-01-02T00:00,fraud")
    with_days(project, 4).declare(AT_AND_ID | DISPUTED, partition=DAILY, lookups={"disputes": DISPUTES})
    with pytest.raises(UsageError, match=r"preprocess: told: this feature would see the future.* through reason"):
        project.declare(preprocess="own.py").run()


def test_a_warehouses_later_rows_are_read_as_they_come(project):
    database = sqlite3.connect(project.folder / "w.db", isolation_level=None)
    database.execute('create table disputes (id int, "on" text, reason text)')
    database.execute("insert into disputes values (1000, '2024-01-03 09:00:00', 'stolen')")
    source = {"kind": "sql", "url": f"sqlite:///{project.folder}/w.db", "table": "disputes"}
    with_days(project, 4).declare(
        AT_AND_ID | DISPUTED, partition=DAILY, lookups={"disputes": DISPUTES | {"source": source}}
    )
    project.ingest()
    database.execute("insert into disputes values (2000, '2024-01-05 09:00:00', 'lost')")
    project.day(5)
    assert project.ingest()["problems"] == []
    assert [row for row in project.staged("id", "reason") if row[1]] == [(1000, "stolen"), (2000, "lost")]


def test_init_splits_timed_readings_by_date(project):
    times = (datetime(2024, 1, 1) + timedelta(hours=n) for n in range(2400))
    project.drop("a.csv", "taken_at,level", *(f"{time},{n % 97}.5" for n, time in enumerate(times)))
    api.init(str(project.folder / "drops"), name="data", output=project.spec)
    project.ingest()
    splits = [split for _, split in project.staged("taken_at", "split")]
    assert splits == ["train"] * 1920 + ["validation"] * 240 + ["test"] * 240


def test_window_and_relative_dates_count_from_the_newest_partition_that_no_longer_waits(project):
    split = {"dates": {"validation": "-3d", "test": "-1d"}, "gap": "12h"}
    with_days(project, 12, partition=DAILY | {"wait": "2d"}, window=6, split=split).ingest()
    found = {int(name[-2:]): split for name, split in project.releasable("partition", "split")}
    assert found == {5: "train", 6: "train", 8: "validation", 10: "test"}


@pytest.mark.parametrize(
    ("wait", "split", "words"),
    [
        ("9d", None, "the train split has no rows, with 8 partitions waiting, from 2024-01-01 on"),
        ("3d", {"dates": {"test": "2024-01-07"}}, "the test split has no rows, with 3 partitions waiting"),
        ("5d", {"dates": {"test": "-3d"}}, "the train split has no rows, with 5 partitions waiting"),
        (
            None,
            {"dates": {"validation": "-3d", "test": "-1d"}, "gap": "2d"},
            "`split.gap` leaves the validation split no",
        ),
        (None, {"dates": {"test": "-1d"}, "gap": "7d"}, "`split.gap` leaves the train split no rows"),
    ],
)
def test_a_wait_or_gap_that_leaves_a_split_empty_publishes_nothing(project, wait, split, words):
    report = with_days(project, 8, partition=DAILY | {"wait": wait}, split=split).run()
    [problem] = report["problems"]
    assert (report["published"], words in problem) == (False, True)


def test_a_day_in_the_gap_is_judged_like_any_other(project):
    with_days(project, 6, partition=DAILY, split={"dates": {"test": "-1d"}, "gap": "2d"})
    assert project.ingest()["ingest"]["rows"]["filtered"] == 20
    project.day(5, count=2)
    assert project.ingest()["problems"][0].startswith("2024-01-05 is blocked: it would shrink from 10 to 2 rows.")


@pytest.mark.heavy
@pytest.mark.parametrize("gap", ["1d", pytest.param("36h", marks=pytest.mark.system)])
def test_a_day_moves_through_every_stage_unremarked_and_only_moved_days_are_converted(project, gap):
    generator, disputes = random.Random(gap), []
    split = {"dates": {"validation": "-6d", "test": "-2d"}, "gap": gap}
    columns = AT_AND_ID | DISPUTED | FRAUD | {"id": {"type": "int", "role": "ignore"}, "amount": "float"}
    project.declare(
        columns, partition=DAILY, lookups={"disputes": DISPUTES}, split=split, refit="never", anomalies="block"
    )

    def deliver(day):
        ids = range(1000 * day, 1000 * day + 240)
        project.drop(
            f"{day}.csv",
            "at,id,amount",
            *(f"2024-01-{day:02d}T{n % 24:02d}:30,{n},{generator.gauss(50, 9)}" for n in ids),
        )
        disputes.extend((day + generator.randint(1, 2), n) for n in ids if generator.random() < 0.2)
        if due := [f"{n},2024-01-{day:02d}T23:45,fraud" for on, n in disputes if on == day]:
            project.drop(f"disputes/{day}.csv", "id,on,reason", *due)

    for day in range(1, 14):
        deliver(day)
    project.run()
    course, before = [], project.releasable("partition", "split")
    for day in range(14, 26):
        deliver(day)
        report, now = project.run(), project.releasable("partition", "split")
        assert (report["problems"], report["anomalies"], report["notes"]) == ([], [], [])
        moved = {name for name, _ in now if [r for r in now if r[0] == name] != [r for r in before if r[0] == name]}
        assert report["partitions"]["converted"] == len(moved) <= 5
        splits = {split for name, split in now if name == "2024-01-14"}
        course.append("waiting" if "2024-01-14" in report["partitions"]["waiting"] else min(splits, default="gap"))
        before = now
    stages = [stage for stage, last in zip(course, [None, *course], strict=False) if stage != last]
    assert stages == ["waiting", "test", "gap", "validation", "gap", "train"]
    written = sum(len(project.records(split)) for split in ("train", "validation", "test"))
    assert (written, project.verify(deep=True)["problems"]) == (len(before), [])
    assert "2024-01-20" in project.report()


def test_a_warehouses_day_is_read_again_when_its_wait_ends_and_purged_rows_stay(project):
    database = sqlite3.connect(project.folder / "w.db", isolation_level=None)
    database.execute("create table t (at text, id int, fraud int)")
    source = {"kind": "sql", "url": f"sqlite:///{project.folder}/w.db", "table": "t"}
    partition = DAILY | {"start": "2024-01-01", "end": "2024-01-20", "wait": "5d"}
    project.declare(AT_AND_ID | {"fraud": {"type": "int", "role": "label"}}, source=source, partition=partition)
    for day in range(1, 10):
        database.execute("insert into t values (?, ?, 0)", [f"{date(2023, 12, 31) + timedelta(day)} 12:00:00", day])
        database.execute("update t set fraud = 1 where id = ?", [day - 5])
        database.execute("delete from t where id = 4 and fraud")
        assert project.ingest(f"2024-01-0{day}", f"2024-01-0{day}")["problems"] == []
    assert project.staged("id", "fraud") == [(1, 1), (2, 1), (3, 1), (4, 0)]


WIDE = ["id,x,y", *(f"{n},{n % 7},{n % 5}" for n in range(300))]


@pytest.mark.heavy
def test_hash_all_keeps_to_the_first_releases_source_columns(project):
    project.drop("a.csv", *WIDE)
    columns = {"id": "int", "x": "int", "z": {"type": "int", "expr": "x + 1"}}
    project.declare(columns, split={"hash": "all"}).run()
    before = project.staged("id", "split")
    project.declare({"id": "int", "x": "int", "y": "int"})
    assert not any("splits" in change for change in project.plan()["model"]["changes"])
    project.run()
    api.recover("data", project.location)
    project.ingest("2024-01-01", "2024-01-01")
    assert project.staged("id", "split") == before
    with pytest.raises(UsageError, match=r"split\.hash: .* column 'x', which is no longer in `columns`"):
        project.declare({"id": "int", "y": "int"}).run()
    project.declare({"id": "int", "x": "float", "y": "int"}, split={"hash": "all", "weights": {"train": 1, "test": 1}})
    moving = "rows move between the splits, by split.weights, columns.x.type"
    assert any(change.startswith(moving) for change in project.plan()["model"]["changes"])
    project.run()
    assert any(change.startswith(moving) for change in api.diff("data@2", "data@3", project.location).model.changes)


@pytest.mark.heavy
def test_a_store_without_a_pin_keeps_what_its_newest_release_hashed(project):
    project.drop("a.csv", *WIDE)
    columns = {"id": "int", "z": {"type": "int", "expr": "id + 1"}}
    project.declare(columns, split={"hash": ["id", "z"]}).run()
    before = project.staged("id", "split")
    with open_dataset("data", project.location, "write") as dataset:  # as version 0.1 left it
        described = load_spec(project.declare(split={"hash": "all"}).spec).describe()
        Amendments(dataset.catalog.database, "data").replace_spec(dataset.newest().spec, SpecDocument(spec=described))
    project.declare(columns | {"y": "int"}).ingest()
    assert project.staged("id", "split") == before


def photo(number):
    Image.new("RGB", (4, 4), (number, 0, 0)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize("split", [None, {"hash": "all"}, {"hash": "image"}], ids=str)
def test_the_same_photo_is_in_one_split(project, split):
    for number in range(40):
        project.drop(f"train/cat/{number}.png", photo(number))
        project.drop(f"test/dog/{number}.png", photo(number + 10))
    source = {"kind": "images", "path": "drops"} | ({"pattern": "*/{label}/*"} if split else {})
    report = project.declare({"image": "image", "label": "string"}, source=source, split=split).ingest()
    pairs = set(project.staged("image_sha256", "split"))
    assert (len(pairs), len(dict(pairs)), report["ingest"]["rows"]["duplicate"]) == (50, 50, 0 if split else 30)


@pytest.mark.heavy
def test_diff_blames_no_lookup_for_a_day_that_only_changed_its_split(project):
    sizes = {"source": {"kind": "csv", "path": "drops/sizes"}, "match": "id"}
    with_days(project, 3, partition=DAILY, split={"dates": {"test": "-1d"}})
    project.declare(AT_AND_ID | {"size": {"type": "float", "lookup": "sizes"}}, lookups={"sizes": sizes})
    project.drop("sizes/a.csv", "id,size", "3000,1")
    project.run()
    project.day(4)
    project.drop("sizes/a.csv", "id,size", "3000,2", "1000,1")
    project.run()
    changed = api.diff("data@1", "data@2", project.location).partitions.changed
    assert {name: one.drops for name, one in changed.items()} == {"2024-01-01": ["drops/sizes/a.csv"], "2024-01-03": []}
