"""Shows a release's records as a training job gets them, with tokens for ids."""

import base64
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardline.errors import UsageError, suggest
from shardline.fit.recipe import Fitted
from shardline.manifest import Feature, Manifest, manifest_path
from shardline.noise import heavy_imports, quiet
from shardline.pipeline.dataset import Dataset, Location
from shardline.pipeline.look import open_named, release_of
from shardline.report.spreadsheet import write_csv

_BATCH_ROWS = 64
_MOST_SHOWN = 1000


def inspect(
    reference: str,
    location: Location,
    *,
    split: str | None = None,
    partition: str | None = None,
    columns: Sequence[str] = (),
    limit: int = 10,
    output: Path | None = None,
) -> dict[str, Any]:
    """The first `limit` records of a split, or all with 0. With `output` they go to files, not into the report."""
    if output is None and not 0 < limit <= _MOST_SHOWN:
        raise UsageError(f"--limit: up to {_MOST_SHOWN:,} records can be shown. To write more, give --output FOLDER.")
    with quiet(), open_named(reference, location, check=False) as dataset:
        manifest = release_of(dataset, reference)
        split = split or next(iter(manifest.splits))
        if unknown := [name for name in columns if name not in manifest.features]:
            raise UsageError(f"--column: there is no feature {unknown[0]!r}. {suggest(unknown[0], manifest.features)}")
        if split not in manifest.splits:
            raise UsageError(f"--split: there is no split {split!r}. {suggest(split, manifest.splits)}")
        features = {name: manifest.features[name] for name in columns or manifest.features}
        batches = _batches(dataset, manifest, f"{split}[:{limit or ''}]", partition, features)
        images = [name for name, feature in features.items() if feature.content == "image"]
        rows = [] if output else [_described(row, images) for batch in batches for row in batch]
        return {
            "dataset": dataset.name,
            "version": manifest.version,
            "split": split,
            "total": manifest.splits[split].records,
            "count": _write(output, batches, list(features), images) if output else len(rows),
            "records": rows,
            "output": output and str(output / "records.csv"),
        }


def _batches(
    dataset: Dataset, manifest: Manifest, selection: str, partition: str | None, features: Mapping[str, Feature]
) -> Iterator[list[dict[str, Any]]]:
    with heavy_imports():
        from shardline.reader import open_release

    release, fitted = open_release(dataset.store.url_of(manifest_path(manifest.version))), dataset.fitted(manifest)
    ids = fitted.recipe.ids(fitted.tokens(dataset.store))
    batches = release.batches(selection, _BATCH_ROWS, shuffle=False, partitions=partition, columns=list(features))

    def rows(batch: Mapping[str, Any]) -> list[dict[str, Any]]:
        shaped = {
            n: [row.reshape(-1, 4) for row in batch[n]] if f.content == "boxes" else batch[n]
            for n, f in features.items()
        }
        columns = [[_readable(value, name, fitted, ids.get(name)) for value in shaped[name]] for name in features]
        return [dict(zip(features, row, strict=True)) for row in zip(*columns, strict=True)]

    return map(rows, batches)


def _readable(values: Any, name: str, fitted: Fitted, tokens: list[str | None] | None) -> Any:
    """Plain values that JSON can hold, however deeply they are nested. An image stays a file."""
    content, settings = fitted.features[name].content, fitted.recipe.columns.get(name, {})
    if getattr(values, "ndim", 0):
        return [_readable(value, name, fitted, tokens) for value in values]
    if isinstance(values, bytes):
        return values if content == "image" else _text(values)
    if values.dtype.kind == "f":
        return float(str(values)) if math.isfinite(values) else None if math.isnan(values) else str(values)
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


def _described(row: dict[str, Any], images: list[str]) -> dict[str, Any]:
    return row | {name: f"<{_suffix(row[name])}, {len(row[name]):,} bytes>" for name in images}


def _write(folder: Path, batches: Iterable[list[dict[str, Any]]], names: list[str], images: list[str]) -> int:
    """Files are named by number, so that nothing of the data decides a path."""
    count = 0

    def table(rows: list[dict[str, Any]]) -> pa.Table:
        nonlocal count
        for row in rows:
            count += 1
            for position, name in enumerate(images, 1):
                file = f"{count:06d}{f'-{position}' * (len(images) > 1)}.{_suffix(row[name])}"
                (folder / file).write_bytes(row[name])
                row[name] = file
        return pa.table({name: pa.array([_cell(row[name]) for row in rows], pa.string()) for name in names})

    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty. Give --output a new folder.")
    except OSError as error:
        raise UsageError(f"Cannot write in {folder} ({error.strerror}). Choose another place.") from None
    write_csv(folder / "records.csv", {name: name for name in names}, map(table, batches))
    return count


def _cell(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
