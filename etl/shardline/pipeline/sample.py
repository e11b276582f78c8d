"""The deep check: staged rows go through the saved graph, and must equal what the reader gets from the shards."""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardline.convert.columns import Values
from shardline.convert.graph import load_graph, values_of
from shardline.convert.item import Item
from shardline.errors import DataError
from shardline.images.packs import DamagedPack, with_files
from shardline.manifest import Manifest, manifest_path
from shardline.pipeline.dataset import Dataset
from shardline.progress import Progress
from shardline.reader import open_release
from shardline.store import paths

_PARTITIONS = 12
_ROWS = 512


def compare_samples(
    dataset: Dataset, manifest: Manifest, items: Mapping[str, Item], progress: Progress
) -> tuple[int, dict[str, str]]:
    """How many rows were compared, and the files that disagree. A part's first rows are a fair sample of it."""
    firsts = {item.partition: item for item in reversed(list(items.values()))}
    chosen = random.sample(sorted(firsts), min(_PARTITIONS, len(firsts)))
    release = open_release(dataset.store.url_of(manifest_path(manifest.version)))
    graph, sampled, damage = load_graph(dataset.store, manifest.transform.id), 0, {}
    with progress.step("Comparing samples", len(chosen)) as advance:
        for partition in chosen:
            part, start = firsts[partition].parts[0], 0
            try:
                with dataset.store.open(paths.part(part.fingerprint)) as file:
                    table = pq.ParquetFile(file, page_checksum_verification=True).read()
            except (DataError, pa.ArrowInvalid, OSError):
                damage[paths.part(part.fingerprint)] = "is missing or damaged"
                continue
            for split, count in part.splits.items():
                rows = min(count, _ROWS)
                try:
                    expected = graph.apply(with_files(dataset.store, table.slice(start, rows), graph.fitted.images))
                except DamagedPack as error:
                    damage[error.path] = "is missing or damaged"
                    break
                batch = next(iter(release.dataset(split, batch_size=rows, shuffle=False, partitions=[partition])))
                if wrong := [name for name, values in expected.items() if not _equal(values, values_of(batch[name]))]:
                    shard = next(s for s in manifest.splits[split].shards if partition in s.partitions)
                    damage[shard.path] = f"has other values of {wrong[0]!r} than its staged rows give"
                sampled, start = sampled + rows, start + count
            advance(1)
    return sampled, damage


def _equal(one: Values, other: Values) -> bool:
    flat: Any = one.flat
    if not np.array_equal(one.offsets, other.offsets):
        return False
    if isinstance(flat, pa.Array):
        return flat.equals(other.flat)
    if flat.dtype == np.int64:
        return np.array_equal(flat, other.flat)
    return np.allclose(flat, other.flat, rtol=1e-5, atol=1e-6, equal_nan=True)
