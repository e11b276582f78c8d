"""The places beyond a release where a person lingers: each is cleaned, or the erasure says that it is not done."""

import json
import struct

import pytest

from shardline import api
from shardline.errors import DataError, UsageError
from tests.helpers.erasing import ROWS, deliver, numbers, release
from tests.helpers.project import DAILY, expectation
from tests.helpers.traces import ALICE, COLUMNS, SECRETS, csv_lines, others, row, rows_of, traces

pytestmark = pytest.mark.heavy


def test_outside_the_window_in_quarantine_and_in_broken_lines(project):
    project.declare(COLUMNS, partition=DAILY, window=2, max_quarantined=0.6)
    bad = [
        f"2024-01-03T12:00,{ALICE},SECRET1,Oslo,SECRET2,x",
        f"never,{ALICE},SECRET3,Oslo,1,x",
        f"2024-01-03T12:00,{ALICE},SECRET4",
        f'2024-01-03T12:00,{ALICE},"SECRET5,Oslo,1,x',
        "2024-01-03T12:00,bob,b,Oslo,two,x",
    ]
    deliver(project, 1, alice=1)
    project.run()
    project.drop("later.csv", *csv_lines([*rows_of(2), *rows_of(3)]), *bad)
    project.run()
    result = project.erase(ALICE, purge=True)
    assert traces(project.root) == []
    assert result["erased"] == 5
    assert result["rows"] == {
        "read": 14,
        "written": 12,
        "filtered": 1,
        "quarantined": 1,
        "duplicate": 0,
        "unassigned": 0,
    }
    assert [found[:2] for found in project.quarantined()] == [("drops/later.csv", 18)]
    api.recover("data", project.location)
    project.declare(window=None).run()
    assert numbers(project) == others([*rows_of(1, 1), *rows_of(2), *rows_of(3)], "n")
    assert traces(project.root) == []


def test_earlier_versions_forgotten_refused_and_blocked_drops(project):
    project.declare(COLUMNS, partition=DAILY)
    project.expect(expectation("column_values_to_not_match_regex", column="email", regex="@bad"))
    for day in (1, 2, 3):
        deliver(project, day, alice=1)
    project.run()
    deliver(project, 1)
    project.forget("2.csv")
    project.drop("4.csv", *csv_lines([*rows_of(4), row(4, ALICE, 499) | {"email": "SECRET@bad"}]))
    project.drop("5.csv", f"{ALICE},SECRET,x", "1,2,3")
    assert len(project.run()["problems"]) == 2
    result = project.erase(ALICE, purge=True)
    assert (result["problems"], result["removed"]) == ([], [1, 2])
    assert traces(project.root) == []
    assert numbers(project) == others([*rows_of(1), *rows_of(3, 1), *rows_of(4)], "n")


@pytest.mark.parametrize("collected", [False, True])
def test_the_vocabulary_of_a_column_that_has_left_the_spec(nights, collected):
    before = release(nights).vocabulary("email")
    nights.declare({name: keys for name, keys in COLUMNS.items() if name != "email"}).run()
    if collected:
        nights.gc()
    assert nights.erase(ALICE, purge=True)["problems"] == []
    assert traces(nights.root) == []
    nights.declare(COLUMNS).run()
    after = release(nights).vocabulary("email")
    assert after[: len(before)] == [None if collected or token == "SECRET@mail" else token for token in before]
    assert set(after) == set(before) - {"SECRET@mail"}


def test_every_version_of_her_rows_key_goes_now_and_later(project):
    project.declare(COLUMNS, partition=DAILY, key="n")
    earlier = [row(1, ALICE, 150) | {"user": ""}, row(1, ALICE, 151) | {"user": "her-old-name"}]
    project.drop("1.csv", *csv_lines([*rows_of(1), *earlier]))
    project.drop("2.csv", *csv_lines([row(1, ALICE, 150), row(1, ALICE, 151), row(1, "bob", 100)]))
    project.run()
    result = project.erase(ALICE, purge=True)
    assert (result["erased"], result["purged"]) == (4, True)
    project.drop("3.csv", *csv_lines([earlier[1], *rows_of(2)]))
    project.run()
    assert numbers(project) == others([*rows_of(1), *rows_of(2)], "n")
    assert traces(project.root, [*SECRETS, "her-old-name"]) == []


