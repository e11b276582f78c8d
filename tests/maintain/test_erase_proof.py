"""A purge says that it is done only if the value is nowhere, and otherwise names the step that gets it there."""

import json
import sqlite3
from contextlib import closing

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardline import api
from shardline.errors import DataError
from shardline.sources.csv import CsvFiles
from tests.helpers.erasing import ROWS, deliver, numbers, release
from tests.helpers.project import DAILY
from tests.helpers.traces import ALICE, COLUMNS, csv_lines, others, row, rows_of, traces
from tests.maintain.test_erase_sources import FORMATS, PLAIN

pytestmark = pytest.mark.heavy

TOKENS = {"type": "string", "transform": "vocabulary"}


def with_lookup(project, columns, match, *lines, **keys):
    (project.folder / "people.csv").write_text("\n".join(lines))
    lookups = {"people": {"source": {"kind": "csv", "path": "people.csv"}, "match": match} | keys}
    return project.declare(columns, lookups=lookups)


@pytest.mark.parametrize("form", FORMATS)
def test_her_value_in_an_undeclared_column_of_another_row_is_named_and_blanked(project, form):
    kind, content, _ = FORMATS[form]
    project.declare(PLAIN, source={"kind": kind, "path": "drops/*"}, partition=DAILY)

    def rows(day):
        return [*rows_of(day, alice=1), row(day, "bob", 100 * day + 50) | {"note": f"sent by {ALICE.upper()}."}]

    project.drop("a", content(rows(1)))
    assert project.ingest()["problems"] == []
    foretold, result = (project.erase(ALICE, purge=True, dry_run=dry_run) for dry_run in (True, False))
    assert (result["purged"], result["elsewhere"]) == (False, {"note": 1})
    assert "1 cell of other rows: note (1), in drops/a. Erase again with --blank" in result["problems"][0]
    assert foretold["problems"] == result["problems"][:1]
    assert api.releases("data", project.location).erasures[0].purged_at is None
    assert project.erase(ALICE, purge=True, blank=True, dry_run=True)["problems"] == []
    assert project.erase(ALICE, purge=True, blank=True)["purged"]
    project.drop("b", content(rows(2)))
    assert project.ingest()["problems"] == []
    assert traces(project.root, [ALICE, ALICE.upper(), "SECRET"]) == []
    project.declare(PLAIN | {"note": "string"}).ingest()
    blanked = [one | {"note": one["note"].replace(ALICE.upper(), "")} for one in (*rows(1), *rows(2))]
    assert project.staged("n", "note") == others(blanked, "n", "note")


def test_her_value_in_another_vocabulary_is_blanked_and_no_other_id_moves(nights):
    nights.drop("5.csv", *csv_lines([*rows_of(5), row(5, "bob", 550) | {"email": ALICE}]))
    nights.run()
    emails = release(nights).vocabulary("email")
    result = nights.cli("erase", nights.spec, "--column", "user", "--value", ALICE, "--purge")
    assert (result.returncode, "Purged" in result.stdout, ALICE in result.stdout + result.stderr) == (3, False, False)
    assert nights.erase(ALICE, purge=True, blank=True)["purged"]
    assert traces(nights.root) == []
    assert release(nights).vocabulary("email") == [None if one in (ALICE, "SECRET@mail") else one for one in emails]
    assert numbers(nights) == sorted([*others([*ROWS, *rows_of(5)], "n"), 550])
    assert nights.verify(deep=True)["ok"]


def test_her_value_in_a_title_and_in_another_persons_broken_line_is_blanked(project):
    project.declare(PLAIN, max_quarantined=0.5)
    project.drop("a.csv", f"Exported for {ALICE}", *csv_lines(rows_of(1, 1)), f"never,bob,asked {ALICE.upper()}")
    project.ingest()
    assert "a title or a broken line" in project.erase(ALICE, purge=True)["problems"][0]
    assert project.erase(ALICE, purge=True, blank=True)["purged"]
    assert traces(project.root, [ALICE, ALICE.upper()]) == []
    assert (len(project.staged()), len(project.quarantined())) == (6, 1)


