import gzip
import sys

import pyarrow as pa
import pytest

from shardline.errors import DataError
from shardline.sources.csv.cells import read_csv
from shardline.sources.csv.rows import MOST_BLOCK_ROWS
from shardline.spec import Column
from shardline.spec.source import CsvOptions

MANY = 4 * MOST_BLOCK_ROWS


@pytest.fixture
def tables(tmp_path):
    def tables(content):
        (tmp_path / "copy").write_bytes(gzip.compress(content, 1))
        return read_csv(tmp_path / "copy", CsvOptions(), {"a": Column(type="int")})

    return tables


def python_calls(work):
    """The result, and how many Python functions it took. That measures the cost of a row without a clock."""
    calls = []
    sys.setprofile(lambda frame, event, argument: event == "call" and calls.append(None))
    try:
        return work(), len(calls)
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize(("line", "kept"), [(b"1,2\n", MANY), (b"1\n", MANY), (b"\n", 0), (b" ,\r\n", 0), (b" \n", 0)])
def test_short_lines_come_in_bounded_blocks_and_cost_no_python_each(tables, line, kept):
    blocks, calls = python_calls(lambda: list(tables(b"a,b\n" + line * MANY + b"3,4\n")))
    assert max(map(len, blocks)) <= MOST_BLOCK_ROWS
    assert sum(map(len, blocks)) == kept + 1
    assert blocks[-1].select(["a", "__row"]).to_pylist()[-1] == {"a": "3", "__row": MANY + 2}
    assert calls < MANY / 4


def test_irregular_quotes_come_in_bounded_blocks(tables, monkeypatch):
    monkeypatch.setattr("shardline.sources.csv.rows.MOST_BLOCK_ROWS", 100)
    assert [len(block) for block in tables(b"a,b\n" + b'1,5"\n' * 250)] == [100, 100, 50]


def test_blank_lines_above_the_header_are_counted_past_the_first_block(tables):
    [block] = tables(b"\n" * 9_000_000 + b"a,b\n3,4\n")
    assert block.to_pylist() == [{"a": "3", "__row": 9_000_002}]


def test_blank_lines_take_no_cells_in_a_wide_file(tables):
    pool, usual = pa.proxy_memory_pool(pa.default_memory_pool()), pa.default_memory_pool()
    pa.set_memory_pool(pool)
    try:
        rows = sum(map(len, tables(b"a" + b",x" * 999 + b"\n" * 100_000 + b"1," * 999 + b"1\n")))
    finally:
        pa.set_memory_pool(usual)
    assert (rows, pool.max_memory() < 20e6) == (1, True)


@pytest.mark.parametrize("start", [b"", b'"\n'])
def test_a_header_without_an_end_is_not_called_empty(tables, start):
    with pytest.raises(DataError, match=r"header has no end in the 3 MB.*line ends.*quote"):
        list(tables(start + b"a " * 1_500_000))
