"""Specs and serving read single values, and staging whole columns. Both must give the graph the same."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardline.columns.arrays import graph_values
from shardline.columns.parse import PLAIN, parse_cells
from shardline.formats.values import FALSE_WORDS, NULL_INT, TRUE_WORDS, graph_value
from shardline.spec import Column

ZONES = st.sampled_from(["UTC", "America/New_York", "Asia/Kolkata"])
# From four in the morning, since an hour that the clock skips is no valid time.
MOMENTS = st.datetimes(datetime(1950, 1, 1), datetime(2037, 1, 1)).filter(lambda moment: moment.hour >= 4)
INTS = st.integers(NULL_INT + 1, 2**63 - 1)
CASES = {
    "int": ([], INTS.map(str) | INTS.map("{}.0".format) | st.integers(0, 99).map("+{}".format)),
    "float": ([], st.floats(-3e38, 3e38).map(repr)),
    "bool": ([], st.sampled_from([case(word) for word in TRUE_WORDS + FALSE_WORDS for case in (str, str.upper)])),
    "string": ([], st.text("aeé\u0301\u212b한\u1100\u1161 ", min_size=1)),
    "date": ([], MOMENTS.map(lambda moment: moment.date().isoformat())),
    "date by a pattern": (["%d/%m/%Y"], MOMENTS.map("{:%d/%m/%Y}".format)),
    "timestamp": ([], MOMENTS.map(datetime.isoformat) | MOMENTS.map(lambda m: m.replace(tzinfo=UTC).isoformat())),
    "timestamp by a pattern": (["%d.%m.%Y %H:%M"], MOMENTS.map("{:%d.%m.%Y %H:%M}".format)),
    "timestamp in seconds": (["epoch"], st.integers(-(10**9), 2 * 10**9).map(str)),
    "timestamp in milliseconds": (["epoch_ms"], st.integers(-(10**12), 2 * 10**12).map(str)),
}


@pytest.mark.parametrize("case", CASES)
@given(data=st.data(), zone=ZONES)
def test_one_value_reads_as_its_column_does(case, data, zone):
    element, (formats, texts) = case.split()[0], CASES[case]
    cells = data.draw(st.lists(texts, min_size=1, max_size=5))
    staged, bad = parse_cells(pa.array(cells), Column(type=element, format=formats), PLAIN, zone)
    assert not bad.any()
    single = [graph_value(cell, element, zone, formats) for cell in cells]
    assert graph_values(staged, [])[1].to_pylist() == [v.encode() if element == "string" else v for v in single]


@pytest.mark.parametrize(
    ("element", "text"),
    [
        ("int", "1.5"),
        ("int", str(2**63)),
        ("int", "0x10"),
        ("bool", "2"),
        ("float", "1,5"),
        ("date", "2024-02-30"),
        ("timestamp", "03/04/2024"),
    ],
)
def test_both_refuse(element, text):
    assert parse_cells(pa.array([text]), Column(type=element), PLAIN, "UTC")[1].all()
    with pytest.raises(ValueError):  # noqa: PT011  each of Python's parsers has its own words
        graph_value(text, element, "UTC")