def test_a_short_number_counts_only_where_it_may_be_an_id(project):
    project.declare({"user": "int", "price": "int"})
    project.drop("a.csv", "user,price,referred_by,text", "42,1,,", "7,42,42,got 42 of them", "8,2,420,1.42")
    project.ingest()
    assert project.erase("42", purge=True)["elsewhere"] == {"referred_by": 1}
    assert project.erase("42", purge=True, exact=True)["purged"]
    assert project.staged("user", "price") == [(7, 42), (8, 2)]


@pytest.mark.parametrize(("stored", "given"), [("Alice@x.example", "alice@x.example"), ("004711", "4711")])
def test_nothing_is_erased_if_only_another_form_is_stored(project, stored, given):
    project.declare({"user": "string"})
    project.drop("a.csv", "user", stored, "bob", "cy")
    project.ingest()
    with pytest.raises(DataError, match=f"but some have '{stored}', so nothing was erased"):
        project.erase(given, "bob", purge=True)
    assert api.releases("data", project.location).erasures == []
    assert project.erase(given, purge=True, exact=True)["purged"]
    assert project.staged("user") == sorted([stored, "bob", "cy"])


def test_her_rows_in_another_letter_case_are_named(project):
    project.declare({"user": "string"})
    project.drop("a.csv", "user", ALICE, ALICE.title(), "bob")
    project.ingest()
    result = project.erase(ALICE, purge=True, blank=True)
    assert (result["purged"], repr(ALICE.title()) in result["problems"][0]) == (False, True)
    assert project.erase(ALICE.title(), purge=True)["purged"]
    assert project.staged("user") == ["bob"]


def test_a_long_id_that_is_stored_as_a_double_joins_and_is_erased(project):
    columns = {"user": "string", "name": {"type": "string", "lookup": "people"}}
    with_lookup(project, columns, ["user"], "user,name", "12345678901,SECRET", "22345678901,Bob")
    pq.write_table(pa.table({"user": [12345678901.0, 22345678901.0]}), project.drop("a.parquet", b""))
    project.declare(source={"kind": "parquet", "path": "drops"}).ingest()
    assert project.staged("user", "name") == [("12345678901", "SECRET"), ("22345678901", "Bob")]
    assert project.erase("12345678901", purge=True)["erased"] == 1
    assert traces(project.root, ["12345678901", "SECRET"]) == []


def test_she_is_followed_into_a_lookup_on_another_key(project):
    columns = {"user": "string", "account": "int", "name": TOKENS | {"lookup": "people"}}
    with_lookup(project, columns, ["account"], "account,name", "1,SECRET", "2,Shared", "3,Cy", embed=True)
    project.drop("a.csv", "user,account", f"{ALICE},1", f"{ALICE},1", f"{ALICE},2", "bob,2", "cy,3", "cy,3")
    project.run()
    result = project.erase(ALICE, purge=True)
    assert (result["lookups"], result["purged"]) == ({"people": 1}, True)
    with (project.folder / "people.csv").open("a") as file:
        file.write("\n4,Di")
    assert project.run()["problems"] == []
    assert traces(project.root) == []
    assert project.staged("user", "name") == [("bob", "Shared"), ("cy", "Cy"), ("cy", "Cy")]


def test_the_town_that_only_she_came_from_returns_with_its_next_inhabitant(project):
    columns = {"user": "string", "town": "string", "size": {"type": "int", "lookup": "people"}}
    with_lookup(project, columns, ["town"], "town,size", "Oslo,1", "Lima,2", "Bree,3")
    project.drop("a.csv", "user,town", f"{ALICE},Bree", "bob,Oslo", "cy,Oslo", "di,Lima", "ed,Lima")
    project.ingest()
    assert project.erase(ALICE, purge=True)["lookups"] == {"people": 1}
    project.drop("b.csv", "user,town", "fay,Bree")
    project.ingest()
    assert ("fay", 3) in project.staged("user", "size")


