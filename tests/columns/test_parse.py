from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from shardline.columns.parse import parse_cells
from shardline.spec import Column
from shardline.spec.source import CellOptions

BAD = "bad"


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


CASES = [
    ("int", {}, {"1": 1, " -2 ": -2, "+3": 3, "12.0": 12, "1e3": 1000, "": None, "9007199254740993": 2**53 + 1}),
    ("int", {}, {"1.5": BAD, "NA": BAD, "9223372036854775808": BAD, "-9223372036854775808": BAD, "1e999999999": BAD}),
    ("int", {}, {2.0: 2, 2.5: BAD, float("nan"): None}),
    ("int", {"decimal": ","}, {Decimal("9007199254740993.00"): 2**53 + 1, Decimal("0.50"): BAD}),
    ("float", {}, {"1.5": 1.5, ".5": 0.5, "1e39": BAD, "inf": BAD, "nan": BAD, "1,5": BAD}),
    ("float", {"null_values": ["NA"]}, {"NA": None, "None": BAD}),
    ("float", {"thousands": ",", "currency": "£"}, {"£1,234.50": 1234.5, "-£2": -2, "1,5": BAD}),
    ("float", {"thousands": ".", "decimal": ","}, {"1.234,5": 1234.5, "1.5": BAD}),
    ("int", {}, {"0x10": BAD, "0X1f": BAD, "16": 16, "\u221216": -16, "1_000": BAD}),
    ("float", {"thousands": ","}, {"(1,234.5)": -1234.5, "3.25-": -3.25, "-3-": BAD, "(1": BAD, "0,123": BAD}),
    ("float", {"currency": ["$", "US$"]}, {"US$ 2": 2, "($3)": -3, "0x1p3": BAD}),
    ("string", {}, {"\u00a0a\t": "a", " ": None, "b": "b"}),
    ("bool", {}, {"TRUE": True, "no": False, "1": True, "2": BAD}),
    ("string", {}, {"00501": "00501", "NA": "NA", "null": "null", " a ": "a", "e\u0301": "\u00e9"}),
    ("string", {"trim": False}, {" a ": " a "}),
    ({"type": "int", "map": {"low": 1, "-9": None}}, {}, {"low": 1, "-9": None, "5": 5}),
    ("date", {}, {"2024-02-29": date(2024, 2, 29), "2023-02-29": BAD, "03/04/2024": BAD}),
    ({"type": "date", "format": ["%d/%m/%Y"]}, {}, {"03/04/2024": date(2024, 4, 3), "30/02/2024": BAD}),
    ({"type": "timestamp", "format": "epoch"}, {}, {"60.5": utc(1970, 1, 1, 0, 1, 0, 500_000), "x": BAD}),
    (
        "timestamp",
        {},
        {
            "2013-01-01T10:00:00Z": utc(2013, 1, 1, 10),
            "2013-01-01 10:00:00+02:00": utc(2013, 1, 1, 8),
            "2013-01-01 10:00": utc(2013, 1, 1, 15),
            "2013-07-01": utc(2013, 7, 1, 4),
            "2013-11-03 01:30:00": utc(2013, 11, 3, 5, 30),
            "2013": BAD,
        },
    ),
    ("list[int]", {}, {"[1, 2]": [1, 2], "{3}": [3], "4 5": [4, 5], "[]": [], "[1,null]": [1, None], "[x]": BAD}),
    ({"type": "list[float]", "shape": [2, 2]}, {}, {"[[1,2],[3,4]]": [1, 2, 3, 4], "[1]": BAD, "": None}),
    ({"type": "list[string]", "max_length": 2}, {}, {'["a,b","\\u00e9","c"]': ["a,b", "é"], "a b": BAD}),
    ({"type": "list[string]", "separator": "|"}, {}, {"a b| c": ["a b", "c"]}),
]


@pytest.mark.parametrize(("column", "options", "expected"), CASES)
def test_cells_parse_alike_alone_and_together(column, options, expected):
    column, options = Column.model_validate(column), CellOptions(**options)
    for cells in [list(expected), *([cell] for cell in expected)]:
        values, bad = parse_cells(pa.array(cells), column, options, "America/New_York")
        found = [BAD if failed else value for value, failed in zip(values.to_pylist(), bad, strict=True)]
        assert found == [expected[cell] for cell in cells]
