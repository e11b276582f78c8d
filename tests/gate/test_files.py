"""With no option set, nothing that people and engines do to files makes rows count twice, or vanish."""

import re
import shutil
from datetime import UTC, datetime

import pandas as pd
import pytest

from shardline import api
from shardline.errors import UsageError
from shardline.spec import load_spec
from tests.helpers.nights import Payments, blocked, ids, name_of, payments
from tests.helpers.project import DAILY

FIRST = name_of(1)
MONTHLY = DAILY | {"grain": "month"}
BOTH_WAYS = pytest.mark.parametrize("partition", [DAILY, None], ids=["daily", "whole"])


def one_cell_fixed(rows):
    return rows.assign(amount=[77.7, *rows.amount[1:]])


def all_cells_fixed(rows):
    return rows.assign(amount=rows.amount + 1)


def overwrite(project, job, *parts):
    shutil.rmtree(project.folder / "drops", ignore_errors=True)
    for number, rows in enumerate(parts):
        project.deliver(rows, f"part-{number:05d}-{job}.csv")
    return project.ingest()


@BOTH_WAYS
@pytest.mark.parametrize("mirror", [True, False])
def test_sparks_overwrite_is_blocked_until_mirror_says_what_it_means(tmp_path, partition, mirror):
    project, rows = Payments(tmp_path, partition=partition), payments(1)
    versions = [rows.assign(id=rows.id + 200 * n) for n in range(3)]
    assert overwrite(project, "a", versions[0])["problems"] == []
    for job, version in zip("bc", versions[1:], strict=True):
        [problem] = overwrite(project, job, version[:60], version[60:])["problems"]
        assert ("`mirror: true`" in problem, "`mirror: false`" in problem) == (True, True)
        assert project.releasable("id") == ids(versions[0])
    assert project.ingest()["problems"]
    assert project.set_source(mirror=mirror).ingest()["problems"] == []
    assert project.releasable("id") == ids(*versions[2 * mirror :])


def test_sparks_append_and_an_inbox_that_is_emptied_need_no_setting(tmp_path):
    project = Payments(tmp_path, partition=MONTHLY)
    project.night(payments(1), "part-00000-a.csv")
    assert project.night(payments(2), "part-00000-b.csv")["problems"] == []
    for day in (3, 4, 5):
        file = project.deliver(payments(day))
        assert project.ingest()["problems"] == []
        file.unlink()
    assert project.releasable("id") == ids(*map(payments, range(1, 6)))


@BOTH_WAYS
@pytest.mark.parametrize("fix", [one_cell_fixed, all_cells_fixed])
def test_a_corrected_file_under_a_new_name_is_blocked_until_the_old_one_is_forgotten(tmp_path, partition, fix):
    project = Payments(tmp_path, partition=partition)
    project.night(payments(1), "01.csv")
    (project.folder / "drops/01.csv").unlink()
    [problem] = project.night(fix(payments(1)), "01_v2.csv")["problems"]
    assert "run `shardline forget data.yaml drops/01.csv`" in problem
    assert project.releasable("id") == ids(payments(1))
    assert project.forget("drops/01.csv")["problems"] == []
    assert project.releasable("amount") == pytest.approx(sorted(fix(payments(1)).amount))


@BOTH_WAYS
@pytest.mark.parametrize("fix", [one_cell_fixed, all_cells_fixed])
@pytest.mark.parametrize("seen_first", [True, False])
def test_a_backup_copy_is_blocked_once_its_file_is_corrected(tmp_path, partition, fix, seen_first):
    project = Payments(tmp_path, partition=partition)
    project.night(payments(1), "01.csv")
    project.deliver(payments(1), "01 - Copy.csv")
    assert not (seen_first and project.ingest()["problems"])
    [problem] = project.night(fix(payments(1)), "01.csv")["problems"]
    assert "drops/01 - Copy.csv has the rows that drops/01.csv had before it changed" in problem
    assert project.releasable("id") == ids(payments(1))
    assert project.forget("01 - Copy.csv")["problems"] == []
    assert project.releasable("amount") == pytest.approx(sorted(fix(payments(1)).amount))


@pytest.mark.parametrize("partition", [MONTHLY, None], ids=["monthly", "whole"])
def test_a_file_that_is_rotated_under_its_date_is_no_backup(tmp_path, partition):
    project = Payments(tmp_path, partition=partition)
    for day in (1, 2, 3):
        file = project.deliver(payments(day), "export.csv")
        assert project.ingest()["problems"] == []
        file.rename(file.with_stem(f"export-{name_of(day)}"))
    assert project.releasable("id") == ids(*map(payments, (1, 2, 3)))


