import json

import pytest

from tests.helpers.project import HEAVY

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["lineage", "data", "--partition", "2024-01-04"], "pass   expect_column_values_to_be_between(x)"),
        (["lineage", "data", "--file", "2.csv"], "drops/2.csv is in 3 releases"),
        (["quarantine", "data"], "drops/4.csv:22"),
        (["diff", "data@1", "data@3"], "x: the scale or the buckets are fitted anew"),
        (["verify", "data"], "data@3 is whole"),
        (["tag", "data@2", "prod"], "data@prod is now release 2"),
        (["gc", "data", "--keep", "1", "--grace-days", "0", "--dry-run"], "Would remove 2 releases (1-2)"),
        (["recover", "data"], "3 releases, 4 partitions, 4 drops"),
        (["report", "data"], "Wrote data-3.html"),
    ],
)
def test_each_command_prints_its_answer_without_heavy_imports(history, arguments, text):
    result = history.cli(*arguments, watch=HEAVY)
    assert (result.returncode, result.imported) == (0, set()), result.stderr[-2000:]
    assert text in result.stdout


def test_damage_exits_3_and_names_the_file(history):
    path = history.shards()[0]["path"]
    (history.dataset / path).unlink()
    result = history.cli("verify", "data", "--json")
    assert (result.returncode, json.loads(result.stdout)["damaged"]) == (3, [path])
    assert f"{path} is missing" in result.stderr


def test_many_problems_of_one_kind_do_not_hide_another(project):
    project.declare({"x": "int"})
    for number in range(30):
        project.drop(f"{number}.csv", "y", "1")
    project.drop("last.csv", b"")
    alike, other, _ = project.cli("ingest", project.spec).stderr.splitlines()
    assert alike.startswith("! drops/0.csv was refused: it has no column 'x'")
    assert alike.endswith("(29 more like it.)")
    assert other.startswith("! drops/last.csv was refused: it is empty")