def test_a_key_that_numbers_each_days_lines_is_followed_within_the_day(project):
    project.declare(COLUMNS, partition=DAILY, key="n")
    days = [[row(day, f"user{day}-{n}", n) for n in range(6)] for day in (1, 2, 3)]
    project.drop("1.csv", *csv_lines([*days[0], row(1, ALICE, 6), *days[1], row(2, "bob", 6), *days[2]]))
    project.run()
    assert project.erase(ALICE, purge=True)["erased"] == 1
    assert numbers(project) == sorted([*range(6)] * 3 + [6])


def test_a_drop_that_has_her_under_another_column_is_refused(nights):
    nights.erase(ALICE, purge=True)
    header, *lines = csv_lines(rows_of(5, alice=1))
    nights.drop("5.csv", header.replace("user", "uid"), *lines)
    optional = COLUMNS["user"] | {"optional": True, "fill": "nobody"}
    [problem] = nights.declare(COLUMNS | {"user": optional}).run()["problems"]
    assert "an erased value stands in its column 'uid'. If that is the same column, add it to `from`" in problem
    assert traces(nights.root) == []
    assert nights.declare(COLUMNS | {"user": optional | {"from": ["user", "uid"]}}).run()["problems"] == []
    assert numbers(nights) == others([*ROWS, *rows_of(5, 1)], "n")
    assert traces(nights.root) == []


def test_nothing_is_erased_while_quotes_may_have_merged_her_line_with_others(project):
    project.declare({"user": "string"})
    project.drop("1.csv", "user", '"bo', ALICE, 'cy"', "di")
    project.run()
    with pytest.raises(DataError, match=r"In drops/1\.csv, quotes make one row of lines"):
        project.erase(ALICE, purge=True)
    project.declare(source=project.raw["source"] | {"quote": "none"}).run()
    assert project.erase(ALICE, purge=True)["problems"] == []
    assert project.staged("user") == ['"bo', 'cy"', "di"]


def test_her_row_between_stray_quotes_is_erased_once_they_are_text(project):
    project.declare({"user": "string"})
    project.drop("1.csv", "user,note", 'bo,"so good', f'{ALICE},a screen of 15"', "di,fine")
    assert "drops/1.csv was refused: row 2 has quotes around 2 lines" in project.ingest()["problems"][0]
    project.declare(source=project.raw["source"] | {"quote": "none"}).run()
    assert project.erase(ALICE, purge=True)["erased"] == 1
    assert traces(project.root) == []


def test_a_broken_line_may_spell_her_number_otherwise(project):
    project.declare({"user": "int", "note": "string", "n": "int"}, max_quarantined=0.9)
    project.drop("1.csv", "user,note,n", "1,a,1", "2,b,2", "4711.0,SECRET", "04711,SECRET,3,4", "47110,c")
    project.run()
    assert project.erase("4711", purge=True)["erased"] == 2
    assert traces(project.root) == []


def test_her_extreme_leaves_the_transform(project):
    scaled = {"z": {"type": "double", "from": "n", "transform": "zscore"}, "m": {"type": "int", "from": "n"}}
    project.declare(COLUMNS | scaled, partition=DAILY, refit="never")
    deliver(project, 1), project.drop("2.csv", *csv_lines([*rows_of(2), row(2, ALICE, 987654321)]))
    project.run()
    values = project.column("z", by="n")[:-1]
    assert project.erase(ALICE, purge=True)["shards"] == {"written": 1, "reused": 1}
    assert traces(project.root, ["987654321", struct.pack("<d", 987654321)]) == []
    assert (project.column("z", by="n"), project.verify(deep=True)["ok"]) == (values, True)
    project.declare(COLUMNS | {"m": scaled["m"] | {"transform": "minmax"}}).run()
    assert "m: an erased row had set its scale" in " ".join(project.erase("ed", purge=True)["notes"])
    assert max(project.column("m", by="n")) == 1


