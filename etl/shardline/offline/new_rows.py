"""Reads the rows that `apply` is given as the dataset's source would, but for the columns that no feature needs."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardline.columns.schema import traced_schema, with_drop
from shardline.dataset.runs import RunContext
from shardline.errors import DataError
from shardline.formats.digest import file_sha256
from shardline.ingest.extract.fragments import CellParser
from shardline.offline.new_images import NewImages
from shardline.sources.base import Request
from shardline.sources.guess import kind_at
from shardline.sources.image_folder import sample_folder
from shardline.sources.kinds import open_source
from shardline.spec import Column, Spec
from shardline.spec.kinds import SECTIONS
from shardline.spec.settings import table_of
from shardline.spec.source import CellOptions, FileSource, MemorySource, SourceSection


@dataclass(frozen=True)
class NewFile:
    name: str
    sha256: str


class NewRows:
    def __init__(self, context: RunContext, columns: Mapping[str, Column], scratch: Path) -> None:
        self._context, self._columns, self._scratch = context, dict(columns), scratch
        self.images = NewImages(context.spec, columns, scratch / "images")
        self.schema = with_drop(traced_schema({**columns, **self.images.measures}).empty_table(), 0).schema
        self.files: list[NewFile] = []
        """Those read so far. Each row has the index of its own."""

    def read(self, given: Any) -> Iterator[pa.Table]:
        """`given` is a path, or a table in memory. Raises DataError for a row that cannot be read."""
        context, spec = self._context, self._context.spec
        table = Spec.model_construct(name=spec.name, source=self._section(given), columns=self._columns)
        table._file = Path("apply")
        source = open_source(table_of(table).model_copy(update={"timezone": spec.zone.key}))
        request = Request({}, None, context.now, self._scratch)
        count = len(self.files)
        for offer in source.offers(request):
            name = offer.name if isinstance(given, str) else "rows"
            self.files.append(NewFile(name, file_sha256(offer.file)))
            try:
                cells = self.images.set_aside(source.read_copy(offer.name, offer.file))
                for rows in CellParser(source, offer.name).parsed(cells):
                    rows = with_drop(self.images.loaded(rows, source.image_folders(offer.name)), len(self.files) - 1)
                    yield rows.select(self.schema.names).cast(self.schema)
            except DataError as error:
                raise DataError(f"{name}: {error}") from None
            offer.file.unlink()
        for name, why in request.refused.items():
            raise DataError(f"{name}: {why}")
        for note in request.notes if len(self.files) == count or source.waiting() else ():
            raise DataError(note)

    def _section(self, given: Any) -> SourceSection:
        """The source's own options hold for files of its kind, and those for cells hold for any."""
        own = self._context.spec.source
        own = own.places()[0].options if isinstance(own, FileSource) else own
        cells = {key: getattr(own, key) for key in CellOptions.model_fields}
        if not isinstance(given, str):
            return MemorySource(kind="memory", **cells).holding(given)
        kind = own.kind if isinstance(own, FileSource) and own.kind not in SECTIONS else kind_at(given)
        if kind == "images" and (images := self._context.spec.images):
            paths = [posixpath.join(given, name) for name in sample_folder(given)[0]]
            return MemorySource(kind="memory", name=given).holding({images[0]: paths})
        if kind == own.kind and isinstance(own, FileSource):
            return own.model_copy(update={"path": given, "settle": 0, "marker": None})
        return SECTIONS[kind](kind=kind, path=given, **cells)  # type: ignore[call-arg]
