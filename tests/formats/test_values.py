"""Specs and serving read single values, and staging whole columns. Both must refuse the same.

The property test of what they accept is in tests/reader/serving/test_parsing.py.
"""

import pyarrow as pa
import pytest

from shardline.columns.parse import PLAIN, parse_cells
from shardline.formats.values import graph_value
from shardline.spec import Column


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