def test_a_shared_vocabulary_never_numbers_her_again(project):
    shared = {"type": "int", "transform": "vocabulary", "vocabulary": "people"}
    columns = {"at": "date", "user": shared, "to": shared, "movie": {"type": "int", "transform": "vocabulary"}}
    project.declare(columns, partition=DAILY, refit="grow")
    project.drop("1.csv", "at,user,to,movie", "2024-01-01,007,8,7", "2024-01-01,8,9,7", "2024-01-02,9,7,1")
    project.run()
    people = release(project).vocabulary("to")
    result = project.erase("7")
    assert (result["erased"], result["elsewhere"], result["retired"]) == (1, {"to": 1}, {"people": 1})
    project.drop("2.csv", "at,user,to,movie", "2024-01-03,8,7,7")
    project.run()
    assert release(project).vocabulary("to") == [None if token == 7 else token for token in people]
    assert 7 in release(project).vocabulary("movie")
    assert project.column("to", by="at") == [people.index(9), 1, 1]
    assert project.verify(deep=True)["ok"]
    assert project.erase("7", column=["user", "to"])["erased"] == 2


def test_a_value_within_other_peoples_text_is_named(project):
    project.declare(COLUMNS | {"note": "string"})
    project.drop("1.csv", *csv_lines([*rows_of(1, 1), row(1, "bob", 7) | {"note": f"met {ALICE}."}]))
    project.ingest()
    assert project.erase(ALICE, dry_run=True)["elsewhere"] == {"note": 1}


def test_specs_and_suites_that_named_her(project):
    listed = COLUMNS | {"user": COLUMNS["user"] | {"tokens": [ALICE, "bob"]}}
    project.declare(listed, partition=DAILY, where=f"user <> '{ALICE}' OR n = 0")
    project.expect(expectation("column_values_to_not_be_in_set", "warning", column="user", value_set=[ALICE, "zed"]))
    deliver(project, 1), deliver(project, 2, alice=1)
    project.run()
    ids = release(project).vocabulary("user")
    with pytest.raises(UsageError, match=r"where, columns.user.tokens, expectations\[0\]: this names a value"):
        project.erase(ALICE)
    project.declare(COLUMNS | {"user": COLUMNS["user"] | {"tokens": ["bob"]}}, where=None, expectations=None)
    assert project.erase(ALICE, purge=True)["problems"] == []
    assert traces(project.root) == []
    assert release(project).vocabulary("user") == [None if token == ALICE else token for token in ids]


def test_a_later_partitions_anomaly_does_not_quote_her(project):
    project.declare({"at": COLUMNS["at"], "user": "string"}, partition=DAILY)
    lines = [f"2024-01-{d:02d},{ALICE if n % 2 and d < 12 else f'u{n % 3}'}" for d in range(1, 13) for n in range(300)]
    project.drop("1.csv", "at,user", *lines[:3300]), project.drop("2.csv", "at,user", *lines[3300:])
    assert ALICE in json.dumps(project.run()["anomalies"])
    project.erase(ALICE, purge=True)
    assert traces(project.root) == []


def test_the_vocabulary_of_a_users_own_function_is_fitted_again(project):
    code = "import tensorflow_transform as tft\n\ndef preprocessing_fn(inputs):\n"
    (project.folder / "own.py").write_text(
        code + "    return {'k': tft.compute_and_apply_vocabulary(inputs['email'])}\n"
    )
    project.declare({"user": {"type": "string", "role": "ignore"}, "email": "string"}, preprocess="own.py")
    deliver(project, 1, alice=1)
    project.run()
    assert "analyzers of `preprocess` had seen erased rows" in " ".join(project.erase(ALICE, purge=True)["notes"])
    assert traces(project.root) == []
    assert not project.run()["published"]
