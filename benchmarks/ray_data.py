"""The rival: Ray Data's scaler and encoder, and `write_tfrecords`. It saves no graph for serving.

python -m benchmarks.ray_data TABLE.csv FOLDER

Ray listens on every interface, so `builds.py` runs this in a network namespace.
"""

import os
import sys
import tempfile
from pathlib import Path

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import ray
from ray.data.preprocessors import Chain, OrdinalEncoder, StandardScaler

from benchmarks.columns import LABEL, SCALED, TOKENS


def main(table: str, folder: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        ray.init(address="local", include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=scratch)
        rows = ray.data.read_csv(table).select_columns([*SCALED, *TOKENS, LABEL]).materialize()
        features = Chain(StandardScaler(SCALED), OrdinalEncoder(TOKENS)).fit_transform(rows)
        features.write_tfrecords(folder, arrow_open_stream_args={"compression": "gzip"})
        ray.shutdown()
    for file in Path(folder).glob("*.tar"):  # as Ray names them
        file.rename(file.with_suffix(".tfrecord.gz"))


if __name__ == "__main__":
    main(*sys.argv[1:])
