import os
import subprocess
import sys

import pytest

from tests.project import DAILY, REPOSITORY

pytestmark = pytest.mark.heavy

NIGHT = """
import runpy, sys, pendulum
from airflow.utils.db import initdb

initdb()
dags = runpy.run_path(sys.argv[1])
assert dags["data_ingest"].test(logical_date=pendulum.datetime(2024, 1, 2, 2)).state == "success"
assert dags["data_publish"].test().state == "success"
"""


def test_the_dags_make_a_release(project):
    project.declare({"at": "date", "x": "int"}, partition=DAILY, schedule="0 2 * * *")
    project.drop("a.csv", "at,x", "2024-01-01,7")
    environment = os.environ | {
        "AIRFLOW_HOME": str(project.folder / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(REPOSITORY / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "SHARDLINE_SPECS": str(project.folder),
        "SHARDLINE_ROOT": str(project.root),
    }
    command = [sys.executable, "-c", NIGHT, REPOSITORY / "dags/shardline_dags.py"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=project.folder)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    assert project.manifest()["splits"]["train"]["records"] == 1
