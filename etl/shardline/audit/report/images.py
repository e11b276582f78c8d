"""The report's sample of a release's images."""

import base64
import posixpath
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow.parquet as pq

from shardline.audit.loaded_release import LoadedRelease
from shardline.errors import DataError
from shardline.formats import paths
from shardline.images.decode import thumbnail
from shardline.images.packs import with_files

_SAMPLE_IMAGES = 14


@dataclass(frozen=True)
class Thumbnail:
    data: str
    """A JPEG, in base64."""
    caption: str


def sample_images(release: LoadedRelease) -> list[Thumbnail]:
    """The first staged rows of the newest partition, which are a fair sample. Captions are labels, or else names."""
    dataset, fitted = release.dataset, release.fitted
    if not fitted.file_inputs:
        return []
    parts = next((staging.parts for staging in reversed(release.stagings.values()) if staging.rows.written), [])
    name, found = fitted.file_inputs[0], list[Thumbnail]()
    labels = [
        n for n, keys in fitted.recipe.columns.items() if keys.get("role") == "label" and n not in fitted.file_inputs
    ]
    with suppress(DataError):  # the rest of the report is of use without them
        for part in parts:
            with dataset.store.open(paths.part(part.fingerprint)) as file:
                table = pq.ParquetFile(file).read()
            table = table.filter(table[name].is_valid())[: _SAMPLE_IMAGES - len(found)]
            for row, data in zip(
                table.to_pylist(), with_files(dataset.store, table, [name])[name].to_pylist(), strict=True
            ):
                words = [word for label in labels[:2] for word in _words(row[label])]
                caption = ", ".join(dict.fromkeys(words))[:60] or posixpath.basename(row[name])[:60]
                found.append(Thumbnail(base64.b64encode(thumbnail(data, 256)).decode(), caption))
            if len(found) == _SAMPLE_IMAGES:
                break
    return found


def _words(value: Any) -> list[str]:
    """A label's words. Lists of numbers, such as boxes, have none."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else [str(value)]
