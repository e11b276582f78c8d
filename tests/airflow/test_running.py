"""An operator's week with a real scheduler and API server on PostgreSQL. The tests share it, and run in order."""

import csv
import json
import os
import signal
import time
from datetime import datetime, timedelta

import httpx
import psutil
import pytest
import yaml
from playwright.sync_api import expect

from examples.private_postgres import find_binaries
from shardline.reader import open_release
from tests.helpers import servers
from tests.helpers.airflow_server import ZONE, local_airflow, remove_databases
from tests.helpers.project import REPOSITORY

pytestmark = pytest.mark.system

LABELLED = "arr_delay IS NOT NULL AND dep_delay BETWEEN -60 AND 720"  # neither filtered nor quarantined
MARKUP = "=<img src=x onerror=alert(1)>"
ONLY_SOME_DAGS = """
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class Manager(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **others):
        if user.username == "trainer" and details and details.id not in (None, "flights_train"):
            return False
        return super().is_authorized_dag(user=user, details=details, **others)
"""
ORDERS_DAG = """
import pendulum
from shardline.airflow import build_dags

ingest, _ = build_dags({spec!r}, is_paused_upon_creation=False, auto_register=False, {options})
del _
"""

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    now = datetime.now(ZONE)
    if now.hour == 1 and now.minute >= 45:  # the next nightly run would start amid the tests
        time.sleep((60 - now.minute) * 60)
    if not find_binaries():
        servers.missing("PostgreSQL's initdb is not installed")
    home = tmp_path_factory.mktemp("airflow") / "home"
    try:
        with local_airflow(home) as running:
            yield running
    finally:
        remove_databases(home)


@pytest.fixture(scope="module")
def week(airflow):
    """Backfills seven days from the UI. That unpauses the DAG, so last night's run starts beside them."""
    with airflow.browser() as page:
        page.goto(f"{airflow.address}/dags/flights_ingest")
        page.get_by_role("button", name="Trigger").first.click()
        page.get_by_text("Backfill", exact=True).click()
        for day, clock in [(airflow.days[0], "00:00"), (airflow.days[6], "23:59")]:
            page.get_by_text("Select date and time").first.click()
            page.locator("[placeholder='YYYY/MM/DD']:visible").fill(f"{day:%Y/%m/%d}")
            page.locator("[placeholder='HH:mm']:visible").fill(clock)
            page.get_by_text("Date Range").click()
            page.locator("[placeholder='HH:mm']:visible").wait_for(state="detached")
        page.get_by_text("7 runs will be triggered").wait_for()
        page.get_by_role("button", name="Run Backfill").click()
        airflow.until(lambda: len(airflow.runs("flights_ingest")) == 8, "seven runs and the nightly one")
    airflow.settle()
    return [day.isoformat() for day in airflow.days[:7]]


def shoot(page, name):
    """With SCREENSHOTS set to a folder, the pages are saved there."""
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def day_of(run):
    return datetime.fromisoformat(run["data_interval_start"]).astimezone(ZONE).date().isoformat()


def shards_by_day(manifest):
    found = {}
    for split in manifest["splits"].values():
        for shard in split["shards"]:
            found.setdefault(*shard["partitions"], set()).add(shard["path"])
    return found


def test_a_backfill_from_the_ui_gives_one_release_and_one_training_run(airflow, week):
    import tensorflow as tf

    runs = airflow.runs("flights_ingest")
    assert sorted((run["run_type"], run["state"]) for run in runs) == [
        *[("backfill", "success")] * 7,
        ("scheduled", "success"),
    ]
    days = (*week, next(day_of(run) for run in runs if run["run_type"] == "scheduled"))
    (manifest,) = airflow.manifests()
    late = {}
    for day, paths in shards_by_day(manifest).items():
        records = tf.data.TFRecordDataset([str(airflow.dataset / path) for path in paths], "GZIP").as_numpy_iterator()
        labels = [tf.train.Example.FromString(r).features.feature["late"].int64_list.value[0] for r in records]
        late[day] = (len(labels), sum(labels))
    expected = airflow.warehouse(
        f"SELECT DAY, count(*), sum((arr_delay > 15)::int) FROM flights WHERE {LABELLED} AND DAY IN {days} GROUP BY 1"
    )
    assert late == {day: (rows, count) for day, rows, count in expected}
    assert len(late) == 8

    assert airflow.announced() == [1]
    assert [run["state"] for run in airflow.runs("flights_train")] == ["success"]
    assert [file.parent.name for file in airflow.home.glob("models/flights/*/saved_model.pb")] == ["1"]
    recorded = airflow.sql("SHARDLINE_CATALOG", "SELECT dag_run_id FROM shardline_runs WHERE dag_id = 'flights_ingest'")
    assert {row[0] for row in recorded} == {run["dag_run_id"] for run in runs}


