"""The tab's pages of releases. tests/airflow has them behind the login, in a browser."""

import re
from statistics import fmean
from urllib.parse import parse_qsl, urlsplit

import pytest

from shardline import api
from shardline.audit.report import release_page
from shardline.dataset.dataset import Caller
from shardline.errors import UsageError
from shardline.spec import load_spec
from tests.helpers import tab
from tests.helpers.history import SCRIPT, deliver
from tests.helpers.nights import Payments, payments
from tests.helpers.project import AT_AND_ID, DAILY

pytestmark = pytest.mark.heavy


def test_every_link_leads_to_a_page_on_which_users_text_is_text(on_both):
    seen, waiting = set(), {"view=health"}
    while waiting:
        seen.add(query := waiting.pop())
        request = {key: int(value) if value.isdecimal() else value for key, value in parse_qsl(query)}
        markup = tab.page(on_both, **request)
        assert "<script" not in markup
        links = (urlsplit(link.replace("&amp;", "&")) for link in re.findall(r'<a [^>]*href="([^"]+)"', markup))
        waiting |= {link.query for link in links if link.path == "data_ingest"} - seen
    assert {"view=release&release=1", "view=compare&earlier=1&release=2", "view=partition&partition=2024-01-05"} <= seen


def test_the_newest_release_shows_the_present_and_an_older_one_its_own_time(history):
    assert "2024-01-05 is blocked it has no earlier rows" in tab.text(history)
    deliver(history, 1, x=99)
    deliver(history, 5)
    history.ingest()
    for view in ("health", "release"):
        shown = tab.text(history, view)
        assert ("2024-01-01 is blocked its 20 earlier rows stay" in shown, "05 is blocked" in shown) == (True, False)
    deliver(history, 1)
    history.ingest()
    assert "is blocked" not in tab.text(history, "release") + history.report()
    assert "This run blocked 2024-01-01, which is no longer blocked." in tab.text(history, blocked=("2024-01-01",))
    older = tab.text(history, "release", release=2)
    assert ("The newest is data@3." in older, "2024-01-05 was blocked" in older) == (True, True)
    assert "It was blocked" in tab.text(history, "partition", partition="2024-01-05", release=2)


def test_any_two_releases_are_compared_until_gc_removes_one(history):
    api.tag("data@1", "first", history.location)
    assert re.findall(r"data@\d[^|]*", tab.text(history, "releases")) == ["data@3 ", "data@2 ", "data@1 first "]
    compared = tab.text(history, "compare", earlier=3, release=1)
    assert "What moved most\n2024-01-02: the mean of x went from 1.5 to 11.5." in compared
    assert f"{SCRIPT} | 4 | 5 | Gained b." in compared
    history.gc()
    assert "Since data@1" in tab.text(history, "release")
    for version, words in [(2, "data@2 has been removed"), (9, "has no release 9")]:
        with pytest.raises(UsageError, match=words):
            tab.page(history, "compare", earlier=version)


def test_a_wide_release_has_pages_and_a_search_and_its_ruined_label_comes_first(project):
    features = [f"f{n}" for n in range(40)]
    columns = {"at": {"type": "date", "role": "ignore"}} | dict.fromkeys(features, "int")
    project.declare(columns | {"y": {"type": "int", "role": "label"}}, partition=DAILY, anomalies="ignore")

    def night(day, rate):
        rows = (f"2024-01-{day:02d},{f'{n},' * 40}{int(n < rate)}" for n in range(100))
        project.drop(f"{day}.csv", ",".join([*columns, "y"]), *rows)

    for day in range(1, 8):
        night(day, 25)
    project.run()
    for day in range(3, 13):
        night(day, 0 if day == 3 else 25)
    project.run()
    assert tab.text(project).splitlines()[3:5] == [
        "2024-01-03 is unusual and not held back from training",
        "2024-01-03: the rate of y went from 25.0% to 0%.",
    ]
    assert "+500 rows. Added 2024-01-08 to 2024-01-12. Changed 2024-01-03." in tab.text(project, "compare")

    def cards(markup):
        return re.findall(r"<h3>(\w+) <small>int", markup)

    assert cards(tab.page(project, "release")) + cards(tab.page(project, "release", page=99)) == ["y", *features]
    assert cards(tab.page(project, "release", column="F3")) == ["f3", *features[30:]]
    assert cards(project.report()) == ["y", *features]

    night(3, 25)
    project.run()
    assert "Nothing is blocked, missing or unusual" in tab.text(project)
    project.declare(columns | {"y": "int", "new": "int"}).drop(
        "new.csv", "at,new,y," + ",".join(features), "2024-01-13" + ",1" * 42
    )
    project.run()
    assert "A release is held back\nNothing was published: the release would have 1 row" in tab.text(project)


