import numpy as np
import pyarrow as pa
import pytest

from shardline.columns import spill
from shardline.columns.spill import SpillBuffer

ROWS = 60_000


def rows(city):
    numbers = np.arange(ROWS)
    cities = [None if n % 7 == 0 else city(n) for n in range(ROWS)]
    return pa.table({"n": numbers, "city": cities, "tags": [[str(n % 3)] for n in range(ROWS)]})


@pytest.mark.parametrize("keys", [2, 500], ids=["large batches", "small batches"])
def test_rows_come_back_as_they_went_in_even_if_later_texts_are_long(tmp_path, monkeypatch, keys):
    monkeypatch.setattr(spill, "MEMORY_BYTES", 1)
    tables = [rows(lambda n: f"é{n % 50}"), rows(lambda n: f"the city with the number {n}")]
    buffer = SpillBuffer(tmp_path / "rows", tables[0].schema)
    for table in tables:
        buffer.scatter(table, np.arange(ROWS) % keys, range(keys))
    buffer.close()
    expected = pa.concat_tables(table.take(np.arange(1, ROWS, keys)) for table in tables)
    assert buffer.table(1).equals(expected)
    assert pa.concat_tables(buffer.read(1, ["city"])).equals(expected.select(["city"]))
    assert pa.types.is_string_view(pa.ipc.open_file(buffer.file).schema.field("city").type) == (keys == 2)


def test_a_batch_holds_no_text_of_another_keys_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "MEMORY_BYTES", 1)
    buffer = SpillBuffer(tmp_path / "rows", rows(str).schema)
    for table in (rows(str), rows(lambda n: f"a long text of key {n % 2}")):
        buffer.scatter(table, np.arange(ROWS) % 2, range(2))
    buffer.close()
    stored = pa.ipc.open_file(buffer.file).get_batch(buffer.batches[0][-1])["city"]
    text = b"".join(part.to_pybytes() for part in stored.buffers())
    assert (b"of key 0" in text, b"of key 1" in text) == (True, False)


@pytest.mark.parametrize(
    ("kind", "last", "stored"),
    [
        (pa.float64(), 127, pa.int8()),
        (pa.float64(), -129, pa.int16()),
        (pa.float64(), 2**31 - 1, pa.int32()),
        (pa.float64(), 2**31, pa.float32()),
        (pa.float64(), 1 + 2**-40, pa.float64()),
        (pa.float64(), 1e-300, pa.float64()),
        (pa.float64(), float("inf"), pa.float32()),
        (pa.float64(), float("nan"), pa.float64()),
        (pa.int64(), 2**15, pa.int32()),
        (pa.int64(), -(2**31) - 1, pa.int64()),
    ],
)
def test_numbers_are_stored_in_the_narrowest_type_that_holds_them_all(tmp_path, kind, last, stored):
    values = [None, *(n % 100 for n in range(ROWS)), last]
    table = pa.table({"n": pa.array(values, kind), "other": np.arange(len(values))})
    buffer = SpillBuffer(tmp_path / "rows", table.schema)
    buffer.add("first", table[:-1])
    buffer.add("last", table[-1:])
    buffer.close(to_file=True)
    assert pa.ipc.open_file(buffer.file).schema.field("n").type == stored
    found = pa.concat_tables(rows for key in ("first", "last") for rows in buffer.read(key, ["n"]))
    assert found.schema == pa.schema({"n": kind})
    assert repr(found["n"].to_pylist()) == repr(table["n"].to_pylist())


def test_later_numbers_that_do_not_fit_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "MEMORY_BYTES", 1)
    tables = [pa.table({"n": np.full(ROWS, value)}) for value in (1.0, 0.5, 0.1)]
    buffer = SpillBuffer(tmp_path / "rows", tables[0].schema)
    for table in tables:
        buffer.add(0, table)
    buffer.close()
    assert buffer.table(0).equals(pa.concat_tables(tables))


@pytest.mark.parametrize(("later", "stored"), [(0.25, pa.float32()), (0.1, pa.float64())])
def test_lists_of_floats_are_stored_in_32_bits_only_if_those_hold_them(tmp_path, monkeypatch, later, stored):
    monkeypatch.setattr(spill, "MEMORY_BYTES", 1)
    tables = [pa.table({"v": [[value, None], None] * ROWS}) for value in (0.5, later)]
    buffer = SpillBuffer(tmp_path / "rows", tables[0].schema)
    for table in tables:
        buffer.add(0, table)
    buffer.close()
    assert pa.ipc.open_file(buffer.file).schema.field("v").type == pa.list_(stored)
    assert buffer.table(0).equals(pa.concat_tables(tables))
