"""Shows broken specs as an import error. In shardline_dags.py, Airflow would turn off every DAG for it."""

import os
from pathlib import Path

from shardline.airflow import check_specs

check_specs(os.environ.get("SHARDLINE_SPECS") or Path(__file__).resolve().parent.parent / "schemas")
