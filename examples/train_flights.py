"""Trains a Keras model to tell late flights, warm-starts it on a later release, and exports it for serving.

python examples/train_flights.py build/demo/store/flights build/model     (after `make demo`)

The model knows what the schedule says. Its export takes `carrier`, `origin`, `dest`, `time_hour` and `tailnum`. It
derives the hour, weekday and route, and looks up the plane's seats. With --at-departure it takes every feature, such as
the weather and the departure's delay.
"""

import argparse
from pathlib import Path

import keras

from shardline.reader import InputMeter, Release, open_release, warm_start

LABEL = "late"
BATCH_SIZE = 256
AT_BOOKING = ["carrier", "origin", "dest", "route", "hour", "weekday", "seats"]


def build_model(release: Release, columns: list[str] | None = None) -> keras.Model:
    """An input for each feature, and an embedding, sized from the manifest, for each that holds ids."""
    inputs, vectors = {}, []
    for name, feature in release.features.items():
        if feature.role == "label" or (columns and name not in columns):
            continue
        inputs[name] = value = keras.Input((), dtype=feature.dtype, name=name)
        if feature.vocabulary_size:
            vectors.append(keras.layers.Embedding(feature.vocabulary_size, 4, name=f"{name}_ids")(value))
        else:
            vectors.append(keras.layers.Reshape((1,))(value))
    hidden = keras.layers.Dense(32, "relu", name="hidden")(keras.layers.Concatenate()(vectors))
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid", name=LABEL)(hidden))
    model.compile(keras.optimizers.Adam(3e-3), "binary_crossentropy", metrics=[keras.metrics.AUC(name="auc")])
    return model


def train(model: keras.Model, release: Release, epochs: int, since: int | None = None) -> float:
    """Returns the validation AUC."""
    meter = InputMeter()
    chosen = {"label": LABEL, "columns": list(model.input)}
    batches = release.dataset("train", BATCH_SIZE, since=since, **chosen)
    model.fit(meter.watch(batches), epochs=epochs, shuffle=False, verbose=0)
    auc = model.evaluate(release.dataset("validation", 4096, **chosen), return_dict=True, verbose=0)["auc"]
    print(f"Release {release.version}: {epochs} x {len(batches)} steps, validation AUC {auc:.3f}.\n{meter.report()}")
    return auc


def main(folder: str, out: Path, epochs: int = 3, at_departure: bool = False) -> tuple[keras.Model, float]:
    keras.utils.set_random_seed(0)
    first, newest = open_release(f"{folder}@1"), open_release(folder)
    columns = None if at_departure else AT_BOOKING
    model = build_model(first, columns)
    auc = train(model, first, epochs)
    if newest.steps("train", BATCH_SIZE, since=first.version):
        earlier, model = model, build_model(newest, columns)
        warm_start(model, earlier)
        auc = train(model, newest, 1, since=first.version)
    newest.export(model, out)
    print(f"Exported to {out}.")
    return model, auc


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", help="the flights dataset's folder")
    parser.add_argument("out", type=Path, help="where the SavedModel goes")
    parser.add_argument("--at-departure", action="store_true", help="use every feature")
    main(**vars(parser.parse_args()))
