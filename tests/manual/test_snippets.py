"""Runs every Python block of the manual.

A page's blocks run in order, in one namespace, in a scratch folder. A block without a language straight after a Python
block is what that block must print. A page with no test of its own here runs in a copy of the flights project.

Some blocks are whole programs that need a cluster or another framework. `PROGRAMS` finds those, and each runs alone.
"""

import contextlib
import io
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml

import shardline
from examples.flights_data import data_file
from shardline.reader import open_release
from tests.helpers.drawing import save
from tests.helpers.manual import PAGES, blocks_of, name_of
from tests.helpers.project import REPOSITORY
from tests.helpers.training_cluster import run_workers

pytestmark = pytest.mark.heavy

UV = Path(sys.executable).with_name("uv")
PAGES_WITH_A_TEST = set()
PROGRAMS = {
    "strategy": "MultiWorkerMirroredStrategy()",
    "service": "service.distribute(",
    "torch": ".dataloader(",
    "jax": "import jax",
}
DATA_SERVICE = """
import tensorflow as tf

service = tf.data.experimental.service
dispatcher = service.DispatchServer(service.DispatcherConfig(port=5050))
workers = [service.WorkerServer(service.WorkerConfig("localhost:5050")) for _ in range(2)]
"""
PARSE_DAG_FILE = """
import json, types
from airflow.dag_processing.dagbag import DagBag
from shardline.airflow import release_asset

bag = DagBag("dags")
assert not bag.import_errors, bag.import_errors
extras = [{"version": n, "manifest": f"store/flights/releases/00000{n}.json"} for n in (1, 2)]
events = [types.SimpleNamespace(extra=extra) for extra in extras]
bag.dags["flights_train"].get_task("train").python_callable({release_asset("flights"): events})
print(json.dumps({name: dag.tasks[0].owner for name, dag in bag.dags.items()}))
"""


def for_page(name):
    """Gives a test the `page`, and takes that page from `test_any_other_page`."""
    PAGES_WITH_A_TEST.add(name)
    return pytest.mark.parametrize("page", [REPOSITORY / name], ids=[name])


def is_program(block):
    return any(sign in block.text for sign in PROGRAMS.values())


def programs(*kinds):
    found = {
        f"{name_of(page)}:{block.line}": (kind, block.text)
        for page in PAGES
        for block in blocks_of(page, "python")
        for kind in kinds
        if PROGRAMS[kind] in block.text
    }
    return pytest.mark.parametrize(("kind", "program"), found.values(), ids=found)


def run_page(page, *, transcripts=False):
    """Returns the names that the blocks defined. With `transcripts`, the page's `$ shardline` blocks run too."""
    names = {"__name__": "__main__"}
    for block in blocks_of(page):
        if block.language == "python" and not is_program(block):
            # With blank lines before it, a traceback shows the page's own lines.
            code = compile("\n" * block.line + block.text, str(page), "exec")
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(code, names)
            assert block.output in (None, printed.getvalue()), f"line {block.line} printed:\n{printed.getvalue()}"
        elif transcripts and block.text.startswith("$ "):
            command, *expected = block.text.removeprefix("$ ").splitlines()
            printed = subprocess.check_output([sys.executable, "-m", *shlex.split(command)], text=True)
            assert [line.rstrip() for line in printed.splitlines()] == expected
    return SimpleNamespace(**names)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def first_block(page, language):
    return blocks_of(page, language)[0].text


def first_week(table):
    rows = pd.read_csv(data_file(table), dtype=str, keep_default_na=False, nrows=20_000)
    return rows[(rows.month == "1") & (rows.day.astype(int) <= 7)]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def built_flights(tmp_path_factory):
    """The demo's dataset in small, without its suite. Release 1 has six days, and release 2 a seventh."""
    folder = tmp_path_factory.mktemp("manual")
    spec = yaml.safe_load((REPOSITORY / "schemas/flights.yaml").read_text())
    del spec["expectations"]
    write(folder / "schemas/flights.yaml", yaml.safe_dump(spec, sort_keys=False))
    write(folder / "drops/planes.csv", data_file("planes").read_text())
    write(folder / "drops/weather/week.csv", first_week("weather").to_csv(index=False))
    rows = first_week("flights")
    for name, days in {"first": rows[rows.day != "7"], "second": rows[rows.day == "7"]}.items():
        write(folder / f"drops/flights/{name}.csv", days.to_csv(index=False))
        assert shardline.run(folder / "schemas/flights.yaml", root=folder / "store")["published"]
    return folder


