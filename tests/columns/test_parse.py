from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from shardline.columns.parse import parse_cells, parse_table
from shardline.spec import Column
from shardline.spec.source import CellOptions

BAD = "bad"
SIX = [1, 2, 3, 4, 5, 6]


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
    # Exponents that hide digits, and those that do not.
    ("int", {}, {"1.23457E+17": BAD, "-4.5E+11": BAD, "1E+15": BAD, "1.2345678901234568e+17": BAD}),
    ("int", {}, {"1.2E+03": 1200, "1.23456789012E+11": 123456789012, "1.7E12": 17 * 10**11, "1e18": 10**18}),
    ("int", {"decimal": ","}, {"1,23457E+17": BAD}),
    ("float", {}, {"1.23457E+17": 1.23457e17}),
    # Damaged lists.
    ("list[int]", {}, dict.fromkeys(["[1,,,4]", "[1,2", "1,2]", "[1,2}", "[1,]", ",1", "[1,2 3]", "[1][2]"], BAD)),
    ("list[int]", {}, {"1,2": [1, 2], "[ 1  2\n 3]": [1, 2, 3], "{1,NULL}": [1, None], "[ ]": [], None: None}),
    ("list[string]", {}, {"[a,,b]": BAD, '["a"': BAD, "['a', 'b,c']": ["a", "b,c"], '["[a]"]': ["[a]"], "[]": []}),
    # Commas that are part of a number.
    ("list[float]", {"decimal": ","}, {"1,5 2,5": [1.5, 2.5], "1,5": [1.5], "1,5, 2": [1.5, 2], "[1,5]": [1, 5]}),
    ("list[float]", {"decimal": ","}, {"[1,5 2,5]": BAD, "[1,5, 2,5]": BAD, "1,2,3": BAD, "1, , 2": BAD, "": None}),
    ("list[int]", {"decimal": ","}, {"1,0": [1, 0], "1, 2": [1, 2], "1,0 2,0": [1, 2]}),
    ("list[int]", {"thousands": ","}, {"1,000 2": [1000, 2], "1,000": BAD, "1,2,3": [1, 2, 3], "[1,200]": [1, 200]}),
    # Lists of lists, as text and typed.
    ("list[int]", {}, {"[[1,2],[3]]": BAD, "[[1],[2]]": BAD, "{{1,2}}": BAD}),
    ("list[string]", {}, {'[["a"],["b"]]': BAD, "[['a'], ['b']]": BAD}),
    (
        {"type": "list[int]", "shape": [2, 3]},
        {},
        dict.fromkeys(["[[1,2,3], [4,5,6]]", "{{1,2,3},{4,5,6}}", "[[1 2 3]\n [4 5 6]]", "1 2 3 4 5 6"], SIX)
        | dict.fromkeys(["[[1,2],[3,4,5,6]]", "[[1,2],[3,4],[5,6]]", "[[1,2,3],[4,5,6]", "[[1,2,3],4,5,6]"], BAD),
    ),
]


@pytest.mark.parametrize(("column", "options", "expected"), CASES)
def test_cells_parse_alike_alone_and_together(column, options, expected):
    column, options = Column.model_validate(column), CellOptions(**options)
    for cells in [list(expected), *([cell] for cell in expected)]:
        values, bad = parse_cells(pa.array(cells), column, options, "America/New_York")
        found = [BAD if failed else value for value, failed in zip(values.to_pylist(), bad, strict=True)]
        assert found == [expected[cell] for cell in cells]


@pytest.mark.parametrize(
    ("shape", "failed"),
    [(None, [True, True, True, False]), ([2, 3], [False, True, True, False]), ([6], [False, True, False, False])],
)
def test_typed_lists_of_lists_must_be_nested_as_the_shape_is(shape, failed):
    cells = pa.array([[[1, 2, 3], [4, 5, 6]], [[1, 2], [3, 4, 5, 6]], [[1, 2], [3, 4], [5, 6]], None])
    values, bad = parse_cells(cells, Column(type="list[int]", shape=shape), CellOptions(), "UTC")
    assert bad.tolist() == failed
    assert values.to_pylist() == [None if fails else SIX for fails in failed[:3]] + [None]


@pytest.mark.parametrize(
    ("kind", "cell", "cure"),
    [
        ("int", "1.23457E+17", "export it with all digits"),
        ("list[int]", "[1,,,4]", "write null for it"),
        ("list[int]", "[1,2", "bracket is not closed"),
        ("list[int]", "[[1,2],[3]]", "needs `shape`"),
        ("list[int]", [[1, 2], [3]], "needs `shape`"),
        ("list[float]", "[1,5 2,5]", "give no brackets"),
    ],
)
def test_the_reason_for_quarantine_names_the_cure(kind, cell, cure):
    table = parse_table(pa.table({"x": [cell]}), {"x": Column(type=kind)}, CellOptions(decimal=","), "UTC")
    assert cure in table["__reason"][0].as_py()
