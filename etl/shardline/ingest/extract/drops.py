"""Keeps a copy of each new drop, has it cut into fragments, and enters it in the ledger."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from shardline.dataset.ledger import known_drops, record_drop
from shardline.dataset.runs import RunContext
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.digest import file_sha256
from shardline.ingest.extract.identity import LedgerKeeper
from shardline.results import Findings, RunResult
from shardline.sources.base import Archive, Offer, Request, Source
from shardline.spec.windows import Window
from shardline.store.records import Drop
from shardline.wording import counted

if TYPE_CHECKING:
    from shardline.ingest.extract.fragments import FragmentedDrop
    from shardline.ingest.rules import RowRules


@dataclass(frozen=True, kw_only=True)
class ExtractResult(RunResult):
    partitions: list[str] | None
    """The partitions that the run was given dates for. None stands for whatever is new."""
    drops: list[str]
    """The drops that were new or changed."""


def extract_drops(context: RunContext, windows: list[Window] | None) -> ExtractResult:
    """Reads what the source offers, and the stored copies that were cut under other settings than the spec's."""
    with context.store.scratch() as scratch:
        extraction = _Extraction(context, windows, scratch)
        extraction.read_offers()
        extraction.read_outdated_copies()
        if context.spec.images:
            extraction.index_images()
        extraction.settle_ledger()
    return ExtractResult(
        dataset=context.spec.name,
        partitions=None if windows is None else [window.name for window in windows],
        drops=extraction.changed,
        findings=Findings(extraction.notes, extraction.refused),
    )


def pending_drops(context: RunContext, windows: list[Window] | None) -> dict[str, str]:
    """The drops that an extract would read, each with the reason, as far as that can be told without reading."""
    known = known_drops(context)
    pending = context.source.wanted_drops(known, windows, context.now)
    if context.spec.images:
        from shardline.ingest.extract.images import touched_drops

        pending |= touched_drops(context, {name: drop for name, drop in known.items() if name not in pending})
    for drop in _outdated(context.source, known.values()):
        pending.setdefault(drop.name, "the spec reads its stored copy in another way")
    return pending


def _outdated(source: Source, drops: Iterable[Drop]) -> list[Drop]:
    return [drop for drop in drops if drop.state == "active" and drop.settings != source.settings(drop.name)]


class _Extraction:
    def __init__(self, context: RunContext, windows: list[Window] | None, scratch: Path) -> None:
        self.changed: list[str] = []
        self.notes: list[str] = []
        self.refused: dict[str, str] = {}
        self._context = context
        entries, origin = context.catalog.ledger(), context.source.origin
        known = {drop.name: drop for drop in entries if drop.origin == origin}
        self._archive = Archive(context.store, [drop for drop in entries if drop.origin != origin])
        self._request = Request(dict(known), windows, context.now, scratch, self.notes, self.refused, self._archive)
        self._ledger = LedgerKeeper(context, known, self.notes)
        self._unindexed: dict[str, Drop] = {}
        """Drops that have their fragments, but enter the ledger only once their images are loaded."""

    def read_offers(self) -> None:
        source = self._context.source
        with self._context.progress.step("Extracting", len(source.pending(self._request.known)) or None) as advance:
            for offer in source.offers(self._request):
                with self._refusing(offer.name):
                    self._take(offer)
                offer.file.unlink(missing_ok=True)
                advance(1)

    def read_outdated_copies(self) -> None:
        context = self._context
        outdated = _outdated(context.source, (self._ledger.known | self._unindexed).values())
        with context.progress.step("Reading stored copies again", len(outdated)) as advance:
            for drop in outdated:
                with context.store.local(paths.copy(drop.sha256)) as copy, self._refusing(drop.name):
                    fragmented = self._fragment(drop.name, copy, drop.partition)
                    self._enter_when_ready(drop.model_copy(update=fragmented.ledger_fields() | {"images": None}))
                advance(1)

    def index_images(self) -> None:
        from shardline.ingest.extract.images import index_drops

        indexed = index_drops(self._context, self._ledger.known, self._unindexed)
        self.notes += indexed.notes
        for drop in indexed.drops:
            self._enter(drop)
            if drop.name not in self.changed and drop.name not in self._unindexed:
                self.changed.append(drop.name)

    def settle_ledger(self) -> None:
        """Notes the files that have gone, and retires the drops of other origins that the present ones replace."""
        self._ledger.note_gone(self.changed)
        files = [drop for drop in self._archive.former if drop.query is None and drop.name in self._ledger.known]
        for drop in [*files, *([] if self.refused else self._archive.replaced)]:
            if drop.state == "active":
                record_drop(self._context, drop, state="replaced", stamp="")

    def _take(self, offer: Offer) -> None:
        context, sha256 = self._context, file_sha256(offer.file)
        if self._ledger.recognises(offer, sha256):
            return
        fragmented = self._fragment(offer.name, offer.file, offer.partition)
        drop = Drop(
            name=offer.name,
            origin=context.source.origin,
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
        if drop.unassigned:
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
            self._unindexed[drop.name] = drop
        else:
            self._enter(drop)

    def _enter(self, drop: Drop) -> None:
        self._ledger.enter(drop, delivered=drop.name in self.changed)
