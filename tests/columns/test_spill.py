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
