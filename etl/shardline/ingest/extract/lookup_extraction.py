"""Reads a lookup's table. Its drops enter the ledger only once they are known to agree with the others."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, cast

from shardline.formats import paths
from shardline.ingest.extract.extraction import Extraction
from shardline.ingest.extract.lookup_checks import refusals, shrink_note
from shardline.spec.lookup_table import LookupTable
from shardline.store.records import Drop
from shardline.wording import listed

if TYPE_CHECKING:
    from shardline.ingest.extract.fragments import FragmentedDrop


class LookupExtraction(Extraction):
    def read(self) -> None:
        try:
            super().read()
        finally:  # a lost connection loses none of the windows before it
            delivered, entered = set(self.changed), self._enter_waiting()
        # Where new content was refused, the stored copy counts on, and may have to be read in another way.
        if returning := delivered - entered:
            self._read_outdated_copies(skipped=self._ledger.known.keys() - returning)
            self._enter_waiting()

    def note_predecessors(self, declared: Collection[str]) -> None:
        """On a lookup's first reading, warns of the drops that it would lose if it is another one renamed."""
        if self._request.known:
            return
        ledger = self._context.catalog.ledger()
        unread = [drop for drop in ledger if drop.state == "active" and drop.name not in self._ledger.known]
        if left := [drop for drop in unread if drop.lookup and drop.lookup not in declared]:
            self.notes.append(
                f"Warning: {listed([drop.label for drop in left], 2)} of the lookup {left[0].lookup}, which has left "
                "the spec, will not count here. If this lookup is that one renamed, give it its earlier name again."
            )

    @property
    def _table(self) -> LookupTable:
        return cast(LookupTable, self._context.spec)

    def _fragment(self, name: str, copy: Path, partition: str | None) -> "FragmentedDrop":
        from shardline.ingest.extract.lookup_fragments import fragment_lookup_drop

        fragmented = fragment_lookup_drop(self._context.store, self._table, self._context.source, name, copy)
        self.notes += fragmented.notes
        return fragmented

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
                context.store.delete([paths.fragments(drop.fragment_file), paths.quarantine(drop.fragment_file)])
            else:
                self.notes += shrink_note(self._ledger.known.get(name), drop)
                self._enter(drop)
        return waiting.keys() - refused.keys()
