"""A release's rows with their partition and split, as the shards hold them or as they were before the transform."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from shardline.columns.arrays import offsets_of
from shardline.columns.schema import arrow_type
from shardline.dataset.dataset import Dataset
from shardline.errors import UsageError, suggest
from shardline.formats.manifest import Manifest
from shardline.offline.output import WrittenResult, feature_schema, nested, write_parquet
from shardline.publish.staged_rows import StagedRows
from shardline.reader import open_release
from shardline.spec import Column

_PLACE = ("partition", "split")
_BATCH_BYTES = 4 * 2**20


def dump_release(dataset: Dataset, manifest: Manifest, output: str, *, raw: bool, split: str | None) -> WrittenResult:
    if split is not None and split not in manifest.splits:
        raise UsageError(f"--split: there is no split {split!r}. {suggest(split, manifest.splits)}")
    splits = [split] if split else list(manifest.splits)
    if raw:
        declared = dataset.catalog.history.spec_of(manifest)["columns"]
        columns = {name: Column.model_construct(type=keys["type"]) for name, keys in declared.items()}
        own = pa.schema((name, arrow_type(column, staged=True)) for name, column in columns.items())
        tables = _staged(dataset, manifest, splits, own)
    else:
        own = feature_schema(dataset.fitted(manifest), manifest.features)
        tables = _converted(dataset, manifest, splits, own)
    names = {name: _free_name(name, own.names) for name in own.names}
    schema = pa.schema([*(field.with_name(names[field.name]) for field in own), *((n, pa.string()) for n in _PLACE)])
    rows = write_parquet(output, schema, (pa.table(columns, schema=schema) for columns in tables))
    notes = [f"The column {name} is written as {other}." for name, other in names.items() if other != name]
    return WrittenResult(dataset.name, manifest.version, output, rows, schema.names, notes)


def _free_name(name: str, taken: list[str]) -> str:
    """Most tools ignore the case of a column's name."""
    free = name
    while name.casefold() in _PLACE and free.casefold() in {*_PLACE, *map(str.casefold, taken)}:
        free += "_"
    return free


def _staged(dataset: Dataset, manifest: Manifest, splits: list[str], schema: pa.Schema) -> Iterator[list[pa.Array]]:
    for staging in dataset.stagings(manifest):
        for part in (part for part in staging.parts if not part.splits.keys().isdisjoint(splits)):
            rows, start = StagedRows(dataset.store, part.fingerprint, schema.names, []), 0
            for split, count in part.splits.items():
                if split in splits:
                    place = (pa.repeat(text, count) for text in (staging.partition, split))
                    yield [*rows.slice(start, count).select(schema.names).columns, *place]
                start += count


def _converted(dataset: Dataset, manifest: Manifest, splits: list[str], schema: pa.Schema) -> Iterator[list[pa.Array]]:
    """An unshuffled pass gives the shards' rows in the manifest's order."""
    release = open_release(dataset.manifest_url(manifest.version))
    for split in splits:
        shards, start = manifest.splits[split].shards, 0
        ends = np.cumsum([shard.records for shard in shards])
        partitions = pa.array([shard.partitions[0] for shard in shards], pa.string())
        size = max(_BATCH_BYTES * manifest.splits[split].records // max(sum(shard.bytes for shard in shards), 1), 1)
        for batch in release.batches(split, size, shuffle=False, columns=schema.names) if shards else ():
            columns = [_column(batch, field) for field in schema]
            positions = np.arange(start, start := start + len(columns[0]))
            yield [*columns, partitions.take(ends.searchsorted(positions, "right")), pa.repeat(split, len(positions))]


def _column(batch: Mapping[str, np.ndarray], field: pa.Field) -> pa.Array:
    values = batch[field.name]
    if not pa.types.is_list(field.type):
        return nested(pa.array(values.reshape(-1)), None, field.type)
    offsets = offsets_of(np.fromiter(map(len, values), np.int64))
    return nested(pa.array(np.concatenate(values)), offsets, field.type)
