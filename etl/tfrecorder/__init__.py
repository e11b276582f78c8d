"""The interface of Google's TFRecorder, 1.x and 2.0, on Shardline's pipeline.

docs/guides/tfrecorder.md lists the differences.

Public: the names in `__all__`, and `DataFrame.tensorflow.to_tfr`, which importing this package registers.
"""

from tfrecorder import input_schema, schema, types
from tfrecorder._calls import convert, convert_and_load, create_tfrecords
from tfrecorder._dump import check_tfrecords, inspect
from tfrecorder._load import load

__all__ = [
    "check_tfrecords",
    "convert",
    "convert_and_load",
    "create_tfrecords",
    "input_schema",
    "inspect",
    "load",
    "schema",
    "types",
]
