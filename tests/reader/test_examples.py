"""The examples, on two releases of real flights."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml

from examples.flights_data import daily_flights, write_drops
from tests.helpers.project import REPOSITORY, Project
from tests.helpers.releases import open_release
from tests.helpers.training_cluster import run_workers

SERVE = """
import json, sys
import tensorflow as tf

serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
raw, specs = json.load(sys.stdin), serve.structured_input_signature[1]
print(serve(**{name: tf.constant(raw[name], spec.dtype) for name, spec in specs.items()})["output_0"].numpy().tolist())
"""


@pytest.fixture(scope="module")
def flights(tmp_path_factory):
    spec = yaml.safe_load((REPOSITORY / "schemas/flights.yaml").read_text())
    project = Project(tmp_path_factory.mktemp("flights"))
    project.declare(**spec | {"name": "data", "source": spec["source"] | {"path": "drops"}, "expectations": None})
    days = daily_flights()
    for until in ("2013-01-12", "2013-01-16"):
        write_drops(project.folder / "drops", {day: rows for day, rows in days.items() if day <= until})
        project.run(refit=True)
    return project


@pytest.mark.heavy
def test_the_model_learns_and_its_export_predicts_the_same_from_raw_rows(flights, tmp_path):
    from examples import train_flights

    first, second = (open_release(f"{flights.dataset}@{version}") for version in (1, 2))
    assert first.features["tailnum"].vocabulary_size < second.features["tailnum"].vocabulary_size
    model, auc = train_flights.main(str(flights.dataset), tmp_path)
    assert auc > 0.75
    [(features, _)] = second.dataset("validation", 10_000, label="late")
    raw = pd.DataFrame(flights.staged()).query("split == 'validation'")[list(features)].to_dict("list")
    served = subprocess.check_output([sys.executable, "-c", SERVE, tmp_path], input=json.dumps(raw), text=True)
    np.testing.assert_allclose(json.loads(served), model(features), atol=1e-6)


@pytest.mark.system
def test_the_loop_goes_on_with_fewer_workers(flights, tmp_path):
    command = [REPOSITORY / "examples/multi_worker.py", f"{flights.dataset}@2", tmp_path, "--batch-size", 64]
    run_workers(2, *command, "--epochs", 1, "--save-every", 50)
    before = json.loads((tmp_path / "checkpoint.json").read_text())
    assert before["position"]["taken"] == [[2, 64, False, 50]]
    assert before["weights"][0] > 0.5  # a late departure makes a late arrival
    run_workers(1, *command, "--epochs", 1, "--save-every", 1)
    position = json.loads((tmp_path / "checkpoint.json").read_text())["position"]
    unread = open_release(flights.dataset).splits["train"] - 50 * 2 * 64
    assert (position["epoch"], position["step"]) == (1, 50 + -(-unread // 64))
