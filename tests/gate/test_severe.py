"""With no option set, a day that no ordinary one is like stays out of training until somebody accepts it."""

import shutil

import pandas as pd
import pytest

from tests.helpers import tab
from tests.helpers.nights import COLUMNS, RUINS, Payments, blocked, ids, name_of, payments

NINTH = name_of(9)


@pytest.fixture(scope="module")
def eight_days(tmp_path_factory):
    project = Payments(tmp_path_factory.mktemp("payments"), days=8)
    assert project.ingest()["anomalies"] == []
    return project


@pytest.fixture
def shop(eight_days, tmp_path):
    return Payments(shutil.copytree(eight_days.folder, tmp_path / "copy"))


@pytest.mark.parametrize("ruin", RUINS)
def test_a_ruined_day_is_blocked_until_it_is_corrected(shop, ruin):
    before = shop.releasable("id")
    result = shop.night(RUINS[ruin](payments(9)))
    [problem], [anomaly] = result["problems"], result["anomalies"]
    assert problem.startswith(f"{NINTH} is blocked: {anomaly['column']} ")
    assert ("against the usual" in problem, problem.endswith(f"run with --accept {NINTH}.")) == (True, True)
    assert (anomaly["severe"], shop.releasable("id")) == (True, before)
    assert blocked(shop.night(payments(10))) == [NINTH]
    assert shop.night(payments(9))["problems"] == []


@pytest.mark.parametrize("ruin", RUINS)
def test_a_ruined_correction_leaves_the_last_good_rows(shop, ruin):
    before = shop.releasable("id", "amount", "shop", "y")
    assert blocked(shop.night(RUINS[ruin](payments(2)))) == [name_of(2)]
    assert shop.releasable("id", "amount", "shop", "y") == before


@pytest.mark.parametrize("ruin", RUINS)
def test_a_table_without_partitions_is_judged_by_its_earlier_rows(tmp_path, ruin):
    project = Payments(tmp_path, partition=None)
    project.night(payments(1), "all.csv")
    assert project.night(payments(2), "all.csv")["problems"] == []
    assert blocked(project.night(RUINS[ruin](payments(3)), "all.csv")) == ["all"]
    assert project.ingest(accept=["all"])["problems"] == []


@pytest.mark.parametrize("ruin", ["labels", "nulls", "cents"])
@pytest.mark.parametrize("partition", [None, {"column": "at", "grain": "month"}], ids=["whole", "monthly"])
def test_one_nights_file_does_not_hide_in_a_long_partition(tmp_path, partition, ruin):
    project = Payments(tmp_path, days=12, partition=partition)
    project.ingest()
    [problem] = project.night(RUINS[ruin](payments(13)))["problems"]
    assert f"is blocked: in drops/{name_of(13)}.csv, " in problem
    assert project.night(payments(14))["problems"] == [problem]
    assert project.night(payments(13))["problems"] == []
    assert project.night(RUINS[ruin](payments(15)), accept=[problem.split()[0]])["problems"] == []
    for day in range(16, 20):
        assert project.night(RUINS[ruin](payments(day)))["problems"] == []


def test_files_may_each_hold_one_class_and_one_shop(tmp_path):
    project = Payments(tmp_path, partition=None)
    for n in range(1, 7):
        assert project.night(payments(n).assign(y=n, shop=f"shop {n}"))["problems"] == []


@pytest.mark.parametrize("day", [1, 2, 3, 6])
def test_a_first_backfill_finds_a_ruined_day_wherever_it_lies(tmp_path, day):
    project = Payments(tmp_path, days=8)
    assert blocked(project.night(RUINS["labels"](payments(day)))) == [name_of(day)]
    assert blocked(project.declare(where="amount > 30").ingest()) == [name_of(day)]


def test_a_milder_anomaly_is_only_reported(shop):
    result = shop.night(payments(9).assign(amount=lambda rows: rows.amount * 1.6))
    assert (result["problems"], [anomaly["severe"] for anomaly in result["anomalies"]]) == ([], [False])


