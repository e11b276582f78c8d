"""Airflow DAGs for a dataset spec."""

from shardline.airflow.dags import build_dags, release_asset

__all__ = ["build_dags", "release_asset"]
