"""Erasing a person: the release, the ids, the record, and what stays out afterwards."""

import json
import shutil
import struct

import pytest

from shardline import api
from shardline.errors import DataError, RetryableError, UsageError
from shardline.reader import open_release
from tests.helpers.project import DAILY, Project, expectation
from tests.helpers.traces import ALICE, COLUMNS, csv_lines, others, row, rows_of, traces

pytestmark = pytest.mark.heavy

ROWS = [*rows_of(1), *rows_of(2, alice=2), *rows_of(3), *rows_of(4, alice=1)]


def deliver(project, *days, name=None, alice=0):
    project.drop(name or f"{days[0]}.csv", *csv_lines([one for day in days for one in rows_of(day, alice)]))


def release(project, version=""):
    return open_release(f"{project.dataset}@{version}".rstrip("@"))


def numbers(project):
    return project.column("n", by="n")


@pytest.fixture(scope="module")
def built_nights(tmp_path_factory):
    """Release 1 is from before her time. Release 2 has her in one file of two days, and release 3 in another."""
    project = Project(tmp_path_factory.mktemp("nights")).declare(COLUMNS, partition=DAILY, refit="grow")
    for name, rows in {"1.csv": ROWS[:6], "2-3.csv": ROWS[6:20], "4.csv": ROWS[20:]}.items():
        project.drop(name, *csv_lines(rows))
        project.run()
    return project


@pytest.fixture
def nights(built_nights, tmp_path):
    return Project(shutil.copytree(built_nights.folder, tmp_path / "copy")).declare(**built_nights.raw)


def test_a_release_lacks_her_and_every_other_id_stays(nights):
    before, shards = release(nights), {shard["path"]: shard["partitions"] for shard in nights.shards()}
    result = nights.erase(ALICE)
    assert (result["erased"], result["version"], result["holding"], result["problems"]) == (3, 4, [2, 3], [])
    assert result["shards"] == {"written": 2, "reused": 2}
    assert [shards[s["path"]] for s in nights.shards() if s["path"] in shards] == [["2024-01-01"], ["2024-01-03"]]
    assert result["rows"] == {
        "read": 27,
        "written": 24,
        "filtered": 3,
        "quarantined": 0,
        "duplicate": 0,
        "unassigned": 0,
    }
    after = release(nights)
    assert after.vocabulary("user") == [None if token == ALICE else token for token in before.vocabulary("user")]
    assert [after.vocabulary(name) for name in ("email", "city")] == [before.vocabulary(n) for n in ("email", "city")]
    users = after.vocabulary("user")
    assert sorted((users[one["user"][0]], one["n"][0]) for one in nights.records()) == others(ROWS, "user", "n")
    assert list(
        after.transform({"user": [ALICE, "bob"], "email": ["", ""], "city": ["", ""], "n": [0, 0]})["user"]
    ) == [1, users.index("bob")]
    assert nights.verify(deep=True)["ok"]
    assert nights.verify(3, deep=True)["ok"]
    assert api.diff("data@3", "4", nights.location).model.can_read == "yes"
    assert api.releases("data", nights.location).holding_erased == [2, 3]
    assert not nights.run()["published"]


@pytest.mark.parametrize("at_once", [True, False])
def test_a_purge_leaves_no_trace_and_spares_the_release_from_before(nights, at_once):
    sources = {file: file.read_bytes() for file in nights.folder.glob("drops/*")}
    emails, found = release(nights).vocabulary("email"), traces(nights.root)
    assert {name.split("/")[1] for name in found} >= {"sources", "fragments", "staged", "profiles", "transforms"}
    if not at_once:
        nights.erase(ALICE)
        nights.gc(keep=3)
    result = nights.erase(ALICE, purge=True)
    assert traces(nights.root) == []
    assert (result["removed"], result["holding"]) == ([2, 3] if at_once else [2, 3, 4], [])
    assert release(nights).vocabulary("email") == [None if token == "SECRET@mail" else token for token in emails]
    assert numbers(nights) == others(ROWS, "n")
    assert sources == {file: file.read_bytes() for file in sources}
    assert nights.verify(deep=True)["ok"]
    assert nights.report()
    if at_once:
        assert nights.verify(1, deep=True)["ok"]
    [record] = api.releases("data", nights.location).erasures
    assert (record.rows, record.columns, record.erased_at < record.purged_at) == (3, ["user"], True)
    files = {path for path in nights.files() if "/runs/" not in str(path)}
    again = nights.erase(ALICE, purge=True)
    assert (again["published"], again["removed"], again["erased_at"]) == (False, [], record.erased_at)
    assert {path for path in nights.files() if "/runs/" not in str(path)} == files