def test_the_report_is_a_tab_behind_the_login(airflow, week):
    with airflow.browser() as page:
        tab = airflow.open_tab(page, "flights_publish")
        assert tab.locator("h1").inner_text() == "flights@1"
        expect(tab.locator("#missing")).to_contain_text(f"with {airflow.days[7]} as First date")
        for theme in ("dark", "light"):  # as Airflow's own switch sets it
            page.evaluate(f"document.documentElement.style.colorScheme = '{theme}'")
            color = {"dark": "rgb(20, 23, 28)", "light": "rgb(246, 247, 249)"}[theme]
            expect(tab.locator("body")).to_have_css("background-color", color)
        tab = airflow.open_tab(page, "flights_train", airflow.runs("flights_train")[0])
        expect(tab.locator(".notice")).to_have_text("This run was triggered by flights@1.")

    path, run = "/shardline/report/flights_publish", airflow.runs("flights_publish")[0]["dag_run_id"]
    assert "<h1>flights@1</h1>" in airflow.client.get(path, params={"run_id": run}).text
    assert "no record that this run" in airflow.client.get(path, params={"run_id": "another"}).text
    assert airflow.client.get("/shardline/report/flights_train").status_code == 404
    for headers, status in [({}, 401), ({"Authorization": "Bearer made-up"}, 403)]:
        refused = httpx.get(airflow.address + path, headers=headers, trust_env=False)
        assert (refused.status_code, "flights" in refused.text) == (status, False)


def test_an_asset_has_its_graph(airflow, week):
    (asset,) = (asset for asset in airflow.api("GET", "assets")["assets"] if asset["name"] == "shardline://flights")
    with airflow.browser() as page:
        page.goto(f"{airflow.address}/assets/{asset['id']}")
        for dag in ("flights_ingest", "flights_publish", "flights_train"):
            expect(page.locator(f'.react-flow__edge[aria-label*="dag:{dag}"]').first).to_be_attached()
    compose = yaml.safe_load((REPOSITORY / "docker/compose.yaml").read_text())["x-environment"]
    key = "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"
    assert compose[key].partition(":")[0] == airflow.environment[key].partition(":")[0]


def test_a_green_task_logs_no_error(airflow, week):
    logs = [*airflow.home.glob("logs/dag_id=*/*/*/attempt=*.log")]
    lines = [json.loads(line) for file in logs for line in file.read_text().splitlines()]
    assert any("Fitting the transform" in line["event"] for line in lines)
    assert [line["event"] for line in lines if line["level"] == "error"] == []


