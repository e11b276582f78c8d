"""The tab under Airflow's FAB auth manager, whose roles have permissions on single DAGs."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import pytest

from tests.helpers import servers
from tests.helpers.nights import Payments, name_of, payments

pytestmark = pytest.mark.system

READING = [("can_read", "DAG:data_publish"), ("can_read", "DAG Runs")]
ROLES = {
    "stranger": [("can_read", "DAG:other_publish"), ("can_edit", "DAG:other_publish"), ("can_create", "DAG Runs")],
    "reader": READING,
    "ingester": [*READING, ("can_edit", "DAG:data_ingest"), ("can_create", "DAG Runs")],
    "operator": [*READING, ("can_edit", "DAG:data_publish"), ("can_create", "DAG Runs")],
}
SET_UP = f"""
from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

with get_application_builder() as builder:
    for name, permissions in {ROLES!r}.items():
        role = builder.sm.add_role(name)
        for action, resource in permissions:
            builder.sm.add_permission_to_role(role, builder.sm.create_permission(action, resource))
        builder.sm.add_user(name, name, name, name + "@example.com", role, name)
"""
TAB = "/shardline/report/data_publish"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Gives a user's client of an API server without a scheduler, so a triggered run stays queued."""
    project = Payments(home := tmp_path_factory.mktemp("fab"), days=1)
    project.run()
    project.deliver(payments(2))
    project.run()
    (home / "dags").mkdir()
    (home / "dags/data.py").write_text(
        f"from shardline.airflow import build_dags\n\ningest, publish = build_dags({str(project.spec)!r})\n"
    )
    address = f"http://127.0.0.1:{(port := servers.free_port())}"
    environment = os.environ | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__API__BASE_URL": address,
        "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "SHARDLINE_ROOT": str(project.root),
    }
    for arguments in (["-m", "airflow", "db", "migrate"], ["-m", "airflow", "dags", "reserialize"], ["-c", SET_UP]):
        done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    command = [sys.executable, "-m", "airflow", "api-server", "-H", "127.0.0.1", "-p", str(port), "-w", "1"]
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def of(user):
        own = httpx.Client(base_url=address, trust_env=False, timeout=120)
        token = own.post("/auth/token", json={"username": user, "password": user}).json()["access_token"]
        own.headers["Authorization"] = f"Bearer {token}"
        return own

    try:
        for _ in range(240):
            with suppress(httpx.TransportError):
                httpx.get(f"{address}/api/v2/version", trust_env=False)
                break
            time.sleep(0.5)
        yield of
    finally:
        server.terminate()
        server.wait()


def rollbacks(client):
    runs = client("operator").get("/api/v2/dags/data_publish/dagRuns").json()["dag_runs"]
    return [(run["triggering_user_name"], run["conf"]) for run in runs]


def test_only_those_who_may_read_the_dag_see_its_pages(client):
    for query in ("", "?view=releases", "?view=rollback&release=1", "?release=abc"):
        refused = client("stranger").get(TAB + query)
        assert (refused.status_code, "data@" in refused.text, "lacks the permission" in refused.text) == (
            403,
            False,
            True,
        )
    assert "<h1>data@2</h1>" in client("reader").get(TAB).text
    assert client("reader").get("/shardline/report/data_ingest").status_code == 403


def test_only_those_who_may_trigger_the_publish_dag_roll_back_and_under_their_own_name(client):
    form = {"release": 1, "partition": name_of(2)}
    for user in ("stranger", "reader", "ingester"):
        assert "<form method" not in client(user).get(f"{TAB}?view=rollback&release=1").text
        assert client(user).post(f"{TAB}/rollback", data=form).status_code == 403
    operator = client("operator")
    assert "<form method" in operator.get(f"{TAB}?view=rollback&release=1").text
    assert operator.post(f"{TAB}/rollback", data=form, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert "has no release 7" in operator.post(f"{TAB}/rollback", data={"release": 7}, follow_redirects=True).text
    assert rollbacks(client) == []
    assert "is rolling back" in operator.post(f"{TAB}/rollback", data=form, follow_redirects=True).text
    assert rollbacks(client) == [("operator", {"rollback": 1, "partitions": name_of(2)})]


def test_a_mistyped_address_and_a_missing_login_get_a_page(client):
    mistyped = client("reader").get(f"{TAB}?release=abc")
    assert (mistyped.status_code, "<p>The address is mistyped: release: " in mistyped.text) == (422, True)
    anonymous = httpx.get(f"{client('reader').base_url}{TAB}", trust_env=False)
    assert (anonymous.status_code, ">Log in</a>" in anonymous.text) == (401, True)
