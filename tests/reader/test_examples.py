"""The examples, on two releases of real flights."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from examples.flights_data import write_all_drops
from shardline.reader import open_release
from tests.helpers import c_api
from tests.helpers.flights import flights_spec
from tests.helpers.project import REPOSITORY, Project
from tests.helpers.training_cluster import run_workers


@pytest.fixture(scope="module")
def flights(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("flights"))
    project.declare(**flights_spec(lookups=True) | {"refit": "drift"})
    for until in ("2013-01-12", "2013-01-16"):
        write_all_drops(project.folder / "drops", last=until)
        project.run()
    return project


@pytest.mark.system
@pytest.mark.heavy
def test_the_model_learns_and_its_export_predicts_the_same_from_raw_rows(flights, tmp_path):
    from examples import train_flights

    first, second = (open_release(f"{flights.dataset}@{version}") for version in (1, 2))
    assert first.features["tailnum"].vocabulary_size < second.features["tailnum"].vocabulary_size
    model, auc = train_flights.main(str(flights.dataset), tmp_path, at_departure=True)
    assert auc > 0.75
    [(features, _)] = second.dataset("validation", 10_000, label="late")
    raw = pd.DataFrame(flights.staged()).query("split == 'validation'")[list(features)].fillna({"tailnum": ""})
    raw["seats"] = raw.seats.astype("Int64").fillna(-(2**63))
    [served] = c_api.predict(tmp_path, {"inputs": raw.to_dict("list")})
    np.testing.assert_allclose(served["output_0"], model(features), atol=1e-6)


@pytest.mark.system
@pytest.mark.heavy
def test_all_signatures_predict_from_a_carrier_airports_a_time_and_a_tail_number_through_the_c_api(flights, tmp_path):
    from examples import train_flights

    model, auc = train_flights.main(str(flights.dataset), tmp_path)
    assert auc > 0.55
    release = open_release(flights.dataset)
    [features] = release.dataset("validation", 10_000, columns=train_flights.AT_BOOKING)
    staged = pd.DataFrame(flights.staged()).query("split == 'validation'")
    times = staged.time_hour.dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    staged = staged.assign(tailnum=staged.tailnum.fillna(""), seats=staged.seats.astype("Int64").fillna(-(2**63)))
    rows = staged[["carrier", "origin", "dest", "tailnum"]].assign(time_hour=times).to_dict("records")
    manual = re.findall(r"```json\n(.*?)```", (REPOSITORY / "docs/guides/serving.md").read_text(), re.DOTALL)
    default, raw, examples, *of_the_manual = c_api.predict(
        tmp_path,
        {"inputs": staged[train_flights.AT_BOOKING].to_dict("list")},
        {"signature_name": "serving_raw", "instances": rows},
        c_api.examples_request(rows),
        *map(json.loads, manual[:3]),
    )
    for served in (default["output_0"], raw["late"], examples["late"]):
        np.testing.assert_allclose(served, model(features), atol=1e-6)
    # The manual's three requests are for one flight: on a Friday, at 17:00 in New York, in a plane of 149 seats.
    flight = {"carrier": "UA", "origin": "EWR", "dest": "SFO", "route": "EWR-SFO", "hour": 17, "weekday": 5}
    ids = {name: np.array([release.vocabulary(name).index(value)]) for name, value in flight.items()}
    expected = model(ids | {"seats": release.transform({"seats": [149]}, columns="seats")["seats"].numpy()})
    for answer in of_the_manual:
        np.testing.assert_allclose(*answer.values(), expected, atol=1e-6)


@pytest.mark.heavy
def test_the_text_classifier_learns_and_serves_sentences(tmp_path):
    from examples import train_text

    accuracy, teams = train_text.main(tmp_path)
    assert (accuracy > 0.95, teams) == (True, ["billing", "delivery", "repairs"])
    request = {"signature_name": "serving_raw", "instances": [*train_text.QUESTIONS, "", "?!"]}
    [answer] = c_api.predict(tmp_path / "model", request)
    vocabulary = open_release(tmp_path / "store/tickets").vocabulary("team")
    assert [vocabulary[best] for best in answer["team"].argmax(axis=1)[:3]] == teams
    assert np.isfinite(answer["team"]).all()


@pytest.mark.system
@pytest.mark.heavy
def test_the_recommender_learns_from_histories_and_starts_warm(tmp_path):
    from examples import train_recommender

    outcome = train_recommender.main(tmp_path)
    first, second = (open_release(tmp_path / f"store/views@{version}") for version in (1, 2))
    assert (
        first.vocabulary("film")
        == first.vocabulary("history")
        == second.vocabulary("film")[: len(first.vocabulary("film"))]
    )
    assert first.features["film"].vocabulary_size < second.features["film"].vocabulary_size
    # The weights undo the down-sampling.
    log = pd.concat(map(pd.read_csv, tmp_path.glob("views/*.csv")))
    batches = [
        batch for split in second.splits for batch in second.batches(split, 10**6, label="liked", weight="weight")
    ]
    liked, weights = (np.concatenate([batch[part] for batch in batches]) for part in (1, 2))
    assert len(liked) < len(log) / 2
    assert np.average(liked, weights=weights) == pytest.approx(log.liked.mean(), rel=0.05)
    assert outcome.warm_auc > outcome.cold_auc + 0.1
    assert outcome.auc > 0.65
    assert outcome.chances[0] > 2 * outcome.chances[1]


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


def test_the_fraud_example_scores_tomorrow_with_the_features_of_a_later_release(tmp_path):
    from examples import train_fraud

    outcome = train_fraud.main(tmp_path)
    assert outcome.auc > 0.9
    assert outcome.answer == pytest.approx(outcome.scored.score[0], rel=1e-4)
    train_fraud.deliver(tmp_path, range(train_fraud.DAYS, train_fraud.DAYS + 31))
    later, scored = train_fraud.publish(tmp_path), outcome.scored.drop(columns="score").set_index("payment")
    [rows] = later.batches("test", 999, partitions=later.partitions[-1], columns=["payment", *scored])
    assert len(rows["payment"]) == len(scored)
    for name, values in scored.loc[[payment.decode() for payment in rows["payment"]]].items():
        assert values.tolist() == rows[name].tolist()
