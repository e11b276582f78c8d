"""How a table is stored changes nothing: not its Arrow types, its format, its rewrites, or its pieces."""

import json
import random
import shutil
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from shardline.columns.arrow_types import plain
from shardline.columns.texts import as_text
from shardline.ingest.extract import reading
from tests.helpers.tables import write_parquet
from tests.helpers.traces import traces

PARQUET = {"kind": "parquet", "path": "p"}
ROWS = 90
INTS = [getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)]
FRACTIONS = [pa.float16(), pa.float32(), pa.float64(), pa.decimal32(7, 2), pa.decimal64(12, 4)]
FRACTIONS += [pa.decimal128(38, 18), pa.decimal256(50, 9)]
BYTES = [pa.binary(), pa.large_binary(), pa.binary_view()]
TEXTS = [pa.string(), pa.large_string(), pa.string_view(), *BYTES, pa.dictionary(pa.int8(), pa.string())]
TEXTS += [pa.dictionary(pa.uint32(), pa.large_string(), ordered=True)]
INSTANTS = [pa.timestamp(unit, zone) for unit in ("s", "ms", "us", "ns") for zone in ("UTC", "Asia/Tokyo")]
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]
DELTA_LACKS = (
    "halffloat",
    "decimal32",
    "decimal64",
    "decimal256",
    "time32",
    "time64",
    "extension<arrow.uuid",
    "extension<arrow.bool8",
)


def typed(values, kind):
    """Built from Python's values, with as few of Arrow's casts as can be."""
    if isinstance(kind, pa.BaseExtensionType):
        stored = {pa.uuid(): lambda text: uuid.UUID(text).bytes, pa.bool8(): int}.get(kind, lambda value: value)
        values = [None if value is None else stored(value) for value in values]
        return pa.ExtensionArray.from_storage(kind, typed(values, kind.storage_type))
    if pa.types.is_dictionary(kind):
        return typed(values, kind.value_type).dictionary_encode().cast(kind)
    if pa.types.is_decimal(kind):
        return pa.array([None if value is None else Decimal(value) for value in values], kind)
    if pa.types.is_floating(kind):
        return pa.array(values, pa.float64()).cast(kind)
    if kind in TEXTS:
        values = [value if isinstance(value, str | bytes | None) else json.dumps(value) for value in values]
    return pa.array(values, kind)


def table_of(seed):
    """For each column: its values, the Arrow types that can hold them, and the columns that are read from it."""
    draw = random.Random(seed)

    def cells(make):
        return [None if draw.random() < 0.1 else make() for _ in range(ROWS)]

    def word():
        return draw.choice(["a", "b", " padded ", "NA", "Zürich", "longer than a view holds inline"])

    def place():
        return {"city": word(), "zip": draw.randrange(99)}

    nested = [pa.struct({"city": text, "zip": number}) for text, number in zip(TEXTS, INTS, strict=True)]
    unviewed = [kind for kind in nested[:7] if "view" not in str(kind)]  # Arrow cannot write a list of the others
    words, numbers = [wrap(text) for wrap in LISTS for text in TEXTS[:7]], [pa.float32(), pa.float64()]
    pairs = [wrap(number) for wrap in [*LISTS, lambda number: pa.list_(number, 4)] for number in numbers]
    start = datetime(2024, 1, 1, tzinfo=UTC)
    return {
        "count": (cells(lambda: draw.randrange(100)), [*INTS, *FRACTIONS, *TEXTS], ["int", "float", "string"]),
        "share": (cells(lambda: draw.randrange(-40, 40) / 4), FRACTIONS, ["float", "string"]),
        "flag": (cells(lambda: draw.random() < 0.5), [pa.bool_(), pa.bool8(), pa.string_view()], ["bool", "string"]),
        "bit": (cells(lambda: draw.randrange(2)), [*INTS, *FRACTIONS], ["bool"]),
        "word": (cells(word), TEXTS, ["string"]),
        "blob": (cells(lambda: draw.randbytes(3)), [*BYTES, pa.binary(3)], ["bytes"]),
        "key": (
            cells(lambda: str(uuid.UUID(int=draw.getrandbits(draw.choice([6, 128]))))),
            [pa.uuid(), *TEXTS[:3]],
            ["string"],
        ),
        "day": (cells(lambda: date(2024, 1, draw.randint(1, 28))), [pa.date32(), pa.date64()], ["date", "string"]),
        "at": (cells(lambda: start + timedelta(seconds=draw.randrange(10**7))), INSTANTS, ["timestamp", "string"]),
        "clock": (
            cells(lambda: time(draw.randrange(24), 30)),
            [pa.time32("s"), pa.time64("ns"), pa.time32("ms")],
            ["string"],
        ),
        "words": (cells(lambda: [word() for _ in range(draw.randrange(3))]), words, ["list[string]"]),
        "pair": (
            [[draw.randrange(9) / 2 for _ in range(4)] for _ in range(ROWS)],
            [*pairs, pa.fixed_shape_tensor(pa.float32(), [4])],
            ["list[float]"],
        ),
        "home.city": (cells(place), [*nested, pa.json_(), pa.json_(pa.string_view()), *TEXTS[:3]], ["string"]),
        "stops.city": (
            cells(lambda: [place(), place()]),
            [wrap(own) for wrap in LISTS for own in unviewed],
            ["list[string]"],
        ),
        "tags.k": (
            cells(lambda: {"k": word()}),
            [pa.map_(key, item) for key in TEXTS[:3] for item in TEXTS[:7]],
            ["string"],
        ),
    }


