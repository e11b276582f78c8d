"""Keeps the ledger by content: tells copies, renames, corrections, forgotten drops and files that have gone apart."""

import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from shardline.catalog.database import PendingWrites
from shardline.dataset.ledger import give_same_cells, known_drops, new_entry, record_entries, restamp, stored_content
from shardline.dataset.revocations import Cause, tombstone
from shardline.dataset.runs import RunContext
from shardline.erasures.names import is_named_after
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.names import file_of, version_name
from shardline.formats.values import agree, path_values
from shardline.sources.base import Source
from shardline.sources.files import Files, is_store_file
from shardline.spec.source import FileSource
from shardline.store.records import Drop
from shardline.wording import counted, listed

if TYPE_CHECKING:
    from shardline.dataset.drop_rows import DropRows


@dataclass(frozen=True)
class Delivery:
    """What a source tells of a drop, besides its bytes."""

    name: str
    stamp: str
    read_at: str
    partition: str | None = None
    query: str | None = None


class LedgerWriter:
    """The ledger as one extract leaves it, and notes on what that made of each name."""

    def __init__(self, context: RunContext, known: dict[str, Drop], notes: list[str]) -> None:
        self._context = context
        self.known = known
        self._notes = notes
        self._held: list[Drop] | None = None
        self._pending: PendingWrites[Drop] | None = None
        self._restamped: dict[str, Drop] = {}
        self._names: dict[tuple[str, str | None], dict[str, None]] = {}
        """The names that have had each identity, so that no entry takes a pass over the ledger."""
        self._unhashed: dict[int, list[str]] = {}
        """The older entries that lack their content's hash, by their number of rows."""
        for drop in known.values():
            self._names.setdefault(drop.identity, {})[drop.name] = None
            if drop.content is None:
                self._unhashed.setdefault(drop.rows, []).append(drop.name)
        self._versions: dict[str, list[str]] = {}
        """The names of each file's earlier versions."""
        for name in (name for name, drop in known.items() if drop.is_earlier_version):
            self._versions.setdefault(file_of(name), []).append(name)

    def recognises(self, delivery: Delivery, sha256: str, content: Callable[[], str | None]) -> bool:
        """Whether a delivery is what its name had before, or a forgotten drop. Either way it has nothing new."""
        old = self.known.get(delivery.name)
        if old and old.state == "active" and (old.sha256 == sha256 or self._has_same_rows(old, delivery, content)):
            self._restamp(old, stamp=delivery.stamp, read_at=delivery.read_at)
            return True
        forgotten = self._forgotten_as(delivery, sha256, content)
        if forgotten is None:
            if old and old.state == "forgotten":
                self._notes.append(f"{delivery.name} was forgotten, but has other content now, so it counts again.")
            return False
        if old and old.state == "active":
            raise DataError(
                f"it has the content of {forgotten.name}, which was forgotten. Deliver other rows, or `forget` it too."
            )
        if self._context.erasures.requests and not old and is_named_after(delivery.name, self._context.erasures):
            return True  # the ledger must not have that name
        seen = {"stamp": delivery.stamp, "read_at": delivery.read_at}
        if old and old.state == "forgotten" and old.identity == forgotten.identity:
            self._restamp(old, **seen)
        else:
            lookup = self._context.lookup
            place = {"name": delivery.name, "origin": self._context.origin, "lookup": lookup}
            spans = forgotten.spans if forgotten.lookup == lookup else {}
            self._record(forgotten, example=None, spans=spans, **place, **seen)
        under = "" if forgotten.name == delivery.name else f" as {forgotten.name}"
        self._notes.append(f"Passed over {delivery.name}, which was forgotten{under}.")
        return True

    @property
    def forgotten_files(self) -> frozenset[str]:
        """Their hashes, by bytes and by content."""
        return frozenset(self._forgotten.get(None, ()))

    def enter(self, drop: Drop, *, delivered: bool) -> None:
        """Records a drop. One that was `delivered` by the source, and not cut again, may stand in for others."""
        if delivered and drop.query is None:
            old = self.known.get(drop.name)
            self._complete_contents({drop.rows, *([old.rows] if old else [])})
            is_kept = self._keep_versions(self.known.get(drop.name), drop)
            if old and old.state == "active" and old.rows and not is_kept:
                self._resolve_copies_of(self.known[drop.name], drop)
        self._record(drop)
        if delivered and drop.query is None and drop.rows:
            self._resolve_duplicate_files(drop)

    def revoke(self, drop: Drop, cause: Cause) -> None:
        self._add(tombstone(self._context, drop, cause))

    def save_stamps(self) -> None:
        """Records what was found of the drops that were only touched."""
        drops, self._restamped = self._restamped.values(), {}
        restamp(self._context, drops)

    @contextmanager
    def in_bulk(self) -> Iterator[None]:
        """Lets entries that follow each other closely share a transaction. All are recorded when the block ends."""
        try:
            with PendingWrites(partial(record_entries, self._context)) as self._pending:
                yield
        finally:
            self._pending = None

    def hold(self) -> None:
        """Keeps new entries from other runs until `release`, so that none stages a file beside its replacement."""
        self._held = []

    def release(self, along: Sequence[Drop] = ()) -> None:
        record_entries(self._context, [*along, *(self._held or [])])
        self._held = None

    def discard(self) -> None:
        """Ends a `hold` without its entries."""
        self._held, self.known = None, known_drops(self._context)

    def _has_same_rows(self, old: Drop, delivery: Delivery, content: Callable[[], str | None]) -> bool:
        """A warehouse may give the same rows in another order."""
        return bool(old.query) and old.stamp == delivery.stamp and stored_content(self._context, old) == content()

    def _keep_versions(self, old: Drop | None, new: Drop) -> bool:
        """Keeps an overwritten file under a name of its own, unless its new version corrects it. Returns whether so."""
        context, section = self._context, self._context.table_spec.source
        if not isinstance(section, FileSource) or section.mirror or section.append is False:
            return False
        if not section.append and (context.lookup or context.spec.partition is None):
            return False

        def is_corrected(drop: Drop) -> bool:
            return drop.identity == new.identity if section.append else not self._rows.has_moved_on(drop, new)

        for version in (self.known[name] for name in self._versions.get(new.name, ()) if new.rows):
            if version.state == "active" and not section.append and is_corrected(version):
                self._record(version, state="replaced")
        if not (old and old.state == "active" and old.rows) or is_corrected(old):
            return False
        if not self._copies_of(old):
            self._record(old, name=(name := version_name(old.name, old.read_at)), stamp="", run=old.run)
            self._versions.setdefault(old.name, []).append(name)
        return True

    def _resolve_duplicate_files(self, drop: Drop) -> None:
        """Others with a new drop's content are its copies, its earlier names, or rows of another `key=value` folder."""
        source, beside = self._context.source, []
        for other in self._with_content_of(drop):
            if not give_same_cells(source, drop.name, other.name):
                continue
            if source.vanished(other.name) and (other.stamp or other.is_copy_of(drop)):
                self._record(other, state="renamed", stamp="")
            elif not other.is_copy_of(drop):
                beside += [] if agree(path_values(other.name), path_values(drop.name)) else [other.name]
                continue
            same = "bytes" if other.sha256 == drop.sha256 else "content"
            self._notes.append(f"{drop.name} has the same {same} as {other.name}, and counts once.")
        if beside:
            names = listed(beside, 1)
            self._notes.append(f"{drop.name} has the content of {names}, but other `key=value` folders, so it counts.")

    def _resolve_copies_of(self, old: Drop, new: Drop) -> None:
        """A file is corrected. Its deleted copies go with its old rows, and the others begin to count by themselves."""
        if old.identity == new.identity:
            return
        # A name such as latest.csv, which each night is a copy of that night's file, corrects nothing.
        corrects = not self._copies_of(new)
        for copy in self._copies_of(old):
            related = copy.run != old.run or not new.rows or copy.fragments.keys() & new.fragments.keys()
            if corrects and related and self._context.source.vanished(copy.name):
                self._record(copy, state="renamed", stamp="")
                self._notes.append(f"{copy.name}, a copy of {new.name} that has gone, is replaced along with it.")

    def _copies_of(self, drop: Drop) -> list[Drop]:
        return [other for other in self._with_content_of(drop) if other.is_copy_of(drop)]

    def _with_content_of(self, drop: Drop) -> list[Drop]:
        others = (self.known[name] for name in self._names.get(drop.identity, ()) if name != drop.name)
        return [other for other in others if other.state == "active" and other.identity == drop.identity]

    def _complete_contents(self, row_counts: Collection[int]) -> None:
        """Hashes the content of older entries that lack it, where their number of rows says that it may matter."""
        for drop in [self.known[name] for rows in row_counts for name in self._unhashed.pop(rows, ())]:
            if drop.content is None and drop.state == "active":
                content = stored_content(self._context, drop)
                (self._restamp if content in (None, drop.sha256) else self._record)(drop, content=content)

    def _forgotten_as(self, delivery: Delivery, sha256: str, content: Callable[[], str | None]) -> Drop | None:
        by_hash, source = self._forgotten.get(delivery.partition), self._context.source
        if not by_hash:
            return None
        tombstones = by_hash.get(sha256) or by_hash.get(content() or sha256, [])
        return next((drop for drop in tombstones if give_same_cells(source, drop.name, delivery.name)), None)

    @cached_property
    def _rows(self) -> "DropRows":
        from shardline.dataset.drop_rows import DropRows  # Arrow and DuckDB, which an idle run does without

        return DropRows(self._context)

    @cached_property
    def _forgotten(self) -> dict[str | None, dict[str, list[Drop]]]:
        """The tombstones of forgotten drops, oldest first, by partition and then by either hash."""
        found: dict[str | None, dict[str, list[Drop]]] = {}
        for drop in self._context.catalog.tombstones():
            for key in filter(None, {drop.sha256, stored_content(self._context, drop)}):
                found.setdefault(drop.partition, {}).setdefault(key, []).append(drop)
        return found

    def _record(self, drop: Drop, **changes: Any) -> None:
        self._add(new_entry(self._context, drop, **changes))

    def _add(self, entry: Drop) -> None:
        self._index(entry)
        if self._held is not None:
            self._held.append(entry)
        elif self._pending:
            self._pending.add(entry)
        else:
            record_entries(self._context, [entry])

    def _restamp(self, drop: Drop, **changes: Any) -> None:
        self._restamped[drop.id] = drop.model_copy(update=changes)
        self._index(self._restamped[drop.id])

    def _index(self, entry: Drop) -> None:
        self.known[entry.name] = entry
        self._names.setdefault(entry.identity, {})[entry.name] = None


