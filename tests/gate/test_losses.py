"""Leave to lose rows is for the partitions that it names, and what is missing or empty is never passed in silence."""

import pytest

from tests.helpers.nights import Payments, blocked, ids, name_of, payments

pytestmark = pytest.mark.heavy
FIRST, SECOND = name_of(1), name_of(2)


@pytest.fixture
def cut(tmp_path):
    """Its first day had most of the rows, and both days are delivered cut short."""
    project = Payments(tmp_path, days=2)
    project.deliver(payments(1, 900))
    project.run()
    project.deliver(payments(1, 900)[:10])
    project.deliver(payments(2)[:10])
    assert blocked(project.run()) == [FIRST, SECOND]
    return project


@pytest.mark.parametrize("flags", [{"allow_shrink": True, "start": FIRST, "end": FIRST}, {"accept": [FIRST]}])
def test_one_step_lets_one_partition_shrink_and_the_release_with_it(cut, flags):
    assert blocked(cut.plan(**flags)) == [SECOND]
    result = cut.run(**flags)
    assert (blocked(result), len(result["problems"])) == ([SECOND], 1)
    assert cut.column("id") == ids(payments(1, 900)[:10], payments(2))
    assert cut.run(allow_shrink=True)["problems"] == []


def test_leave_for_one_day_does_not_let_the_release_lose_the_others(tmp_path):
    project = Payments(tmp_path, days=3)
    project.run()
    project.deliver(payments(1).assign(new=1))
    project.declare(project.raw["columns"] | {"new": "int"})
    for flags in ({"allow_shrink": True, "start": FIRST, "end": FIRST}, {"accept": [FIRST]}):
        assert "Nothing was published" in project.run(**flags)["problems"][0]


def test_missing_days_and_an_empty_split_are_named(tmp_path):
    project = Payments(tmp_path, days=2, split={"dates": {"validation": "2025-01-02"}})
    assert project.run()["notes"] == ["The validation split has no rows. Check `split.dates`."]
    for day, notes in [(6, [f"There are no rows for {name_of(3)} to {name_of(5)}"]), (7, [])]:
        project.deliver(payments(day))
        assert [note.partition(".")[0] for note in project.run()["notes"][:-1]] == notes


def test_a_where_that_filters_all_rows_is_a_problem_for_run_and_plan(tmp_path):
    project = Payments(tmp_path, days=1, where="shop = 'North'")
    for command in ("plan", "run"):
        result = project.cli(command, "data.yaml")
        assert (result.returncode, "120 are filtered by `where`" in " ".join(result.stderr.split())) == (3, True)
    project.declare(where=None).run()
    assert "120 are filtered by `where`" in project.declare(where="false").run()["problems"][0]