def test_a_backfill_over_corrections_with_a_blocked_day_a_killed_task_and_a_broken_spec(airflow, week):
    (airflow.home / "schemas/broken.yaml").write_text("name: broken\n")
    airflow.until(lambda: "broken.yaml" in str(airflow.api("GET", "importErrors")), "the import error")
    corrected, blocked = {week[1], week[4]}, week[3]
    airflow.warehouse(f"UPDATE flights SET distance = distance + 1 WHERE DAY IN {tuple(corrected)}")
    airflow.warehouse(f"UPDATE flights SET origin = '{MARKUP}' || origin WHERE DAY = '{blocked}' AND carrier = 'UA'")
    airflow.backfill(week[1], week[5], reprocess_behavior="completed", run_backwards=True, max_active_runs=3)

    def converting():
        tasks = [t for t in airflow.tasks("flights_publish") if (t["task_id"], t["state"]) == ("convert", "running")]
        return next((task for task in tasks if "Converting: 0 of 2" in airflow.log(task)), None)

    victim = airflow.until(converting, "the conversion", pause=1)
    assert psutil.Process(airflow.process.pid) in psutil.Process(victim["pid"]).parents()
    os.kill(victim["pid"], signal.SIGKILL)
    airflow.settle()

    (retried,) = (t for t in airflow.tasks("flights_publish", victim["dag_run_id"]) if t["task_id"] == "convert")
    assert (retried["state"], retried["try_number"]) == ("success", 2)
    old, new = map(shards_by_day, airflow.manifests())
    assert {day for day in old if old[day] != new[day]} == corrected  # the blocked day keeps its last good rows
    assert airflow.announced() == [1, 2]
    (red,) = (run for run in airflow.runs("flights_ingest") if run["state"] != "success")
    (task,) = (task for task in airflow.tasks("flights_ingest", red["dag_run_id"]) if task["state"] != "success")
    assert (day_of(red), task["task_id"]) == (blocked, "check")
    assert f"{blocked} is blocked" in airflow.log(task, task["try_number"])
    assert "expect_column_values_to_be_in_set(origin)" in airflow.log(task, task["try_number"])


def test_from_the_red_run_to_its_failing_rows_and_to_a_green_one(airflow, week):
    day, (red,) = week[3], [run for run in airflow.runs("flights_ingest") if run["state"] == "failed"]
    failing = airflow.warehouse("SELECT flight::text FROM flights WHERE origin ~ '^=' AND arr_delay IS NOT NULL")

    def check():
        return next(task for task in airflow.tasks("flights_ingest", red["dag_run_id"]) if task["task_id"] == "check")

    with airflow.browser() as page:
        page.on("dialog", lambda dialog: pytest.fail(dialog.message))
        tab = airflow.open_tab(page, "flights_ingest", red)
        expect(tab.locator("#now")).to_contain_text(f"{day} is blocked")
        tab.get_by_role("link", name="See the failing rows").click()
        expect(tab.locator("#rules h3").first).to_have_text("origin values must belong to this set: EWR, JFK, LGA.")
        value, carrier, flight = tab.locator("#rules tr").nth(1).locator("td").all_inner_texts()[:3]
        assert (value[:-3], carrier, (flight,) in failing) == (MARKUP, "UA", True)
        tries = check()["try_number"]
        assert f"carrier=UA, flight={flight}, " in airflow.log(check(), tries)
        with page.expect_download() as download:
            tab.get_by_role("link", name="Download").click()
        with open(download.value.path(), encoding="utf-8-sig") as file:
            rows = [row for row in csv.DictReader(file) if row["reason"].startswith("blocked")]
        assert sorted((row["flight"],) for row in rows) == sorted(failing)
        assert {row["origin"][:2] for row in rows} == {"'="}

        airflow.warehouse("UPDATE flights SET origin = right(origin, 3) WHERE origin ~ '^='")
        only = {"dag_run_id": red["dag_run_id"], "task_ids": ["check"], "dry_run": False}
        airflow.api("POST", "dags/flights_ingest/clearTaskInstances", **only)
        airflow.until(lambda: (check()["try_number"], check()["state"]) == (tries + 1, "failed"), "the task alone")
        assert "clear the whole run" in airflow.log(check(), tries + 1)

        airflow.open_tab(page, "flights_ingest", red)
        page.get_by_role("button", name="Press shift+c to clear").click()
        page.get_by_role("button", name="Confirm").click()
        airflow.until(lambda: check()["state"] == "success", "the whole run")
        airflow.settle()
        tab = airflow.open_tab(page, "flights_publish")
        expect(tab.locator("#partitions")).to_be_visible()
        assert "is blocked" not in tab.locator("body").inner_text()
    assert {run["state"] for run in airflow.runs("flights_ingest")} == {"success"}


