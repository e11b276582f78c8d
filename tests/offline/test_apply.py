"""`apply` and `snapshot` give rows that no release has what a build would give them."""

import random
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardline
from shardline import api
from shardline.dataset.dataset import Caller
from shardline.errors import DataError, UsageError
from shardline.reader import open_release
from tests.helpers.drawing import drawn, encoded
from tests.helpers.project import DAILY, Project

pytestmark = pytest.mark.heavy


def past(aggregate, kind="float", **keys):
    return {"type": kind, "lookup": "past", "aggregate": aggregate, "over": "2d", **keys}


IGNORED = {"type": "string", "role": "ignore"}
COLUMNS = {
    "payment": {"type": "string", "role": "id"},
    "at": {"type": "timestamp", "role": "ignore"},
    "user": IGNORED,
    "shop": {"type": "string", "transform": "vocabulary"},
    "amount": {"type": "float", "transform": "zscore"},
    "items": "int",
    "paid": {"type": "int", "role": "label"},
    "count": past("count", "int", transform="log"),
    "usual": past("mean", **{"from": "amount"}),
    "rate": past("mean", **{"from": "paid"}, fill=-1),
    "ratio": {"type": "float", "expr": "amount / usual", "fill": 1},
    "shops": {
        "type": "list[string]",
        "lookup": "past",
        "from": "shop",
        "transform": "vocabulary",
        "vocabulary": "shop",
    },
    "size": {"type": "float", "lookup": "shops", "transform": "minmax"},
}
LOOKUPS = {
    "past": {"source": "self", "match": "user", "as_of": {"column": "at", "within": "3d", "last": 2}},
    "shops": {"source": {"kind": "csv", "path": "drops/shops"}, "match": "shop"},
}
FEATURES = [name for name, keys in COLUMNS.items() if name not in ("at", "user", "paid")]


def day(number):
    """Its rows are in no order of time."""
    draw = random.Random(number).randrange
    rows = [
        (
            f"p{number}-{n}",
            f"2024-01-{number:02d}T{draw(24):02d}:00",
            f"u{draw(5)}",
            f"s{draw(4)}",
            draw(1, 99) / 4,
            n,
            draw(2),
        )
        for n in range(30)
    ]
    return pd.DataFrame(rows, columns=["payment", "at", "user", "shop", "amount", "items", "paid"])


def deliver(project, number):
    return project.drop(f"{number}.csv", day(number).to_csv(index=False).encode())


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("built"))
    project.drop("shops/all.csv", "shop,size", "s0,1", "s1,2", "s2,3")
    for number in (1, 2, 3):
        deliver(project, number)
    project.declare(COLUMNS, partition=DAILY, lookups=LOOKUPS, where="items <> 7", refit="never").run()
    return project


@pytest.fixture
def shop(built, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(built.folder, tmp_path / "shop"))
    copy = Project(tmp_path / "shop")
    copy.raw = built.raw
    return copy


def applied(project, *files, reference="data"):
    result = api.apply(reference, list(map(str, files)), Caller(project.location), "out/f.parquet")
    return pq.read_table(result.output), result.notes


def released(project):
    """The shards' features by payment, as TensorFlow alone reads them."""
    return {row["payment"][0].decode(): row for row in project.records()}


def assert_as_released(table, project, names=FEATURES):
    rows, compared = released(project), 0
    for row in (row for row in table.to_pylist() if row["items"] != 7):
        for name in set(names) - {"payment"}:
            np.testing.assert_array_equal(np.ravel(row[name]), rows[row["payment"]][name], f"{row['payment']} {name}")
        compared += 1
    assert compared == len(table) * 29 // 30


def test_new_rows_get_what_a_later_release_gives_them_and_the_store_stays(shop):
    before = {file: file.read_bytes() for file in shop.root.rglob("*") if file.is_file() and "sqlite-" not in file.name}
    day(5).to_parquet("5.parquet")
    day(4).to_csv("4.csv", index=False)
    table, notes = applied(shop, "5.parquet", "4.csv")
    assert (table.column_names, notes) == (FEATURES, [])
    assert table["payment"].to_pylist() == [*day(5).payment, *day(4).payment]
    assert {file: file.read_bytes() for file in before} == before
    assert {file for file in shop.dataset.rglob("*") if file.is_file()} <= before.keys()
    for number in (4, 5):
        deliver(shop, number)
    shop.run()
    assert_as_released(table, shop)


@pytest.mark.parametrize("key", [None, "payment"])
def test_rows_that_the_store_has_or_that_come_twice_count_once(shop, key):
    shop.declare(key=key, where="items <> 7 and true", output={"compression": "none"}).run()
    pd.concat([day(3), day(4)]).drop(columns="paid").to_csv("both.csv", index=False)
    shutil.copy("both.csv", "copy.csv")
    table, _ = applied(shop, "both.csv", "copy.csv")
    deliver(shop, 4)
    shop.run()
    assert_as_released(table, shop, set(FEATURES) - {"rate"})


def test_a_frame_gets_the_same_as_a_file_and_labels_may_be_absent(shop):
    frame = day(4).drop(columns="paid")
    frame.to_json("4.jsonl", orient="records", lines=True)
    table = shardline.apply("data@1", frame, root="store")
    assert isinstance(table, pa.Table)
    for other in (applied(shop, "4.jsonl")[0], shardline.apply("data", pa.Table.from_pandas(frame), root="store")):
        pd.testing.assert_frame_equal(table.to_pandas(), other.to_pandas())
    assert shardline.apply("data", frame[:0], root="store").schema == table.schema
    with pytest.warns(UserWarning, match="no rows between 2024-01-03 and 2024-01-09"):
        shardline.apply("data", day(9), root="store")


