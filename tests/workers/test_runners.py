import subprocess
import sys
import threading
import zipfile

import pytest

import shardline
from shardline.errors import DataError, RetryableError, UsageError
from shardline.spec.runner import Runner
from shardline.store import open_store
from shardline.workers.job import Job
from shardline.workers.run import run_job
from shardline.workers.wheel import build_wheel

DATAFLOW = {"project": "my-project", "region": "europe-west1", "temp_location": "gs://bucket/tmp"}
released = threading.Event()


@pytest.mark.parametrize(
    ("runner", "options", "message"),
    [
        ("DataflowRunner", {}, "needs --beam-option project=.*region=.*temp_location="),
        ("DataflowRunner", DATAFLOW, "needs a store in a bucket"),
        ("dataflow", DATAFLOW | {"temp_location": "/tmp"}, "temp_location in a gs:// bucket"),
        ("PortableRunner", {}, "job_endpoint"),
        ("DataflwRunner", {}, "Did you mean 'DataflowRunner'"),
        (None, {"region": "x"}, "need a runner"),
    ],
)
def test_an_incomplete_runner_is_refused_before_any_work(project, runner, options, message):
    project.declare({"x": "int"}).drop("a.csv", "x", "1")
    with pytest.raises(UsageError, match=message):
        project.run(runner=runner, beam_options=options)
    assert not project.root.exists()


def test_a_bucket_needs_a_catalog(project):
    with pytest.raises(UsageError, match="needs --catalog"):
        shardline.run(project.declare({"x": "int"}).spec, root="gs://bucket/store")


def test_the_runner_is_outside_all_fingerprints(project):
    project.declare({"x": "int"}).drop("a.csv", "x", "1")
    project.ingest()
    items = project.items()
    project.declare(runner={"name": "dask", "threads": 3, "options": {"dask_client_address": "127.0.0.1:1"}})
    assert (project.ingest()["ingest"]["staged"], project.items()) == ([], items)


def step(store, payload):
    if payload == "hang":
        released.wait(30)
    if payload == "refuse":
        raise DataError("bad rows")
    return payload


@pytest.mark.heavy
def test_the_watchdog_makes_a_hang_retryable_and_keeps_what_finished(tmp_path):
    job = Job(open_store(str(tmp_path)), f"{__name__}:step", "group")
    with pytest.raises(RetryableError, match=r"finished nothing for 3 seconds .* 1 work item left"):
        run_job(job, {"a": "first", "b": "hang"}, Runner(threads=1, watchdog=3), lambda count: None)
    released.set()
    run_job(job, {"a": "again", "b": "hang"}, Runner(), lambda count: None)
    assert dict(job.receipts(["a"])) == {"a": b"first"}
    with pytest.raises(DataError, match="bad rows"):
        run_job(job, {"c": "refuse"}, Runner(), lambda count: None)


@pytest.mark.heavy
def test_the_dataflow_job_is_built_and_validated_offline(tmp_path):
    from apache_beam.runners.dataflow.internal.apiclient import Environment

    from shardline.workers.beam_items import add_items
    from shardline.workers.beam_runner import make_pipeline

    def pipeline_with(**options):
        offline = {"no_auth": "true", "dry_run": "true", "dataflow_endpoint": "https://127.0.0.1"}
        runner = Runner(name="DataflowRunner", options=DATAFLOW | offline | options)
        pipeline = make_pipeline(runner, tmp_path)
        add_items(
            pipeline, Job(open_store("gs://bucket/data"), "module:function", "group"), {"a": "1", "b": "2"}, runner, "x"
        )
        return pipeline

    pipeline = pipeline_with(max_num_workers=7)
    job = pipeline.run().job
    # A dry run stops before this, the part of the request that describes the workers.
    environment = Environment([], job.options, "8", "gs://bucket/pipeline.pb", job.proto_pipeline).proto
    assert environment.worker_pools[0].autoscaling_settings.max_num_workers == 7
    options = environment.sdk_pipeline_options["options"]
    assert (options["project"], options["region"]) == ("my-project", "europe-west1")
    assert options["extra_packages"][0].endswith(".whl")
    assert "Work" in {transform.unique_name for transform in job.proto_pipeline.components.transforms.values()}
    for options, message in (({"project": "12345"}, "project"), ({"max_num_wrkers": 1}, "'max_num_workers'")):
        with pytest.raises(UsageError, match=message):
            pipeline_with(**options)


@pytest.mark.system
def test_the_workers_wheel_alone_converts_an_item(project, tmp_path):
    """In a new environment with only what the wheel asks for: no catalog, TFT, Airflow or Great Expectations."""
    project.declare({"x": {"type": "float", "transform": "zscore"}}).drop("a.csv", "x", "1", "3")
    project.run()
    [shard], [item] = project.shards(), project.items()
    (project.dataset / shard["path"]).unlink()
    wheel, uv = build_wheel(tmp_path), [sys.executable, "-m", "uv", "-q"]
    assert "sqlalchemy" not in zipfile.Path(wheel, f"shardline-{shardline.__version__}.dist-info/METADATA").read_text()
    subprocess.run([*uv, "venv", "-p", sys.executable, tmp_path / "worker"], check=True)
    python = tmp_path / "worker/bin/python"
    subprocess.run([*uv, "pip", "install", "-p", python, wheel], check=True)
    code = (
        "import sys; from shardline.store import open_store; from shardline.workers.job import Job\n"
        "Job(open_store(sys.argv[1]), 'shardline.publish.convert.worker:convert', 'g').work('i', sys.argv[2])"
    )
    subprocess.run([python, "-I", "-c", code, project.dataset, item.model_dump_json()], check=True)
    assert project.verify()["ok"]