def test_from_a_release_with_a_ruined_day_to_that_day_and_to_an_older_release(airflow, week):
    day = week[2]
    airflow.api("PATCH", "dags/flights_train", is_paused=True)
    ((rate,),) = airflow.warehouse(f"SELECT avg((arr_delay > 15)::int) FROM flights WHERE {LABELLED} AND DAY = '{day}'")
    airflow.warehouse(f"UPDATE flights SET arr_delay = 0 WHERE {LABELLED} AND DAY = '{day}'")
    airflow.api("POST", "dags/flights_ingest/dagRuns", logical_date=None, conf={"start": day, "end": day})
    airflow.settle()
    assert (airflow.runs("flights_ingest")[-1]["state"], airflow.announced()) == ("failed", [1, 2])
    with airflow.browser() as page:
        first = airflow.open_tab(page, "flights_publish").locator("#now .card").first
        expect(first).to_contain_text(f"{day} is blocked")
        expect(first).to_contain_text("late is 0 in 100% of rows")
        shoot(page, "blocked")
        airflow.api(
            "POST", "dags/flights_ingest/dagRuns", logical_date=None, conf={"start": day, "end": day, "accept": day}
        )
        airflow.until(lambda: airflow.announced() == [1, 2, 3], "the release")

        tab = airflow.open_tab(page, "flights_publish")
        tab.get_by_role("link", name="All releases").click()
        expect(tab.locator("#releases tr").nth(1)).to_contain_text(f"Suspect: {day}")
        shoot(page, "releases")
        tab.locator("#releases .bad").get_by_role("link").click()
        expect(tab.locator("h1")).to_contain_text(day)
        page.wait_for_url(f"**#view=partition&partition={day}")
        page.reload()
        expect(tab.locator("#versions h3")).to_have_text("It changed in flights@3")
        shoot(page, "partition")
        expect(tab.locator("#features .card").first).to_contain_text(f"down to 0% in {day}")
        expect(tab.locator("#features h3").first).to_contain_text("late")

        tab.get_by_role("link", name="All releases").click()
        tab.get_by_role("link", name="flights@1").click()
        expect(tab.locator(".notice")).to_have_text("This is an older release. The newest is flights@3.")
        tab.get_by_role("link", name="All releases").click()
        tab.locator("select[name=earlier]").select_option("1")
        tab.get_by_role("button", name="Compare").click()
        expect(tab.locator("h1")).to_have_text("flights@1 → flights@3")
        expect(tab.locator("#changes")).to_contain_text(f"{day}: the rate of late went from {rate:.1%} to 0%.")

        tab = airflow.open_tab(page, "flights_ingest", airflow.runs("flights_ingest")[0])
        expect(tab.locator(".notice").first).to_contain_text("This run led to flights@")

        page.set_viewport_size({"width": 420, "height": 800})
        for query in (
            "",
            "view=release",
            "view=releases",
            "view=compare",
            f"view=partition&partition={day}",
            "view=rollback&release=1",
        ):
            assert page.goto(f"{airflow.address}/shardline/report/flights_ingest?{query}").status == 200
            assert page.evaluate("document.documentElement.scrollWidth") == 420


