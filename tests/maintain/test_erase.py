"""Erasing a person: the release, the ids, the record, and what stays out afterwards."""

import shutil

import pytest

from shardline import api
from shardline.errors import DataError, RetryableError, UsageError
from tests.helpers.erasing import ROWS, deliver, numbers, release
from tests.helpers.project import DAILY
from tests.helpers.traces import ALICE, COLUMNS, csv_lines, others, row, rows_of, traces

pytestmark = pytest.mark.heavy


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
    assert after.vocabulary("email") == [None if one == "SECRET@mail" else one for one in before.vocabulary("email")]
    assert after.vocabulary("city") == before.vocabulary("city")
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
        nights.gc(keep=3, grace_days=1)
    result = nights.erase(ALICE, purge=True)
    assert traces(nights.root) == []
    assert (result["removed"], result["holding"]) == ([2, 3], [])
    assert release(nights).vocabulary("email") == [None if token == "SECRET@mail" else token for token in emails]
    assert numbers(nights) == others(ROWS, "n")
    assert sources == {file: file.read_bytes() for file in sources}
    assert nights.verify(deep=True)["ok"]
    assert nights.report()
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


def test_a_lost_or_unfinished_record_stops_every_run(nights, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(
            "shardline.maintain.erase.command.record_entries", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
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
