"""Times one request to an export of the flights, in each of its forms, and checks that they agree.

python -m benchmarks.serving DATASET FOLDER
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from examples.train_flights import AT_BOOKING, build_model
from shardline.reader import open_release

FLIGHT = {"carrier": "UA", "origin": "EWR", "dest": "SFO", "time_hour": "2013-03-01T22:00:00Z", "tailnum": "N14228"}
DERIVED = {"carrier": "UA", "origin": "EWR", "dest": "SFO", "route": "EWR-SFO", "hour": 17, "weekday": 5, "seats": 149}
REQUESTS = 2000


def milliseconds(request: Callable[[], object]) -> list[float]:
    """The median and the 99th percentile, after some requests to warm up."""
    times = []
    for _ in range(100 + REQUESTS):
        start = time.perf_counter()
        request()
        times.append(1000 * (time.perf_counter() - start))
    return [statistics.median(times[100:]), statistics.quantiles(times[100:], n=100)[-1]]


def columns(row: dict[str, Any], count: int) -> dict[str, tf.Tensor]:
    return {name: tf.constant([v] * count, tf.int64 if isinstance(v, int) else tf.string) for name, v in row.items()}


def main(dataset: str, folder: Path) -> dict[str, Any]:
    release = open_release(dataset)
    model = build_model(release, AT_BOOKING)
    release.export(model, folder)
    loaded = tf.saved_model.load(str(folder))
    example = tf.train.Example()
    for name, value in FLIGHT.items():
        example.features.feature[name].bytes_list.value.append(value.encode())
    features = release.transform([FLIGHT], columns=AT_BOOKING)
    alone = tf.function(lambda **given: {"late": model(given)}).get_concrete_function(**features)
    calls = {
        "the model alone, from ids": (alone, features),
        "`serving_default`": (loaded.signatures["serving_default"], columns(DERIVED, 1)),
        "`serving_raw`": (loaded.signatures["serving_raw"], columns(FLIGHT, 1)),
        "`serving_examples`": (
            loaded.signatures["serving_examples"],
            columns({"examples": example.SerializeToString()}, 1),
        ),
        "`serving_raw`, 256 rows": (loaded.signatures["serving_raw"], columns(FLIGHT, 256)),
    }
    answers = [float(next(iter(function(**given).values()))[0, 0]) for function, given in calls.values()]
    times = {label: milliseconds(lambda call=call: call[0](**call[1])) for label, call in calls.items()}
    times["`release.transform`, without the model"] = milliseconds(
        lambda: release.transform([FLIGHT], columns=AT_BOOKING)
    )
    return {"agree": bool(np.allclose(answers, answers[0], atol=1e-6)), "milliseconds": times}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], Path(sys.argv[2]))))
