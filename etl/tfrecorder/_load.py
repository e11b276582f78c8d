"""Reads an output folder, whether this package or TFRecorder wrote it."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from shardline.buckets import is_url
from shardline.sources.listing import Listing, normalize_path
from shardline.store import open_store
from tfrecorder._rows import SPLITS

_SCHEMAS = ("transformed_metadata/schema.pbtxt", "schema.pbtxt")


def load(tfrecord_dir: str | os.PathLike[str]) -> dict[str, Any]:
    """An unbatched tf.data.Dataset of dicts under TRAIN, VALIDATION and TEST, for each that the folder has."""
    import tensorflow as tf

    folder = normalize_path(os.fspath(tfrecord_dir))
    splits, features = split_files(folder), _feature_spec(folder)
    return {
        split: records(files, compression_of(files[0])).map(lambda record: tf.io.parse_single_example(record, features))
        for split, files in splits.items()
    }


def split_files(folder: str) -> dict[str, list[str]]:
    names = sorted(open_store(folder).names("")) if is_url(folder) or Path(folder).is_dir() else []
    files = {s: [f"{folder}/{n}" for n in names if n.startswith(f"{s.lower()}-") and ".tfrecord" in n] for s in SPLITS}
    if not any(files.values()):
        raise FileNotFoundError(f"{folder} holds no TFRecords. Give the `tfrecord_dir` that the conversion returned.")
    return {split: found for split, found in files.items() if found}


def matching_files(pattern: str) -> list[str]:
    if not (files := sorted(Listing(Path(), ()).files(pattern))):
        raise FileNotFoundError(f"No file matches {pattern}. Check the path.")
    return files


def compression_of(file: str) -> str:
    return {".gz": "GZIP", ".zlib": "ZLIB"}.get(posixpath.splitext(file)[1], "")


def records(files: Sequence[str], compression: str) -> Any:
    """A bucket's files are fetched one at a time, so that TensorFlow needs no client of its own."""
    import tensorflow as tf

    if not is_url(files[0]):
        return tf.data.TFRecordDataset(list(map(os.path.abspath, files)), compression)

    def fetched() -> Iterator[bytes]:
        for folder, name in map(posixpath.split, files):
            with open_store(folder).local(name) as file:
                yield from tf.data.TFRecordDataset(str(file), compression).as_numpy_iterator()

    return tf.data.Dataset.from_generator(fetched, output_signature=tf.TensorSpec([], tf.string))


def _feature_spec(folder: str) -> dict[str, Any]:
    """Builds the parsing spec from the schema alone, since TFRecorder's own graphs no longer load."""
    import tensorflow as tf
    from google.protobuf import text_format
    from tensorflow_metadata.proto.v0 import schema_pb2

    store = open_store(folder)
    if (path := next(filter(store.exists, _SCHEMAS), None)) is None:
        raise FileNotFoundError(f"{folder} has no {_SCHEMAS[0]}. Copy the whole output folder.")
    dtypes = {schema_pb2.BYTES: tf.string, schema_pb2.INT: tf.int64, schema_pb2.FLOAT: tf.float32}
    features = text_format.Parse(store.read(path), schema_pb2.Schema(), allow_unknown_field=True).feature
    return {f.name: tf.io.FixedLenFeature([dim.size for dim in f.shape.dim], dtypes[f.type]) for f in features}
