import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.helpers.project import AT_AND_ID, DAILY

HANGING_INGEST = """
import sys, time
from shardline.ingest.stage import partition
from tests.helpers.project import Project

partition.build_partition = lambda *_, **__: (print(flush=True), time.sleep(60))
Project(sys.argv[1]).ingest()
"""


def statuses(project):
    with closing(sqlite3.connect(project.root / "catalog.sqlite")) as catalog:
        return sorted(status for (status,) in catalog.execute("SELECT status FROM shardline_runs"))


def test_a_killed_run_is_marked_failed_by_the_next_and_a_living_one_is_not(project, pytestconfig):
    project.declare(AT_AND_ID, partition=DAILY).day(1)
    command = [sys.executable, "-c", HANGING_INGEST, project.folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=pytestconfig.rootpath) as hanging:
        hanging.stdout.readline()
        project.ingest()
        assert statuses(project) == ["done", "running"]
        hanging.kill()
    project.ingest()
    assert statuses(project) == ["done", "done", "failed"]


@pytest.mark.parametrize("password", ["P@ssw0rd", "P@s@s/w0rd", "P@ss?w0rd"])
def test_a_password_with_an_at_sign_is_never_shown(project, password):
    project.catalog = f"postgresql://me:{password}@127.0.0.1:1/db"
    project.declare({"x": "int"}, source={"kind": "sql", "url": project.catalog, "table": "t"})
    as_catalog = project.cli("ingest", project.spec)
    project.catalog = None
    for result in (as_catalog, project.cli("ingest", project.spec)):
        assert result.returncode == 2
        assert "%40" in result.stderr
        assert "w0rd" not in result.stdout + result.stderr