# What becomes of the files that were read before, and that the source no longer has.


def gone_drops(source: Source, known: Mapping[str, Drop]) -> list[Drop]:
    return [drop for drop in known.values() if drop.state == "active" and source.vanished(drop.name)]


def unready_mirror(
    source: Source, before: Mapping[str, Drop], delivered: Collection[str], refused: Collection[str]
) -> str | None:
    """Why a mirror must stay as the ledger had it `before`. Taken in part, a change would lose or repeat rows."""
    gone = [drop.name for drop in gone_drops(source, before)]
    replaced = [name for name in delivered if name in before and before[name].state == "active"]
    folders, jobs = set(map(posixpath.dirname, [*gone, *replaced])), set(map(source.job_of, delivered)) - {None}
    if gone and refused:
        until = f"{listed(sorted(refused), 2)} can be read"
    elif waiting := [
        name for name in source.waiting() if posixpath.dirname(name) in folders or source.job_of(name) in jobs
    ]:
        until = f"{listed(waiting, 2)} is ready"
    elif any(map(source.is_being_replaced, gone)):
        until = "the `marker` is back"
    else:
        return None
    cause = (
        f"{_have_gone(len(gone))}: {listed(gone, 2)}"
        if gone
        else f"{listed(list(delivered), 2)} may be part of a larger change"
    )
    return f"{cause}. All rows stay as they were until {until}."


