"""The DAG factory. Parsing imports the spec alone; tasks import the pipeline when they run."""

import os
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import pendulum
from airflow.sdk import DAG, Asset, CronDataIntervalTimetable, task

from shardline.airflow import tasks
from shardline.spec import Spec, load_spec

_RETRIES = {"retries": 2, "retry_delay": timedelta(minutes=2)}


def release_asset(name: str) -> Asset:
    """The asset on which a dataset's releases are announced."""
    return Asset(f"shardline://{name}")


def build_dags(spec: str | os.PathLike[str]) -> tuple[DAG, DAG]:
    """`<name>_ingest` and `<name>_publish` for a spec file."""
    loaded = load_spec(Path(spec).absolute())
    staged = Asset(f"shardline://{loaded.name}/staged")
    return _ingest_dag(loaded, staged), _publish_dag(loaded, staged)


def _shared(spec: Spec) -> dict[str, Any]:
    first = (spec.partition and spec.partition.start) or date(1970, 1, 1)
    start = pendulum.datetime(first.year, first.month, first.day, tz=spec.zone.key)
    return {"start_date": start, "catchup": False, "default_args": _RETRIES, "tags": ["shardline", spec.name]}


def _ingest_dag(spec: Spec, staged: Asset) -> DAG:
    schedule = CronDataIntervalTimetable(spec.schedule, spec.zone.key) if spec.schedule else None
    with DAG(f"{spec.name}_ingest", schedule=schedule, **_shared(spec)) as dag:
        extracted = task(tasks.extract)(str(spec.file))
        validated = task(tasks.validate, outlets=[staged])(str(spec.file), extracted)
        task(tasks.check, retries=0)(validated)
    return dag


def _publish_dag(spec: Spec, staged: Asset) -> DAG:
    with DAG(f"{spec.name}_publish", schedule=[staged], max_active_runs=1, **_shared(spec)) as dag:
        fit, convert = (task(tasks.prepare, task_id=step)(str(spec.file), step) for step in ("fit", "convert"))
        fit >> convert >> task(tasks.commit, outlets=[release_asset(spec.name)])(str(spec.file))
    return dag
