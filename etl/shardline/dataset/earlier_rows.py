"""A lookup's history as a source, so that its copies can be searched and erased like any others."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from shardline.formats.names import history_parts
from shardline.sources.base import Offer, Request, Source
from shardline.spec.source import CellOptions
from shardline.store.records import HISTORY

if TYPE_CHECKING:
    import pyarrow as pa


class EarlierRows(Source):
    def __init__(self, lookup: Source) -> None:
        super().__init__(lookup.spec.with_optional(lookup.spec.columns))
        self._lookup = lookup

    @property
    def origin(self) -> str:
        return HISTORY

    def offers(self, request: Request) -> Iterator[Offer]:
        return iter(())

    def read(self, name: str, file: Path) -> Iterator["pa.Table"]:
        from shardline.columns.kept_cells import read_cells  # Arrow, which an idle run does without

        return read_cells(file, self.spec.read_columns)

    def options(self, name: str) -> CellOptions:
        options = self._lookup.options(history_parts(name)[2])
        return CellOptions.model_construct(**{key: getattr(options, key) for key in CellOptions.model_fields})

    def settings(self, name: str) -> str:
        """Its cells are parsed whenever they are joined, so no edit of the spec outdates them."""
        return HISTORY