@pytest.mark.parametrize("recovered", [False, True])
def test_she_does_not_return(nights, recovered, request):
    nights.erase(ALICE, purge=True)
    if recovered:
        (nights.root / "catalog.sqlite").unlink()
        nights.catalog = request.getfixturevalue("postgres").new_database()
        api.recover("data", nights.location)
    nights.drop("4.csv", *csv_lines(ROWS[20:]))
    assert not nights.run()["published"]
    deliver(nights, 5, alice=2)
    result = nights.run()
    assert (result["rows"]["read"], result["rows"]["filtered"]) == (35, 5)
    assert "drops/5.csv: left out 2 rows with an erased value." in result["notes"]
    shutil.rmtree(nights.folder / "drops")
    nights.declare(COLUMNS | {"note": "string"})
    assert nights.run(refit=True)["rows"]["filtered"] == 5
    assert nights.staged("note") == others([*ROWS, *rows_of(5, 2)], "note")
    assert traces(nights.root) == []
    assert nights.erase("bob", purge=True)["erased"] == 10
    assert traces(nights.root, ["bob"]) == []


def test_the_other_splits_of_her_partition_keep_their_shards(project):
    project.declare(COLUMNS, split={"hash": ["user"], "weights": {"train": 1, "validation": 1, "test": 1}})
    project.drop("1.csv", *csv_lines([row(1, ALICE, 0), *(row(1, f"user{n}", n) for n in range(1, 30))]))
    project.run()
    assert project.erase(ALICE, purge=True)["shards"] == {"written": 1, "reused": 2}
    next(project.dataset.glob("shards/*/test-*")).unlink()
    assert len(project.verify(repair=True, deep=True)["repaired"]) == 1


def test_a_dry_run_changes_nothing_and_foretells_the_real_one(nights):
    files, catalog = nights.files(), (nights.root / "catalog.sqlite").read_bytes()
    foretold = nights.erase(ALICE, "nobody", purge=True, dry_run=True)
    assert (nights.files(), (nights.root / "catalog.sqlite").read_bytes()) == (files, catalog)
    done = nights.erase(ALICE, "nobody", purge=True)
    told = {"erased": 3, "values": 2, "found": 1, "drops": 2, "retired": {"user": 1, "email": 1}}
    assert {key: foretold[key] for key in told} == told == {key: done[key] for key in told}
    assert foretold["holding"] == done["removed"] == [2, 3]
    assert foretold["partitions"] == ["2024-01-02", "2024-01-04"]


def test_a_tag_refuses_the_purge_only_where_the_release_holds_her(nights):
    api.tag("data@1", "old", nights.location)
    api.tag("data@3", "prod", nights.location)
    for dry_run in (True, False):
        result = nights.erase(ALICE, purge=True, dry_run=dry_run)
        assert "a tagged release holds erased rows or tokens: data@prod (release 3). Move" in result["problems"][0]
        assert (result["removed"], result["published"]) == ([], not dry_run)
    assert all(nights.verify(version)["ok"] for version in (2, "prod"))
    api.tag("data", "prod", nights.location)
    result = nights.erase(ALICE, purge=True)
    assert (result["problems"], result["removed"], result["version"]) == ([], [2, 3], 4)
    assert traces(nights.root) == []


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


def test_a_delivery_that_was_cut_stays_blocked_and_its_earlier_rows_go(project):
    project.declare(COLUMNS, partition=DAILY)
    deliver(project, 1, alice=1), deliver(project, 2, 3, 4)
    project.run()
    project.drop("1.csv", *csv_lines(rows_of(1)[:1]))
    project.run()
    assert "The newest delivery of 2024-01-01 is blocked" in project.erase(ALICE, dry_run=True)["notes"][-1]
    [problem] = project.erase(ALICE, purge=True)["problems"]
    assert problem.startswith("2024-01-01 is blocked: it would shrink from 7 to 1 rows")
    assert "so it is left out" in problem
    assert traces(project.root) == []


