"""An operator's week with a real scheduler and API server on PostgreSQL. The tests share it, and run in order."""

import os
import signal
import time
from datetime import datetime

import httpx
import psutil
import pytest

from examples.private_postgres import find_binaries
from tests.helpers import servers
from tests.helpers.airflow_server import ZONE, local_airflow

pytestmark = pytest.mark.system

LABELLED = "arr_delay IS NOT NULL AND dep_delay BETWEEN -60 AND 720"  # neither filtered nor quarantined


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    now = datetime.now(ZONE)
    if now.hour == 1 and now.minute >= 45:  # the next nightly run would start amid the tests
        time.sleep((60 - now.minute) * 60)
    if not find_binaries():
        servers.missing("PostgreSQL's initdb is not installed")
    with local_airflow(tmp_path_factory.mktemp("airflow") / "home") as running:
        yield running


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
        page.goto(f"{airflow.address}/dags/flights_publish")
        page.get_by_role("link", name="Release", exact=True).click()
        assert page.frame_locator("iframe").locator("h1").inner_text() == "flights@1"

    path, run = "/shardline/report/flights_publish", airflow.runs("flights_publish")[0]["dag_run_id"]
    assert "<h1>flights@1</h1>" in airflow.client.get(path, params={"run_id": run}).text
    assert "made no release" in airflow.client.get(path, params={"run_id": "another"}).text
    assert airflow.client.get("/shardline/report/flights_train").status_code == 404
    for headers, status in [({}, 401), ({"Authorization": "Bearer made-up"}, 403)]:
        refused = httpx.get(airflow.address + path, headers=headers, trust_env=False)
        assert (refused.status_code, "flights" in refused.text) == (status, False)


def test_a_backfill_over_corrections_with_a_blocked_day_a_killed_task_and_a_broken_spec(airflow, week):
    (airflow.home / "schemas/broken.yaml").write_text("name: broken\n")
    airflow.until(lambda: "broken.yaml" in str(airflow.api("GET", "importErrors")), "the import error")
    corrected, blocked = {week[1], week[4]}, week[3]
    airflow.warehouse(f"UPDATE flights SET distance = distance + 1 WHERE DAY IN {tuple(corrected)}")
    airflow.warehouse(f"UPDATE flights SET origin = 'XXX' WHERE DAY = '{blocked}' AND carrier = 'UA'")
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


def test_a_paused_backfill_does_not_hold_the_publish(airflow, week):
    before = len(airflow.manifests())
    backfill = airflow.backfill(airflow.days[7], airflow.days[16], max_active_runs=1)
    airflow.until(lambda: any(run["state"] == "running" for run in airflow.runs("flights_ingest")), "its first run")
    airflow.api("PUT", f"backfills/{backfill}/pause")
    airflow.until(lambda: len(airflow.announced()) > before, "a release")
    assert airflow.days[7].isoformat() in airflow.manifests()[-1]["partitions"]
    assert "queued" in [run["state"] for run in airflow.runs("flights_ingest")]


def test_it_listens_on_loopback_logs_no_password_and_stops_on_ctrl_c(airflow, week):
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
