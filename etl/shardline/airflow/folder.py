"""The DAGs of a folder of specs.

Airflow turns off every DAG of a file that has an import error. So one DAG file loads the sound specs, and
another raises for the broken ones.
"""

import logging
import os
from pathlib import Path

from airflow.sdk import DAG

from shardline.airflow.dags import build_dags
from shardline.errors import UsageError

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
