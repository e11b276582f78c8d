"""Loads the images of the rows that `apply` is given, in the form in which a build would store them."""

import hashlib
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardline.columns.schema import arrow_type, reject, with_column
from shardline.images.loading import BadImage, Prepared, prepare
from shardline.ingest.extract.inline_images import InlineImages
from shardline.sources.listing import Listing, normalize_path
from shardline.spec import Column, Spec
from shardline.spec.images import Measures


class NewImages:
    """An image column stays a path, and its loaded files wait in a folder under their hashes."""

    def __init__(self, spec: Spec, columns: Mapping[str, Column], folder: Path) -> None:
        folder.mkdir()
        self._columns = {name: column for name, column in columns.items() if column.type == "image"}
        self._folder, self._listing = folder, Listing(Path(), ())
        self._inline = InlineImages(list(self._columns), folder / "inline")
        self.measures = {one: spec.columns[one] for name in self._columns for one in Measures.of(name)}

    def set_aside(self, cells: Iterable[pa.Table]) -> Iterator[pa.Table]:
        return self._inline.set_aside(cells)

    def loaded(self, rows: pa.Table, folders: list[str]) -> pa.Table:
        """Adds the measures, and marks the rows of bad images. Relative paths start in one of the `folders`."""
        for name, column in self._columns.items():
            measures, reasons = [], list[str | None]()
            for cell in rows[name].to_pylist():
                try:
                    measures.append(self._kept(prepare(self._read(cell, column, folders), column)) if cell else None)
                    reasons.append(None)
                except BadImage as error:
                    measures.append(None)
                    reasons.append(f"{name}: {error}")
            for at, measure in enumerate(Measures.of(name)):
                values = pa.array([one and one[at] for one in measures], arrow_type(self.measures[measure]))
                rows = with_column(rows, measure, values)
            bad = np.array([reason is not None for reason in reasons], bool)
            rows = reject(rows, bad, pa.array(reasons, pa.string()), rows[name].combine_chunks())
        return rows

    def with_files(self, rows: pa.Table) -> pa.Table:
        """With the files in place of the paths, as the graph takes them."""
        for name in self._columns:
            hashes = rows[Measures.of(name).sha256].to_pylist()
            files = pa.array([one and (self._folder / one).read_bytes() for one in hashes], pa.binary())
            rows = with_column(rows, name, files)
        return rows

    def _kept(self, image: Prepared) -> tuple[int, int, int, str]:
        (self._folder / (sha256 := hashlib.sha256(image.data).hexdigest())).write_bytes(image.data)
        return image.height, image.width, len(image.data), sha256

    def _read(self, cell: str, column: Column, folders: list[str]) -> bytes:
        if (data := self._inline.bytes_of(cell)) is not None:
            return data
        paths = (normalize_path(posixpath.join(folder, column.path.replace("{}", cell))) for folder in folders)
        for path in paths:
            if status := self._listing.neighbour(path):
                return self._listing.head(path, status.bytes)
        raise BadImage("there is no such file, beside the table or in the working folder")
