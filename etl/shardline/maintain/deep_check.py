"""The deep check: staged rows go through the saved graph, and must equal what the reader gets from the shards."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardline.dataset.dataset import Dataset
from shardline.formats.manifest import Manifest
from shardline.maintain.damage import DeepFindings
from shardline.maintain.derived_check import DerivedCheck
from shardline.publish.convert.block import FeatureValues
from shardline.publish.convert.graph import Graph, load_graph, values_of
from shardline.publish.staged_rows import StagedRows
from shardline.reader import open_release
from shardline.reader.core.folder import Folder
from shardline.reader.serving.transform import ServingTransform
from shardline.store import Store
from shardline.store.base import DamagedFileError
from shardline.store.records import Part
from shardline.telemetry.progress import Progress

_PARTITIONS = 12
_ROWS = 512


def compare_samples(dataset: Dataset, manifest: Manifest, progress: Progress) -> DeepFindings:
    stagings = [staging for staging in dataset.stagings(manifest) if staging.parts]
    chosen = random.sample(stagings, min(_PARTITIONS, len(stagings)))
    release = open_release(dataset.manifest_url(manifest.version))
    serving = ServingTransform(Folder.at(dataset.store.url), manifest)
    derived = DerivedCheck(serving)
    graph, sampled, damage = load_graph(dataset.store, manifest.transform.id), 0, {}
    with progress.step("Comparing samples", len(chosen)) as advance:
        for staging in chosen:
            try:
                for split, rows in _samples(dataset.store, staging.parts[0], graph):
                    shard = next(s for s in manifest.splits[split].shards if staging.partition in s.partitions)
                    count, expected = len(rows), graph.apply(rows, shard.vocabulary_sizes)
                    # A blocked partition keeps values from an earlier table than the embedded one.
                    if not (serving.derivation.embedded and staging.partition in manifest.blocked):
                        derived.see(staging.partition, rows)
                    batches = release.dataset(split, batch_size=count, shuffle=False, partitions=[staging.partition])
                    batch = next(iter(batches))
                    if wrong := [
                        name for name, values in expected.items() if not _equal(values, values_of(batch[name]))
                    ]:
                        damage[shard.path] = f"has other values of {wrong[0]!r} than its staged rows give"
                    sampled += count
            except DamagedFileError as error:
                damage[error.path] = "is missing or damaged"
            advance(1)
    return DeepFindings(sampled, damage, list(serving.computable), derived.wrong, derived.notes)


def _samples(store: Store, part: Part, graph: Graph) -> Iterator[tuple[str, pa.Table]]:
    """Each split's first rows. Rows are ordered by hash, so those are a fair sample."""
    rows = StagedRows(store, part.fingerprint, None, graph.fitted.file_inputs)  # all columns, so that any damage shows
    start = 0
    for split, total in part.splits.items():
        yield split, rows.slice(start, min(total, _ROWS))
        start += total


def _equal(one: FeatureValues, other: FeatureValues) -> bool:
    flat: Any = one.flat
    if not np.array_equal(one.offsets, other.offsets):
        return False
    if isinstance(flat, pa.Array):
        return flat.equals(other.flat)
    if flat.dtype == np.int64:
        return np.array_equal(flat, other.flat)
    return np.allclose(flat, other.flat, rtol=1e-5, atol=1e-6, equal_nan=True)