@pytest.fixture
def flights(built_flights, tmp_path):
    """Copies that project to the scratch folder, and gives its newest release."""
    shutil.copytree(built_flights, tmp_path, dirs_exist_ok=True)
    return open_release("store/flights@2")


@for_page("README.md")
def test_the_readmes_spec_gives_a_worker_its_quarter(page):
    write("flights.yaml", first_block(page, "yaml"))
    write("drops/day.csv", first_week("flights").head(800).to_csv(index=False))
    shardline.run("flights.yaml")
    [(features, late)] = run_page(page).train
    assert set(features) == {"dep_delay", "carrier", "hour"}
    assert len(late) == open_release("store/flights").splits["train"] // 4


@for_page("docs/tutorial.md")
def test_the_tutorial_prints_what_it_says(page):
    assert run_page(page, transcripts=True).release.version == 2
    assert first_block(page, "yaml") in Path("schemas/orders.yaml").read_text()


@for_page("docs/concepts/overview.md")
def test_the_concepts_page_prints_what_it_says(page):
    write("orders/march.csv", first_block(page, "csv"))
    write("orders.yaml", first_block(page, "yaml"))
    assert run_page(page, transcripts=True).release.splits["train"] == 3


@for_page("docs/guides/reader.md")
def test_the_readers_guide_trains_and_resumes(page, flights):
    ran = run_page(page)
    steps = flights.steps("train", 512)
    assert int(ran.model.optimizer.iterations) == (5 + 1) * steps
    assert ran.meter.steps >= steps - 2
    assert ran.position["step"] == 2
    assert len(ran.new_rows) < len(ran.first_days) < steps
    np.testing.assert_array_equal(next(ran.restored)["distance"], next(ran.batches)["distance"])


@for_page("docs/guides/serving.md")
def test_the_serving_guides_export_predicts_as_its_model_does(page, flights):
    ran = run_page(page)
    expected = ran.model(ran.first.transform([ran.flight], columns=ran.COLUMNS))
    np.testing.assert_allclose(ran.chance, expected, atol=1e-6)
    assert int(ran.newer.optimizer.iterations) == flights.steps("train", 512, since=1)


@for_page("docs/guides/scoring.md")
def test_the_scoring_guide_prints_what_it_says(page):
    write("payments.yaml", first_block(page.with_name("aggregates.md"), "yaml"))
    write(
        "payments/a.csv",
        "payment,at,customer,shop,amount\np1,2024-03-01T09:00,ann,s1,3\np2,2024-03-02T09:00,ann,s2,4\n",
    )
    shardline.run("payments.yaml")
    assert len(run_page(page).features) == 2


@for_page("docs/guides/preprocessing.md")
def test_the_preprocessing_function_adds_a_scaled_speed(page):
    run_page(page)
    write("trips.yaml", first_block(page, "yaml"))
    write("trips.py", first_block(page, "python"))
    write("trips/a.csv", "miles,minutes\n" + "".join(f"{n},{n % 7}\n" for n in range(50)))
    [batch] = open_release(shardline.run("trips.yaml")["manifest"]).batches("train", 50)
    assert set(batch) == {"miles", "speed"}
    assert (batch["speed"].mean(), batch["speed"].std()) == pytest.approx((0, 1), abs=1e-4)


@for_page("docs/guides/images.md")
def test_the_image_guide_decodes_and_augments(page):
    for seed in range(64):
        save(Path(f"photos/train/{('cat', 'dog')[seed % 2]}/{seed}.jpg"), seed)
    write("schemas/photos.yaml", first_block(page, "yaml"))
    shardline.run("schemas/photos.yaml")
    [batch] = run_page(page).train
    assert batch["image"].shape == (64, 224, 224, 3)


