from functools import reduce
from pathlib import Path

import pytest

from shardline.columns.expression_syntax import columns_read, used_columns
from shardline.columns.expressions import Expressions
from shardline.errors import UsageError
from shardline.spec import load_spec, parse_spec

COLUMNS = {"rating": "int", "seen": "timestamp", "born": "date", "current_time": "string", "tags": "list[int]"}


def expressions(expr="1", **keys):
    columns = COLUMNS | {"y": {"type": "string", "expr": expr}}
    raw = {"name": "a", "source": {"kind": "csv", "path": "a"}, "columns": columns}
    return Expressions(parse_spec(raw | keys, Path("a.yaml")))


@pytest.mark.parametrize(
    ("expr", "named"),
    [
        ("epoch(NOW()) - epoch(seen)", "now()"),
        ("CURRENT_DATE - born", "current_date"),
        ("case when seen < current_timestamp then today() end", "current_timestamp, today()"),
        ("localtimestamp", "localtimestamp"),
        ("age(seen)", "age()"),
        ("seen.age()", "age()"),
        ("seen > ago(interval 1 day)", "ago()"),
    ],
)
def test_an_expression_that_reads_the_clock_gets_a_warning(expr, named):
    [warning] = expressions(expr).warnings
    assert warning.startswith(f"columns.y.expr reads the clock, through {named}, so staging a partition again changes")


def test_so_does_where():
    [warning] = expressions(where="born > current_date - 30").warnings
    assert warning.startswith("where reads the clock, through current_date,")


@pytest.mark.parametrize(
    "expr",
    [
        "year(seen) + isodow(seen + interval 1 day)",
        "age(seen, born)",
        "seen.age(born)",
        "'now()' -- current_date",
        "current_time",  # a declared column
        "list_sum(list_transform(tags, lambda now: now + pi()))",
    ],
)
def test_what_only_looks_like_the_clock_gets_none(expr):
    assert expressions(expr).warnings == ()


@pytest.mark.parametrize(
    ("expr", "cause"),
    [
        ("lag(rating) over (order by seen)", "a window function reads other rows"),
        ("rating - avg(rating)", "an aggregate reads other rows"),
        ("(select 1)", "a subquery reads other rows"),
        ("rating in (select 1)", "a subquery reads other rows"),
        ("uuid()", "gives another value each time"),
        ("unnest(tags)", "unnest makes several rows"),
        ("ratng * 2", '"rating"'),
        ("reason", '"reason" .*not found'),
    ],
)
def test_a_refusal_speaks_only_of_what_the_user_wrote(expr, cause):
    with pytest.raises(UsageError, match=rf"a\.yaml: columns\.y\.expr: .*{cause}") as raised:
        expressions(expr)
    assert [word for word in ("WHERE", "TRY", "__") if word in str(raised.value)] == []


@pytest.mark.parametrize(
    ("expr", "used"),
    [
        ("RATING + len('born') -- seen", ["rating"]),
        ("seen.year() + tags[1]", ["seen", "tags"]),
        ("greatest(*columns('r.*'))", list(COLUMNS)),
    ],
)
def test_the_columns_that_an_expression_uses(expr, used):
    assert used_columns(expr, COLUMNS) == used


def test_a_failure_inside_a_list_quarantines_its_row(project):
    project.declare({"n": "int", "pair": {"type": "list[int]", "expr": "[n, 6 // n]"}}, max_quarantined=1)
    project.drop("a.csv", "n", "0", "3")
    project.ingest()
    assert project.staged("pair") == [[3, 2]]
    assert [reason for _, _, reason, _ in project.quarantined()] == ["pair: `expr` fails on this row"]


def nested(template, levels):
    return reduce(template.format, range(levels), "rating")


@pytest.mark.parametrize(
    "template", ["nullif({}, {})", "({}).nullif({})", "{}.nullif({})", "CASE {} WHEN {} THEN 1 WHEN 99 THEN 2 END"]
)
def test_an_expression_that_doubles_with_each_level_is_refused_before_duckdb_sees_it(template):
    expressions(nested(template, 10))
    with pytest.raises(UsageError, match=r"columns\.y\.expr: it repeats over 100,000"):
        expressions(nested(template, 60))
    with pytest.raises(UsageError, match="where: it repeats"):
        expressions(where=f"{nested(template, 60)} > 0")


def test_long_expressions_that_repeat_nothing_pass():
    expressions(nested("nullif({1}, {0})", 60))
    expressions(nested("CASE WHEN rating = {1} THEN 'case' ELSE ({0})::VARCHAR END", 60))
    expressions(f"rating IN {tuple(range(5000))}")
    assert used_columns("+".join(["rating"] * 900), COLUMNS) == ["rating"]
    with pytest.raises(UsageError, match="over 1,000 levels"):
        expressions("+".join(["rating"] * 1100))


def test_a_type_mismatch_takes_one_line():
    with pytest.raises(UsageError) as raised:
        expressions("seen - rating")
    assert str(raised.value).endswith(
        "`-` does not take TIMESTAMP WITH TIME ZONE, BIGINT. Check the columns' types, or add a CAST."
    )


def test_an_expression_is_shown_only_the_columns_that_it_reads():
    columns = {f"c{n}": "float" for n in range(50)} | {
        f"e{n}": {"type": "float", "expr": f"C{n} * 2"} for n in range(50)
    }
    spec = parse_spec({"name": "a", "source": {"kind": "csv", "path": "a"}, "columns": columns}, Path("a.yaml"))
    assert columns_read(spec) == {f"e{n}": [f"c{n}"] for n in range(50)}


def test_a_comma_that_ends_an_expression_between_braces_is_named(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "name: a\nsource: {kind: csv, path: a}\ncolumns:\n  x: int\n  y: {type: int, expr: coalesce(x, 0)}"
    )
    with pytest.raises(UsageError, match=r"a.yaml:5: columns.y.expr: .* Put quotes around the whole value"):
        load_spec(tmp_path / "a.yaml")
