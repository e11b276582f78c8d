"""The steps that touch rows take plain inputs and the store, so that any process can run them."""

import pickle
import subprocess
import sys

from shardline.formats.manifest import Rows
from shardline.ingest.rules import RowRules
from shardline.ingest.stage.partition import StagingTask
from shardline.sources import open_source
from shardline.spec import load_spec
from shardline.store import open_store
from shardline.store.records import Drop, Staging
from tests.helpers.project import DAILY


def without_a_catalog(module, function, *arguments):
    """Calls a function in a new process, in which SQLAlchemy cannot be imported."""
    code = (
        f"import pickle, sys; sys.modules['sqlalchemy'] = None; from {module} import {function}\n"
        f"pickle.dump({function}(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)"
    )
    return pickle.loads(subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(arguments)))


def test_another_process_stages_what_a_run_does(project, tmp_path):
    columns = {"at": "date", "x": "int", "y": {"type": "int", "expr": "x * 2"}}
    project.declare(columns, partition=DAILY, key="x", where="x < 9", max_quarantined=1)
    file = project.drop("a.csv", "at,x", "2024-01-01,1", "2024-01-01,1", "2024-01-01,9", "2024-01-01,?", "2024-01-02,2")
    spec, store = load_spec(project.spec), open_store(str(tmp_path / "elsewhere"))
    rules = RowRules(spec, None)

    arguments = (store, rules, open_source(spec), "a.csv", file, None)
    fragmented = without_a_catalog("shardline.ingest.extract.fragments", "fragment_drop", *arguments)
    assert {name: fragment.rows for name, fragment in fragmented.fragments.items()} == {
        "2024-01-01": 4,
        "2024-01-02": 1,
    }

    drop = Drop(name="a.csv", origin="csv", sha256="", bytes=0, stamp="", read_at="", run="", **vars(fragmented))
    blank = Staging(partition="2024-01-01", settings="", inputs="", drops={drop.name: drop.id}, run="")
    task = StagingTask(blank, [drop], {}, ordered=True, baseline=None)
    staging = without_a_catalog("shardline.ingest.stage.partition", "stage_partition", store, rules, task)
    assert staging.rows == Rows(read=4, written=1, quarantined=1, filtered=1, duplicate=1)

    project.ingest()
    assert staging.parts == project.states()["2024-01-01"].good.parts
    part = f"staged/{staging.parts[0].fingerprint}.parquet"
    assert store.read(part) == (project.dataset / part).read_bytes()