def test_from_the_day_that_was_accepted_by_mistake_to_a_rollback_and_one_training_run(airflow, week):
    def late_flights(reference):
        batches = open_release(f"{airflow.dataset}{reference}").batches("train", 9999, partitions=week[2])
        return sum(batch["late"].sum() for batch in batches)

    airflow.settle()
    airflow.api("PATCH", "dags/flights_train", is_paused=False)
    airflow.settle()
    trained = len(airflow.runs("flights_train"))
    assert late_flights("") == 0
    with airflow.browser() as page:
        page.goto(f"{airflow.address}/dags/flights_publish/plugin/shardline-dag#view=partition&partition={week[2]}")
        tab = page.frame_locator("iframe")
        tab.get_by_role("link", name="Roll back this partition").click()
        expect(tab.locator("h1")).to_have_text(f"Roll back {week[2]} to @2")
        shoot(page, "rollback")
        tab.get_by_role("button", name="Roll back").click()
        expect(tab.locator(".notice")).to_contain_text("is rolling back")
        airflow.until(lambda: airflow.announced() == [1, 2, 3, 4], "the rollback")
        airflow.settle()
        page.reload()
        expect(tab.locator("#releases tr").nth(1)).to_contain_text("admin rolled back to @2")
        shoot(page, "rolled-back")
        tab = airflow.open_tab(page, "flights_publish", airflow.runs("flights_publish")[-1])
        expect(tab.locator(".notice")).to_have_text("This run made flights@4.")
        shoot(page, "run")

        airflow.api("PATCH", "dags/flights_publish", is_paused=True)
        expect(airflow.open_tab(page, "flights_ingest").locator(".notice")).to_contain_text("flights_publish is paused")
        shoot(page, "paused")
        airflow.api("PATCH", "dags/flights_publish", is_paused=False)
    assert late_flights("") == late_flights("@2") > 0
    assert [run["state"] for run in airflow.runs("flights_train")[trained:]] == ["success"]
    assert (airflow.home / "models/flights/4/saved_model.pb").exists()
    airflow.api("PATCH", "dags/flights_train", is_paused=True)


@pytest.fixture(scope="module")
def orders(airflow):
    """Another dataset, whose one scheduled run so far was three nights before the last. Returns the four days."""
    last = (datetime.now(ZONE) - timedelta(hours=2)).date() - timedelta(1)
    days = [last - timedelta(n) for n in (3, 2, 1, 0)]
    spec = yaml.safe_load((airflow.home / "schemas/flights.yaml").read_text())
    spec = {key: spec[key] for key in ("source", "schedule", "partition")} | {"name": "orders"}
    (airflow.home / "orders.yaml").write_text(yaml.safe_dump(spec | {"columns": {"time_hour": "timestamp"}}))
    then = f"pendulum.parse('{days[0]}', tz='{ZONE}')"
    write_orders_dag(airflow, f"catchup=True, start_date={then}, end_date={then}.add(hours=12)")
    airflow.until(lambda: "orders_ingest" in str(airflow.api("GET", "dags")), "the DAG")
    airflow.until(lambda: [run["state"] for run in airflow.runs("orders_ingest")] == ["success"], "its first night")
    return [day.isoformat() for day in days]


def write_orders_dag(airflow, options=""):
    text = ORDERS_DAG.format(spec=str(airflow.home / "orders.yaml"), options=options)
    (airflow.home / "dags/orders.py").write_text(text)


def test_a_paused_backfill_does_not_hold_the_publish(airflow, week):
    before = len(airflow.manifests())
    backfill = airflow.backfill(airflow.days[7], airflow.days[16], max_active_runs=1)
    airflow.until(lambda: any(run["state"] == "running" for run in airflow.runs("flights_ingest")), "its first run")
    airflow.api("PUT", f"backfills/{backfill}/pause")
    airflow.until(lambda: len(airflow.announced()) > before, "a release")
    assert airflow.days[7].isoformat() in airflow.manifests()[-1]["partitions"]
    assert "queued" in [run["state"] for run in airflow.runs("flights_ingest")]


def test_it_listens_on_loopback_logs_no_password_and_stops_on_ctrl_c(airflow, week, orders):
    password = httpx.URL(airflow.environment["WAREHOUSE_URL"]).password.encode()
    written = [*airflow.home.rglob("*.log"), *airflow.dataset.rglob("*.json")]
    assert [file for file in written if password in file.read_bytes()] == []

    children = psutil.Process(airflow.process.pid).children(recursive=True)
    ours = {child.pid for child in children}
    listening = {c.laddr.ip for c in psutil.net_connections() if c.pid in ours and c.status == psutil.CONN_LISTEN}
    assert listening == {"127.0.0.1"}
    airflow.process.send_signal(signal.SIGINT)
    assert (airflow.process.wait(), airflow.output.splitlines()[-1]) == (0, "Airflow has stopped.")
    assert [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE] == []
    with pytest.raises(Exception, match="refused"):
        airflow.warehouse("SELECT 1")


