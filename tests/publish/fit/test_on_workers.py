"""A user's analyzers on a runner that is not in this process."""

import os
import pickle
import subprocess
import sys
import textwrap
import zipfile

import numpy as np
import pytest

from shardline.errors import DataError, RetryableError
from shardline.formats.transform import Recipe
from shardline.publish.fit import analysis, on_workers
from shardline.publish.fit.analysis import graph_digest
from shardline.publish.fit.build import graph_columns
from shardline.publish.fit.preprocess import Preprocess
from shardline.publish.fit.worker import ANALYZE
from shardline.spec import load_spec
from shardline.workers.run import Workers
from tests.helpers.project import DAILY
from tests.helpers.servers import PASSWORD

pytestmark = pytest.mark.heavy

X = np.random.default_rng(0).normal(50, 10, 60).astype(np.float32)
TRAIN = np.arange(60) % 5 != 0
WORDS = np.array([*"c" * 12, *"b" * 20, *"a" * 28])  # each day has another most frequent one
Z = (X - X[TRAIN].mean()) / X[TRAIN].std()
CENTERED = "return {'own': inputs['x'] - tft.mean(inputs['x'])}"
SERVE = """
import pickle, sys
from concurrent.futures import ThreadPoolExecutor
while sys.stdin.buffer.peek(1):
    job, payloads = pickle.load(sys.stdin.buffer)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(job.work, payloads, payloads.values()))
    print("done", flush=True)
"""


def declare(project, body, head=""):
    """Three days, and so three parts."""
    head = f"import os\nimport tensorflow as tf\nimport tensorflow_transform as tft\n{head}\n"
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    (project.folder / "own.py").write_text(f"{head}def preprocessing_fn(inputs):\n{body}\n")
    columns = {
        "at": {"type": "timestamp", "role": "ignore"},
        "part": {"type": "string", "role": "ignore"},
        "id": "int",
        "x": {"type": "float", "transform": "zscore", "map": {-1: None}},
        "n": {"type": "int", "fill": 7},
        "w": {"type": "string", "transform": "vocabulary"},
    }
    options = {"job_endpoint": "127.0.0.1:1", "environment_config": PASSWORD}
    project.declare(columns, preprocess="own.py", split={"column": "part"}, partition=DAILY)
    project.declare(runner={"name": "portable", "options": options})
    rows = (
        f"2024-01-0{1 + n // 20}T12:00,{'train' if TRAIN[n] else 'test'},{n},{X[n]},{n if n % 2 else ''},{WORDS[n]}"
        for n in range(60)
    )
    project.drop("a.csv", "at,part,id,x,n,w", *rows)
    return project


def notes(report):
    return [note for note in report["notes"] if "analyzers" in note]


@pytest.fixture
def driver_reads(monkeypatch):
    """The parts that this process reads for analyzers. An item has one part, and all other work is done here."""
    read, staged_rows = [], analysis.StagedRows
    monkeypatch.setattr(analysis, "StagedRows", lambda *given: read.append(given[1]) or staged_rows(*given))
    monkeypatch.setattr(on_workers, "_GROUP_PARTS", 1)
    monkeypatch.setattr(Workers, "_least_seconds", float("inf"))
    return read


def use_workers(monkeypatch, work):
    """Has `work(job, payloads)` stand in for the runner."""

    def run(workers, job, payloads, *_):
        done = job.done(payloads)
        due = {item: payload for item, payload in payloads.items() if item not in done}
        if job.function == ANALYZE:
            work(job, due)
        else:
            list(map(job.work, due, due.values()))

    monkeypatch.setattr(Workers, "run", run)