def test_a_parquet_dictionary_in_a_file_without_her_rows(project):
    frame = pd.DataFrame(rows_of(1, alice=1)).astype({"user": "category", "email": "category"})
    project.drop("1.parquet", frame[:4].to_parquet()), project.drop("2.parquet", frame[4:].to_parquet())
    project.declare(PLAIN, source={"kind": "parquet", "path": "drops"}).ingest()
    assert project.erase(ALICE, purge=True)["purged"]
    project.drop("3.parquet", frame[:2].assign(n=[1, 2]).to_parquet())
    project.ingest()
    assert traces(project.root) == []
    assert len(project.staged()) == 8


def test_a_token_that_only_her_row_of_a_lookup_links_to_her(project):
    columns = {"user": TOKENS, "mail": TOKENS | {"lookup": "people"}}
    with_lookup(project, columns, ["user"], "user,mail", "bob,b@x", f"{ALICE},SECRET@x")
    project.drop("1.csv", "user", "bob", "bob", "bob")
    hers = project.drop("2.csv", "user", ALICE)
    project.declare(source=project.raw["source"] | {"mirror": True}).run()
    hers.unlink()
    project.run(), project.gc()
    assert project.erase(ALICE, purge=True)["purged"]
    assert traces(project.root) == []


def test_a_history_that_was_read_under_an_earlier_path(project):
    def declare(path):
        source, history = {"kind": "csv", "path": path}, {"column": "at", "within": "9d", "delay": "1s", "last": 5}
        notes = {"notes": {"type": "list[string]", "lookup": "past", "from": "note"}}
        lookups = {"past": {"source": source, "match": ["city"], "as_of": history | {"ties": "keep"}}}
        project.declare(PLAIN | {"city": "string"} | notes, source=source, partition=DAILY, lookups=lookups).ingest()

    deliver(project, 1, name="old/1.csv", alice=2), declare("drops/old")
    deliver(project, 2, name="new/2.csv"), declare("drops/new")
    assert "SECRET" in str(project.staged("notes"))
    assert project.erase(ALICE, purge=True)["purged"]
    assert traces(project.root) == []


def test_a_token_that_forgotten_rows_also_had_keeps_its_id(project):
    project.declare({"user": "string", "item": TOKENS}, refit="grow")
    project.drop("1.csv", "user,item", "bob,hat", "cy,hat", "di,hat")
    project.drop("2.csv", "user,item", f"{ALICE},shoes", "bob,shoes")
    project.run()
    before = release(project).vocabulary("item")
    project.forget("2.csv"), project.run()
    assert project.erase(ALICE, purge=True)["purged"]
    assert release(project).vocabulary("item") == before == [None, None, "hat", "shoes"]


def test_her_row_may_be_the_only_evidence_for_a_key_of_json(project):
    project.declare({"user": "string", "coupon": "string"}, source={"kind": "jsonl", "path": "drops"})
    hers = json.dumps({"user": ALICE, "coupon": "SECRET"})
    project.drop("1.jsonl", '{"user": "bob"}', hers), project.ingest()
    assert project.erase(ALICE, purge=True)["purged"]
    project.drop("2.jsonl", hers, '{"user": "cy"}')
    assert project.ingest()["problems"] == []
    assert project.declare({"user": "string", "coupon": {"type": "int", "fill": 0}}).ingest()["problems"] == []
    assert (project.staged("user"), traces(project.root)) == (["bob", "cy"], [])


def test_her_row_may_be_the_only_evidence_for_the_decimal_mark(project):
    project.declare({"user": "string", "x": "double"})
    project.drop("1.csv", "user;x", "bob;1.234", f"{ALICE};1.5", "cy;2"), project.ingest()
    assert project.erase(ALICE, purge=True)["purged"]
    assert project.declare({"user": "string", "y": {"type": "double", "from": "x"}}).ingest()["problems"] == []
    assert project.staged("y") == [1.234, 2]