def test_erasing_most_rows_is_no_loss_but_all_cannot_be(project):
    project.declare(COLUMNS)
    project.drop("1.csv", *csv_lines([row(1, "bob", 0), *(row(1, ALICE, n) for n in range(1, 9))]))
    project.run()
    result = project.erase(ALICE)
    assert (result["problems"], numbers(project)) == ([], [0])
    assert "This release has 1 row, where release 1 has 9, because of `erase`." in result["notes"]
    result = project.erase("bob", purge=True)
    assert result["problems"][0].startswith("data@2 is still the newest release, and holds the rows.")
    assert (result["removed"], project.verify()["ok"]) == ([], True)


def test_an_erasure_excuses_no_other_loss(project):
    deliver(project.declare(COLUMNS, partition=DAILY), 1, alice=1)
    project.run()
    project.declare(COLUMNS | {"one": {"type": "int", "expr": "if(n = 100, 1, NULL)", "on_null": "drop"}})
    assert "Nothing was published" in project.run()["problems"][0]
    result = project.erase(ALICE, purge=True)
    assert (result["version"], result["removed"]) == (1, [])
    assert "the release would have 1 row" in result["problems"][0]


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


def test_an_earlier_version_of_her_row_is_named(project):
    project.declare(COLUMNS, partition=DAILY, key="n")
    project.drop("1.csv", *csv_lines([*rows_of(1), row(1, ALICE, 150) | {"user": ""}, row(1, ALICE, 151)]))
    project.drop("2.csv", *csv_lines([row(1, ALICE, 150), row(1, ALICE, 151), row(1, "bob", 100)]))
    project.run()
    result = project.erase(ALICE, purge=True)
    assert "Warning: 1 row with the `key` of an erased row, in 2024-01-01," in " ".join(result["notes"])
    assert not any("Warning" in note for note in project.erase("150", column="n", purge=True)["notes"])
    assert traces(project.root) == []


def test_a_drop_without_her_column_is_named(nights):
    nights.erase(ALICE, purge=True)
    header, *lines = csv_lines([one | {"email": "bob@mail"} for one in rows_of(5, alice=1)])
    nights.drop("5.csv", header.replace("user", "uid"), *lines)
    optional = COLUMNS["user"] | {"optional": True, "fill": "nobody"}
    warning = "Warning: there is no value of user in drops/5.csv"
    assert warning in " ".join(nights.declare(COLUMNS | {"user": optional}).run()["notes"])
    assert warning in " ".join(nights.erase(ALICE, dry_run=True)["notes"])
    notes = nights.declare(COLUMNS | {"user": optional | {"from": ["user", "uid"]}}).run()["notes"]
    assert "no value of" not in " ".join([*notes, *nights.erase(ALICE, purge=True)["notes"]])
    assert traces(nights.root) == []
    assert [one.version for one in api.releases("data", nights.location).releases] == [1, 4, 6]


def test_lines_that_quotes_have_merged_are_named(project):
    lines = csv_lines(rows_of(1, alice=1))
    lines[3], lines[5] = lines[3].replace("di note", '"di note'), lines[5] + '"'
    project.declare(COLUMNS).drop("1.csv", *lines)
    project.run()
    assert "in drops/1.csv, quotes make one row of lines" in project.erase(ALICE, dry_run=True)["notes"][0]
    project.declare(source=project.raw["source"] | {"quote": "none"}).run()
    assert project.erase(ALICE, purge=True)["erased"] == 1
    assert traces(project.root) == []


def test_a_broken_line_may_spell_her_number_otherwise(project):
    project.declare({"user": "int", "note": "string", "n": "int"}, max_quarantined=0.9)
    project.drop("1.csv", "user,note,n", "1,a,1", "2,b,2", "4711.0,SECRET", "04711,SECRET,3,4", "47110,c")
    project.run()
    assert project.erase("4711", purge=True)["erased"] == 2
    assert traces(project.root) == []


def test_her_extreme_leaves_the_transform_or_is_named(project):
    scaled = {"z": {"type": "double", "from": "n", "transform": "zscore"}, "m": {"type": "int", "from": "n"}}
    project.declare(COLUMNS | scaled, partition=DAILY, refit="never")
    deliver(project, 1), project.drop("2.csv", *csv_lines([*rows_of(2), row(2, ALICE, 987654321)]))
    project.run()
    values = project.column("z", by="n")[:-1]
    assert project.erase(ALICE, purge=True)["shards"] == {"written": 1, "reused": 1}
    assert traces(project.root, ["987654321", struct.pack("<d", 987654321)]) == []
    assert (project.column("z", by="n"), project.verify(deep=True)["ok"]) == (values, True)
    project.declare(COLUMNS | {"m": scaled["m"] | {"transform": "minmax"}}).run()
    assert any(note.startswith("Warning: m: `minmax` keeps") for note in project.erase("ed")["notes"])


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