def test_a_dataset_without_partitions_has_every_page_and_no_course(project):
    project.declare({"x": "int"})
    for last in (2, 4):
        project.drop("a.csv", "x", "0", str(last))
        project.run()
    pages = {view: tab.page(project, view) for view in ("health", "releases", "release", "compare")}
    assert all("data@2" in page and '<svg class="course"' not in page for page in pages.values())
    assert all('aria-label="Distribution of x"' in page for page in (pages["release"], project.report()))


def test_a_long_release_charts_its_latest_partitions_unless_all_are_asked_for(history, monkeypatch):
    monkeypatch.setattr(release_page, "_LATEST_PARTITIONS", 2)
    rows = [(day, x) for day, x, split in history.staged("partition", "x", "split") if split == "train"]
    for whole, first, words in [(False, "2024-01-02", "the latest 2"), (True, "2024-01-01", "all 3")]:
        shown = tab.text(history, "release", column="x", whole=whole)
        assert f"Of {words} partitions." in shown
        assert f"all splits, {first} to 2024-01-04" in shown
        assert f"mean {fmean(x for day, x in rows if day >= first):.6g}, deviation" in shown


def test_a_dag_run_is_traced_to_its_release(history):
    spec = load_spec(history.spec)

    def ingest(run_id, start=None, end=None):
        caller = Caller(history.location, dag_id="data_ingest", dag_run_id=run_id)
        extracted = api.extract(spec, caller, api.Dates.parse(start, end))
        api.validate(spec, caller, extracted, allow_shrink=False, backfill=False)

    def outcome(half, run_id):
        found = api.dag_run_outcome("data", history.location, f"data_{half}", run_id)
        return found.version, found.followed, found.blocked

    ingest("idle")
    history.publish()
    deliver(history, 6)
    deliver(history, 7, x=99)
    ingest("red")
    assert outcome("ingest", "red") == (None, False, ("2024-01-07",))
    assert "2024-01-07 is blocked" in tab.text(history)
    api.publish_until(
        "commit", spec, Caller(history.location, dag_id="data_publish", dag_run_id="p"), api.RefitRequest()
    )
    deliver(history, 8)
    history.run()
    assert [outcome("ingest", "idle"), outcome("ingest", "red")] == [(None, True, ()), (4, True, ("2024-01-07",))]
    assert [outcome("publish", run_id)[0] for run_id in ("p", "other")] == [4, None]
    deliver(history, 7)
    history.run()
    history.gc()
    api.recover("data", history.location)
    assert outcome("ingest", "red")[2] == ("2024-01-07",)

    with pytest.raises(UsageError) as raised:
        ingest("typo", "2024-01-09", "2024-01-01")
    found = [api.dag_run_outcome("data", history.location, "data_ingest", run) for run in ("red", "typo", "unknown")]
    assert [(one.ended, one.error) for one in found] == [(True, None), (False, str(raised.value)), (False, None)]


def test_a_refit_that_changes_nothing_says_so(history):
    caller = Caller(history.location, dag_id="data_publish", dag_run_id="p")
    again = api.publish(load_spec(history.spec), caller, api.RefitRequest(refit=True))
    assert (again.published, "these rows give the same transform" in again.findings.notes[-1]) == (False, True)
    assert api.dag_run_outcome("data", history.location, "data_publish", "p").in_vain == again.findings.notes[-1]


def test_a_first_backfill_calls_no_day_unusual_against_one_and_a_blocked_one_comes_first(tmp_path):
    project = Payments(tmp_path, days=1)
    project.deliver(payments(1, 2000))
    project.run()
    for day in range(2, 7):
        rows = payments(day, 2000)
        project.deliver(rows.assign(y=(rows.id % 100 < 35 + 4 * day).astype(int)))
    project.run()
    assert "Nothing is blocked, missing or unusual" in tab.text(project)
    project.deliver(payments(7, 2000).assign(y=1))
    project.deliver(payments(8, 2000).assign(shop="east"))
    project.run()
    shown = tab.text(project)
    assert shown.index("2024-01-07 is blocked") < shown.index("2024-01-08 is unusual")


def test_waiting_partitions_are_listed_and_are_no_problem(project):
    for day in range(1, 6):
        project.day(day)
    project.declare(AT_AND_ID, partition=DAILY | {"wait": "2d"}).run()
    shown = tab.text(project)
    assert "Nothing is blocked, missing or unusual\n2 partitions wait for labels" in shown
    assert "\n2024-01-04, 2024-01-05\n" in shown