def remove_gone(source: Source, ledger: LedgerWriter) -> list[str]:
    """Revokes the files that have left a mirror. Returns notes."""
    if not (gone := gone_drops(source, ledger.known)):
        return []
    for drop in gone:
        ledger.revoke(drop, "mirror")
    rows = counted(sum(drop.rows for drop in gone), "row")
    return [f"{_have_gone(len(gone))}, with {rows}: {listed([drop.name for drop in gone], 2)}."]


def withdraw_store_files(source: Source, ledger: LedgerWriter) -> list[str]:
    """Revokes the files of a store that version 0.1 took for drops, which repeated their rows. Returns notes."""
    if not isinstance(source, Files):
        return []
    own = [drop for drop in gone_drops(source, ledger.known) if is_store_file(source, drop.name)]
    for drop in own:
        # A stored copy has a real file's bytes, which `forget` would bar.
        ledger.revoke(drop, "mirror" if drop.name.endswith(paths.copy(drop.sha256)) else "forget")
    return [f"Withdrew {listed([drop.name for drop in own], 2)}, which Shardline itself wrote."] if own else []


def mark_gone(context: RunContext, known: Mapping[str, Drop]) -> list[Drop]:
    """Takes the stamps of the files that have gone since the last run, by which the gate knows them. Returns those."""
    gone = [drop for drop in gone_drops(context.source, known) if drop.stamp]
    restamp(context, (drop.model_copy(update={"stamp": ""}) for drop in gone))
    return gone


def note_gone(context: RunContext, known: Mapping[str, Drop]) -> list[str]:
    if not (gone := mark_gone(context, known)):
        return []
    names = listed([drop.name for drop in gone])
    return [f"{_have_gone(len(gone))}: {names}. The rows stay, unless `shardline forget` withdraws them."]


def _have_gone(count: int) -> str:
    return f"{counted(count, 'file')} that had been read {'has' if count == 1 else 'have'} gone"
