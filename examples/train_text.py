"""Trains a classifier of support tickets from a CSV, and serves raw sentences.

python examples/train_text.py build/tickets

It reads the CSV files in FOLDER/drops, which have the columns `text` and `team`. Without any, it makes up some tickets.
"""

import argparse
import csv
import random
from pathlib import Path

import keras
import tensorflow as tf

import shardline
from shardline.reader import Release, open_release

SPEC = """\
name: tickets
source: {kind: csv, path: drops/*.csv}
columns:
  text: {type: string, tokenize: words, transform: vocabulary, min_count: 2, max_length: 64}
  team: {type: string, role: label, transform: vocabulary}
split: {hash: [text]}
"""
TROUBLES = {
    "billing": [
        "I was charged twice for {}",
        "the invoice for {} is wrong",
        "please refund {}",
        "Rechnung für {} fehlt",
    ],
    "delivery": ["{} hasn't arrived", "the courier lost {}", "where is the parcel with {}", "Η παράδοση για {} άργησε"],
    "repairs": ["{} won't switch on", "{} makes a grinding noise", "there's a crack in {}", "{} ne démarre plus"],
}
THINGS = ["my kettle", "the lamp", "our printer", "the blue fan", "my e-bike", "the toaster"]
QUESTIONS = ["Why was I CHARGED twice?!", "My parcel never arrived 😞", "La lampe ne démarre plus."]


def make_up_tickets(file: Path, count: int = 3000) -> None:
    pick = random.Random(0)
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="", encoding="utf-8") as sink:
        rows = csv.writer(sink)
        rows.writerow(["text", "team"])
        for team in pick.choices(list(TROUBLES), k=count):
            trouble = pick.choice(TROUBLES[team]).format(pick.choice(THINGS))
            opening, ending = pick.choice(["", "Hello, ", "Again: "]), pick.choice([".", "!", ". Thanks", " - help?"])
            rows.writerow([f"{opening}{trouble} (order {pick.randrange(10**5)}){ending}", team])


def build_model(release: Release) -> keras.Model:
    """The mean of the words' embeddings. Id 0 is the padding, which the mean leaves out."""
    words = keras.Input((None,), dtype="int64", name="text")
    embedded = keras.layers.Embedding(release.features["text"].vocabulary_size, 16)(words)
    # A text without a word has no mean, so its sum is divided by 1.
    present = keras.ops.cast(keras.ops.not_equal(words, 0), "float32")[..., None]
    mean = keras.ops.sum(embedded * present, axis=1) / keras.ops.maximum(keras.ops.sum(present, axis=1), 1.0)
    teams = keras.layers.Dense(release.features["team"].vocabulary_size, "softmax", name="team")(mean)
    model = keras.Model({"text": words}, teams)
    model.compile(keras.optimizers.Adam(2e-2), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def main(folder: Path) -> tuple[float, list[str]]:
    """Returns the accuracy on the test split, and the team for each of the questions."""
    if not any(folder.glob("drops/*.csv")):
        make_up_tickets(folder / "drops/tickets.csv")
    (folder / "tickets.yaml").write_text(SPEC)
    shardline.run(folder / "tickets.yaml", root=folder / "store")

    keras.utils.set_random_seed(0)
    release = open_release(folder / "store/tickets")
    model = build_model(release)
    model.fit(release.dataset("train", 64, label="team", lists="padded", epochs=3), shuffle=False, verbose=0)
    _, accuracy = model.evaluate(release.dataset("test", 1024, label="team", lists="padded"), verbose=0)
    release.export(model, folder / "model", lists="padded")
    print(f"Test accuracy {accuracy:.3f}. Exported to {folder / 'model'}.")

    serve = tf.saved_model.load(str(folder / "model")).signatures["serving_raw"]
    chances = serve(text=tf.constant(QUESTIONS))["team"].numpy()
    teams = [release.vocabulary("team")[best] for best in chances.argmax(axis=1)]
    for question, team, chance in zip(QUESTIONS, teams, chances.max(axis=1), strict=True):
        print(f"{team:<9} {chance:.2f}  {question}")
    return accuracy, teams


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the spec, the store and the model go")
    main(**vars(parser.parse_args()))
