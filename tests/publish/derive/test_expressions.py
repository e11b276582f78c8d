"""The graph against DuckDB, on drawn expressions, and rows with nulls, extremes, non-Latin text and clock changes."""

import functools
import itertools
import random
import re
from datetime import datetime
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pytest

from shardline.columns.expression_syntax import columns_read
from shardline.columns.schema import with_column
from shardline.publish.derive.derivation import derivation_of, tree_of
from shardline.publish.derive.subset import SUBSET, resolve
from shardline.publish.derive.tree import Call
from shardline.spec import load_spec, parse_spec
from tests.helpers.expressions import (
    FAILS,
    TEMPLATES,
    ZONES,
    by_duckdb,
    by_graph,
    disagreements,
    drawn,
    filled,
    hard_rows,
    on_computed_values,
    spec_of,
    spellings,
)


@functools.cache
def rows_in(zone):
    return hard_rows(random.Random(zone), zone, 600)


def each_spelling(kind):
    draw = random.Random(kind)
    return [filled(draw, spelling, 0, literals=0) for template in TEMPLATES[kind] for spelling in spellings(template)]


def rows_used(node):
    if isinstance(node, Call):
        yield resolve(node)[0]
        for argument in node.arguments:
            yield from rows_used(argument)


@pytest.mark.system
@pytest.mark.parametrize("kind", TEMPLATES)
def test_each_function(kind):
    expressions = dict.fromkeys(form for plain in each_spelling(kind) for form in (plain, on_computed_values(plain)))
    cases = zip(expressions, itertools.cycle(ZONES[:5]))
    assert {
        case: found[0] for case in cases if (found := disagreements(case[0], kind, case[1], rows_in(case[1])))
    } == {}


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(60))
def test_nested_expressions(seed):
    draw = random.Random(seed)
    [kind], zone = draw.choices(list(TEMPLATES), [len(found) for found in TEMPLATES.values()]), draw.choice(ZONES)
    expression = drawn(draw, kind, 2)
    assert disagreements(expression, kind, zone, rows_in(zone))[:1] == [], expression


def test_the_templates_reach_every_row_of_the_table():
    specs = (spec_of(expression, kind, "UTC") for kind in TEMPLATES for expression in each_spelling(kind))
    trees = (tree_of(spec, "x", columns_read(spec)["x"]) for spec in specs)
    used = {function for tree in trees for function in rows_used(tree)}
    assert [function for functions in SUBSET.values() for function in functions if function not in used] == []


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("expression", "kind", "keys"),
    [
        ("f", "int", {}),
        ("n * 1.5", "int", {}),
        ("p", "int", {}),
        ("i - 1", "int", {}),
        ("i", "double", {}),
        ("p", "double", {}),
        ("n", "bool", {}),
        ("f", "bool", {}),
        ("i", "string", {}),
        ("p", "string", {}),
        ("d", "string", {}),
        ("s || t", "bytes", {}),
        ("u", "date", {}),
        ("u::timestamp + interval 1 hour", "date", {}),
        ("u::timestamp + interval 1 hour", "timestamp", {}),
        ("d", "timestamp", {}),
        ("lf", "list[int]", {"max_length": 2}),
        ("li", "list[string]", {"shape": [2]}),
        ("7", "int", {}),
        ("array_to_string(string_split(s, 'a'), 'é')", "string", {}),
    ],
)
def test_a_result_gets_its_columns_type_as_in_staging(expression, kind, keys):
    zone = "America/Sao_Paulo"
    assert disagreements(expression, kind, zone, rows_in(zone), **keys)[:1] == []


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("expression", "kind", "u", "v"),
    [
        (
            "date_trunc('quarter', u)",
            "timestamp",
            "1950-12-19T00:08Z",
            "1950-12-19T00:08Z",
        ),  # 1 December had no midnight
        ("u - v", "interval", "1951-12-04T02:30Z", "1951-11-30T03:30:00.0005Z"),
    ],
)
def test_quirks_of_duckdbs_calendar(expression, kind, u, v):
    rows = rows_in("UTC").slice(0, 1)
    for name, text in {"u": u, "v": v}.items():
        rows = with_column(rows, name, pa.array([datetime.fromisoformat(text)]))
    assert disagreements(expression, kind, "America/Sao_Paulo", rows) == []


@pytest.mark.heavy
@pytest.mark.parametrize("target", ["bigint", "double", "bool"])
def test_text_is_cast_as_duckdb_does_or_else_fails(target):
    draw = random.Random(target)
    texts = ["".join(draw.choices("0011259..eE+-_ xbtf", k=draw.randint(1, 6))) for _ in range(20_000)]
    rows = rows_in("UTC").take([0] * len(texts))
    rows = with_column(rows, "digits", pa.array(texts))
    spec = spec_of(f"least(try_cast(digits as {target})::double, 1e30)", "double", "UTC")
    results = zip(texts, by_duckdb(spec, rows), by_graph(spec, rows), strict=True)
    different = [(text, expected, got) for text, expected, got in results if expected != got]
    assert [found for found in different if found[2] != FAILS or not re.search(r"[_xbeE]|\+-", found[0])] == []


@pytest.mark.heavy
@pytest.mark.parametrize("template", ["nullif({}, {})", "({} BETWEEN 1 AND {})::BIGINT"])
def test_the_graph_computes_a_repeated_part_once(template):
    from shardline.publish.derive.graph import compiled

    def operations(levels):
        columns = {"n": "int", "x": {"type": "float", "expr": reduce(template.format, range(levels), "n")}}
        spec = parse_spec({"name": "a", "source": {"kind": "csv", "path": "a"}, "columns": columns}, Path("a.yaml"))
        return len(compiled(spec, "x", ["n"]).get_concrete_function().graph.get_operations())

    assert operations(10) < 2.2 * operations(5)


def test_a_sum_of_600_terms_is_staged_and_left_to_the_caller(project):
    project.drop("a.csv", "n", "2")
    project.declare({"n": "int", "x": {"type": "float", "expr": "+".join(["n"] * 600)}}).ingest()
    assert project.staged("x") == [1200]
    assert derivation_of(load_spec(project.spec)).given == {"x": "more than 200 levels of nesting"}
