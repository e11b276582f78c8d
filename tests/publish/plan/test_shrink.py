"""A release that would lose over half of the last one's rows is held back, unless they were removed on purpose."""

import shutil

import pytest

from tests.helpers.project import AT_AND_ID, DAILY, Project

pytestmark = pytest.mark.heavy

COLUMNS = AT_AND_ID | {"tens": {"type": "int", "role": "ignore", "expr": "id // 10"}}


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shrink")).declare(COLUMNS, partition=DAILY)
    for day, count in [(1, 100), (2, 20), (3, 20), (4, 20)]:
        project.day(day, count)
    project.run()
    return project


@pytest.fixture
def released(first_release, tmp_path):
    """Release 1 has 160 rows."""
    return Project(shutil.copytree(first_release.folder, tmp_path / "copy")).declare(**first_release.raw)


def test_a_column_that_only_the_newest_file_has_publishes_nothing(released):
    released.drop("05.csv", "at,id,new", "2024-01-05T12:00,1,a")
    released.declare(COLUMNS | {"new": "string"})
    planned, ran = released.plan(), released.cli("run", "data.yaml")
    assert not planned["publish"]
    assert ran.returncode == 3
    assert "Held back: data@1 is the newest release." in ran.stdout
    held = planned["problems"][0]
    assert held.startswith("Nothing was published: the release would have 1 row, where release 1 has 160. 4 partitions")
    assert "`optional: true`" in held
    assert held in ran.stderr
    assert "`optional: true`" in released.publish()["problems"][0]

    mended = released.declare(COLUMNS | {"new": {"type": "string", "optional": True}}).run()
    assert (mended["problems"], mended["version"], mended["rows"]["written"]) == ([], 2, 161)


@pytest.mark.parametrize(
    ("edit", "cause", "rows"),
    [
        ({"where": "id >= 3000"}, "the edit of `where`", 40),
        ({"key": "tens"}, "the edit of `key`", 16),
        ({"window": 2}, "`window`", 40),
    ],
)
def test_rows_that_an_edit_removes_do_not_count(released, edit, cause, rows):
    result = released.declare(**edit).run()
    assert (result["problems"], result["published"], result["rows"]["written"]) == ([], True, rows)
    assert f"This release has {rows} rows, where release 1 has 160, because of {cause}." in result["notes"]


def test_forgotten_rows_do_not_count_even_after_gc(released):
    released.forget("01-01.csv")
    released.gc()
    assert released.run()["rows"]["written"] == 60


def test_a_removal_on_purpose_excuses_no_other_loss(released):
    released.forget("01-02.csv")
    released.declare(COLUMNS | {"small": {"type": "int", "expr": "CASE WHEN id >= 4000 THEN 1 END", "on_null": "drop"}})
    assert "120 rows are filtered, by `where` or `on_null: drop`" in released.run()["problems"][0]


def test_the_windows_advance_does_not_count_unless_what_enters_is_blocked(released):
    released.declare(window=4).day(5, 10)
    assert released.run()["rows"]["written"] == 70
    for day in (6, 7, 8):
        released.drop(f"{day}.csv", "at,id", *[f"2024-01-0{day}T12:00,bad"] * 20)
    result = released.run()
    assert not result["published"]
    assert "would have 10 rows, where release 2 has 70. 3 partitions are left out as blocked" in result["problems"][0]


def test_a_source_that_gives_no_rows_is_a_problem(released):
    released.declare(COLUMNS | {"none": {"type": "int", "expr": "NULL", "on_null": "drop"}})
    assert "the release would have 0 rows" in released.run()["problems"][0]


@pytest.mark.parametrize("command", ["run", "ingest", "publish"])
def test_allow_shrink_lets_it_through_once(released, command):
    def keep(condition):
        released.declare(
            AT_AND_ID
            | {
                "id": "int",
                "kept": {
                    "type": "int",
                    "role": "ignore",
                    "on_null": "drop",
                    "expr": f"CASE WHEN {condition} THEN 1 END",
                },
            }
        )

    keep("id >= 2000")
    assert not released.run()["published"]
    result = getattr(released, command)(allow_shrink=True)
    assert (released.publish() if command == "ingest" else result)["rows"]["written"] == 60
    keep("id >= 4000")
    assert not released.run()["published"]
