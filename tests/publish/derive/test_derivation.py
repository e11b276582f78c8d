"""Which expressions are served, and what users are told of the others."""

import pytest

from shardline.publish.derive.derivation import derivation_of
from shardline.publish.derive.subset import listing
from shardline.spec import load_spec
from tests.helpers.expressions import spec_of
from tests.helpers.project import REPOSITORY

COLUMNS = {
    "id": "int",
    "user": {"type": "string", "role": "ignore"},
    "code": {"type": "int", "role": "ignore", "expr": "hash(user) % 10"},
    "odd": {"type": "bool", "expr": "code % 2 = 1"},
    "size": {"type": "int", "expr": "length(USER)"},
    "unused": {"type": "string", "role": "ignore", "expr": "md5(user)"},
    "label": {"type": "int", "role": "label", "expr": "hash(id) % 2"},
}


@pytest.mark.parametrize(
    ("expression", "kind", "words"),
    [
        ("md5(s)", "string", "md5()"),
        ("length(md5(s)) + 1", "int", "md5()"),
        ("f::varchar", "string", "a cast from DOUBLE to VARCHAR"),
        ("lf::varchar[]", "list[string]", "a cast from DOUBLE to VARCHAR"),
        ("s::date", "date", "a cast from VARCHAR to DATE"),
        ("f", "string", "a result of type DOUBLE for a column of type string"),
        ("substr(s, 1, 2)", "int", "a result of type VARCHAR for a column of type int"),
        ("s like t", "bool", "LIKE with an argument 2 that is not a constant"),
        (r"regexp_matches(s, '\pL')", "bool", r"not a constant without \p"),
        ("date_diff('century', d, e)", "int", "not one of year, quarter"),
        ("strftime(u, '%Z')", "string", "not a constant with %Y"),
        ("date_diff('day', u, now())", "int", "the clock, through now()"),
        ("i % 1.5", "double", "% of DECIMAL"),
        ("s::uuid is null", "bool", "the type UUID"),
        ("greatest(s collate nocase, t)", "string", "COLLATE"),
        ("len([li, li])", "int", "a list of lists"),
        ("try(i + j)", "int", "TRY"),
        ("list_transform(li, lambda n: n + 1)", "list[int]", ""),
        ("d < 'infinity'::date", "bool", "infinite"),
        ("greatest(*columns('^[ij]$'))", "int", "columns by *"),
        pytest.param("i" + " + j" * 250, "int", "levels of nesting", id="deep"),
    ],
)
def test_what_is_outside_the_subset_is_named(expression, kind, words):
    derivation = derivation_of(spec_of(expression, kind, "UTC"))
    assert derivation.reads == {}
    assert words in derivation.given["x"]


def test_an_unserved_column_is_a_source_of_those_derived_from_it(project):
    derivation = derivation_of(load_spec(project.declare(COLUMNS).spec))
    assert derivation.reads == {"odd": ["code"], "size": ["user"]}
    assert derivation.given == {"label": "hash()", "code": "hash()"}
    assert set(derivation.columns) == {"code", "user"}


def test_an_images_path_is_not_served(project):
    project.declare({"image": "image", "wide": {"type": "bool", "expr": "image_width > image_height"}})
    project.declare(project.raw["columns"] | {"kind": {"type": "string", "expr": "right(image, 3)"}})
    derivation = derivation_of(load_spec(project.spec))
    assert (list(derivation.reads), derivation.given) == (["wide"], {"kind": "the path of the image image"})


@pytest.mark.parametrize("rehearse", [True, False])
def test_a_plan_names_what_the_caller_must_give(project, rehearse):
    project.declare(COLUMNS).drop("a.csv", "id,user", "1,ann", "2,bob")
    [note] = (note for note in project.plan(rehearse=rehearse)["notes"] if "serving" in note)
    assert note.startswith("code: at serving the caller must give the value, since its `expr` uses hash(),")


def test_the_manual_lists_the_table():
    assert listing() + "\n" in (REPOSITORY / "docs/reference/expressions.md").read_text()
