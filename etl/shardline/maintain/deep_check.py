"""The deep check: staged rows go through the saved graph, and must equal what the reader gets from the shards."""

import math
import random
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardline.columns.arrays import combined, exact_values, list_array, list_parts, mask_of
from shardline.columns.expression_syntax import open_engine
from shardline.columns.parse import PLAIN, parse_cells
from shardline.dataset.dataset import Dataset
from shardline.formats.manifest import Manifest
from shardline.maintain.damage import DeepFindings
from shardline.publish.convert.encoding import FeatureValues
from shardline.publish.convert.worker import Graph, load_graph, values_of
from shardline.publish.staged_rows import StagedRows
from shardline.reader import open_release
from shardline.reader.core.folder import Folder
from shardline.reader.serving.columns import Values
from shardline.reader.serving.transform import ServingTransform
from shardline.spec import Column
from shardline.store import Store
from shardline.store.base import DamagedFileError
from shardline.store.records import Part
from shardline.telemetry.progress import Progress
from shardline.wording import listed


class DerivedCheck:
    def __init__(self, transform: ServingTransform) -> None:
        self._transform = transform
        self.wrong: dict[str, str] = {}
        """Each column that the graph gets wrong, and a partition that shows it."""
        self._imprecise: Counter[str] = Counter()
        self._rows = 0

    def see(self, partition: str, staged: pa.Table) -> None:
        """Staged rows hold 32 bits of a `float`, as a request does. DuckDB tells whether that explains a difference."""
        transform, rows = self._transform, tf.constant(len(staged), tf.int64)
        sources = {name: _widened(combined(staged[name])) for name in transform.sources(transform.computable)}
        values = {name: _values(array) for name, array in sources.items()}
        self._rows += len(staged)
        for name in transform.in_order(transform.computable):
            values[name], failed = transform.computed(name, values, rows)
            served = _plain(values[name])
            differs = failed.numpy() | _differences(served, _plain(_values(combined(staged[name]))))
            if differs.any() and self._floats(name):
                explained = differs & ~_differences(served, _plain(_values(self._by_duckdb(name, sources, staged))))
                self._imprecise[name] += int(explained.sum())
                differs &= ~explained
            if differs.any():
                self.wrong.setdefault(name, partition)

    @property
    def notes(self) -> list[str]:
        return [
            f"{name}: {count:,} of {self._rows:,} sampled rows get another value from the 32 bits that an export takes "
            f"of {listed(self._floats(name))}. To serve it exactly, declare `type: double` there."
            for name, count in self._imprecise.items()
            if count and not any(self._transform.columns[source].precise for source in self._floats(name))
        ]

    def _floats(self, name: str) -> list[str]:
        return [n for n in self._transform.sources([name]) if self._transform.columns[n].element == "float"]

    def _by_duckdb(self, name: str, sources: dict[str, pa.Array], staged: pa.Table) -> pa.Array:
        """A derived column, by way of those that it reads."""
        table, zone = pa.table(sources), self._transform.columns[name].timezone
        with open_engine(zone) as database:
            for step in self._transform.in_order([name]):
                column = Column(**self._transform.columns[step].settings)
                if not column.expr:
                    table = table.append_column(step, _widened(combined(staged[step])))
                    continue
                result = database.from_arrow(table).project(f"TRY({column.expr}\n)").to_arrow_table()[0]
                table = table.append_column(step, parse_cells(combined(result), column, PLAIN, zone)[0])
        return combined(table[name])


def _widened(array: pa.Array) -> pa.Array:
    """32-bit floats as their shortest decimals."""
    if pa.types.is_list(array.type):
        offsets, elements = list_parts(array)
        return list_array(offsets, _widened(elements), mask_of(array.is_valid()))
    return array.cast(pa.string()).cast(pa.float64()) if array.type == pa.float32() else array


def _values(array: pa.Array) -> Values:
    null, is_list = tf.constant(mask_of(array.is_null())), pa.types.is_list(array.type)
    offsets, flat = exact_values(array)
    data = tf.constant(flat.to_numpy(zero_copy_only=False), tf.string if flat.type == pa.binary() else None)
    return Values(tf.RaggedTensor.from_row_splits(data, offsets) if is_list else data, null)


def _plain(values: Values) -> list[list[Any] | None]:
    """Each row as a list of its elements, or None."""
    is_list = isinstance(values.data, tf.RaggedTensor)
    rows = values.data.to_list() if is_list else [[value] for value in values.data.numpy().tolist()]
    return [None if null else row for row, null in zip(rows, values.null.numpy(), strict=True)]


def _differences(left: list[Any], right: list[Any]) -> Any:
    def same(one: Any, other: Any) -> bool:
        if isinstance(one, list) and isinstance(other, list):
            return len(one) == len(other) and all(map(same, one, other))
        if isinstance(one, float) and isinstance(other, float):
            return math.isclose(one, other, rel_tol=1e-5, abs_tol=1e-9) or (math.isnan(one) and math.isnan(other))
        return bool(one == other)

    return ~np.fromiter(map(same, left, right), bool)


_PARTITIONS = 12
_ROWS = 512


def compare_samples(dataset: Dataset, manifest: Manifest, progress: Progress) -> DeepFindings:
    stagings = [staging for staging in dataset.stagings(manifest) if staging.rows.written]
    chosen = random.sample(stagings, min(_PARTITIONS, len(stagings)))
    release = open_release(dataset.manifest_url(manifest.version))
    serving = ServingTransform(Folder.at(dataset.store.url), manifest)
    derived = DerivedCheck(serving)
    graph, sampled, damage = load_graph(dataset.store, manifest.transform.id), 0, {}
    with progress.step("Comparing samples", len(chosen)) as advance:
        for staging in chosen:
            try:
                for split, rows in _samples(dataset.store, next(p for p in staging.parts if p.splits), graph):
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
