"""A small dataset with a past, for the commands that look at one."""

from tests.helpers.project import DAILY, Project, expectation

SCRIPT = "<script>alert(1)</script>"
COLUMNS = {
    "at": {"type": "date", "role": "ignore"},
    "id": "int",
    "x": {"type": "float", "transform": "zscore"},
    SCRIPT: {"type": "string", "transform": "vocabulary"},
}


def deliver(project, day, *extra, x=0, word="a", name=None):
    rows = (f"2024-01-{day:02d},{day * 100 + n},{x + n % 4},{word if n % 2 else SCRIPT}" for n in range(20))
    return project.drop(name or f"{day}.csv", ",".join(COLUMNS), *rows, *extra)


def build_history(folder, catalog=None):
    """Release 1 has days 1 and 2. Release 2 adds day 4, with bad rows, while day 5 is blocked.

    Release 3 corrects day 2 with larger numbers and a new word, and so refits.
    """
    project = Project(folder, catalog).declare(COLUMNS, partition=DAILY, split={"hash": "id"}, max_quarantined=0.2)
    project.declare(drift={"shift": 0.25})
    project.expect(expectation("column_values_to_be_between", column="x", max_value=50))
    deliver(project, 1)
    deliver(project, 2)
    project.run()
    deliver(project, 4, f"2024-01-04,1,{SCRIPT},a", "2024-01-04,2,=1+1,a", "soon,-3,1,a")
    deliver(project, 5, x=99)
    project.run()
    deliver(project, 2, x=10, word="b")
    project.run()
    return project
