"""Gives Airflow two DAGs for each spec in SHARDLINE_SPECS, or else in schemas/."""

import os
from pathlib import Path

from shardline.airflow import build_dags

specs = Path(os.environ.get("SHARDLINE_SPECS") or Path(__file__).resolve().parent.parent / "schemas")
globals().update({dag.dag_id: dag for spec in sorted(specs.glob("*.y*ml")) for dag in build_dags(spec)})