@pytest.fixture(scope="module")
def worker_process(tmp_path_factory):
    """One worker for all tests, as a cluster's outlives its jobs. It runs a job's items on threads, as Flink does."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path_factory.mktemp("elsewhere")}
    with subprocess.Popen([sys.executable, "-c", SERVE], **options) as process:
        yield process


@pytest.fixture
def jobs(worker_process, monkeypatch):
    """Sends each job to the worker, and lists its number of items and all that was sent for it."""
    sent = []

    def work(job, payloads):
        files = {"job": pickle.dumps((job, payloads))}
        for path in job.store.walk("tmp"):
            if path.path.endswith(".zip"):
                with job.store.open(path.path) as file, zipfile.ZipFile(file) as bundle:
                    files |= {name: bundle.read(name) for name in bundle.namelist()}
        sent.append((len(payloads), files))
        worker_process.stdin.write(files["job"])
        worker_process.stdin.flush()
        assert worker_process.stdout.readline() == b"done\n"

    use_workers(monkeypatch, work)
    return sent


@pytest.mark.system
def test_workers_accumulate_and_the_driver_merges_without_rows(project, jobs, driver_reads, monkeypatch):
    (project.folder / "kit").mkdir()
    (project.folder / "kit/scales.py").write_text("from .numbers import FACTOR\n")
    (project.folder / "kit/numbers.py").write_text("FACTOR = 2\n")
    (project.folder / "site_settings.py").write_text(f"PASSWORD = {PASSWORD!r}\n")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(project.folder)
        import site_settings  # noqa: F401
    body = """
        return {
            "z": tft.scale_to_z_score(inputs["x"] * scales.FACTOR),
            "word": tft.compute_and_apply_vocabulary(inputs["w"]),
            "rest": tft.sum(inputs["n"]) - inputs["n"],
        }
    """
    assert notes(declare(project, body, "from kit import scales").run()) == []
    assert driver_reads == []
    np.testing.assert_allclose(project.column("z"), Z[TRAIN], atol=1e-5)
    np.testing.assert_allclose(project.column("z", split="test"), Z[~TRAIN], atol=1e-5)
    assert project.column("word") == ["abc".index(word) for word in WORDS[TRAIN]]
    filled = np.where(np.arange(60) % 2, np.arange(60), 7)[TRAIN]
    assert project.column("rest") == list(filled.sum() - filled)
    ((items, sent),) = jobs
    assert items == 3
    assert {name for name in sent if name.endswith(".py")} == {
        "code/own.py",
        "code/kit/scales.py",
        "code/kit/numbers.py",
    }
    assert not any(PASSWORD.encode() in content for content in sent.values())


@pytest.mark.system
def test_an_analyzer_of_an_analyzer_runs_on_one_worker(project, jobs, driver_reads, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "kit"]:
        monkeypatch.delitem(sys.modules, name)
    (project.folder / "kit.py").write_text("POWER = 3\n")  # the worker has had a package of this name
    body = """
        cubed = (inputs["x"] - tft.mean(inputs["x"])) ** kit.POWER
        return {"own": cubed / tft.max(cubed)}
    """
    (note,) = notes(declare(project, body, "import kit").run())
    del sys.modules["kit"]
    assert "ran on one worker, because TFT cannot merge them" in note
    assert (driver_reads, [items for items, _ in jobs]) == ([], [1])
    np.testing.assert_allclose(project.column("own"), Z[TRAIN] ** 3 / (Z[TRAIN] ** 3).max(), atol=1e-5)
    np.testing.assert_allclose(project.column("x"), Z[TRAIN], atol=1e-5)
    assert project.column("w") == [2 + "abc".index(word) for word in WORDS[TRAIN]]


@pytest.mark.system
@pytest.mark.parametrize(
    ("factor", "reason"),
    [
        ("float(open('factor.txt').read())", "a worker could not run the function (it lacks the file factor.txt)"),
        ("3.0 if os.path.exists('factor.txt') else 1.0", "a worker got another graph from the function"),
    ],
)
def test_what_a_worker_cannot_run_alike_runs_on_the_driver(project, jobs, driver_reads, monkeypatch, factor, reason):
    monkeypatch.chdir(project.folder)
    (project.folder / "factor.txt").write_text("3")
    body = f"scaled = inputs['x'] * ({factor})\nreturn {{'own': scaled - tft.mean(scaled)}}"
    (note,) = notes(declare(project, body).run())
    assert f"ran on the driver, because {reason}" in note
    assert len(driver_reads) == 3
    np.testing.assert_allclose(project.column("own"), 3 * (X - X[TRAIN].mean())[TRAIN], atol=1e-4)


def test_a_graphs_digest_covers_tables_that_were_filled_outside_it(project, tmp_path):
    spec = load_spec(project.declare({"w": "string"}).spec)
    columns = graph_columns(spec, Recipe({"w": {"type": "string"}}, "UTC", None, "", {}, {}, {}))

    def digest_of(number):
        (tmp_path / "own.py").write_text(
            "import tensorflow as tf\n"
            f"table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(['a'], [{number}]), 0)\n"
            "def fn(inputs): return {'own': tf.map_fn(lambda n: n + 1, table.lookup(inputs['w']))}\n"
        )
        return graph_digest(analysis.Analysis(columns, tmp_path, Preprocess(tmp_path / "own.py", "fn", ""), []))

    assert digest_of(1) == digest_of(1) != digest_of(2)


@pytest.mark.system
def test_a_retry_keeps_finished_items_and_runs_failed_ones_again(project, driver_reads, monkeypatch):
    counts = []

    def work(job, payloads):
        counts.append(len(payloads))
        if len(counts) > 1:
            return job.work(*payloads.popitem())
        first, second = payloads.items()
        job.work(*first)
        with monkeypatch.context() as patch:
            patch.setenv("BROKEN", PASSWORD)
            job.work(*second)
        (receipt,) = dict(job.receipts([second[0]])).values()
        assert receipt == b'{"failure":"could not run the function (ValueError)"}'
        raise RetryableError("The runner was lost.")

    use_workers(monkeypatch, work)
    monkeypatch.setattr(on_workers, "_GROUP_PARTS", 2)
    declare(project, CENTERED, "int(os.environ.get('BROKEN', 0))")
    with pytest.raises(RetryableError, match="was lost"):
        project.run()
    assert notes(project.run()) == []
    assert counts == [2, 1]
    np.testing.assert_allclose(project.column("own"), (X - X[TRAIN].mean())[TRAIN], atol=1e-4)


def test_results_that_cannot_be_merged_are_fitted_again_on_one_worker(project, driver_reads, monkeypatch):
    def work(job, payloads):
        ((item_id, payload),) = payloads.items()
        job.work(item_id, payload)

    use_workers(monkeypatch, work)
    monkeypatch.setattr(on_workers, "_GROUP_PARTS", 3)
    monkeypatch.setattr(analysis.Analysis, "accumulator_keys", lambda _: {b"as another Python names it"})
    (note,) = notes(declare(project, CENTERED).run())
    assert "ran on one worker, because TFT could not merge the workers' results" in note
    np.testing.assert_allclose(project.column("own"), (X - X[TRAIN].mean())[TRAIN], atol=1e-4)


def test_a_worker_names_the_library_that_it_lacks(project, driver_reads, monkeypatch):
    def work(job, payloads):
        monkeypatch.delitem(sys.modules, "drivers_library")
        job.work(*(item := payloads.popitem()))
        raise RetryableError(dict(job.receipts(item[:1]))[item[0]].decode())

    use_workers(monkeypatch, work)
    monkeypatch.setitem(sys.modules, "drivers_library", textwrap)
    with pytest.raises(RetryableError, match="it lacks the module drivers_library"):
        declare(project, CENTERED, "import drivers_library").run()


def test_a_damaged_part_is_no_fault_of_the_function(project, driver_reads, monkeypatch):
    def work(job, payloads):
        for part in project.dataset.glob("staged/*"):
            os.truncate(part, 10)
        job.work(*payloads.popitem())
        pytest.fail("the item left a receipt")

    use_workers(monkeypatch, work)
    with pytest.raises(DataError, match=r"\.parquet is damaged"):
        declare(project, CENTERED).run()
