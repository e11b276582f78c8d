from pathlib import Path

import pytest

from shardline.columns.expression_syntax import used_columns
from shardline.columns.expressions import Expressions
from shardline.errors import UsageError
from shardline.spec import parse_spec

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
