"""The baseline: Beam and TFT as TFX's Transform uses them, on Arrow batches from CsvTFXIO.

python -m benchmarks.beam_tft TABLE.csv FOLDER
"""

import sys
from typing import Any

import apache_beam as beam
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tfx_bsl.public import tfxio

from benchmarks.columns import LABEL, SCALED, TOKENS


def preprocessing_fn(inputs: dict[str, Any]) -> dict[str, Any]:
    scaled = {name: tft.scale_to_z_score(inputs[name]) for name in SCALED}
    ids = {name: tft.compute_and_apply_vocabulary(inputs[name]) for name in TOKENS}
    return scaled | ids | {LABEL: inputs[LABEL]}


def main(table: str, folder: str) -> None:
    dtypes = dict.fromkeys(SCALED, tf.float32) | dict.fromkeys(TOKENS, tf.string) | {LABEL: tf.int64, "id": tf.int64}
    schema = tft.DatasetMetadata.from_feature_spec({n: tf.io.FixedLenFeature([], t) for n, t in dtypes.items()}).schema
    source = tfxio.CsvTFXIO(table, column_names=list(dtypes), schema=schema, skip_header_lines=1)
    with beam.Pipeline(runner="FnApiRunner") as pipeline, tft_beam.Context(temp_dir=f"{folder}/tmp"):
        raw = (pipeline | source.BeamSource(batch_size=8192), source.TensorAdapterConfig())
        transformed, graph = raw | tft_beam.AnalyzeAndTransformDataset(preprocessing_fn, output_record_batches=True)
        records = transformed | tft_beam.EncodeTransformedDataset()
        _ = records | beam.io.WriteToTFRecord(f"{folder}/train", file_name_suffix=".tfrecord.gz")
        _ = graph | tft_beam.WriteTransformFn(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
