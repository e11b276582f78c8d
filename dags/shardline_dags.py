"""Gives Airflow two DAGs for each sound spec in SHARDLINE_SPECS, or else in schemas/."""

import os
from pathlib import Path

from shardline.airflow import load_dags

globals().update(load_dags(os.environ.get("SHARDLINE_SPECS") or Path(__file__).resolve().parent.parent / "schemas"))