def stored(table, turn, rows=slice(None), lacks=()):
    """Each turn takes every column's next type. A column that no type is left for is stored as its text."""
    columns = {"id": pa.array(range(ROWS)[rows]), "spare": pa.array([0] * ROWS)[rows]}
    for name, (values, kinds, _) in table.items():
        kinds = [kind for kind in kinds if not str(kind).startswith(lacks)]
        own = values[rows] if kinds else [value and str(value) for value in values[rows]]
        columns[name.partition(".")[0]] = typed(own, kinds[turn % len(kinds)] if kinds else pa.string())
    return pa.table(columns)


def write_groups(file, table, turn):
    """Arrow cannot cut every type into row groups itself."""
    with pq.ParquetWriter(file, stored(table, turn).schema) as writer:
        for start in range(0, ROWS, 30):
            writer.write_table(stored(table, turn, slice(start, start + 30)))


def declare(project, table):
    fills = {"int": {"fill": 0}, "bool": {"fill": False}, "date": {"fill": "2000-01-01"}, "timestamp": {"fill": 0}}
    columns = {
        f"{name.replace('.', '_')}_{at}": {"type": kind, "from": name} | fills.get(kind, {})
        for name, (_, _, kinds) in table.items()
        for at, kind in enumerate(kinds)
    }
    project.declare({"id": "int"} | columns, source=PARQUET | {"null_values": ["NA"]})


@pytest.mark.heavy
def test_every_type_and_every_rewrite_gives_the_same_shards(project, monkeypatch):
    table = table_of(seed=39)
    declare(project, table)
    (project.folder / "p").mkdir()

    def shards(**source):
        shutil.rmtree(project.root, ignore_errors=True)
        result = project.declare(source=project.raw["source"] | source).run()
        assert (result["problems"], result["rows"]["written"]) == ([], ROWS)
        return [(project.dataset / shard["path"]).read_bytes() for shard in project.shards()]

    def is_unchanged():
        result = project.run()
        assert result["problems"] == []
        return result["ingest"]["drops"] and not result["published"]

    pq.write_table(stored(table, 0), project.folder / "p/a.parquet")
    first = shards()
    assert project.staged("id", "share_1") == [
        (n, None if x is None else f"{x:g}") for n, x in enumerate(table["share"][0])
    ]
    turns = max(len(kinds) for _, kinds, _ in table.values())
    for turn in range(1, turns):
        monkeypatch.setattr(reading, "PIECE_BYTES", [2**24, 3000][turn % 2])
        write_groups(project.folder / "p/a.parquet", table, turn)
        assert is_unchanged(), stored(table, turn).schema
    monkeypatch.setattr(reading, "PIECE_BYTES", 3000)
    assert shards() == first

    for turn in (2, 12, 23):
        folder = project.folder / f"t{turn}"
        for rows in (slice(30), slice(30, None)):
            write_deltalake(folder, stored(table, turn, rows, DELTA_LACKS), mode="append")
        assert shards(kind="delta", path=folder.name) == first
        DeltaTable(folder).update({"spare": "1"}, predicate="id = 7")
        assert is_unchanged()
        changed = pa.table({"id": [40, 41], "spare": [2, 2]})
        merger = DeltaTable(folder).merge(changed, "s.id = t.id", source_alias="s", target_alias="t")
        merger.when_matched_update({"spare": "s.spare"}).execute()
        assert is_unchanged()
        assert DeltaTable(folder).optimize.compact()["numFilesAdded"] == 1
        assert is_unchanged()
    assert shards() == first


