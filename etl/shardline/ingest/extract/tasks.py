"""The work items of an extract: copy a file, cut a copy, or cut one piece of a large copy."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from shardline.columns.borrowed import Borrowed, CannotBorrowError
from shardline.columns.schema import traced_schema
from shardline.erasures.names import is_named_after
from shardline.errors import DataError, ShardlineError
from shardline.formats import paths
from shardline.formats.digest import digest, file_sha256
from shardline.ingest.eraser import placed_anew, read_rest, renumbered
from shardline.ingest.extract import fragments
from shardline.ingest.extract.fragments import ParseContext
from shardline.ingest.extract.inline_images import InlineImages
from shardline.ingest.extract.stats import ExtractStats, cutting_seconds
from shardline.ingest.extract.whole_rows import with_whole_hashes
from shardline.ingest.row_search import FoundRows
from shardline.sources.base import MOST_PIECES, Divisible, Piece
from shardline.sources.listing import Listing
from shardline.sources.parquet import ParquetFiles, bulky_floats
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
    found: FoundRows | None = None  # what is left of the search for erased rows, once those are out
    unsearched: str | None = None  # the temporary file that holds a copy while its pieces are searched

    @property
    def copy_path(self) -> str:
        return paths.copy(self.erased.copy_sha256 if self.erased else self.sha256)

    def files(self) -> list[str]:
        copy = self.unsearched or self.copy_path
        return [copy, *(self.stats.files() if self.stats else [])] if self.stats or self.pieces else []


class PieceReading(Outcome):
    stats: ExtractStats
    found: FoundRows | None = None

    def files(self) -> list[str]:
        return self.stats.files()


@dataclass(frozen=True, kw_only=True)
class DropTask(Task[DropReading]):
    outcome = DropReading

    name: str
    bytes: int
    piece_bytes: int | None
    """If given, a copy of several times this size is left to `CutPiece`."""
    state: str
    """A fingerprint of the drop's settings, of what the ledger has under its name, and of the erasures."""
    is_new: bool = False
    """Whether it is a file under whose name nothing counts yet."""

    @property
    def id(self) -> str:
        return digest(type(self).__name__, vars(self))

    @property
    def seconds(self) -> float:
        return cutting_seconds(self.bytes)

    def _cut(
        self, store: Store, context: ParseContext, copy: Path, reading: DropReading, keep: Callable[[str], None]
    ) -> DropReading:
        """Raises DataError to refuse the drop. `keep` stores the copy as it is, at a path."""
        source, file_id = context.source, new_id()
        reading = reading.model_copy(update={"file_id": file_id})
        if self.piece_bytes and isinstance(source, Divisible) and not context.table.may_repeat_events:
            pieces = source.pieces(self.name, copy, max(self.piece_bytes, self.bytes // MOST_PIECES))
            if len(pieces) > 1:
                keep((unsearched := paths.temporary(file_id) if context.eraser else None) or reading.copy_path)
                return reading.model_copy(update={"pieces": pieces, "unsearched": unsearched})
        targets = _Targets(paths.fragments(file_id), paths.quarantine(file_id), paths.inline_images(file_id))
        search = context.eraser and context.eraser.search(source, self.name)

        def cells() -> Iterator[pa.Table]:
            found = read_rest(search.source if search else source, self.name, copy, reading.erased)
            if context.table.may_repeat_events:
                found = with_whole_hashes(found, source, self.name, copy)
            return renumbered(search.others(found) if search else found, reading.erased)

        borrowed = None if reading.erased else _borrowable(context, copy, reading.copy_path)
        stats = _cut_cells(store, context, self.name, cells, targets, borrowed)
        reading = reading.model_copy(update={"stats": stats, "found": search and search.found})
        return self._with_copy(store, context, copy, reading, keep)

    def _with_copy(
        self, store: Store, context: ParseContext, copy: Path, reading: DropReading, keep: Callable[[str], None]
    ) -> DropReading:
        """Stores the copy of a drop that has been cut, without the rows that the cut has left out."""
        eraser, source, found, stats = context.eraser, context.source, reading.found, reading.stats
        assert stats
        with store.scratch() as scratch, ExitStack() as unwanted:
            unwanted.callback(store.delete, [*stats.files(), paths.quarantine(reading.file_id)])
            new = eraser and found and eraser.rewritten(source, self.name, copy, found, reading.erased, scratch)
            if not (eraser and found and new):
                keep(reading.copy_path)
                unwanted.pop_all()
                return reading
            # Only the file as it came tells its content.
            content = reading.content or (None if reading.erased else source.content_hash(copy) or reading.sha256)
            changes = {"erased": new.erased, "content": content, "found": replace(found, numbers=[])}
            reading = reading.model_copy(update=changes)
            if self.is_new and not stats.rows and is_named_after(self.name, eraser.erasures):
                # The ledger must not have that name.
                return reading.model_copy(update={"stats": None})
            store.put(reading.copy_path, new.file)
            if not new.is_blanked:
                unwanted.pop_all()
                return reading
        keys: dict[str, Any] = {"name": self.name, "bytes": self.bytes, "state": self.state, "piece_bytes": None}
        return CutCopy(sha256=reading.sha256, content=content, erased=new.erased, **keys).run(store, context)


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
                return self._cut(store, context, copy, reading, lambda path: store.put(path, copy))
            except DataError as error:
                return reading.model_copy(update={"refusal": str(error)})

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
    unsearched: str | None = None
    """Where it lies, if that is not among the stored copies yet."""
    cut: DropReading | None = None
    """The reading of all its pieces, after which only the copy is left to be stored."""

    @property
    def id(self) -> str:
        return digest(type(self).__name__, vars(self) | {"cut": self.cut and self.cut.file_id})

    def run(self, store: Store, context: ParseContext) -> DropReading:
        erased = self.erased and placed_anew(self.erased, context.table)
        reading = DropReading(sha256=self.sha256, content=self.content, bytes=self.bytes, erased=erased)
        place = self.unsearched or reading.copy_path

        def keep(path: str) -> None:
            if not store.exists(path):
                store.adopt(store, place, path)

        with store.local(place) as copy:
            try:
                if self.cut:
                    return self._with_copy(store, context, copy, self.cut, keep)
                if self.hashes_content:
                    reading = reading.model_copy(update={"content": context.source.content_hash(copy) or self.sha256})
                return self._cut(store, context, copy, reading, keep)
            except DataError as error:
                return reading.model_copy(update={"refusal": str(error)})


@dataclass(frozen=True)
class CutPiece(Task[PieceReading]):
    outcome = PieceReading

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

    def run(self, store: Store, context: ParseContext) -> PieceReading:
        search = context.eraser and context.eraser.search(context.source, self.name)
        source, piece = search.source if search else context.source, (self.file_id, self.index)
        assert isinstance(source, Divisible)
        targets = _Targets(paths.fragments(*piece), paths.temporary(self.id), paths.inline_images(*piece))
        with store.open(self.copy) as file:

            def cells() -> Iterator[pa.Table]:
                found = source.read_piece(self.name, file, self.piece)
                return renumbered(search.others(found) if search else found, self.erased)

            try:
                borrowed = None if self.erased else _borrowable(context, file, self.copy)
                stats = _cut_cells(store, context, self.name, cells, targets, borrowed)
            except DataError:
                return PieceReading(stats=ExtractStats(refused=True))
        return PieceReading(stats=stats, found=search.found if search else None)


def _borrowable(context: ParseContext, copy: Path | BinaryIO, path: str) -> Borrowed | None:
    """An eraser may yet write the copy anew, and the fragments of lookups are read too often."""
    table = context.table
    if context.eraser or table.lookup or table.images or not isinstance(context.source, ParquetFiles):
        return None
    fields = bulky_floats(copy, table.read_columns)
    return Borrowed(path, fields, traced_schema(table.read_columns).names) if fields else None


def _cut_cells(
    store: Store,
    context: ParseContext,
    name: str,
    cells: Callable[[], Iterator[pa.Table]],
    targets: _Targets,
    borrowed: Borrowed | None,
) -> ExtractStats:
    parser, (file, bad, images) = fragments.CellParser(context.source, name, borrowed), targets
    with store.scratch() as scratch:
        inline = InlineImages(context.table.images, scratch / "images")
        rows = parser.parsed(inline.set_aside(cells()))
        try:
            stats = fragments.cut_rows(store, context, name, rows, file, bad, borrowed)
        except CannotBorrowError:
            return _cut_cells(store, context, name, cells, targets, None)
        files = stats.fragment_files + inline.save(store, images)
    return stats.model_copy(
        update={"notes": parser.notes, "future_years": parser.future.found, "fragment_files": files}
    )