@pytest.mark.parametrize("anomalies", [None, "warn", "ignore"])
def test_exports_that_overlap_are_blocked_until_a_key_tells_their_rows_apart(tmp_path, anomalies):
    project, rows = Payments(tmp_path, anomalies=anomalies), payments(1, 320)
    project.deliver(rows[:200], "a.csv")
    [problem] = project.night(rows[170:], "b.csv")["problems"]
    assert problem.startswith(f"{FIRST} is blocked: 30 rows of drops/b.csv are in drops/a.csv too")
    assert project.declare(key="id").ingest()["problems"] == []
    assert project.releasable("id") == ids(rows)


def test_an_accepted_overlap_covers_no_other_file(tmp_path):
    project, rows = Payments(tmp_path), payments(1, 320)
    project.deliver(rows[:200], "a.csv")
    assert project.night(rows[150:250], "b.csv", accept=[FIRST])["problems"] == []
    assert project.night(rows[250:], "c.csv")["problems"] == []
    assert blocked(project.night(rows[:30], "d.csv")) == [FIRST]


def test_a_file_whose_rows_lie_in_many_others_is_blocked(tmp_path):
    project, rows = Payments(tmp_path), payments(1, 900)
    for n in range(15):
        project.deliver(rows[n::15], f"{n}.csv")
    assert blocked(project.night(rows[:75], "again.csv")) == [FIRST]


def test_rows_of_a_few_coarse_columns_repeat_by_chance(tmp_path):
    project = Payments(tmp_path).declare({"shop": "string", "amount": "int", "y": "int"}, partition=None)
    for day in (1, 2, 3):
        rows = payments(day, 40)
        assert project.night(rows.assign(amount=rows.amount.round()))["problems"] == []


def test_the_parts_of_one_job_all_count_and_their_copies_do_not(tmp_path):
    project, rows = Payments(tmp_path), payments(1)
    project.deliver(rows, "backup.csv")
    project.deliver(rows, "part-00000.csv")
    assert project.night(rows, "part-00001.csv")["problems"] == []
    assert project.releasable("id") == ids(rows, rows)


@pytest.fixture(params=[MONTHLY, DAILY], ids=["monthly", "daily"])
def exported(request, tmp_path):
    """One file has held each of three days in turn."""
    project = Payments(tmp_path, partition=request.param)
    project.night(payments(1), "export.csv")
    for day in (2, 3):
        problems = project.night(payments(day), "export.csv")["problems"]
        assert "drops/export.csv was overwritten with rows of another time" in problems[0]
        assert "`append: true`" in problems[0]
        assert set(ids(payments(1))) <= set(project.releasable("id"))
    return project


def test_a_file_that_is_overwritten_daily_loses_no_day_once_append_is_set(exported):
    exported.gc()
    api.recover("data", exported.location)
    assert exported.set_source(append=True).ingest()["problems"] == []
    assert exported.night(payments(4), "export.csv")["problems"] == []
    exported.gc()
    assert exported.declare(exported.raw["columns"] | {"id": "string"}).ingest()["problems"] == []
    assert exported.releasable("id") == [str(one) for one in ids(*map(payments, (1, 2, 3, 4)))]


@pytest.mark.parametrize("way", ["accept", "allow_shrink", "append: false"])
def test_an_accepted_loss_frees_the_earlier_versions(exported, way):
    flags = {"accept": {"accept": ["all"]}, "allow_shrink": {"allow_shrink": True}}
    if way not in flags:
        exported.set_source(append=False)
    assert exported.ingest(**flags.get(way, {"allow_shrink": True}))["problems"] == []
    assert (exported.releasable("id"), exported.ingest()["problems"]) == (ids(payments(3)), [])
    exported.gc()
    assert len(list(exported.dataset.glob("sources/*"))) == 1


def test_a_file_that_was_overwritten_by_mistake_is_mended_by_delivering_it_again(tmp_path):
    project = Payments(tmp_path, days=2)
    project.ingest()
    assert blocked(project.night(payments(2), f"{FIRST}.csv")) == [FIRST]
    assert project.night(one_cell_fixed(payments(1)))["problems"] == []
    assert project.set_source(append=True).ingest()["problems"] == []
    assert project.releasable("id") == ids(payments(1), payments(2))


def test_a_file_that_grows_or_is_corrected_replaces_its_rows(tmp_path):
    project, rows = Payments(tmp_path, partition=MONTHLY), pd.concat([payments(1), payments(2)])
    for version in (rows[:100], rows, all_cells_fixed(rows)):
        assert project.night(version, "export.csv")["problems"] == []
    assert project.releasable("id") == ids(rows)


