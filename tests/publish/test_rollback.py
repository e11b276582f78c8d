"""A rollback sends training back to good rows, and keeps it there until somebody says otherwise."""

import json
import shutil

import pandas as pd
import pytest

from shardline import api
from shardline.errors import DataError, UsageError
from shardline.reader import open_release
from tests.helpers import tab
from tests.helpers.drawing import drawn, encoded, save
from tests.helpers.house import House
from tests.helpers.nights import COLUMNS, RUINS, Payments, blocked, ids, name_of, payments

pytestmark = pytest.mark.heavy
THIRD = name_of(3)
WIDER = COLUMNS | {"id": "double", "more": {"type": "string", "expr": "shop || '!'", "transform": "vocabulary"}}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Release 1 has five days. In 2 the third is ruined and accepted, with a new shop. 3 adds a day, and a shop."""
    project = Payments(tmp_path_factory.mktemp("ruined"), days=5, drift={"shift": 0.25})
    project.run()
    rows = RUINS["labels"](RUINS["cents"](payments(3)))
    project.deliver(rows.assign(shop=["west"] * 30 + [*rows.shop[30:]]))
    assert project.run(accept=[THIRD])["refit"]
    project.deliver(payments(6).assign(shop=lambda rows: ["harbour"] * 30 + [*rows.shop[30:]]))
    assert project.run()["version"] == 3
    return project


@pytest.fixture
def ruined(built, tmp_path):
    return Payments(shutil.copytree(built.folder, tmp_path / "copy"), drift={"shift": 0.25})


def shops(project):
    return open_release(project.dataset).vocabulary("shop")


def test_a_whole_rollback_gives_the_releases_own_shards_and_moves_no_id(ruined):
    known = shops(ruined)
    result = ruined.rollback(1)
    assert (result["version"], result["changed"], blocked(result)) == (4, [THIRD, name_of(6)], [THIRD, name_of(6)])
    assert [shard["path"] for shard in ruined.shards()] == [shard["path"] for shard in ruined.shards(1)]
    assert (open_release(ruined.dataset).version, shops(ruined)) == (4, known)
    assert ruined.manifest()["rollback"] == {"to": 1, "partitions": [THIRD, name_of(6)], "by": "ana"}
    assert ruined.verify(deep=True)["ok"]
    assert [one.version for one in api.unannounced("data", ruined.location)] == [1, 4]
    result = ruined.run()
    assert (result["published"], result["problems"][0].partition(".")[0]) == (
        False,
        f"{THIRD} is blocked: it was rolled back to release 1 by ana",
    )
    ruined.deliver(payments(7).assign(shop=lambda rows: ["market"] * 30 + [*rows.shop[30:]]))
    assert blocked(ruined.run(accept=[name_of(6)])) == [THIRD]
    assert (ruined.column("id"), shops(ruined)) == (ids(*map(payments, range(1, 8))), [*known, "market"])


def test_one_partition_goes_back_with_the_scales_that_it_had_ruined(ruined):
    result = ruined.rollback(1, THIRD)
    assert (result["changed"], result["partitions"]["converted"]) == ([THIRD], 5)
    assert ruined.records(by="id")[:600] == ruined.records(version=1, by="id")
    assert ruined.column("id") == ids(*map(payments, range(1, 7)))
    assert ruined.verify(deep=True)["ok"]
    assert not ruined.run()["published"]
    assert not ruined.rollback(1, THIRD)["published"]


def test_a_partition_goes_back_without_a_conversion_where_the_scales_are_the_same(ruined):
    result = ruined.rollback(2, name_of(6))
    assert (result["partitions"]["converted"], ruined.records(by="id")) == (0, ruined.records(version=2, by="id"))


@pytest.mark.parametrize("catalog", ["sqlite", "postgres"])
def test_it_stays_so_through_gc_recover_a_restage_and_leave_to_shrink(ruined, catalog, request):
    ruined.rollback(1)
    good = ruined.records(by="id")
    if catalog == "postgres":
        ruined.catalog = request.getfixturevalue("postgres").new_database()
    for _ in range(2):
        api.recover("data", ruined.location)
        (ruined.folder / f"drops/{THIRD}.csv").rename(ruined.folder / "drops/x.csv")
        result = ruined.run(start=name_of(1), end=name_of(6), allow_shrink=True)
        assert (blocked(result), result["published"]) == ([THIRD, name_of(6)], False)
        (ruined.folder / "drops/x.csv").rename(ruined.folder / f"drops/{THIRD}.csv")
        ruined.gc()
    assert (ruined.records(by="id"), ruined.verify(deep=True)["ok"]) == (good, True)
    assert "ana rolled back to @1" in tab.text(ruined, "releases")


def test_an_edit_of_the_spec_does_not_bring_the_rows_back(ruined):
    ruined.rollback(1, name_of(6))
    for columns in (COLUMNS | {"absent": "int"}, COLUMNS | {"id": "double"}, COLUMNS):
        assert name_of(6) in blocked(ruined.declare(columns).ingest())
    assert name_of(6) not in ruined.releasable("partition")


def test_a_correction_ends_it_and_another_fault_is_judged_anew(ruined):
    ruined.rollback(1, THIRD)
    assert "y is 0 in 100% of rows" in ruined.night(RUINS["labels"](payments(3)))["problems"][0]
    assert ruined.night(payments(3)[:110])["problems"] == []
    assert ruined.publish()["rows"]["written"] == 710


def test_a_change_of_other_days_in_the_same_file_does_not(tmp_path):
    project = Payments(tmp_path)
    for days in ([payments(1), payments(2)], [payments(1), payments(2)[:100]]):
        project.deliver(pd.concat(days), "all.csv")
        project.run()
    project.rollback(1)
    assert blocked(project.night(pd.concat([*days, payments(3)]), "all.csv")) == [name_of(2)]


def test_a_rollback_can_be_rolled_back(ruined):
    ruined.rollback(1)
    assert blocked(ruined.rollback(3)) == []
    result = ruined.run()
    assert (result["problems"], result["published"]) == ([], False)
    assert ruined.records(by="id") == ruined.records(version=3, by="id")


@pytest.mark.parametrize("partition", [None, {"column": "at", "grain": "month"}], ids=["whole", "monthly"])
def test_the_next_nights_file_does_not_bring_a_bad_one_back(tmp_path, partition):
    project = Payments(tmp_path, days=1, partition=partition)
    project.run()
    project.deliver(payments(2))
    project.run()
    project.rollback(1)
    assert project.night(payments(3))["problems"]
    assert "which ends its rollback" in project.forget(f"{name_of(2)}.csv")["notes"][0]
    assert project.releasable("id") == ids(payments(1), payments(3))


def test_a_late_row_in_a_warehouse_does_not_either(project):
    house = House(project, f"sqlite:///{project.folder}/house.db")
    house.add(d1=range(20))
    project.run()
    house.execute("UPDATE events SET id = id + 100")
    project.run()
    api.rollback("data@1", api.Caller(project.location), by="ana")
    for late in (200, 201):
        house.add(d1=[late])
        assert (blocked(project.ingest()), project.releasable("id")) == (["2024-01-01"], list(range(20)))
    house.execute("UPDATE events SET id = id - 100")
    assert (blocked(project.ingest()), project.releasable("id")) == ([], [*range(20), 100, 101])


@pytest.mark.parametrize("rolled_back", [True, False])
def test_the_last_good_rows_follow_a_split_that_moves(tmp_path, rolled_back):
    project = Payments(tmp_path, days=5, split={"dates": {"test": "-1d"}})
    project.run()
    project.deliver(RUINS["labels"](payments(5)))
    if rolled_back:
        project.run(accept=[name_of(5)])
        project.rollback(1)
    project.deliver(payments(6))
    assert blocked(project.run()) == [name_of(5)]
    project.gc()
    api.recover("data", project.location)
    assert (blocked(result := project.run()), result["published"]) == ([name_of(5)], False)
    assert project.column("y") == [*pd.concat(map(payments, range(1, 6))).y]
    assert project.column("id", split="test") == ids(payments(6))


def test_the_restored_rows_follow_an_edit_that_no_release_has_yet(ruined):
    ruined.declare(max_quarantined=0.1).run()
    ruined.rollback(1, THIRD)
    assert (blocked(result := ruined.run()), result["published"]) == ([THIRD], False)


def test_a_trial_does_not_take_the_rows_that_were_undone(ruined):
    ruined.rollback(2, name_of(6))
    assert blocked(ruined.run(trial="try")) == [name_of(6)]
    ruined.run(accept=[name_of(6)])
    assert blocked(ruined.run(trial="try")) == []


def test_a_forgotten_image_does_not_come_back(project):
    def photo(seed):
        save(project.folder / f"photos/train/cat/{seed}.jpg", encoded(drawn(seed, (32, 32))))

    source = {"kind": "images", "path": "photos"}
    project.declare({"image": "image", "label": {"type": "string", "role": "label"}}, source=source)
    for seeds in ((0, 1, 2), (3,)):
        list(map(photo, seeds))
        project.run()
    api.rollback("data@1", api.Caller(project.location), by="ana")
    project.forget("cat/1.jpg")
    assert project.plan_inputs().contents.stagings == []
    project.run(accept=["all"])
    with pytest.raises(DataError, match=r"holds .*cat/1\.jpg, which was forgotten"):
        api.rollback("data@1", api.Caller(project.location), by="ana")


def test_rows_that_a_lookup_ruined_stay_out_until_it_is_corrected(tmp_path):
    lookup = {"source": {"kind": "csv", "path": "sizes.csv"}, "match": ["shop"], "embed": True}
    project = Payments(tmp_path, days=2, lookups={"sizes": lookup})
    project.declare(COLUMNS | {"size": {"type": "int", "lookup": "sizes"}})
    request = {"id": [1], "amount": [1.0], "shop": ["north"]}

    def run(size):
        (tmp_path / "sizes.csv").write_text(f"shop,size\nnorth,{size}\nsouth,2\neast,3\n")
        result, trained = project.run(), max(project.column("size"))
        assert open_release(project.dataset).transform(request)["size"].numpy().tolist() == [trained]
        return blocked(result), trained

    assert [run(4), run(5)] == [([], 4), ([], 5)]
    project.rollback(1)
    assert [run(5), run(6)] == [([name_of(1), name_of(2)], 4), ([], 6)]


@pytest.mark.parametrize("way_out", ["undo", "correct", "accept all", "accept one"])
@pytest.mark.parametrize("edit", [{"where": "y = 0"}, {"columns": WIDER}], ids=["where", "columns"])
def test_across_an_edit_the_whole_release_is_restored_and_nothing_follows_unasked(tmp_path, edit, way_out):
    project = Payments(tmp_path, days=2)
    project.run()
    original = dict(project.raw)
    project.declare(**edit).run()
    result = project.rollback(1, name_of(1))
    assert "The spec was edited since release 1" in result["notes"][0]
    assert (project.records(by="id"), project.verify(deep=True)["ok"]) == (project.records(version=1, by="id"), True)
    project.deliver(payments(3))
    api.recover("data", project.location)
    result = project.declare(schedule="0 3 * * *", max_quarantined=0.1).run(allow_shrink=True, refit=True)
    assert (result["version"], "rolled back to release 1 by ana" in result["problems"][0]) == (3, True)
    if not way_out.startswith("accept"):
        project.raw = original
        project.declare(where="amount > 0" if way_out == "correct" else None)
    result = project.run(accept={"accept all": ["all"], "accept one": [name_of(1)]}.get(way_out, []))
    assert (result["version"], result["problems"], len(project.manifest()["partitions"])) == (4, [], 3)


def test_across_a_reset_the_release_is_restored_with_its_own_ids(tmp_path):
    project = Payments(tmp_path, days=1)
    project.run()
    known = shops(project)
    project.deliver(payments(2, 300).assign(shop="west"))
    project.run(reset_vocabulary=True)
    assert "The ids of shop were reset" in project.rollback(1)["notes"][0]
    assert shops(project) == known


def refused(project, error, words, *arguments):
    before = project.files(), project.states()
    with pytest.raises(error, match=words):
        project.rollback(*arguments)
    assert (project.files(), project.states()) == before


def test_what_cannot_be_restored_is_refused_by_name_and_changes_nothing(ruined):
    refused(ruined, UsageError, "Name the release", "")
    refused(ruined, UsageError, "no release '9'", 9)
    refused(ruined, UsageError, f"a partition '2024-1-03'. Did you mean '{THIRD}'", 1, "2024-1-03")
    ruined.forget(f"{name_of(2)}.csv")
    refused(ruined, DataError, f"{name_of(2)} of data@1 holds rows of drops/{name_of(2)}.csv, which was forgotten", 1)
    refused(ruined, DataError, f"{name_of(2)} of the newest release holds", 1, THIRD)
    ruined.publish()
    assert ruined.rollback(1, THIRD)["published"]
    ruined.erase(str(payments(1).id[0]), column="id")
    refused(ruined, DataError, "data@3 holds erased rows", 3, THIRD)
    ruined.gc()
    refused(ruined, UsageError, "data@3 has been removed by gc", 3)


def test_a_person_is_erased_from_both_the_restored_rows_and_the_undone_ones(ruined):
    ruined.rollback(1, THIRD)
    erased = payments(3).id[0]
    ruined.erase(str(erased), column="id", purge=True)
    assert erased not in ruined.column("id")
    assert [file for file, content in ruined.files().items() if f",{erased},".encode() in content] == []
    assert (blocked(ruined.run()), max(ruined.column("amount")) < 5) == ([THIRD], True)


def test_the_command_line_records_who_rolled_back(ruined, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ben")
    api.tag("data@1", "good", ruined.location)
    result = ruined.cli("rollback", "data@good", watch=["tensorflow"])
    assert (result.returncode, result.imported) == (0, set())
    assert "Published data@4, rolled back to release 1" in result.stdout
    assert "In 4, ben rolled back to 1" in ruined.cli("releases", "data").stdout
    assert json.loads(ruined.cli("releases", "data", "--json").stdout)["releases"][-1]["rollback"]["by"] == "ben"


def test_the_tab_leads_from_a_ruined_day_to_its_last_good_release(ruined):
    releases = tab.text(ruined, "releases").splitlines()
    assert [f"Suspect: {THIRD}" in line for line in releases if line.startswith("data@")] == [True, True, False]
    assert f"Changed {THIRD}" in next(line for line in releases if line.startswith("data@2"))
    shown = tab.text(ruined, "partition", partition=THIRD)
    assert "It changed in data@2\nThe last good release before that is data@1. Roll back this partition" in shown
    assert "@2 to @3 | 120 | Severe anomaly, accepted." in shown
    assert "It was added in data@3" in tab.text(ruined, "partition", partition=name_of(6))
    asked = tab.text(ruined, "rollback", release=1)
    assert "This publishes data@4, with every partition as data@1 has it." in asked
    assert f"{name_of(6)} | 120 | none |" in asked
    ruined.rollback(1, THIRD)
    assert "ana rolled it back in data@4" in tab.text(ruined, "partition", partition=THIRD)
    assert f"{THIRD} is blocked its 120 earlier rows stay" in tab.text(ruined)
    assert "ana rolled back to data@1, which changed" in tab.text(ruined, "release")
