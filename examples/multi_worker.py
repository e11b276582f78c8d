"""A training loop for several machines, which can stop and go on with another number of them.

Start it on each, with TF_CONFIG set as MultiWorkerMirroredStrategy documents, and a folder that all can reach:

    python examples/multi_worker.py store/flights@2 /shared/checkpoints
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import tensorflow as tf

from shardline.reader import open_release

LABEL = "late"


def main(reference: str, checkpoints: Path, epochs: int, batch_size: int, save_every: int) -> None:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    chief = not strategy.cluster_resolver.task_id
    release = open_release(reference)
    columns = [name for name, feature in release.features.items() if feature.dtype == "float32" and not feature.shape]

    file = checkpoints / "checkpoint.json"
    saved = json.loads(file.read_text()) if file.exists() else {}
    with strategy.scope():  # a logistic regression, whose last weight is the bias
        weights = tf.Variable(
            saved.get("weights", np.zeros(len(columns) + 1)), dtype=tf.float32, aggregation=tf.VariableAggregation.SUM
        )
    batches = release.distribute(
        strategy, "train", batch_size, label=LABEL, columns=columns, epochs=epochs, resume=saved.get("position")
    )

    def replica_step(features: dict[str, tf.Tensor], labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = tf.linalg.matvec(tf.stack([features[name] for name in columns], 1), weights[:-1]) + weights[-1]
            losses = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(labels, tf.float32), logits)
            loss = tf.nn.compute_average_loss(losses, global_batch_size=batch_size * strategy.num_replicas_in_sync)
        weights.assign_sub(0.5 * tape.gradient(loss, weights))
        return loss

    @tf.function(reduce_retracing=True)
    def train_step(batch: tuple) -> tf.Tensor:
        return strategy.reduce("sum", strategy.run(replica_step, batch), axis=None)

    for step, batch in enumerate(batches, saved["position"]["step"] + 1 if saved else 1):
        loss = train_step(batch)
        if chief and step % save_every == 0:
            # The weights and the position go in one file, so that neither is ever ahead of the other.
            state = {"weights": weights.numpy().tolist(), "position": release.position(batches, step)}
            checkpoints.mkdir(parents=True, exist_ok=True)
            file.with_suffix(".new").write_text(json.dumps(state))
            os.replace(file.with_suffix(".new"), file)
            print(f"step {step}: loss {float(loss):.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", help="a pinned release of the flights, such as store/flights@2")
    parser.add_argument("checkpoints", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=256, help="for each replica")
    parser.add_argument("--save-every", type=int, default=20, help="steps")
    main(**vars(parser.parse_args()))
