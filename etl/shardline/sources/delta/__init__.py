"""A Delta table's current rows. Each live file is a drop, and one that leaves the log takes its rows along."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from shardline.errors import DataError, UsageError
from shardline.sources.base import Offer, Piece, Request
from shardline.sources.delta.log import Snapshot
from shardline.sources.listing import covers
from shardline.sources.parquet import ParquetCopies, read_parquet
from shardline.spec.source import DeltaSource
from shardline.store.records import Drop, new_id

if TYPE_CHECKING:
    import pyarrow as pa

    from shardline.sources.sample import Sample


class DeltaFiles(ParquetCopies):
    section = DeltaSource
    ordered = False  # a compaction moves rows
    transactional = True

    @property
    def mirrors(self) -> bool:
        return True

    def offers(self, request: Request) -> Iterator[Offer]:
        from shardline.sources.delta.copies import write_copy

        self._check_columns()
        read_at, former = self._snapshot.read_at, request.archive.former if request.archive else []
        forgotten = {drop.sha256 for drop in former if drop.state == "forgotten"}
        for name in self.pending(request.known):
            file = request.scratch / new_id()
            try:
                write_copy(self._snapshot, name, file, forgotten)
            except DataError as error:
                request.refused[name] = str(error)
            else:
                yield Offer(name, file, self._snapshot.files[name].stamp, read_at)

    def read(self, name: str, file: Path) -> Iterator["pa.Table"]:
        return self.read_piece(name, file, None)

    def read_piece(self, name: str, file: Path | BinaryIO, piece: Piece | None) -> Iterator["pa.Table"]:
        from shardline.sources.delta.copies import later_columns

        columns = self.spec.with_optional(later_columns(file, self.spec.read_columns)).read_columns
        return read_parquet(file, columns, self.spec.source, piece)

    def pending(self, known: Mapping[str, Drop]) -> list[str]:
        files = self._snapshot.files
        return [name for name, file in files.items() if name not in known or known[name].stamp != file.stamp]

    def wanted_bytes(self, ledger: Collection[Drop], names: Collection[str]) -> int:
        return sum(file.bytes for name, file in self._snapshot.files.items() if name in names)

    def reads(self, name: str) -> bool:
        return covers(cast(DeltaSource, self.spec.source).path, name)

    def vanished(self, name: str) -> bool:
        return name not in self._snapshot.files

    def is_part(self, name: str) -> bool:
        return True

    def sample(self, scratch: Path) -> "Sample":
        from shardline.sources.delta.copies import sample_table

        return sample_table(self._snapshot, scratch)

    @cached_property
    def _snapshot(self) -> Snapshot:
        return Snapshot(self.spec, cast(DeltaSource, self.spec.source).path)

    def _check_columns(self) -> None:
        from shardline.sources.fields import check_schema

        try:
            check_schema(self._snapshot.schema, self.spec.read_columns)
        except DataError as error:
            raise UsageError(f"{self.spec.source_place}: {self._snapshot.path}: {error}") from None
