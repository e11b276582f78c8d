"""A release, and its splits as datasets."""

import json
import os
from typing import Any

import tensorflow as tf

from shardline.errors import UsageError, suggest
from shardline.manifest import Feature, Manifest, manifest_path, versions_in


class Release:
    def __init__(self, folder: str, manifest: Manifest) -> None:
        self._folder = folder
        self._manifest = manifest
        self.version = manifest.version
        self.features = manifest.features

    def dataset(
        self,
        split: str,
        *,
        batch_size: int,
        shuffle: bool | None = None,
        seed: int = 0,
        label: str | None = None,
    ) -> tf.data.Dataset:
        splits = self._manifest.splits
        if split not in splits:
            raise UsageError(f"Release {self.version} has no split {split!r}. {suggest(split, splits)}")
        files = [f"{self._folder}/{shard.path}" for shard in splits[split].shards]
        records = tf.data.TFRecordDataset(files, self._manifest.compression.upper().replace("NONE", ""))
        if split == "train" if shuffle is None else shuffle:
            records = records.shuffle(65_536, seed=seed)
        specs = {name: _parse_spec(feature) for name, feature in self.features.items()}

        def parse(batch: tf.Tensor) -> Any:
            features = tf.io.parse_example(batch, specs)
            return (features, features.pop(label)) if label else features

        return records.batch(batch_size).map(parse).prefetch(2)

    def vocabulary(self, name: str) -> list[Any]:
        """A list whose index is the id, with None at reserved ids."""
        folder = f"{self._folder}/{self._manifest.transform.path}"
        recipe = json.loads(_read(f"{folder}/transform.json"))["recipe"]
        vocabulary = recipe["vocabularies"][recipe["numbering"][name]]
        tokens = json.loads(_read(f"{folder}/{vocabulary['file']}"))
        return [None] * vocabulary["reserved"] + (
            list(map(int, tokens)) if "int" in recipe["columns"][name]["type"] else tokens
        )


def open_release(path: str | os.PathLike[str]) -> Release:
    """Opens `store/NAME`, its newest release, or `store/NAME@VERSION`."""
    folder, _, wanted = os.fspath(path).partition("@")
    releases = f"{folder}/releases"
    versions = versions_in(tf.io.gfile.listdir(releases)) if tf.io.gfile.isdir(releases) else []
    if not versions:
        raise UsageError(f"{folder} holds no release. Give the dataset's folder, such as store/flights.")
    file = f"{folder}/{manifest_path(int(wanted) if wanted else versions[-1])}"
    return Release(folder, Manifest.loads(_read(file), file))


def _read(path: str) -> bytes:
    with tf.io.gfile.GFile(path, "rb") as file:
        return file.read()


def _parse_spec(feature: Feature) -> Any:
    if feature.ragged:
        return tf.io.RaggedFeature(tf.as_dtype(feature.dtype), row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature(feature.shape, tf.as_dtype(feature.dtype))