@pytest.mark.parametrize("seed", range(3))
def test_a_slice_of_any_type_keeps_its_values(seed):
    table = table_of(seed)
    for name in ("words", "stops.city", "tags.k", "word", "key", "pair"):
        values, kinds, _ = table[name]
        for kind in kinds:
            whole = typed(values, kind)
            assert plain(whole[7:40]).to_pylist() == plain(whole).to_pylist()[7:40], kind
    runs = pc.run_end_encode(pa.array(table["word"][0]))
    assert plain(runs[5:50]).to_pylist() == table["word"][0][5:50]


def test_a_values_text_depends_on_nothing_else():
    def texts(*values, kind):
        return as_text(plain(typed(values, kind))).to_pylist()

    numbers = ["0", "7", "-0.5", "0.0000001", "12345678901.5", "100"]
    assert texts(*numbers, kind=pa.decimal128(38, 18)) == texts(*map(float, numbers), kind=pa.float64()) == numbers
    one = str(uuid.UUID(int=1))
    assert texts(one, kind=pa.uuid()) == [one]
    assert texts(b"a", b"\xff", kind=pa.binary()) == ["a", r"b'\xff'"]
    moment = datetime(2024, 1, 1, 12, 0, 0, 500_000, UTC)
    assert texts(moment, kind=pa.timestamp("ns", "Asia/Tokyo")) == ["2024-01-01 12:00:00.5Z"]


def test_a_tensor_has_the_axes_that_numpy_shows():
    tensors = np.arange(24).reshape(2, 3, 4).transpose(0, 2, 1)
    assert plain(pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)).to_pylist() == tensors.tolist()


def test_a_period_of_pandas_is_its_first_moment(project):
    (project.folder / "p").mkdir()
    pd.DataFrame({"month": pd.period_range("2024-01", periods=2, freq="M")}).to_parquet(project.folder / "p/a.parquet")
    project.declare({"month": "date"}, source=PARQUET).ingest()
    assert project.staged("month") == [date(2024, 1, 1), date(2024, 2, 1)]


def test_a_shredded_variant_is_read_as_json(project):
    (project.folder / "p").mkdir()
    rows = "(1, {'a': 1, 'b': ['x', 'y']}::VARIANT), (2, {'a': 'two', 'b': ['z'], 'c': true}::VARIANT), (3, NULL)"
    duckdb.sql(f"FROM (VALUES {rows}) AS rows(id, v)").to_parquet(str(project.folder / "p/a.parquet"))
    assert "typed_value" in str(pq.read_schema(project.folder / "p/a.parquet").field("v").type)
    fields = {"a": "string", "b": "list[string]", "c": "string"}
    columns = {name: {"type": kind, "from": f"v.{name}"} for name, kind in fields.items()}
    assert project.declare({"id": "int"} | columns, source=PARQUET).ingest()["problems"] == []
    assert project.staged("id", *fields) == [
        (1, "1", ["x", "y"], None),
        (2, "two", ["z"], "true"),
        (3, None, None, None),
    ]


@pytest.mark.heavy
def test_rows_are_quarantined_and_erased_in_any_type(project):
    users = [f"someone-{n}-with-a-long-name" for n in range(40)]
    others = {name: typed(values[:40], kinds[-1]) for name, (values, kinds, _) in table_of(1).items()}
    amounts = pa.array(["bad", *map(str, range(39))], pa.string_view())
    write_parquet(project.folder / "p/a.parquet", user=pa.array(users, pa.string_view()), amount=amounts, **others)
    assert project.declare({"user": "string", "amount": "float"}, source=PARQUET).run()["rows"]["quarantined"] == 1
    assert project.erase(users[4], purge=True)["purged"]
    assert (traces(project.root, [users[4]]), len(project.staged("user"))) == ([], 38)
