"""Shows a release's records as a training job gets them, with tokens for ids."""

import base64
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardline.audit.spreadsheet import write_csv
from shardline.dataset.dataset import Dataset
from shardline.errors import UsageError, cannot_write, suggest
from shardline.formats.manifest import Feature, Manifest
from shardline.formats.transform import FittedTransform
from shardline.results import Result
from shardline.runtime import heavy_imports
from shardline.store.transforms import load_tokens

_BATCH_ROWS = 64
_MOST_SHOWN = 1000


ShownRecord = dict[str, Any]
"""One record's features, as values that JSON can hold."""


@dataclass(frozen=True)
class InspectResult(Result):
    dataset: str
    version: int
    split: str
    total: int
    count: int
    """How many records were shown or written."""
    records: list[ShownRecord]
    output: str | None


def inspect_release(
    dataset: Dataset,
    manifest: Manifest,
    *,
    split: str | None,
    partition: str | None,
    columns: Sequence[str],
    limit: int,
    output: Path | None,
) -> InspectResult:
    """Reads the first `limit` records of a split, or all with 0. With `output` they go to files instead."""
    if output is None and not 0 < limit <= _MOST_SHOWN:
        raise UsageError(f"--limit: up to {_MOST_SHOWN:,} records can be shown. To write more, give --output FOLDER.")
    split = split or next(iter(manifest.splits))
    if unknown := [name for name in columns if name not in manifest.features]:
        raise UsageError(f"--column: there is no feature {unknown[0]!r}. {suggest(unknown[0], manifest.features)}")
    if split not in manifest.splits:
        raise UsageError(f"--split: there is no split {split!r}. {suggest(split, manifest.splits)}")
    features = {name: manifest.features[name] for name in columns or manifest.features}
    batches = _batches(dataset, manifest, f"{split}[:{limit or ''}]", partition, features)
    files = [name for name, feature in features.items() if feature.is_encoded_file]
    total = manifest.splits[split].records
    if output:
        count = _write(output, batches, list(features), files)
        return InspectResult(dataset.name, manifest.version, split, total, count, [], str(output / "records.csv"))
    records = [_described(record, files) for batch in batches for record in batch]
    return InspectResult(dataset.name, manifest.version, split, total, len(records), records, None)


def _batches(
    dataset: Dataset, manifest: Manifest, selection: str, partition: str | None, features: Mapping[str, Feature]
) -> Iterator[list[ShownRecord]]:
    with heavy_imports():
        from shardline.reader import open_release

    release, fitted = open_release(dataset.manifest_url(manifest.version)), dataset.fitted(manifest)
    ids = fitted.recipe.ids(load_tokens(dataset.store, fitted))
    batches = release.batches(selection, _BATCH_ROWS, shuffle=False, partitions=partition, columns=list(features))

    def rows(batch: Mapping[str, Any]) -> list[ShownRecord]:
        shaped = {
            n: [row.reshape(-1, 4) for row in batch[n]] if f.content == "boxes" else batch[n]
            for n, f in features.items()
        }
        columns = [[_readable(value, name, fitted, ids.get(name)) for value in shaped[name]] for name in features]
        return [dict(zip(features, row, strict=True)) for row in zip(*columns, strict=True)]

    return map(rows, batches)


def _readable(values: Any, name: str, fitted: FittedTransform, tokens: list[str | None] | None) -> Any:
    """Plain values that JSON can hold, however deeply they are nested. An encoded file stays bytes."""
    feature, settings = fitted.features[name], fitted.recipe.columns.get(name, {})
    if getattr(values, "ndim", 0):
        return [_readable(value, name, fitted, tokens) for value in values]
    if isinstance(values, bytes):
        return values if feature.is_encoded_file else _text(values)
    if values.dtype.kind == "f":
        if math.isnan(values):
            return None
        return float(str(values)) if math.isfinite(values) else str(values)  # by its text, so that 0.1 stays 0.1
    if tokens is not None:
        return tokens[values] if tokens[values] is not None or values == 0 else "<unseen>"
    if settings.get("type") in ("date", "timestamp") and "transform" not in settings:
        moment = str(values.astype("datetime64[s]"))
        return moment.partition("T")[0] if settings["type"] == "date" else moment + "Z"
    return int(values)


def _text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return "base64:" + base64.b64encode(value).decode()


def _suffix(file: bytes) -> str:
    return "png" if file.startswith(b"\x89PNG") else "jpg"


def _described(row: ShownRecord, files: list[str]) -> ShownRecord:
    return row | {name: f"<{_suffix(row[name])}, {len(row[name]):,} bytes>" for name in files}


def _write(folder: Path, batches: Iterable[list[ShownRecord]], names: list[str], files: list[str]) -> int:
    """Writes records.csv and the records' files. Those are named by number, so that no data decides a path."""
    count = 0

    def table(rows: list[ShownRecord]) -> pa.Table:
        nonlocal count
        for row in rows:
            count += 1
            for position, name in enumerate(files, 1):
                stem = f"{count:06d}-{position}" if len(files) > 1 else f"{count:06d}"
                file = f"{stem}.{_suffix(row[name])}"
                (folder / file).write_bytes(row[name])
                row[name] = file
        return pa.table({name: pa.array([_cell(row[name]) for row in rows], pa.string()) for name in names})

    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty. Give --output a new folder.")
    except OSError as error:
        raise cannot_write(folder, error) from None
    write_csv(folder / "records.csv", {name: name for name in names}, map(table, batches))
    return count


def _cell(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