@for_page("docs/guides/tfrecorder.md")
def test_the_tfrecorder_guide_converts_and_loads(page):
    rows = (f"TRAIN,{save(Path(f'{seed}.jpg'), seed)},cat\n" for seed in range(3))
    write("data.csv", "split,image_uri,label\n" + "".join(rows))
    assert sorted(record["image_name"].numpy() for record in run_page(page).train) == [b"0.jpg", b"1.jpg", b"2.jpg"]


@for_page("docs/guides/airflow.md")
def test_the_airflow_guide_is_a_dag_file_whose_task_opens_the_newest_release(page, flights, monkeypatch):
    """In a process of its own, since importing Airflow takes over logging."""
    write("dags/manual.py", "\n".join(block.text for block in blocks_of(page, "python")))
    write("dags/orders.yaml", "{name: orders, source: {kind: csv, path: a.csv}, columns: {x: int}}")
    monkeypatch.setenv("AIRFLOW_HOME", str(Path.cwd()))
    *_, trained, owners = subprocess.check_output([sys.executable, "-c", PARSE_DAG_FILE], text=True).splitlines()
    assert json.loads(owners) == {"orders_ingest": "data", "orders_publish": "data", "flights_train": "airflow"}
    assert trained == f"2 {flights.splits}"


@for_page("docs/reference/cli.md")
def test_the_command_lines_json_has_the_keys_of_a_run(page, flights):
    assert set(run_page(page).report) == {*json.loads(first_block(page, "json")), "ingest"}


@for_page("docs/reference/records.md")
def test_tensorflow_alone_reads_what_the_reader_does(page, flights):
    [expected] = flights.batches("train", 10_000, shuffle=False)
    found = np.concatenate([batch["distance"] for batch in run_page(page).batches])
    np.testing.assert_array_equal(found, expected["distance"])


@for_page("docs/reference/sources.md")
def test_arrays_become_a_release(page):
    run_page(page)
    assert open_release("store/digits").features["pixels"].shape == [28, 28]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks_of(page, "python") and name_of(page) not in PAGES_WITH_A_TEST],
    ids=name_of,
)
def test_any_other_page(page, flights):
    run_page(page)


def test_a_block_that_prints_something_else_than_its_page_shows_is_noticed():
    write("page.md", "```python\nx = 1\n```\n\nThen:\n\n```python\nprint(x)\n```\n\n```\n2\n```\n")
    with pytest.raises(AssertionError, match=r"line 7 printed:\n *1"):
        run_page(Path("page.md"))


@pytest.mark.system
@programs("strategy", "service")
def test_a_cluster_reads_each_row_once(kind, program, flights):
    workers, setup = (2, "") if kind == "strategy" else (1, DATA_SERVICE)
    # TensorFlow's servers cannot be stopped, so the process ends without waiting for them.
    code = f"import os, sys\nos.chdir(sys.argv[1])\n{setup}\n{program}\nsys.stdout.flush()\nos._exit(0)"
    assert run_workers(workers, "-c", code, Path.cwd()) == [f"{flights.splits['train']} rows"] * workers


@pytest.mark.system
@pytest.mark.engines
@programs("torch", "jax")
def test_another_framework_reads_without_tensorflow(kind, program, flights):
    """In a new environment, with the version that the page names."""
    requirement = {"torch": "torch==2.16.*", "jax": "jax==0.10.*"}[kind]
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, "env"], check=True)
    subprocess.run(
        [UV, "pip", "install", "-q", "--python", "env", REPOSITORY / "reader-numpy", requirement], check=True
    )
    write("program.py", program)
    printed = subprocess.check_output(["env/bin/python", "-E", "program.py"], text=True)
    if kind == "torch":
        assert printed == f"{flights.splits['train']} rows\n" * 2
    else:
        assert float(printed) > 0.1  # a late departure makes a late arrival
