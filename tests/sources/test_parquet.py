from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardline.columns.parse import parse_table
from shardline.sources.parquet import read_parquet
from shardline.spec import Column
from shardline.spec.source import CellOptions

TIMES = [datetime(2024, 1, 1, 20, 34, 56, 123456), datetime(9999, 12, 31, 3), datetime(1500, 6, 1), None]


def read(file, times, **writing):
    """Writes a column of times, and reads it under a spec whose zone is not UTC."""
    pq.write_table(pa.table({"Valid To": times}), file, **writing)
    columns = {"valid_to": Column(type="timestamp")}
    [cells] = read_parquet(file, columns, CellOptions())
    return parse_table(cells, columns, CellOptions(), "Asia/Tokyo")


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_times_are_exact_instants(tmp_path, store_schema):
    table = read(tmp_path / "a", TIMES, use_deprecated_int96_timestamps=True, store_schema=store_schema)
    assert table["valid_to"].to_pylist() == [time and time.replace(tzinfo=UTC) for time in TIMES]
    assert table["__reason"].null_count == len(TIMES)


def test_int96_times_are_exact_whatever_unit_and_zone_their_writer_had(tmp_path):
    times = pa.array(TIMES[:1], pa.timestamp("ns", "Europe/Oslo"))
    table = read(tmp_path / "a", times, use_deprecated_int96_timestamps=True)
    assert table["valid_to"].to_pylist() == [TIMES[0].replace(tzinfo=UTC)]


def test_an_int96_time_beyond_the_calendar_is_quarantined(tmp_path):
    table = read(tmp_path / "a", pa.array([0, 10**18], pa.timestamp("us")), use_deprecated_int96_timestamps=True)
    assert table["__reason"].to_pylist() == [None, "valid_to: an INT96 time outside the years 1 to 9999"]


def test_a_columns_null_values_find_typed_numbers_too():
    cells = pa.table({"a": [-999, 1], "b": [-999.0, 1.0], "c": ["-999.0", "1"]})
    table = parse_table(
        cells, dict.fromkeys("abc", Column(type="float", null_values=["-999", "NA"])), CellOptions(), "UTC"
    )
    assert [(row["a"], row["b"], row["c"], row["__reason"]) for row in table.to_pylist()] == [
        (None,) * 4,
        (1, 1, 1, None),
    ]


def test_other_times_without_a_zone_are_local(tmp_path):
    assert read(tmp_path / "a", TIMES[:1])["valid_to"][0].as_py().hour == 20 - 9


@pytest.mark.parametrize(
    "writing",
    [{}, {"store_schema": False}, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}],
    ids=["categorical", "dictionary", "shared prefixes"],
)
@pytest.mark.parametrize("nested", [False, True])
def test_long_texts_that_repeat_come_in_bounded_batches(tmp_path, writing, nested):
    texts = pa.DictionaryArray.from_arrays([0] + [1] * 5000, ["short", "x" * 20_000])
    texts = texts if "use_dictionary" not in writing else texts.cast(pa.string())
    column = pa.StructArray.from_arrays([texts], ["body"]) if nested else texts
    pq.write_table(pa.table({"text": column}), tmp_path / "a", **writing)
    columns = {"text.body" if nested else "text": Column(type="string")}
    sizes = [
        (len(t), parse_table(t, columns, CellOptions(), "UTC").nbytes)
        for t in read_parquet(tmp_path / "a", columns, CellOptions())
    ]
    assert sum(rows for rows, _ in sizes) == 5001
    assert max(size for _, size in sizes) < 40 * 2**20
