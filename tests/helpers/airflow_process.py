"""What the tests ask of Airflow. It runs in a process of its own, since importing Airflow takes over logging."""

import os
import sys
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

USERS_DAG_FILE = """
from datetime import timedelta
from shardline.airflow import build_dags

limits = {{"retries": 1, "retry_delay": timedelta(0), "execution_timeout": timedelta(seconds={seconds})}}
build_dags({spec!r}, tags=["ours"], default_args=limits)
"""


def start(home):
    (home / "dags").mkdir()
    os.environ.update(AIRFLOW_HOME=str(home), AIRFLOW__CORE__LOAD_EXAMPLES="false")
    from airflow.utils.db import initdb

    initdb()


def run(spec, half, environment, seconds=600, **arguments):
    """Runs a DAG that a user's own file builds. Returns the run's id, its tasks and the events that it emitted."""
    from airflow.dag_processing.bundles.manager import DagBundlesManager
    from airflow.dag_processing.dagbag import BundleDagBag, sync_bag_to_db
    from airflow.models.asset import AssetEvent
    from airflow.utils.session import create_session

    from shardline.airflow import tasks as shardline_tasks

    os.environ.update(environment)
    folder = Path(os.environ["AIRFLOW_HOME"], "dags")
    (folder / "ours.py").write_text(USERS_DAG_FILE.format(spec=str(spec), seconds=seconds))
    DagBundlesManager().sync_bundles_to_db()
    bag = BundleDagBag(folder, bundle_path=folder, bundle_name="dags-folder")
    assert not bag.import_errors, bag.import_errors
    sync_bag_to_db(bag, "dags-folder", None)
    (dag,) = (dag for dag in bag.dags.values() if dag.dag_id.endswith(half))
    log = shardline_tasks.log
    with (
        mock.patch.object(log, "warning", wraps=log.warning) as warning,
        mock.patch.object(log, "info", wraps=log.info) as info,
        mock.patch.object(log, "error", wraps=log.error) as error,
    ):
        done = dag.test(**{"logical_date": None} | arguments)
    with create_session() as session:
        events = session.query(AssetEvent).filter_by(source_run_id=done.run_id, source_dag_id=dag.dag_id)
        tasks = done.get_task_instances(session=session)
        return SimpleNamespace(
            id=done.run_id,
            states={task.task_id: str(task.state) for task in tasks},
            tries={task.task_id: task.try_number for task in tasks},
            problems=next((t.xcom_pull("validate", session=session) for t in tasks if t.task_id == "check"), None),
            warnings=[call.args[0] % call.args[1:] for call in warning.call_args_list],
            infos=[call.args[0] % call.args[1:] for call in info.call_args_list],
            errors=[call.args[0] % call.args[1:] for call in error.call_args_list],
            events=[(event.asset.name, event.extra) for event in events.order_by(AssetEvent.id)],
        )


def run_without_grace(*arguments):
    from shardline.airflow import tasks

    tasks._GRACE_SECONDS = 1
    return run(*arguments)


def scheduled_partitions(spec, first, last):
    """For each run that Airflow's timetable makes between two moments, its logical date and its partitions."""
    import pendulum
    from airflow.serialization.serialized_objects import DagSerialization

    from shardline.airflow import build_dags
    from shardline.airflow.ingest import period_of
    from shardline.spec import load_spec

    dag = DagSerialization.from_dict(DagSerialization.to_dict(build_dags(spec)[0]))
    loaded, found = load_spec(spec), []
    for info in dag.iter_dagrun_infos_between(pendulum.instance(first), pendulum.instance(last)):
        start, end = info.data_interval
        run = SimpleNamespace(data_interval_start=start, data_interval_end=end, run_type="backfill")
        period = period_of(loaded, run, {"start": "2020-01-01", "end": None})  # a form that a backfill must ignore
        windows = period.windows(loaded.partition)
        found.append((start.astimezone(loaded.zone).date().isoformat(), [window.name for window in windows]))
    return found


def waits(counts, waited):
    """Whether the publish goes on waiting, if Airflow reports these (queued, running) in turn."""
    import pendulum

    from shardline.airflow import publish

    answers = iter(count for pair in counts for count in pair)
    context = {
        "ti": SimpleNamespace(get_dr_count=lambda *_, **__: next(answers)),
        "dag_run": SimpleNamespace(start_date=pendulum.now() - timedelta(seconds=waited)),
    }
    with mock.patch.multiple(publish, get_current_context=lambda: context, POKE_SECONDS=0):
        return not publish.wait_for_ingest("data_ingest", 3600)


def url_of(**fields):
    from airflow.sdk import Connection

    from shardline.airflow.tasks import url_of

    return url_of(Connection(conn_id="id", **fields))


def parse(folder, environment):
    """In a new process: the DAGs and import errors of a folder, the modules imported and what was connected to."""
    os.environ.update(environment)
    connections = []
    sys.addaudithook(lambda event, _: event in ("sqlite3.connect", "socket.connect") and connections.append(event))
    from airflow.dag_processing.dagbag import DagBag

    bag = DagBag(folder)
    files = {dag_id: Path(dag.fileloc).name for dag_id, dag in bag.dags.items()}
    errors = {Path(file).name: text for file, text in bag.import_errors.items()}
    return SimpleNamespace(files=files, errors=errors, modules=set(sys.modules), connections=connections)
