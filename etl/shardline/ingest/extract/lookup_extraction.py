"""Reads a lookup's table. Its drops enter the ledger only once they are known to agree with the others."""

import shutil
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from shardline.dataset.runs import RunContext
from shardline.formats import paths
from shardline.ingest.extract.extraction import Extraction
from shardline.ingest.extract.lookup_checks import refusals, shrink_note
from shardline.sources.base import Offer
from shardline.sources.listing import covers
from shardline.spec.lookup_table import LookupTable
from shardline.spec.source import FileSource
from shardline.spec.windows import Window
from shardline.store.records import Drop, new_id
from shardline.wording import listed


class LookupExtraction(Extraction):
    def __init__(self, context: RunContext, windows: list[Window] | None, scratch: Path) -> None:
        super().__init__(context, windows, scratch)
        self._had_drops = bool(self._request.known)

    def read(self) -> None:
        try:
            self._take(self._archived_files())
            self._request = replace(self._request, known={**self._request.known, **self._waiting})
            super().read()
        finally:  # a lost connection loses none of the windows before it
            delivered, entered = set(self.changed), self._enter_waiting()
        # Where new content was refused, the stored copy counts on, and may have to be read in another way.
        if returning := delivered - entered:
            self._read_outdated_copies(skipped=self._ledger.known.keys() - returning)
            self._enter_waiting()

    def note_predecessors(self, declared: Collection[str]) -> None:
        """On a lookup's first reading, warns of the drops that it leaves behind if it was renamed or moved."""
        if self._had_drops:
            return
        ledger, others = self._context.catalog.ledger(), {None, *declared} - {self._context.lookup}
        unread = [drop for drop in ledger if drop.state == "active" and drop.name not in self._ledger.known]
        if left := [drop for drop in unread if drop.lookup not in others]:
            names = listed(sorted({drop.label for drop in left}), 2)
            self.notes.append(
                f"Warning: {names}, which the lookup {left[0].lookup} read, will not count here. "
                "If this lookup took that one's place and needs those rows, undo the edit."
            )

    @property
    def _table(self) -> LookupTable:
        return cast(LookupTable, self._context.spec)

    def _archived_files(self) -> Iterator[Offer]:
        """The stored copies of the files that its path stands for, which another table read before they went."""
        context, known = self._context, self._ledger.known
        if not isinstance(section := context.spec.source, FileSource) or context.source.mirrors:
            return
        newest = {drop.name: drop for drop in context.catalog.ledger() if drop.query is None}
        for name, drop in newest.items():
            if drop.state != "active" or (name in known and known[name].sha256 in (drop.sha256, drop.copy_sha256)):
                continue
            if context.source.vanished(name) and any(covers(place.path, name) for place in section.places()):
                with context.store.local(drop.copy_path) as stored:
                    shutil.copyfile(stored, file := self._request.scratch / new_id())
                yield Offer(name, file, "", drop.read_at)

    def _enter_when_ready(self, drop: Drop) -> None:
        self._waiting[drop.name] = drop

    def _enter_waiting(self) -> set[str]:
        """Returns the names of those that were not refused."""
        context, waiting, self._waiting = self._context, self._waiting, {}
        refused = refusals(context.store, self._table, context.source, self._ledger.known, waiting)
        self.changed = [name for name in self.changed if name not in refused]
        for name, drop in waiting.items():
            if name in refused:
                self.refused.setdefault(name, refused[name])
                files = {path for path, _ in drop.batches_of(drop.fragments)}
                context.store.delete(
                    {*files, paths.fragments(drop.fragment_file), paths.quarantine(drop.fragment_file)}
                )
            else:
                self.notes += shrink_note(self._ledger.known.get(name), drop)
                self._enter(drop)
        return waiting.keys() - refused.keys()