def test_columns_that_follow_the_calendar_block_nothing(tmp_path):
    at = '("at" + interval 2 hour)'  # so that a partition has two days of another zone
    numbers = {
        "day": 'day("at")',
        "other": f"day({at})",
        "month": 'month("at")',
        "sine": 'sin(dayofyear("at") * pi() / 20)',
    }
    tokens = {"date": f"strftime({at}, '%Y-%m-%d')", "name": f"monthname({at})", "weekday": f"dayname({at})"}
    numbers |= {"week": 'week("at")', "year_day": 'dayofyear("at")', "season": 'sin(month("at") * pi() / 6)'}
    columns = {name: {"type": "float", "expr": expr} for name, expr in numbers.items()}
    columns |= {name: {"type": "string", "expr": expr} for name, expr in tokens.items()}
    project = Payments(tmp_path).declare(COLUMNS | columns)
    project.deliver(pd.concat(map(payments, range(350, 410))), "all.csv")
    assert project.ingest()["problems"] == []


@pytest.mark.parametrize("factor", [60, 1 / 60])
def test_a_column_that_is_always_the_same_may_not_change_its_units(tmp_path, factor):
    project = Payments(tmp_path)
    for day in range(1, 6):
        project.deliver(payments(day).assign(amount=10 * (factor if day == 5 else 1)))
    assert blocked(project.ingest()) == [name_of(5)]


@pytest.mark.parametrize("ruin", ["labels", "cents", "spelling"])
@pytest.mark.parametrize("accepted", [9, 18])
def test_a_lasting_change_stays_out_for_ten_nights_and_one_acceptance_lets_all_in(shop, ruin, accepted):
    for day in range(9, 19):
        assert blocked(shop.night(RUINS[ruin](payments(day)))) == [name_of(one) for one in range(9, day + 1)]
    assert shop.ingest(accept=[name_of(accepted)])["problems"] == []
    for day in range(19, 23):
        assert shop.night(RUINS[ruin](payments(day)))["problems"] == []
    assert shop.releasable("id") == ids(*map(payments, range(1, 23)))


@pytest.mark.parametrize("day", [9, 10])
@pytest.mark.parametrize("factor", [1 / 100, 100 * 100])
def test_an_acceptance_covers_no_move_in_another_direction_and_no_far_larger_one(shop, day, factor):
    assert shop.night(RUINS["cents"](payments(9)), accept=[NINTH])["problems"] == []
    rows = payments(day)
    assert blocked(shop.night(rows.assign(amount=rows.amount * factor))) == [name_of(day)]


def test_an_acceptance_lets_in_no_other_fault_and_none_after_sound_days(shop):
    shop.night(RUINS["labels"](payments(9)))
    shop.night(RUINS["nulls"](payments(10)))
    assert blocked(shop.ingest(accept=[NINTH])) == [name_of(10)]
    shop.night(payments(10))
    assert blocked(shop.night(RUINS["labels"](payments(11)))) == [name_of(11)]


@pytest.mark.parametrize("anomalies", [None, "block", "warn"])
def test_a_day_that_was_accepted_with_most_labels_1_is_judged_anew_with_none(shop, anomalies):
    rows = payments(9)
    shop.declare(anomalies=anomalies).night(rows.assign(y=(rows.id % 12 > 0).astype(int)), accept=[NINTH])
    result = shop.night(RUINS["labels"](rows))
    assert [(one["accepted"], one["severe"]) for one in result["anomalies"]] == [(False, True)]
    assert blocked(result) == ([] if anomalies == "warn" else [NINTH])
    assert "Nothing is blocked, missing or unusual" not in tab.text(shop)


def test_a_column_that_is_empty_each_sunday_takes_one_acceptance(shop):
    for day in range(9, 30):
        rows, accept = payments(day), [name_of(14)] * (day == 14)
        assert shop.night(RUINS["nulls"](rows) if day % 7 == 0 else rows, accept=accept)["problems"] == []


def test_rows_that_passed_under_warn_stay_and_excuse_no_later_ones(shop):
    shop.declare(anomalies="warn").night(RUINS["labels"](payments(9)))
    assert shop.declare(anomalies=None).ingest(start=NINTH, end=NINTH)["problems"] == []
    assert blocked(shop.night(RUINS["labels"](payments(10)))) == [name_of(10)]


