"""Airflow DAGs for dataset specs."""

from shardline.airflow.dags import build_dags, release_asset
from shardline.airflow.folder import check_specs, load_dags

__all__ = ["build_dags", "check_specs", "load_dags", "release_asset"]
