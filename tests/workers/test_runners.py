import gzip
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import shardline
from shardline.errors import DataError, RetryableError, UsageError
from shardline.spec.runner import Runner
from shardline.store import open_store
from shardline.telemetry.progress import Progress
from shardline.workers.beam_runner import build_wheel
from shardline.workers.job import Job
from shardline.workers.run import Workers
from tests.helpers.elsewhere import work_elsewhere
from tests.helpers.project import REPOSITORY, expectation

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


def run_job(job, payloads, runner):
    with Workers(job.store, runner, Progress(), "run", list) as workers:
        workers.run(job, payloads, lambda count: None)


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
        run_job(job, {"a": "first", "b": "hang"}, Runner(threads=1, watchdog=3))
    released.set()
    run_job(job, {"a": "again", "b": "hang"}, Runner())
    assert dict(job.receipts(["a"])) == {"a": b"first"}
    with pytest.raises(DataError, match="bad rows"):
        run_job(job, {"c": "refuse"}, Runner())


@pytest.mark.heavy
def test_each_job_has_a_name_of_its_own(tmp_path, monkeypatch):
    from shardline.workers import beam_runner, cluster

    names = []
    monkeypatch.setattr(cluster, "_ITEMS_PER_PIPELINE", 1)
    monkeypatch.setattr(
        cluster, "make_pipeline", lambda it, _: names.append(it.option("job_name")) or beam_runner.local_pipeline()
    )
    job = Job(open_store(str(tmp_path)), f"{__name__}:step", "group")
    run_job(job, {"a": "1", "b": "2"}, Runner(name="dataflow", options=DATAFLOW | {"job_name": "nightly"}))
    assert len(set(names)) == 2
    assert all(re.fullmatch("nightly-[0-9a-f]{8}", name) for name in names)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("options", "packages"),
    [
        ({}, ["ours"]),
        ({"requirements_file": "requirements.txt"}, ["ours"]),
        ({"extra_packages": ["a.whl", "b.tar.gz"]}, ["a.whl", "b.tar.gz", "ours"]),
        ({"sdk_container_image": "image"}, ["ours"]),
        ({"extra_package": "dist/shardline-1.0-py3-none-any.whl"}, ["dist/shardline-1.0-py3-none-any.whl"]),
        ({"environment_config": "image"}, []),
        ({"environment_type": "LOOPBACK"}, []),
    ],
)
def test_workers_get_our_wheel_unless_they_have_shardline(tmp_path, options, packages):
    from shardline.workers.beam_runner import make_pipeline

    pipeline = make_pipeline(Runner(name="flink", options={"flink_master": "127.0.0.1:1"} | options), tmp_path)
    sent = pipeline.options.get_all_options()["extra_packages"] or []
    assert ["ours" if package.startswith(str(tmp_path)) else package for package in sent] == packages


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"job_server_java_launcher": "no-java"}, "needs Java on this machine"),
        ({"job_server_java_launcher": "true", "flink_job_server_jar": "no.jar"}, "no.jar is no file or URL"),
    ],
)
def test_a_job_server_that_cannot_start_is_named(project, options, message):
    project.declare({"x": "int"}).drop("a.csv", "x", "1")
    with pytest.raises(UsageError, match=message):
        project.run(runner="flink", beam_options={"flink_master": "127.0.0.1:1"} | options)


@pytest.mark.heavy
def test_a_job_that_is_still_on_its_way_to_flink_is_cancelled_once_it_is_there():
    from shardline.workers.submission import cancel_on_flink

    other, ours = ({"jid": name * 2, "name": name, "state": "RUNNING"} for name in "ab")
    overviews, cancelled = iter([[other], [other], [other, ours]]), []

    class Flink(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps({"jobs": next(overviews)}).encode())

        def do_PATCH(self):
            cancelled.append(self.path)
            self.wfile.write(b"HTTP/1.0 202 Accepted\r\n\r\n")

    with HTTPServer(("127.0.0.1", 0), Flink) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cancel_on_flink(f"127.0.0.1:{server.server_port}", "b", threading.Event())
        server.shutdown()
    assert cancelled == ["/jobs/bb?mode=cancel"]


