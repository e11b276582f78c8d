"""Trains a recommender on what each viewer saw before, warm-starts it a week later, and serves it.

python examples/train_recommender.py build/views

It makes up a log of views and a table of films. All that is done with them stands in the spec.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import shardline
from shardline.reader import Release, open_release, warm_start

SPEC = """\
name: views
source: {kind: csv, path: views/*.csv}
partition: {column: viewed_at, grain: day}
lookups:
  seen:                                     # the viewer's last 20 views, from the same log
    source: self
    match: [viewer]
    as_of: {column: viewed_at, within: 14d, last: 20}
  films:
    source: {kind: csv, path: films.csv}
    match: [film]
    embed: true
columns:
  view:      {type: int, role: ignore}
  viewed_at: {type: timestamp, role: ignore}
  viewer:    {type: string, role: ignore}
  film:      {type: string, transform: vocabulary}
  history:   {type: "list[string]", lookup: seen, from: film, max_length: 20, cut: start,
              transform: vocabulary, vocabulary: film, count: false}
  tags:      {type: "list[string]", lookup: films, separator: "|", transform: vocabulary}
  liked:     {type: int, role: label}
  weight:    {type: float, role: weight, expr: "case when liked = 1 then 1 else 5 end"}
where: "liked = 1 or view % 5 = 0"          # one in five of the other views stands for all five
split: {hash: [viewer]}
"""
LISTS = {"history": "padded", "tags": "multi_hot"}
VIEWERS, GENRES, VIEWS_A_DAY = 2000, 5, 8000


@dataclass(frozen=True)
class Outcome:
    cold_auc: float
    warm_auc: float
    """On the second release, before any training on it."""
    auc: float
    chances: list[float]
    """That a viewer likes a film of the genre that they have watched, and one of another."""


def make_up_week(folder: Path, week: int) -> None:
    """Viewers mostly watch, and like, one genre, which no table names. Each week brings new films."""
    random, films = np.random.default_rng(week), 100 + 20 * week
    tags = ["|".join(["new" if film >= 100 else "old", ("long", "short")[film % 2]]) for film in range(films)]
    (folder / "views").mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"film": [f"f{film}" for film in range(films)], "tags": tags}).to_csv(
        folder / "films.csv", index=False
    )
    for day in range(7 * week, 7 * week + 7):
        viewer = random.integers(VIEWERS, size=VIEWS_A_DAY)
        genre = np.where(random.random(VIEWS_A_DAY) < 0.5, viewer, random.integers(GENRES, size=VIEWS_A_DAY)) % GENRES
        film = random.integers(films // GENRES, size=VIEWS_A_DAY) * GENRES + genre
        seconds = day * 86400 + random.integers(86400, size=VIEWS_A_DAY)
        log = {
            "view": day * VIEWS_A_DAY + np.arange(VIEWS_A_DAY),
            "viewed_at": pd.to_datetime(seconds, unit="s", origin="2024-01-01"),
            "viewer": [f"v{number}" for number in viewer],
            "film": [f"f{number}" for number in film],
            "liked": (random.random(VIEWS_A_DAY) < np.where(genre == viewer % GENRES, 0.3, 0.01)).astype(int),
        }
        pd.DataFrame(log).to_csv(folder / f"views/{day:02d}.csv", index=False)


def build_model(release: Release) -> keras.Model:
    """A film and a history share their ids, and so one embedding. Id 0 is the padding, which the mean leaves out."""
    film, history = keras.Input((), dtype="int64", name="film"), keras.Input((None,), dtype="int64", name="history")
    tags = keras.Input((release.features["tags"].vocabulary_size,), name="tags")
    embedding = keras.layers.Embedding(release.features["film"].vocabulary_size, 8)
    present = keras.ops.cast(keras.ops.not_equal(history, 0), "float32")[..., None]
    taste = keras.ops.sum(embedding(history) * present, axis=1) / keras.ops.maximum(keras.ops.sum(present, axis=1), 1.0)
    score = keras.ops.sum(taste * embedding(film), axis=1, keepdims=True) + keras.layers.Dense(1)(tags)
    model = keras.Model(
        {"film": film, "history": history, "tags": tags}, keras.layers.Activation("sigmoid", name="liked")(score)
    )
    model.compile(keras.optimizers.Adam(2e-2), "binary_crossentropy", weighted_metrics=[keras.metrics.AUC(name="auc")])
    return model


def batches(release: Release, split: str, epochs: int = 1, since: int | None = None) -> tf.data.Dataset:
    return release.dataset(split, 256, label="liked", weight="weight", lists=LISTS, epochs=epochs, since=since)


def auc(model: keras.Model, release: Release) -> float:
    return model.evaluate(batches(release, "validation"), return_dict=True, verbose=0)["auc"]


def publish_week(folder: Path, week: int) -> Release:
    make_up_week(folder, week)
    (folder / "views.yaml").write_text(SPEC)
    return open_release(shardline.run(folder / "views.yaml", root=folder / "store")["manifest"])


def main(folder: Path) -> Outcome:
    keras.utils.set_random_seed(0)
    first = publish_week(folder, 0)
    earlier = build_model(first)
    earlier.fit(batches(first, "train", epochs=6), shuffle=False, verbose=0)

    second = publish_week(folder, 1)
    model = build_model(second)
    cold = auc(model, second)
    warm_start(model, earlier)
    warm = auc(model, second)
    model.fit(batches(second, "train", epochs=2, since=first.version), shuffle=False, verbose=0)
    trained = auc(model, second)
    print(f"Validation AUC: {cold:.3f} untrained, {warm:.3f} after the warm start, {trained:.3f} after the new week.")

    second.export(model, folder / "model", lists=LISTS)
    serve = tf.saved_model.load(str(folder / "model")).signatures["serving_raw"]
    history = ["f0", "f5", "f10", "f7", "f15"]
    chances = serve(film=tf.constant(["f20", "f21"]), history=tf.constant([history] * 2))["liked"][:, 0].numpy()
    print(f"After {', '.join(history)}: {chances[0]:.0%} to like f20, and {chances[1]:.0%} to like f21.")
    return Outcome(cold, warm, trained, chances.tolist())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a new folder, for the log, the spec, the store and the model")
    main(**vars(parser.parse_args()))