@pytest.fixture(scope="module")
def restarted(airflow, week, orders):
    """With a user who may read the training DAG alone."""
    airflow.process.send_signal(signal.SIGINT)
    airflow.process.wait()
    write_orders_dag(airflow)
    (airflow.home / "config").mkdir(exist_ok=True)
    (airflow.home / "config/only_some_dags.py").write_text(ONLY_SOME_DAGS)
    settings = [
        "auth_manager = only_some_dags.Manager",
        "simple_auth_manager_users = admin:admin,trainer:viewer",
        # Or a quick restart runs last night under the DAG's former end date, which leaves it no tasks.
        "min_serialized_dag_update_interval = 0",
    ]
    (airflow.home / "airflow.cfg").write_text("\n".join(["[core]", *settings, ""]))
    (airflow.home / "passwords.json").write_text(json.dumps({"admin": airflow.password, "trainer": "secret"}))
    with local_airflow(airflow.home) as running:
        yield running


def test_a_restart_keeps_the_runs_the_releases_and_the_login(airflow, restarted):
    assert (restarted.password, restarted.days) == (airflow.password, airflow.days)
    assert len(restarted.runs("flights_ingest")) == 20
    with restarted.browser() as page:
        tab = restarted.open_tab(page, "flights_publish", restarted.runs("flights_publish")[0])
        expect(tab.locator("h1")).to_have_text("flights@1")


def test_the_next_scheduled_run_reads_two_missed_nights(restarted, orders):
    restarted.until(lambda: [run["state"] for run in restarted.runs("orders_ingest")] == ["success"] * 2, "the night")
    assert [(run["run_type"], day_of(run)) for run in restarted.runs("orders_ingest")] == [
        ("scheduled", orders[0]),
        ("scheduled", orders[3]),
    ]
    assert [task["state"] for task in restarted.tasks("orders_ingest")] == ["success"] * 6
    query = "SELECT partition, (rows->>'written')::int FROM shardline_stagings WHERE dataset = 'orders' ORDER BY 1"
    expected = f"SELECT DAY, count(*) FROM flights WHERE DAY IN {tuple(orders)} GROUP BY 1 ORDER BY 1"
    assert restarted.sql("SHARDLINE_CATALOG", query) == restarted.warehouse(expected)
    with restarted.browser() as page:
        expect(restarted.open_tab(page, "orders_ingest").locator("#now")).to_contain_text(
            f"{orders[0]} to {orders[3]}."
        )


def test_a_user_who_may_not_read_the_dag_sees_nothing_of_it(restarted):
    query = "SELECT id FROM shardline_stagings WHERE reasons::text <> '{}' LIMIT 1"
    ((staging,),) = restarted.sql("SHARDLINE_CATALOG", query)
    pages = ["flights_publish", "flights_ingest?view=releases", "flights_publish?dag_id=flights_train"]
    pages += [f"flights_ingest/rows.csv?staging={staging}"]
    assert {restarted.client.get(f"/shardline/report/{path}").status_code for path in pages} == {200}
    with restarted.browser("trainer", "secret") as page:
        tab = restarted.open_tab(page, "flights_train", restarted.runs("flights_train")[0])
        expect(tab.locator("body")).to_contain_text("You may not read the DAG")
        statuses = [page.request.get(f"{restarted.address}/shardline/report/{path}").status for path in pages]
        assert statuses == [403] * 4
        for path in ("flights_train?view=release", f"flights_train/rows.csv?staging={staging}"):
            assert page.request.get(f"{restarted.address}/shardline/report/{path}").status == 404


def test_it_starts_afresh_when_asked(restarted):
    restarted.process.send_signal(signal.SIGINT)
    restarted.process.wait()
    databases = (restarted.home / "postgres").resolve()
    (databases / "earlier").touch()
    with local_airflow(restarted.home, "--fresh") as fresh:
        assert (fresh.runs("flights_ingest"), fresh.manifests(), (databases / "earlier").exists()) == ([], [], False)