@pytest.mark.parametrize("setting", ["warn", "ignore"])
def test_a_looser_setting_lets_a_blocked_day_through(shop, setting):
    shop.night(RUINS["labels"](payments(9)))
    assert shop.declare(anomalies=setting).ingest()["problems"] == []


@pytest.mark.heavy
def test_a_blocked_day_enters_no_fit(shop):
    shop.run()
    shop.deliver(RUINS["cents"](payments(9)))
    shop.deliver(payments(10))
    result = shop.run()
    assert (blocked(result), result["published"], result["refit"]) == ([NINTH], True, False)
    assert pd.Series(shop.column("amount")).std() == pytest.approx(1, abs=0.05)


def with_large_amounts(day):
    """Nine of its ten positives have an amount with a thousands mark."""
    rows = payments(day, 200)
    return rows.assign(amount=["1,250.00"] * 9 + [*rows.amount[9:]], y=[1] * 10 + [0] * 190)


@pytest.mark.parametrize(
    "label",
    [{}, {"type": "bool"}, {"type": "string", "transform": "vocabulary"}, {"expr": "flag > 0"}],
    ids=["int", "bool", "string", "derived"],
)
def test_a_quarantine_that_takes_most_of_a_class_blocks(tmp_path, label):
    flag = {"flag": {"type": "int", "from": "y", "role": "ignore"}}
    project = Payments(tmp_path).declare(flag | COLUMNS | {"y": COLUMNS["y"] | label})
    result = project.night(with_large_amounts(1))
    assert "in 10 rows, and the quarantine took 9 of them, against 4.5% of all rows." in result["problems"][0]
    assert result["anomalies"][0]["severe"]
    assert project.night(with_large_amounts(2), accept=[name_of(1)])["problems"] == []


def test_a_quarantine_that_takes_from_all_classes_alike_does_not(tmp_path):
    rows = payments(1, 200)
    result = Payments(tmp_path).night(rows.assign(amount=["bad"] * 9 + [*rows.amount[9:]]))
    assert (result["problems"], result["ingest"]["rows"]["quarantined"]) == ([], 9)


CLASSES = COLUMNS | {"y": {"type": "string", "role": "label", "transform": "vocabulary"}}


def mail(day, *first, spam="spam"):
    rows = payments(day)
    return rows.assign(y=[*first, *rows.y.map({0: "ham", 1: spam})[len(first) :]])


@pytest.mark.heavy
def test_another_spelling_of_a_class_is_quarantined_and_gets_no_id(tmp_path):
    from shardline.reader import open_release

    project = Payments(tmp_path).declare(CLASSES, max_quarantined=0.5)
    project.deliver(mail(1, "Spam"))
    assert "join them with `map`" in " ".join(project.run()["notes"])
    project.deliver(mail(2, "SPAM", "SPAM", "spam", "ham", "ham")[:5])
    assert project.run()["rows"]["quarantined"] == 3
    assert open_release(project.dataset).vocabulary("y") == ["ham", "spam"]
    project.declare(CLASSES | {"y": CLASSES["y"] | {"map": {"Spam": "spam", "SPAM": "spam"}}})
    assert project.run()["rows"]["quarantined"] == 0


def test_listed_classes_and_lone_letters_may_differ_in_case_alone(tmp_path):
    project = Payments(tmp_path).declare(CLASSES)
    assert project.night(mail(1, "a", "a", "A", "Spam"))["ingest"]["rows"]["quarantined"] == 1
    project.declare(CLASSES | {"y": CLASSES["y"] | {"tokens": ["ham", "spam", "Spam"]}})
    assert project.ingest()["ingest"]["rows"]["written"] == 120


def test_the_days_of_one_backfill_may_not_spell_a_class_in_two_ways(tmp_path):
    project = Payments(tmp_path).declare(CLASSES)
    project.deliver(mail(1))
    [problem] = project.night(mail(2, spam="Spam"))["problems"]
    assert "y has the class 'Spam', against the usual 'spam'. Join them with `map`" in problem