def test_an_older_release_is_applied_under_its_own_spec(shop):
    first, _ = applied(shop, "drops/3.csv")
    edited = COLUMNS | {name: COLUMNS[name] | {"type": "double"} for name in ("amount", "size")}
    shop.declare(edited | {"count": past("count", "int", over="1h")}).run(refit=True)
    shop.gc(keep=2)
    assert applied(shop, "drops/3.csv")[0]["count"] != first["count"]
    pd.testing.assert_frame_equal(applied(shop, "drops/3.csv", reference="data@1")[0].to_pandas(), first.to_pandas())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows.drop(columns="user"), "bad.csv: it has no column 'user'"),
        (lambda rows: rows.assign(amount=[1] * 9 + ["x"] * 21), "bad.csv: row 11: amount: not a valid float: 'x'"),
        (
            lambda rows: rows.assign(items=rows["items"].mask(rows.index == 4).astype("Int64")),
            "bad.csv: row 6: items: null",
        ),
        (lambda rows: rows.assign(at=rows["at"].mask(rows.index == 0)), "bad.csv: row 2: at: no usable time"),
    ],
)
def test_a_bad_file_is_named_and_no_half_file_is_left(shop, change, words):
    change(day(4)).to_csv("bad.csv", index=False)
    (output := shop.folder / "out").mkdir()
    (output / "f.parquet").write_text("yesterday's")
    with pytest.raises(DataError, match=words):
        applied(shop, "drops/3.csv", "bad.csv")
    assert [file.read_text() for file in output.iterdir()] == ["yesterday's"]


def test_a_missing_file_and_a_bad_output_are_named(shop):
    with pytest.raises(UsageError, match=r"matches nowhere\.csv"):
        applied(shop, "nowhere.csv")
    result = shop.cli("apply", "data", "drops/3.csv", "--output", "drops")
    assert (result.returncode, "drops is no local file" in result.stderr) == (2, True)


def test_a_row_that_a_build_drops_for_a_null_keeps_its_place(project):
    project.drop("a.csv", "id,n", "1,5", "2,")
    project.declare({"id": {"type": "int", "role": "id"}, "n": {"type": "int", "on_null": "drop"}}).run()
    found = shardline.apply("data", {"id": [2, 1], "n": [None, 5]}, root=project.root)
    assert found.to_pydict() == {"id": [2, 1], "n": [None, 5]}


def test_images_are_loaded_as_a_build_stores_them(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    files = [encoded(drawn(seed, (40 + seed, 30))) for seed in range(3)]
    for seed, file in enumerate(files):
        project.drop(f"train/cat/{seed}.jpg", file)
    columns = {"image": {"type": "image", "max_side": 20}, "label": {"type": "string", "role": "label"}}
    project.declare(columns, source={"kind": "images", "path": "drops"}).run()
    stored = sorted((row["image"][0], row["image_height"][0]) for row in project.records())
    for table in (applied(project, "drops/train")[0], shardline.apply("data", {"image": files}, root="store")):
        assert sorted(zip(table["image"].to_pylist(), table["image_height"].to_pylist(), strict=True)) == stored
    with pytest.raises(DataError, match=r"row 1: image: there is no such file"):
        shardline.apply("data", {"image": ["gone.jpg"]}, root="store")


def snapshot(project, lookup="past", at="2024-01-03T12:00"):
    return pd.read_parquet(api.snapshot("data", Caller(project.location), lookup, at, "s.parquet").output)


def test_a_snapshot_has_what_a_row_at_that_time_gets_and_serves_a_request(shop):
    shop.drop("late.csv", "payment,at,user,shop,amount,items,paid", "x,2024-01-03T13:00,later,s0,1,1,1")
    shop.drop("early.csv", "payment,at,user,shop,amount,items,paid", "y,2023-01-03T13:00,idle,s0,1,1,1")
    shop.ingest()
    found = snapshot(shop)
    assert list(found.columns) == ["user", "count", "usual", "rate", "shops"]
    assert (list(found.user), found["count"][0]) == (["idle", *(f"u{n}" for n in range(5))], 0)
    rows = pd.concat(map(day, (1, 2, 3))).query("'2024-01-01T12:00' <= at < '2024-01-03T12:00'").groupby("user")
    assert (list(found["count"][1:]), list(found.usual[1:])) == (list(rows.size()), list(rows.amount.mean()))
    asked = found.assign(payment="p", at="2024-01-03T12:00", shop="s1", amount=7.5, items=1)
    served = open_release(shop.dataset).transform(asked.assign(size=2))
    table = shardline.apply("data", asked[["payment", "at", "user", "shop", "amount", "items"]], root="store")
    for name in set(FEATURES) - {"payment", "shops"}:
        np.testing.assert_array_equal(served[name].numpy(), table[name].to_numpy(), name)
    assert (served["shops"].to_list(), "payment" in served) == (table["shops"].to_pylist(), False)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"lookup": "shops"}, "shops has no time"),
        ({"lookup": "pest"}, "Did you mean 'past'"),
        ({"at": "noon"}, "--at: 'noon' is not a time"),
    ],
)
def test_a_bad_snapshot_is_refused(shop, keys, words):
    with pytest.raises(UsageError, match=words):
        snapshot(shop, **keys)
    assert not (shop.folder / "s.parquet").exists()
