"""Airflow DAGs for dataset specs."""

from shardline.airflow.dags import build_dags, check_specs, load_dags, release_asset

__all__ = ["build_dags", "check_specs", "load_dags", "release_asset"]
