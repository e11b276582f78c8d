"""Keeps a copy of each new drop, has it cut into fragments, and enters it in the ledger."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from shardline.dataset.ledger import record_drop
from shardline.dataset.runs import RunContext
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.digest import file_sha256
from shardline.ingest.extract.identity import LedgerKeeper
from shardline.sources.base import Archive, Offer, Request, Source
from shardline.spec.windows import Window
from shardline.store.records import Drop
from shardline.wording import counted

if TYPE_CHECKING:
    from shardline.ingest.extract.fragments import FragmentedDrop
    from shardline.ingest.rules import RowRules


def outdated_drops(source: Source, drops: Iterable[Drop]) -> list[Drop]:
    return [drop for drop in drops if drop.state == "active" and drop.settings != source.settings(drop.name)]


class Extraction:
    """One run's reading of one table."""

    def __init__(self, context: RunContext, windows: list[Window] | None, scratch: Path) -> None:
        self.changed: list[str] = []
        self.notes: list[str] = []
        self.refused: dict[str, str] = {}
        self._context = context
        entries = [drop for drop in context.catalog.ledger() if drop.lookup == context.lookup]
        origin = context.origin
        known = {drop.name: drop for drop in entries if drop.origin == origin}
        self._archive = Archive(context.store, [drop for drop in entries if drop.origin != origin])
        self._request = Request(dict(known), windows, context.now, scratch, self.notes, self.refused, self._archive)
        self._ledger = LedgerKeeper(context, known, self.notes)
        self._waiting: dict[str, Drop] = {}
        """Drops that have their fragments, but enter the ledger only after a further step, such as loading images."""

    def read(self) -> None:
        self._read_offers()
        self._read_outdated_copies()
        if self._context.spec.images:
            self._index_images()

    def settle_ledger(self) -> None:
        """Notes the files that have gone, and retires the drops of other origins that the present ones replace."""
        self._ledger.note_gone(self.changed)
        files = [drop for drop in self._archive.former if drop.query is None and drop.name in self._ledger.known]
        for drop in [*files, *([] if self.refused else self._archive.replaced)]:
            if drop.state == "active":
                record_drop(self._context, drop, state="replaced", stamp="")

    def _read_offers(self) -> None:
        source, title = self._context.source, f"Extracting {self._context.lookup or ''}".strip()
        with self._context.progress.step(title, len(source.pending(self._request.known)) or None) as advance:
            for offer in source.offers(self._request):
                with self._refusing(offer.name):
                    self._take(offer)
                offer.file.unlink(missing_ok=True)
                advance(1)

    def _read_outdated_copies(self, skipped: Collection[str] = ()) -> None:
        context = self._context
        drops = (drop for name, drop in (self._ledger.known | self._waiting).items() if name not in skipped)
        outdated = outdated_drops(context.source, drops)
        with context.progress.step("Reading stored copies again", len(outdated)) as advance:
            for drop in outdated:
                with context.store.local(paths.copy(drop.sha256)) as copy, self._refusing(drop.name):
                    fragmented = self._fragment(drop.name, copy, drop.partition)
                    self._enter_when_ready(drop.model_copy(update=fragmented.ledger_fields() | {"images": None}))
                advance(1)

    def _index_images(self) -> None:
        from shardline.ingest.extract.images import index_drops

        indexed = index_drops(self._context, self._ledger.known, self._waiting)
        self.notes += indexed.notes
        for drop in indexed.drops:
            self._enter(drop)
            if drop.name not in self.changed and drop.name not in self._waiting:
                self.changed.append(drop.name)

    def _take(self, offer: Offer) -> None:
        context, sha256 = self._context, file_sha256(offer.file)
        if self._ledger.recognises(offer, sha256):
            return
        fragmented = self._fragment(offer.name, offer.file, offer.partition)
        drop = Drop(
            name=offer.name,
            origin=context.origin,
            lookup=context.lookup,
            sha256=sha256,
            # A warehouse's window has one name, so its content matters only once it is forgotten.
            content=None if offer.query else context.source.content_hash(offer.file) or sha256,
            bytes=offer.file.stat().st_size,
            stamp=offer.stamp,
            query=offer.query,
            partition=offer.partition,
            read_at=offer.read_at,
            run=context.run.id,
            **fragmented.ledger_fields(),
        )
        context.store.put(paths.copy(sha256), offer.file)
        self.changed.append(drop.name)
        if drop.unassigned and not drop.lookup:
            self.notes.append(
                f"{drop.name}: {counted(drop.unassigned, 'row')} without a usable time went to quarantine."
            )
        if not drop.rows and drop.query is None:
            self.notes.append(f"{drop.name} has no rows.")
        self._enter_when_ready(drop)

    def _fragment(self, name: str, copy: Path, partition: str | None) -> "FragmentedDrop":
        from shardline.ingest.extract.fragments import fragment_drop

        fragmented = fragment_drop(self._context.store, self._rules, self._context.source, name, copy, partition)
        self.notes += fragmented.notes
        return fragmented

    @cached_property
    def _rules(self) -> "RowRules":
        from shardline.ingest.rules import RowRules  # Arrow and DuckDB, which an idle run does without

        return RowRules(self._context.spec, self._context.suite)

    @contextmanager
    def _refusing(self, name: str) -> Iterator[None]:
        """Refuses a drop that cannot be read. Its earlier rows, and all other drops, are left alone."""
        try:
            yield
        except DataError as error:
            self.refused.setdefault(name, str(error))

    def _enter_when_ready(self, drop: Drop) -> None:
        if self._context.spec.images:
            self._waiting[drop.name] = drop
        else:
            self._enter(drop)

    def _enter(self, drop: Drop) -> None:
        self._ledger.enter(drop, delivered=drop.name in self.changed)