def test_a_mirror_goes_on_past_a_file_that_is_named_after_her(project):
    project.declare(PLAIN, source={"kind": "csv", "path": "drops", "mirror": True}, partition=DAILY)

    def write(folder, user):
        return project.drop(f"{folder}/{user}.csv", *csv_lines([row(1, user, n) for n in range(5)]))

    bobs, *_ = [write("eu", user) for user in ("bob", "cy", "di", "ed", ALICE)]
    project.ingest()
    assert project.erase(ALICE, purge=True)["purged"]
    bobs.unlink(), write("us", "fay")
    assert ALICE not in json.dumps(project.ingest())
    assert (set(project.staged("user")), traces(project.root)) == ({"cy", "di", "ed", "fay"}, [])


def test_gc_completes_an_erasure_after_its_grace_period_in_the_trials_too(nights):
    nights.run(trial="try")
    nights.erase(ALICE)
    assert nights.gc(keep=9, grace_days=1)["removed"] == []
    assert nights.gc(keep=9, dry_run=True)["removed"] == [2, 3]
    assert nights.verify(3, deep=True)["ok"]
    api.tag("data@3", "prod", nights.location)
    assert "data@3" in nights.gc(keep=9)["problems"][0]
    api.tag("data@4", "prod", nights.location)
    result = nights.gc(keep=9)
    assert (result["removed"], result["problems"], traces(nights.root)) == ([2, 3], [], [])
    assert result["files"] > 10
    assert api.releases("data", nights.location).erasures[0].purged_at
    assert nights.verify(1, deep=True)["ok"]


def test_gc_does_not_complete_an_erasure_whose_value_stays(project):
    project.declare(PLAIN).drop("a.csv", *csv_lines([*rows_of(1, 1), row(1, "bob", 7) | {"note": ALICE}]))
    project.ingest(), project.erase(ALICE)
    assert "a search has found an erased value in sources/ (1)" in project.gc()["problems"][0]
    project.erase(ALICE, blank=True)
    assert (project.gc()["problems"], traces(project.root)) == ([], [])


@pytest.mark.parametrize("place", ["notes.txt", "the catalog"])
def test_the_search_finds_her_where_no_step_would_look(project, place):
    project.declare(PLAIN).drop("a.csv", *csv_lines(rows_of(1, 1)))
    project.ingest()
    if place == "notes.txt":
        (project.dataset / place).write_text(f"call {ALICE} back")
    else:
        with closing(sqlite3.connect(project.root / "catalog.sqlite")) as catalog, catalog:
            catalog.execute("UPDATE shardline_runs SET command = ?", [ALICE])
    result = project.erase(ALICE, purge=True)
    assert (result["purged"], f"an erased value in {place}" in result["problems"][0]) == (False, True)


def test_a_later_file_is_parsed_once(project, monkeypatch):
    project.declare(COLUMNS).drop("a.csv", *csv_lines(rows_of(1, 1)))
    project.ingest(), project.erase(ALICE)
    read, names = CsvFiles.read_copy, []
    monkeypatch.setattr(CsvFiles, "read_copy", lambda self, name, file: names.append(name) or read(self, name, file))
    deliver(project, 2), deliver(project, 3, alice=1)
    assert project.ingest()["ingest"]["rows"]["filtered"] == 2
    assert names == ["drops/2.csv", "drops/3.csv"]


def test_to_blank_one_person_leaves_the_next_ones_cells_to_be_named(project):
    project.declare({"user": "string"}).drop("a.csv", "user,knows", f"{ALICE},", f"bob-1234,{ALICE}", "cy,bob-1234")
    project.drop("b.csv", "user,knows", f"di,{ALICE}")
    project.ingest()
    assert project.erase(ALICE, purge=True, blank=True)["purged"]
    assert project.erase("bob-1234", purge=True)["elsewhere"] == {"knows": 1}
    assert "of an earlier one that is not purged" in project.erase("nobody-1", purge=True)["problems"][0]
    assert project.erase("nobody-1", purge=True, blank=True)["purged"]
    assert traces(project.root, [ALICE, "bob-1234"]) == []
