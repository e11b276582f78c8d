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
from shardline.ingest.extract import fragments, lookup_fragments
from shardline.ingest.extract.cut import Cut, cutting_seconds
from shardline.ingest.extract.inline_images import InlineImages
from shardline.ingest.toolkit import Toolkit
from shardline.sources.listing import Listing
from shardline.sources.pieces import MOST_PIECES, Divisible, Piece
from shardline.spec.lookup_table import LookupTable
from shardline.store import Store
from shardline.store.records import Erased, new_id
from shardline.workers.tasks import Outcome, Task


class _Targets(NamedTuple):
    """Where a cut is stored."""

    fragments: str
    quarantine: str
    images: str


class DropReading(Outcome):
    """What became of one drop. With neither `cut`, `pieces` nor `refusal`, it is known, forgotten or erased."""

    sha256: str = ""  # empty if the worker could not get the file as it was listed
    content: str | None = None
    bytes: int = 0
    file_id: str = ""
    cut: Cut | None = None
    pieces: list[Piece] = []
    refusal: str | None = None
    erased: Erased | None = None
    lacking: list[str] = []  # the erased columns by which it could not be searched

    @property
    def copy_path(self) -> str:
        return paths.copy(self.erased.copy_sha256 if self.erased else self.sha256)

    def files(self) -> list[str]:
        return [self.copy_path, *(self.cut.files() if self.cut else [])] if self.cut or self.pieces else []


@dataclass(frozen=True, kw_only=True)
class DropTask(Task[DropReading]):
    outcome = DropReading

    name: str
    partition: str | None = None
    """The one that the source read the drop for, if any."""
    bytes: int
    piece_bytes: int | None
    """If given, a copy of several times this size is left to `CutPiece`."""
    state: str
    """A fingerprint of the drop's settings, of what the ledger has under its name, and of the erasures."""
    limited: bool = True
    """Whether the spec's limits may refuse it."""

    @property
    def id(self) -> str:
        return digest(type(self).__name__, vars(self))

    @property
    def seconds(self) -> float:
        return cutting_seconds(self.bytes)

    def _cut(self, store: Store, toolkit: Toolkit, copy: Path, reading: DropReading) -> DropReading:
        """Raises DataError to refuse the drop."""
        source, file_id = toolkit.source, new_id()
        if self.piece_bytes and isinstance(source, Divisible):
            pieces = source.pieces(self.name, copy, max(self.piece_bytes, self.bytes // MOST_PIECES))
            if len(pieces) > 1:
                return reading.model_copy(update={"file_id": file_id, "pieces": pieces})
        targets = _Targets(paths.fragments(file_id), paths.quarantine(file_id), paths.inline_images(file_id))
        cells = renumbered(source.read_copy(self.name, copy), reading.erased)
        cut = judged(store, toolkit, self, _cut_cells(store, toolkit, self.name, cells, targets), reading.erased)
        return reading.model_copy(update={"file_id": file_id, "cut": cut})

    def _without_erased(
        self, toolkit: Toolkit, copy: Path, reading: DropReading, scratch: Path
    ) -> tuple[Path, DropReading]:
        """The copy to cut and to keep, which is a new one in `scratch` if rows had to go."""
        if (eraser := toolkit.eraser) is None:
            return copy, reading
        target = scratch / "without"
        erased, lacking = eraser.copy_without(toolkit.source, self.name, copy, reading.erased, target)
        changes = {"erased": erased or reading.erased, "lacking": lacking}
        return target if erased else copy, reading.model_copy(update=changes)


@dataclass(frozen=True, kw_only=True)
class CopyFile(DropTask):
    base: Path
    stamp: str
    known: str | None
    """The hash of what counts under this name now."""

    def run(self, store: Store, toolkit: Toolkit) -> DropReading:
        with store.scratch() as scratch:
            if not self._copied(copy := scratch / "copy"):
                return DropReading()
            reading = DropReading(sha256=file_sha256(copy), bytes=copy.stat().st_size)
            if reading.sha256 == self.known or reading.sha256 in toolkit.forgotten:
                return reading
            try:
                reading = reading.model_copy(update={"content": toolkit.source.content_hash(copy) or reading.sha256})
                if reading.content in toolkit.forgotten:
                    return reading
                copy, reading = self._without_erased(toolkit, copy, reading, scratch)
                eraser, is_new = toolkit.eraser, self.known is None
                if eraser and reading.erased and is_new and eraser.is_only_theirs(toolkit.source, self.name, copy):
                    return reading
                reading = self._cut(store, toolkit, copy, reading)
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

    def run(self, store: Store, toolkit: Toolkit) -> DropReading:
        erased = self.erased and placed_anew(self.erased, toolkit.spec)
        reading = DropReading(
            sha256=self.sha256, content=self.content, bytes=self.bytes, erased=erased, lacking=list(self.lacking)
        )
        with store.local(reading.copy_path) as stored, store.scratch() as scratch:
            try:
                if self.hashes_content:
                    content = toolkit.source.content_hash(stored) or self.sha256
                    reading = reading.model_copy(update={"content": content})
                copy = stored
                if not self.searched:
                    copy, reading = self._without_erased(toolkit, stored, reading, scratch)
                reading = self._cut(store, toolkit, copy, reading)
            except DataError as error:
                return reading.model_copy(update={"refusal": str(error)})
            if copy != stored:
                store.put(reading.copy_path, copy)
        return reading


@dataclass(frozen=True)
class CutPiece(Task[Cut]):
    outcome = Cut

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

    def run(self, store: Store, toolkit: Toolkit) -> Cut:
        assert isinstance(toolkit.source, Divisible)
        piece = self.file_id, self.index
        targets = _Targets(paths.fragments(*piece), paths.temporary(self.id), paths.inline_images(*piece))
        with store.open(self.copy) as file:
            try:
                cells = renumbered(toolkit.source.read_piece(self.name, file, self.piece), self.erased)
                return _cut_cells(store, toolkit, self.name, cells, targets)
            except DataError:
                return Cut(refused=True)


def judged(store: Store, toolkit: Toolkit, task: DropTask, cut: Cut, erased: Erased | None) -> Cut:
    """A whole drop's cut, with all its notes. Raises DataError to refuse the drop, and then deletes its files."""
    spec, limited = toolkit.spec, task.limited and toolkit.source.limits_unassigned(task.name)
    cut = cut.with_erased(erased) if erased else cut
    try:
        if isinstance(spec, LookupTable):
            return lookup_fragments.judge_drop(spec, cut, limited=limited)
        limited &= bool(cut.rows) or not toolkit.source.is_part(task.name)
        return fragments.judge_drop(toolkit.rules, cut, task.partition, limited=limited)
    except DataError:
        store.delete(cut.files())
        raise


def _cut_cells(store: Store, toolkit: Toolkit, name: str, cells: Iterator[pa.Table], targets: _Targets) -> Cut:
    parser, (file, bad, images) = fragments.CellParser(toolkit.source, name), targets
    if isinstance(toolkit.spec, LookupTable):
        cut = lookup_fragments.cut_rows(store, toolkit.spec, name, parser.parsed(cells), file, bad)
    else:
        with store.scratch() as scratch:
            inline = InlineImages(toolkit.spec.images, scratch / "images")
            cut = fragments.cut_rows(store, toolkit.rules, name, parser.parsed(inline.set_aside(cells)), file, bad)
            cut = cut.model_copy(update={"fragment_files": cut.fragment_files + inline.save(store, images)})
    return cut.model_copy(update={"notes": parser.notes, "future_years": parser.future.found})
