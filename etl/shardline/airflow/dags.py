"""The DAGs of a spec, and of a folder of specs. Parsing imports the spec alone; tasks import `api` when they run."""

import logging
import os
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import pendulum
from airflow.sdk import DAG, Asset, CronDataIntervalTimetable, Param, task
from airflow.sdk.exceptions import AirflowTimetableInvalid

from shardline.airflow import ingest, publish
from shardline.errors import UsageError
from shardline.spec import Spec, load_spec

ASSET_PREFIX = "shardline://"

_TASK_DEFAULTS = {
    "retries": 3,
    "retry_delay": timedelta(seconds=20),
    "retry_exponential_backoff": 6.0,
    "execution_timeout": timedelta(hours=6),
}

_INGEST_DOC = """\
Reads the source of **{name}**, validates it and stages its partitions. `{name}_publish` then makes the release.

- **Backfill** this DAG to read past dates. It needs no parameters, and gives one release.
- **Trigger** it to read a range of dates in one run. Without dates or a logical date, it reads whatever is missing.
- The **Release** tab shows what is blocked, missing or unusual, and the failing rows.
- After a red **Report blocked data**, correct the data and clear the whole run. Other partitions are published
  meanwhile.

Spec: `{file}`
"""
_PUBLISH_DOC = """\
Makes a release of **{name}** from the staged partitions, once `{name}_ingest` is idle, and announces it on the asset
`shardline://{name}`. If nothing has changed, there is no release and **Announce** is skipped.

**Trigger** it to force a refit, to roll back, or to let through a release that a red **Commit** has held back for
losing rows.

Spec: `{file}`
"""


def release_asset(name: str) -> Asset:
    """The asset on which a dataset's releases are announced, with `version` and `manifest` in the event."""
    return Asset(f"{ASSET_PREFIX}{name}")


def build_dags(
    spec: str | os.PathLike[str], *, max_wait: timedelta = timedelta(hours=4), **dag_arguments: Any
) -> tuple[DAG, DAG]:
    """`<name>_ingest` and `<name>_publish` for a spec file.

    A publish waits up to `max_wait` for running ingests. Other arguments go to both DAGs; `default_args` and
    `tags` add to Shardline's own.
    """
    loaded = load_spec(Path(spec).absolute())
    if fixed := sorted({"dag_id", "schedule", "params"} & dag_arguments.keys()):
        raise UsageError(f"build_dags sets {fixed[0]} itself. The DAGs' names and schedule come from the spec.")
    staged = Asset(f"{ASSET_PREFIX}{loaded.name}/staged")
    ingest_dag = _ingest_dag(loaded, staged, dag_arguments)
    return ingest_dag, _publish_dag(loaded, staged, ingest_dag.dag_id, max_wait, dag_arguments)


def _ingest_dag(spec: Spec, staged: Asset, given: dict[str, Any]) -> DAG:
    form = {
        "allow_shrink": _switch(
            "Allow shrinking", "Let partitions lose over half their rows: those of the dates, or all."
        ),
        "accept": Param(
            None,
            type=["null", "string"],
            title="Accept anomalies",
            description="The blocked partitions to let through as they are, with commas between them, or `all`.",
        ),
    }
    if spec.partition:
        form = {
            "start": _day("First date", f"In {spec.zone.key}. Replaces the data interval. Backfills ignore it."),
            "end": _day("Last date", "Inclusive. If only the first is given, all partitions that have ended since."),
        } | form
    own = {
        "schedule": _timetable(spec),
        "params": form,
        "description": f"Extracts and validates {spec.name}.",
        "doc_md": _INGEST_DOC.format(name=spec.name, file=spec.file),
        # Backfills ignore max_active_runs, but not this.
        "default_args": {"max_active_tis_per_dag": 2},
    }
    with _dag(spec, "ingest", own, given) as dag:
        extracted = _task(ingest.extract, "Extract")(str(spec.file))
        problems = _task(ingest.validate, "Validate", outlets=[staged])(str(spec.file), extracted)
        _task(ingest.check, "Report blocked data", retries=0)(spec.name, problems)
    return dag


