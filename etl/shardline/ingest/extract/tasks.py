"""The work items of an extract: copy a file, cut a copy, or cut one piece of a large copy."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from shardline.errors import DataError, ShardlineError
from shardline.formats import paths
from shardline.formats.digest import digest, file_sha256
from shardline.ingest.eraser import placed_anew, renumbered
from shardline.ingest.extract import fragments
from shardline.ingest.extract.fragments import ParseContext
from shardline.ingest.extract.inline_images import InlineImages
from shardline.ingest.extract.stats import ExtractStats, cutting_seconds
from shardline.ingest.extract.whole_rows import with_whole_hashes
from shardline.sources.base import MOST_PIECES, Divisible, Piece
from shardline.sources.listing import Listing
from shardline.store import Store
from shardline.store.records import Erased, new_id
from shardline.workers.job import Outcome, Task


class _Targets(NamedTuple):
    """Where a cut is stored."""

    fragments: str
    quarantine: str
    images: str


class DropReading(Outcome):
    """What became of one drop. With neither `stats`, `pieces` nor `refusal`, it is known, forgotten or erased."""

    sha256: str = ""  # empty if the worker could not get the file as it was listed
    content: str | None = None
    bytes: int = 0
    file_id: str = ""
    stats: ExtractStats | None = None
    pieces: list[Piece] = []
    refusal: str | None = None
    erased: Erased | None = None
    lacking: list[str] = []  # the erased columns by which it could not be searched

    @property
    def copy_path(self) -> str:
        return paths.copy(self.erased.copy_sha256 if self.erased else self.sha256)

    def files(self) -> list[str]:
        return [self.copy_path, *(self.stats.files() if self.stats else [])] if self.stats or self.pieces else []


@dataclass(frozen=True, kw_only=True)
class DropTask(Task[DropReading]):
    outcome = DropReading

    name: str
    bytes: int
    piece_bytes: int | None
    """If given, a copy of several times this size is left to `CutPiece`."""
    state: str
    """A fingerprint of the drop's settings, of what the ledger has under its name, and of the erasures."""

    @property
    def id(self) -> str:
        return digest(type(self).__name__, vars(self))

    @property
    def seconds(self) -> float:
        return cutting_seconds(self.bytes)

    def _cut(self, store: Store, context: ParseContext, copy: Path, reading: DropReading) -> DropReading:
        """Raises DataError to refuse the drop."""
        source, file_id = context.source, new_id()
        if self.piece_bytes and isinstance(source, Divisible) and not context.table.may_repeat_events:
            pieces = source.pieces(self.name, copy, max(self.piece_bytes, self.bytes // MOST_PIECES))
            if len(pieces) > 1:
                return reading.model_copy(update={"file_id": file_id, "pieces": pieces})
        targets = _Targets(paths.fragments(file_id), paths.quarantine(file_id), paths.inline_images(file_id))
        cells = renumbered(source.read_copy(self.name, copy), reading.erased)
        if context.table.may_repeat_events:
            cells = with_whole_hashes(cells, source, self.name, copy)
        stats = _cut_cells(store, context, self.name, cells, targets)
        return reading.model_copy(update={"file_id": file_id, "stats": stats})

    def _without_erased(
        self, context: ParseContext, copy: Path, reading: DropReading, scratch: Path
    ) -> tuple[Path, DropReading]:
        """The copy to cut and to keep, which is a new one in `scratch` if rows had to go."""
        if (eraser := context.eraser) is None:
            return copy, reading
        target = scratch / "without"
        erased, lacking = eraser.copy_without(context.source, self.name, copy, reading.erased, target)
        changes = {"erased": erased or reading.erased, "lacking": lacking}
        return target if erased else copy, reading.model_copy(update=changes)


@dataclass(frozen=True, kw_only=True)
class CopyFile(DropTask):
    base: Path
    stamp: str
    known: str | None
    """The hash of what counts under this name now."""

    def run(self, store: Store, context: ParseContext) -> DropReading:
        with store.scratch() as scratch:
            if not self._copied(copy := scratch / "copy"):
                return DropReading()
            reading = DropReading(sha256=file_sha256(copy), bytes=copy.stat().st_size)
            if reading.sha256 == self.known or reading.sha256 in context.forgotten:
                return reading
            try:
                reading = reading.model_copy(update={"content": context.source.content_hash(copy) or reading.sha256})
                if reading.content in context.forgotten:
                    return reading
                copy, reading = self._without_erased(context, copy, reading, scratch)
                eraser, is_new = context.eraser, self.known is None
                if (
                    eraser
                    and reading.erased
                    and is_new
                    and eraser.holds_only_erased_rows(context.source, self.name, copy)
                ):
                    return reading
                reading = self._cut(store, context, copy, reading)
            except DataError as error:
                return reading.model_copy(update={"refusal": str(error)})
            store.put(reading.copy_path, copy)
        return reading

    def _copied(self, target: Path) -> bool:
        try:
            return Listing(self.base, ()).copy_unchanged(self.name, self.stamp, target)
        except (OSError, ShardlineError):  # the driver tries for itself, and words the fault
            return False


@dataclass(frozen=True, kw_only=True)
class CutCopy(DropTask):
    sha256: str
    content: str | None = None
    hashes_content: bool = False
    erased: Erased | None = None
    """What the copy lacks already."""
    searched: bool = False
    """Whether it is known to hold no erased row."""
    lacking: tuple[str, ...] = ()
    """The erased columns by which it could not be searched."""

    def run(self, store: Store, context: ParseContext) -> DropReading:
        erased = self.erased and placed_anew(self.erased, context.table)
        reading = DropReading(
            sha256=self.sha256, content=self.content, bytes=self.bytes, erased=erased, lacking=list(self.lacking)
        )
        with store.local(reading.copy_path) as stored, store.scratch() as scratch:
            try:
                if self.hashes_content:
                    content = context.source.content_hash(stored) or self.sha256
                    reading = reading.model_copy(update={"content": content})
                copy = stored
                if not self.searched:
                    copy, reading = self._without_erased(context, stored, reading, scratch)
                reading = self._cut(store, context, copy, reading)
            except DataError as error:
                return reading.model_copy(update={"refusal": str(error)})
            if copy != stored:
                store.put(reading.copy_path, copy)
        return reading


@dataclass(frozen=True)
class CutPiece(Task[ExtractStats]):
    outcome = ExtractStats

    name: str
    copy: str
    erased: Erased | None
    file_id: str
    index: int
    piece: Piece
    bytes: int

    @property
    def id(self) -> str:
        return digest(self.file_id, self.index)

    @property
    def seconds(self) -> float:
        return cutting_seconds(self.bytes)

    def run(self, store: Store, context: ParseContext) -> ExtractStats:
        assert isinstance(context.source, Divisible)
        piece = self.file_id, self.index
        targets = _Targets(paths.fragments(*piece), paths.temporary(self.id), paths.inline_images(*piece))
        with store.open(self.copy) as file:
            try:
                cells = renumbered(context.source.read_piece(self.name, file, self.piece), self.erased)
                return _cut_cells(store, context, self.name, cells, targets)
            except DataError:
                return ExtractStats(refused=True)


def _cut_cells(
    store: Store, context: ParseContext, name: str, cells: Iterator[pa.Table], targets: _Targets
) -> ExtractStats:
    parser, (file, bad, images) = fragments.CellParser(context.source, name), targets
    with store.scratch() as scratch:
        inline = InlineImages(context.table.images, scratch / "images")
        stats = fragments.cut_rows(store, context, name, parser.parsed(inline.set_aside(cells)), file, bad)
        files = stats.fragment_files + inline.save(store, images)
    return stats.model_copy(
        update={"notes": parser.notes, "future_years": parser.future.found, "fragment_files": files}
    )