@pytest.mark.parametrize("partition", [MONTHLY, DAILY], ids=["monthly", "daily"])
@pytest.mark.parametrize("export", ["with late rows", "of three days"])
def test_exports_whose_times_overlap_lose_no_day_either(tmp_path, partition, export):
    def of(day):
        earlier = (
            [payments(day - 1)[::60].assign(id=[day, -day])] if "late" in export else map(payments, (day - 2, day - 1))
        )
        return pd.concat([*earlier, payments(day)])

    project = Payments(tmp_path, partition=partition)
    project.night(of(3), "export.csv")
    for day in (4, 5):
        assert "`append: true`" in project.night(of(day), "export.csv")["problems"][0]
    assert project.declare(key="id").set_source(append=True).ingest()["problems"] == []
    assert project.releasable("id") == sorted(set(ids(*map(of, (3, 4, 5)))))


@BOTH_WAYS
@pytest.mark.parametrize("name", ["01_fixed.csv", "01.csv"])
def test_a_correction_beside_its_original_is_blocked_also_under_append(tmp_path, partition, name):
    project = Payments(tmp_path, partition=partition).set_source(append=True)
    project.night(payments(1), "01.csv")
    [problem] = project.night(all_cells_fixed(payments(1)), name)["problems"]
    assert project.forget(re.search(r"forget data.yaml (\S+)`", problem)[1])["problems"] == []
    assert project.releasable("amount") == pytest.approx(sorted(all_cells_fixed(payments(1)).amount))
    others = payments(1).assign(id=payments(1).id + 500, amount=payments(2).amount)
    assert project.night(others, "01_more.csv")["problems"] == []


@pytest.mark.heavy
def test_an_earlier_version_can_be_forgotten_and_erased_from(exported):
    exported.set_source(append=True).run()
    first = min(name for state in exported.states().values() for name in state.good.drops if "@" in name)
    exported.forget(first)
    exported.publish()
    erased, *others = ids(payments(2), payments(3))
    assert exported.erase(str(erased), column="id", purge=True)["erased"] == 1
    assert exported.column("id") == others
    assert [file for file, content in exported.files().items() if f",{erased},".encode() in content] == []


def test_under_key_the_later_version_of_a_file_wins(tmp_path):
    project = Payments(tmp_path, key="id").set_source(append=True)
    for amount in (1.0, 2.0, 3.0):
        project.night(payments(1).assign(amount=amount), "export.csv")
        assert project.releasable("amount") == [amount] * 120


def test_a_mirror_cannot_append(tmp_path):
    with pytest.raises(UsageError, match="append: a mirror has only"):
        Payments(tmp_path).set_source(append=True, mirror=True).ingest()


def test_the_scheduled_run_that_finds_a_day_overwritten_is_the_red_one(tmp_path):
    project = Payments(tmp_path)
    project.night(payments(1), "export.csv")
    project.deliver(payments(2), "export.csv")
    spec, caller = load_spec(project.spec), api.Caller(project.location)
    for day, red in [(2, [FIRST]), (3, [])]:
        interval = api.Interval(*(datetime(2024, 1, n, tzinfo=UTC) for n in (day, day + 1)), scheduled=True)
        result = api.validate(spec, caller, api.extract(spec, caller, interval), allow_shrink=False, backfill=False)
        assert list(result.findings.blocked) == red


ORDERS = {"id": "int", "at": {"type": "timestamp", "role": "ignore"}, "status": "string"}


@pytest.mark.parametrize("rule", [{"where": "status <> 'cancelled'"}, {"null": "drop"}])
def test_key_picks_the_newest_version_before_anything_judges_it(project, rule):
    status = {"type": "string", "null_values": ["cancelled"], "on_null": "drop"} if "null" in rule else "string"
    project.declare(ORDERS | {"status": status}, key="id", order_by="at", where=rule.get("where"))
    project.drop(
        "a.csv", "id,at,status", "1,2024-01-01T11:00,cancelled", "1,2024-01-01T10:00,open", "2,2024-01-01,open"
    )
    rows = project.ingest()["ingest"]["rows"]
    assert (project.staged("id"), rows["filtered"], rows["duplicate"]) == ([2], 1, 1)


def test_ties_go_by_the_natural_order_of_file_names(project):
    project.declare(ORDERS, key="id")
    for number in (9, 10):
        project.drop(f"orders-{number}.csv", "id,at,status", f"1,2024-01-01,of {number}")
        project.ingest()
        assert project.staged("status") == [f"of {number}"]


def test_two_stray_quotes_refuse_a_comma_file(project):
    project.declare({"id": "int", "text": "string"})
    texts = {10: '"so good', 60: 'a screen of 15"'}
    project.drop("a.csv", "id,text", *(f"{n},{texts.get(n, 'fine')}" for n in range(100)))
    assert "drops/a.csv was refused: row 12 has quotes around 51 lines" in project.ingest()["problems"][0]
    project.declare(source=project.raw["source"] | {"quote": "none"}).ingest()
    assert project.staged("id") == list(range(100))
