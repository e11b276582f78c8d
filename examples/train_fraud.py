"""Trains a fraud model on window aggregates, scores tomorrow's file, and answers a request from a snapshot.

python examples/train_fraud.py build/payments

It makes up payments, and disputes that take up to 30 days. All features stand in the spec.
"""

import argparse
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import shardline
from shardline.reader import Release, open_release

SPEC = """\
name: payments
source: {kind: csv, path: payments/*.csv}
partition: {column: at}
lookups:
  past: {source: self, match: [customer], as_of: {column: at}}
  disputes:
    source: {kind: csv, path: disputes/*.csv}
    match: [payment]
    after: {column: reported_at, within: 30d}
columns:
  payment:     {type: string, role: id}
  at:          {type: timestamp, role: ignore}
  customer:    {type: string, role: ignore}
  shop:        {type: string, role: ignore}
  amount:      {type: float, transform: log}
  payments_1h: {type: int,   lookup: past, aggregate: count, over: 1h, transform: log}
  spent_7d:    {type: float, lookup: past, aggregate: sum, over: 7d, from: amount, transform: log}
  usual_30d:   {type: float, lookup: past, aggregate: mean, over: 30d, from: amount, transform: log}
  shops_30d:   {type: int,   lookup: past, aggregate: distinct, over: 30d, from: shop, transform: log}
  idle:        {type: float, lookup: past, aggregate: seconds_since, over: 30d, fill: 2592000, transform: log}
  reason:      {type: string, lookup: disputes, role: ignore}
  fraud:       {type: bool, role: label, expr: "reason is not null"}
split: {dates: {test: -7d}, gap: 7d}
"""
DAYS, CUSTOMERS, PAYMENTS_A_DAY = 90, 1500, 600
START = pd.Timestamp("2024-01-01")


@dataclass(frozen=True)
class Outcome:
    auc: float
    scored: pd.DataFrame
    """Tomorrow's payments, with their features and their `score`."""
    answer: float
    """The server's score for the first of those."""


def make_up_day(day: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A day's payments and their disputes. A stolen card pays three times in minutes, and more than its owner does."""
    random, stolen = np.random.default_rng(day), 18
    customer, seconds = random.integers(CUSTOMERS, size=PAYMENTS_A_DAY), random.integers(1, 85_000, size=PAYMENTS_A_DAY)
    customer[:stolen] = customer[: stolen // 3].repeat(3)
    seconds[:stolen] = seconds[: stolen // 3].repeat(3) + random.integers(900, size=stolen)
    usual = 5 * 1.1 ** (customer % 40) * np.where(np.arange(PAYMENTS_A_DAY) < stolen, 3, 1)
    payments = pd.DataFrame(
        {
            "payment": [f"p{day}-{number}" for number in range(PAYMENTS_A_DAY)],
            "at": START + pd.to_timedelta(day * 86400 + seconds, unit="s"),
            "customer": [f"c{number}" for number in customer],
            "shop": [f"s{number}" for number in random.integers(50, size=PAYMENTS_A_DAY)],
            "amount": (usual * random.lognormal(0, 0.4, PAYMENTS_A_DAY)).round(2),
        }
    )
    reported = payments["at"][:stolen] + pd.to_timedelta(random.integers(1, 30, size=stolen), unit="D")
    disputes = pd.DataFrame({"payment": payments.payment[:stolen], "reported_at": reported, "reason": "stolen card"})
    return payments.sort_values("at"), disputes


def deliver(folder: Path, days: range) -> None:
    """Writes each day's payments, and the disputes that were reported on it."""
    disputes = pd.concat(make_up_day(day)[1] for day in range(max(days.start - 30, 0), days.stop))
    for day in days:
        tables = {"payments": make_up_day(day)[0], "disputes": disputes[(disputes.reported_at - START).dt.days == day]}
        for name, rows in tables.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            if len(rows):
                rows.to_csv(folder / name / f"{day:03d}.csv", index=False)


def publish(folder: Path) -> Release:
    (folder / "payments.yaml").write_text(SPEC)
    return open_release(shardline.run(folder / "payments.yaml", root=folder / "store")["manifest"])


def command(folder: Path, *arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "shardline", *arguments], cwd=folder, check=True)


def build_model(release: Release) -> keras.Model:
    inputs = {name: keras.Input((), name=name) for name, one in release.features.items() if one.role == "feature"}
    numbers = keras.layers.BatchNormalization(momentum=0.9)(keras.ops.stack(list(inputs.values()), axis=1))
    hidden = keras.layers.Dense(16, "relu")(numbers)
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid", name="fraud")(hidden))
    model.compile(keras.optimizers.Adam(2e-2), "binary_crossentropy", metrics=[keras.metrics.AUC(name="auc")])
    return model


def main(folder: Path) -> Outcome:
    keras.utils.set_random_seed(0)
    deliver(folder, range(DAYS))
    release = publish(folder)
    model = build_model(release)
    model.fit(release.dataset("train", 256, label="fraud", epochs=4), shuffle=False, verbose=0)
    auc = model.evaluate(release.dataset("test", 256, label="fraud"), return_dict=True, verbose=0)["auc"]
    print(f"Test AUC: {auc:.3f}, on payments up to {release.partitions[-1]}. Later ones wait for their labels.")

    tomorrow = make_up_day(DAYS)[0]
    tomorrow.to_csv(folder / "tomorrow.csv", index=False)
    command(folder, "apply", "payments", "tomorrow.csv", "--output", "features.parquet")
    scored = pd.read_parquet(folder / "features.parquet")
    scored["score"] = model.predict({name: scored[name].to_numpy() for name in model.input}, verbose=0)[:, 0]
    print(f"Tomorrow's most suspect payments: {', '.join(scored.nlargest(3, 'score').payment)}.")

    first = tomorrow.iloc[0]
    command(folder, "snapshot", "payments", "--lookup", "past", "--at", str(first["at"]), "--output", "past.parquet")
    past = pd.read_parquet(folder / "past.parquet").set_index("customer")  # the online store
    release.export(model, folder / "model")
    serve = tf.saved_model.load(str(folder / "model")).signatures["serving_raw"]
    request = past.loc[[first.customer]].assign(amount=first.amount)
    inputs = serve.structured_input_signature[1]
    answer = float(
        serve(**{name: tf.constant(request[name], one.dtype) for name, one in inputs.items()})["fraud"][0, 0]
    )
    print(f"A request for {first.payment} gets {answer:.2%}, and the file gave {scored.score[0]:.2%}.")
    return Outcome(auc, scored, answer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a new folder, for the data, the spec, the store and the model")
    main(**vars(parser.parse_args()))