@pytest.mark.heavy
def test_the_dataflow_job_is_built_and_validated_offline(tmp_path):
    from apache_beam.runners.dataflow.internal.apiclient import Environment

    from shardline.workers.beam_runner import make_pipeline
    from shardline.workers.cluster import add_items

    def pipeline_with(**options):
        offline = {"no_auth": "true", "dry_run": "true", "dataflow_endpoint": "https://127.0.0.1"}
        runner = Runner(name="DataflowRunner", options=DATAFLOW | offline | options)
        pipeline = make_pipeline(runner, tmp_path)
        add_items(
            pipeline, Job(open_store("gs://bucket/data"), "module:function", "group"), {"a": "1", "b": "2"}, runner, "x"
        )
        return pipeline

    pipeline = pipeline_with(max_num_workers=7, use_public_ips=False)
    job = pipeline.run().job
    # A dry run stops before this, the part of the request that describes the workers.
    environment = Environment([], job.options, "8", "gs://bucket/pipeline.pb", job.proto_pipeline).proto
    assert environment.worker_pools[0].autoscaling_settings.max_num_workers == 7
    assert environment.worker_pools[0].ip_configuration.name == "WORKER_IP_PRIVATE"
    options = environment.sdk_pipeline_options["options"]
    assert (options["project"], options["region"]) == ("my-project", "europe-west1")
    assert options["extra_packages"][0].endswith(".whl")
    assert "Work" in {transform.unique_name for transform in job.proto_pipeline.components.transforms.values()}
    for options, message in (({"project": "12345"}, "project"), ({"max_num_wrkers": 1}, "'max_num_workers'")):
        with pytest.raises(UsageError, match=message):
            pipeline_with(**options)


@pytest.mark.system
def test_the_workers_wheel_alone_does_every_work_item(project, tmp_path, monkeypatch):
    """In a new environment with only what the wheel asks for, and so without Airflow or the catalog's migrations."""
    wheel, uv = build_wheel(tmp_path), [sys.executable, "-m", "uv", "-q"]
    subprocess.run([*uv, "venv", "-p", sys.executable, tmp_path / "worker"], check=True)
    python = tmp_path / "worker/bin/python"
    subprocess.run([*uv, "pip", "install", "-p", python, "-c", REPOSITORY / "constraints.txt", wheel], check=True)
    functions = work_elsewhere(monkeypatch, [python, "-I"])
    project.declare({"x": {"type": "float", "transform": "zscore", "expr": "y + 1"}, "y": "int"})
    project.expect(expectation("column_values_to_be_unique", column="x")).drop("a.csv", gzip.compress(b"y\n1\n3\n"))
    project.run(runner="direct", beam_options={"direct_num_workers": 1})
    assert (project.column("x", by="y"), len(functions)) == ([-1, 1], 3)


@pytest.mark.heavy
def test_every_option_arrives_as_beam_reads_it():
    from apache_beam.options.pipeline_options import PipelineOptions

    from shardline.workers.beam_runner import pipeline_options

    def ours(**options):
        return pipeline_options(Runner(name="dataflow", options=options)).get_all_options()

    given = {
        "use_public_ips": False,
        "experiments": ["a", "b"],
        "transform_name_mapping": {"a": "b"},
        "streaming": True,
    }
    given |= {"num_workers": 3, "labels": ["team=ml"], "no_auth": False}
    beams = PipelineOptions.from_dictionary(given).get_all_options()
    assert {key: ours(**given)[key] for key in given} == {key: beams[key] for key in given}
    switches = [key for key, value in PipelineOptions([]).get_all_options().items() if isinstance(value, bool)]
    switches = {*switches, "use_public_ips"} - {"pipeline_type_check", "direct_runner_use_stacked_bundle"}
    for value, spelled in ((False, "false"), (False, "no"), (True, True)):
        arrived = ours(**dict.fromkeys(switches, spelled))
        assert [key for key in switches if arrived[key] not in (value, "True" if value else False)] == []
    for options, message in (({"use_public_ips": "never"}, "is a switch"), ({"network": ["a", "b"]}, "one value")):
        with pytest.raises(UsageError, match=message):
            ours(**options)