def _publish_dag(spec: Spec, staged: Asset, ingest_id: str, max_wait: timedelta, given: dict[str, Any]) -> DAG:
    own = {
        "schedule": [staged],
        "params": {
            "refit": _switch("Refit", "Fit the transform again, and convert the shards whose values change."),
            "reset_vocabulary": _switch("Reset vocabularies", "Renumber tokens. Trained embeddings no longer fit."),
            "allow_shrink": _switch("Allow shrinking", "Publish a release that has under half of the last one's rows."),
            "rollback": Param(
                None,
                type=["null", "integer"],
                minimum=1,
                title="Roll back to release",
                description="Publish the rows of this earlier release. The Release tab shows what that would change.",
            ),
            "partitions": Param(
                None,
                type=["null", "string"],
                title="Partitions to roll back",
                description="With commas between them. Default: all.",
            ),
        },
        "description": f"Fits, converts, commits and announces releases of {spec.name}.",
        "doc_md": _PUBLISH_DOC.format(name=spec.name, file=spec.file),
        "max_active_runs": 1,
        "is_paused_upon_creation": False,  # it does nothing until an ingest has run
    }
    file = str(spec.file)
    with _dag(spec, "publish", own, given) as dag:
        waited = task.sensor(
            publish.wait_for_ingest,
            task_display_name="Wait for ingest",
            mode="reschedule",
            poke_interval=publish.POKE_SECONDS,
            timeout=max_wait + timedelta(days=7),  # the task ends the wait itself, by succeeding
        )(ingest_id, max_wait.total_seconds())
        fitted = _task(publish.fit, "Fit")(file)
        converted = _task(publish.convert, "Convert")(file)
        pending = _task(publish.commit, "Commit")(file)
        announce = _task(
            publish.announce,
            "Announce",
            outlets=[release_asset(spec.name)],
            map_index_template="{{ release_name }}",
            max_active_tis_per_dagrun=1,
        )
        announced = announce.partial(name=spec.name).expand(release=pending)
        recorded = _task(publish.record_announcements, "Record announcements")(spec.name, pending)
        waited >> fitted >> converted >> pending
        announced >> recorded
        if spec.retention:
            [pending, recorded] >> _task(publish.apply_retention, "Apply retention", trigger_rule="none_failed")(file)
    return dag


def _dag(spec: Spec, half: str, own: dict[str, Any], given: dict[str, Any]) -> DAG:
    # Airflow gives a run before the DAG's start no tasks, and calls it a success. Only catching up needs a start.
    first = (given.get("catchup") and spec.partition and spec.partition.start) or date(1970, 1, 1)
    start = pendulum.datetime(first.year, first.month, first.day, tz=spec.zone.key)
    joined = {
        "default_args": _TASK_DEFAULTS | own.get("default_args", {}) | dict(given.get("default_args") or {}),
        "tags": {"shardline", spec.name, *(given.get("tags") or ())},
    }
    return DAG(f"{spec.name}_{half}", **{"start_date": start, "catchup": False} | own | given | joined)


def _timetable(spec: Spec) -> CronDataIntervalTimetable | None:
    if spec.schedule is None:
        return None
    timetable = CronDataIntervalTimetable(spec.schedule, spec.zone.key)  # a plain string gives empty intervals
    try:
        timetable.validate()
    except AirflowTimetableInvalid:
        raise UsageError(
            f'{spec.file}: schedule: {spec.schedule!r} is no cron expression. Write one such as "0 2 * * *".'
        ) from None
    return timetable


def _task(function: Any, title: str, **arguments: Any) -> Any:
    return task(function, task_display_name=title, multiple_outputs=False, show_return_value_in_logs=False, **arguments)


def _day(title: str, description: str) -> Param:
    return Param(None, type=["null", "string"], format="date", title=title, description=description)


def _switch(title: str, description: str) -> Param:
    return Param(False, type="boolean", title=title, description=description)


# The DAGs of a folder of specs.
# Airflow turns off every DAG of a file that has an import error. So one DAG file loads the sound specs, and
# another raises for the broken ones.

log = logging.getLogger(__name__)


def load_dags(folder: str | os.PathLike[str]) -> dict[str, DAG]:
    """The DAGs of every sound spec in a folder, by id. Broken specs are logged and left out."""
    dags, faults = _build(Path(folder))
    for fault in faults:
        log.warning("%s", fault)
    return dags


def check_specs(folder: str | os.PathLike[str]) -> None:
    """Raises one UsageError that names every spec which `load_dags` leaves out, and why."""
    if faults := _build(Path(folder))[1]:
        raise UsageError("These specs have no DAGs until they are corrected:\n" + "\n".join(faults))


def _build(folder: Path) -> tuple[dict[str, DAG], list[str]]:
    if not folder.is_dir():
        return {}, [f"{folder} is no folder. Set SHARDLINE_SPECS to the one that holds the specs."]
    dags: dict[str, DAG] = {}
    files: dict[str, Path] = {}
    faults = []
    for file in sorted([*folder.glob("[!.]*.yaml"), *folder.glob("[!.]*.yml")]):
        try:
            pair = build_dags(file, auto_register=False)
        except UsageError as error:
            faults.append(str(error))
            continue
        except Exception as error:  # a plug-in's source runs its own code here
            faults.append(f"{file}: {type(error).__name__}: {error}")
            continue
        if (first := files.setdefault(pair[0].dag_id, file)) != file:
            faults.append(f"{file}: name: {first.name} has the same one. Rename one of the datasets.")
        else:
            dags |= {dag.dag_id: dag for dag in pair}
    return dags, faults