def test_edits_of_the_spec_do_not_bring_her_back(project):
    project.declare({"email": "string", "n": "int", "user": {"type": "string", "expr": "lower(email)"}})
    project.drop("1.csv", "email,n", "A@X,1", "b@x,2")
    project.run()
    project.erase("a@x")
    project.declare({"mail": {"type": "string", "from": "email"}, "n": "int"})
    with pytest.raises(UsageError, match="erased by 'user', and without that column they would come back"):
        project.run()
    project.declare(project.raw["columns"] | {"user": {"type": "string", "expr": "upper(mail)"}})
    project.drop("2.csv", "email,n", "a@X,3", "c@x,4")
    project.ingest()
    assert project.staged("n") == [2, 4]
    project.erase("4", column="n")
    project.declare(
        project.raw["columns"] | {"n": {"type": "string", "from": "other"}, "k": {"type": "string", "from": "n"}}
    )
    project.drop("1.csv", "email,n,other", "d@x,04,1", "b@x,2,2"), project.drop("2.csv", "email,n,other", "e@x,5,3")
    project.ingest(allow_shrink=True)
    assert project.staged("k") == ["2", "5"]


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


def test_a_lost_or_unfinished_record_stops_every_run(nights, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(
            "shardline.maintain.erase.steps.record_entries", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        nights.erase(ALICE)
    with pytest.raises(DataError, match="An erasure in data was interrupted"):
        nights.run()
    nights.gc()
    nights.erase(ALICE)
    assert [one.rows for one in api.releases("data", nights.location).erasures] == [3]
    (nights.dataset / "erasures.json").unlink()
    with pytest.raises(DataError, match=r"erasures\.json is missing"):
        nights.run()


def test_it_waits_for_no_run(nights):
    with api.open_named("data", nights.location, "write"), pytest.raises(RetryableError, match="is running"):
        nights.erase(ALICE)


@pytest.mark.parametrize(
    ("values", "column", "message"),
    [
        ([ALICE], "usr", "no column 'usr'. Did you mean 'user'"),
        ([ALICE], "at", "at has type timestamp"),
        (["1", ALICE], "n", "--value number 2 is empty, or no valid int"),
        ([" "], "user", "--value number 1 is empty"),
        ([], "user", "Give --value"),
    ],
)
def test_bad_requests(nights, values, column, message):
    with pytest.raises(UsageError, match=message) as error:
        nights.erase(*values, column=column)
    assert ALICE not in str(error.value)


def test_a_column_that_has_not_been_read_yet_is_refused(nights):
    with pytest.raises(UsageError, match="other columns or sources than the last run"):
        nights.declare(COLUMNS | {"note": "string"}).erase("x", column="note")


@pytest.mark.parametrize(
    "content",
    [
        f"{ALICE}\nbob".encode(),
        f"sep=,\nuser\n{ALICE}\nuser\nbob".encode(),
        f'\ufeffUser\r\n"{ALICE}"\r\n\r\n bob \r\n{ALICE}\r\n'.encode(),
        f"{ALICE},\rbob,\r".encode("utf-16"),
    ],
)
def test_files_of_values_as_people_save_them(nights, content):
    (file := nights.folder / "values.csv").write_bytes(content)
    result = nights.erase(file=file, dry_run=True)
    assert (result["values"], result["found"], result["erased"]) == (2, 2, 11)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"bob\ncy,2024\n", "line 2 has several cells"),
        (b"bob\t1\n", "line 1 has several cells"),
        (b"bob;2024-01-01\n", "line 1 has several cells"),
        (b'"bob\ncy\n', "a quote that is not closed"),
        (b"Jos\xe9\n", "not UTF-8"),
        (b"user\n", "has no value"),
        (b"Requests of May\nuser\nbob\n", "line 2 is the column's name"),
    ],
)
def test_files_of_values_that_are_in_doubt(nights, content, message):
    (file := nights.folder / "values.csv").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        nights.erase(file=file)


def test_the_command_prints_no_value(nights):
    result = nights.cli("erase", nights.spec, "--column", "user", "--value", ALICE, "--purge")
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("Erased 3 rows of data\n")
    assert "removed     releases 2-3" in result.stdout
    assert ALICE not in result.stdout + result.stderr
