"""Syncs one table: keeps a copy of each new drop, has it cut into fragments, and enters it in the ledger."""

import shutil
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardline.dataset.ledger import known_drops, new_entry, record_entries, without_overwritten
from shardline.dataset.runs import RunContext
from shardline.erasures.records import lacking_fault
from shardline.errors import DataError, ShardlineError
from shardline.formats import paths
from shardline.formats.digest import file_sha256
from shardline.formats.names import file_of
from shardline.gate.lookups import lookup_refusals
from shardline.ingest.extract.ledger import (
    Delivery,
    LedgerWriter,
    mark_gone,
    note_gone,
    remove_gone,
    unready_mirror,
    withdraw_store_files,
)
from shardline.ingest.extract.stats import cutting_seconds
from shardline.lookups.state import Reach, times_of
from shardline.sources.base import Archive, Offer, Request, Source
from shardline.sources.files import Files
from shardline.sources.kinds import is_built_in
from shardline.sources.listing import FileStatus, covers
from shardline.spec.base import SpecKeys
from shardline.spec.source import FileSource, SqlSource
from shardline.spec.windows import Window
from shardline.store.records import Drop, new_id, timestamp
from shardline.telemetry.progress import Advance
from shardline.wording import counted, listed

if TYPE_CHECKING:
    from shardline.ingest.extract.reading import DropReader
    from shardline.ingest.extract.tasks import CutCopy, DropReading

_TASKS = "shardline.ingest.extract.tasks"
# For how long a source's offers are gathered before the workers get them. A killed run loses no more than that.
_LOCAL_SECONDS = 20
_REMOTE_SECONDS = 600


def outdated_drops(source: Source, drops: Iterable[Drop]) -> list[Drop]:
    return [drop for drop in drops if drop.state == "active" and drop.settings != source.settings(drop.name)]


def _within_dates(context: RunContext, drops: list[Drop]) -> list[Drop]:
    """Leaves out the drops that a trial with dates is known not to need, as their rows were placed as it would."""
    if context.only is None or context.lookup or context.spec.lookups.keys() - context.lookups.keys():
        return drops

    def placing(spec: SpecKeys) -> object:
        partition = {key: spec.get("partition", {}).get(key) for key in ("column", "grain", "timezone")}
        column = spec.get("columns", {}).get(partition["column"], {})
        return partition, spec.get("columns") if "expr" in column else column, spec.get("source")

    history = context.catalog.history
    specs = {run.id: run.spec for run in history.runs(drop.run for drop in drops).values()}
    alike = {one for one in set(specs.values()) if placing(history.spec(one).spec) == placing(context.spec.describe())}
    return [drop for drop in drops if specs.get(drop.run) not in alike or not context.only.isdisjoint(drop.fragments)]


@dataclass(frozen=True)
class Wanted:
    """What a run asks of a table. `Request` describes the first three."""

    windows: list[Window] | None
    backfill: bool = False
    settled: Collection[Window] = ()
    allow_shrink: bool = False


class TableSync:
    """One run's reading of one table, be it the dataset's source or a lookup's."""

    def __init__(self, context: RunContext, wanted: Wanted, scratch: Path) -> None:
        self.changed: dict[str, None] = {}
        """The names of the drops that were new or changed, in order."""
        self.notes: list[str] = []
        self.refused: dict[str, str] = {}
        self.refused_times: dict[str, Reach] = {}
        """Those of a lookup's refused drops that could be read."""
        self.claimed: set[str] = set()
        """The hashes of erased people's keys into lookups that other people's rows have now."""
        self._is_queried = isinstance(context.table_spec.source, SqlSource)
        self._context, self._allow_shrink, origin = context, wanted.allow_shrink, context.origin
        entries = [drop for drop in context.catalog.ledger() if drop.lookup == context.lookup and not drop.is_history]
        known = {drop.name: drop for drop in entries if drop.origin == origin}
        self._archive = Archive(context.store, [drop for drop in entries if drop.origin != origin])
        only = None if context.lookup else context.only
        self._request = Request(
            dict(known),
            wanted.windows,
            context.now,
            scratch,
            self.notes,
            self.refused,
            self._archive,
            only,
            wanted.backfill,
            wanted.settled,
            context.all_sources,
        )
        self._before = dict(known)
        self._remembers = bool(context.lookup and context.spec.remembers(context.lookup))
        self._is_first, self._only_erased = not known, 0
        self._lacking: dict[str, list[str]] = {}
        self._ledger = LedgerWriter(context, known, self.notes)
        self._waiting: dict[str, Drop] = {}
        """Drops that enter the ledger together: once their images are loaded, or a lookup's are known to agree."""

    def read(self) -> None:
        context = self._context
        if context.source.mirrors or self._remembers:
            self._ledger.hold()
        # First, so that no other run stages a replacement unawares.
        if isinstance(context.source, Files) and not context.source.mirrors:
            mark_gone(context, self._ledger.known)
        try:
            self._take(self._archived_files())
            self._request = replace(self._request, known={**self._request.known, **self._waiting})
            self._read_offers()
            with self._ledger.in_bulk():
                self._read_outdated_copies()
        finally:  # a lost connection loses none of the windows before it
            returning = self._admit_lookup_drops()
            self._ledger.save_stamps()
        # Where new content was refused, the stored copy counts on, and may have to be read in another way.
        if returning:
            self._read_outdated_copies(skipped=self._ledger.known.keys() - returning)
            self._admit_lookup_drops()
        if self._only_erased:
            self.notes.append(f"Passed over {counted(self._only_erased, 'file')} named after an erased value.")
        self.notes += [
            f"Warning: {lacking_fault(name, drops, context.lookup or '')}" for name, drops in self._lacking.items()
        ]
        if context.table_spec.images:
            self._index_images()

    def recut(self) -> None:
        """In place of `read` and `finish`: parses again the copies that were cut by other rules, and asks no source."""
        with self._ledger.in_bulk():
            self._read_again(outdated_drops(self._context.source, self._ledger.known.values()))
        self._admit_lookup_drops()

    def finish(self) -> None:
        """Sees to the files that have gone, and retires the drops of other origins that the present ones replace."""
        context, ledger = self._context, self._ledger
        self.notes += withdraw_store_files(context.source, ledger)
        if not context.source.mirrors:
            self._release()
            ledger.save_stamps()
            self.notes += note_gone(context, ledger.known)
        elif unready := unready_mirror(context.source, self._request.known, self.changed, self.refused):
            ledger.discard()
            self.notes.append(unready)
            self.changed = {}
        else:
            self.notes += remove_gone(context.source, ledger)
            self._release()
        ledger.save_stamps()
        files = [drop for drop in self._archive.former if drop.query is None and drop.name in ledger.known]
        replaced = (
            drop for drop in [*files, *([] if self.refused else self._archive.replaced)] if drop.state == "active"
        )
        record_entries(context, [new_entry(context, drop, state="replaced", stamp="") for drop in replaced])
        if context.lookup and self._is_first:
            self._note_predecessors()
        if context.lookup and not context.table_spec.times and not context.spec.lookups[context.lookup].embed:
            self._discard_replaced_fragments()

    @property
    def overtaken(self) -> bool:
        """Whether another run changed a mirror's ledger meanwhile. The two may have seen different files."""
        if not self._context.source.mirrors:
            return False
        ours, entered = self._ledger.known, known_drops(self._context)
        return any(name not in ours or drop.id != ours[name].id for name, drop in entered.items())

    def _release(self) -> None:
        """Enters the held drops along with the rows that they replace, so that no run sees only the former."""
        context, earlier = self._context, list[Drop]()
        ledgers = (self._before, self._ledger.known) if self._remembers else ({}, {})
        before, after = (without_overwritten(context.table_spec, some.values())[0] for some in ledgers)
        if before and [(d.name, d.sha256) for d in before] != [(d.name, d.sha256) for d in after]:
            from shardline.ingest.extract.history import remember_changes  # Arrow, which an idle run does without

            earlier, notes = remember_changes(context, before, after)
            self.notes += notes
        self._ledger.release(earlier)

    def _discard_replaced_fragments(self) -> None:
        """An overwritten table would else add all its rows to the store each night. Another run may still read them."""
        context, known = self._context, self._ledger.known
        replaced = {old.fragment_file: old for name, old in self._before.items() if known[name].sha256 != old.sha256}
        if not replaced or any(run.id != context.run.id for run in context.catalog.history.running()):
            return
        needed = {drop.fragment_file for drop in context.catalog.ledger() if drop.state == "active"}
        unneeded = (drop for file, drop in replaced.items() if file not in needed)
        context.store.delete({path for drop in unneeded for path, _ in drop.batches_of(drop.fragments)})

    def _read_offers(self) -> None:
        source, title = self._context.source, f"Extracting {self._context.lookup or ''}".strip()
        with self._context.progress.step(title, len(source.pending(self._request.known)) or None) as advance:
            if isinstance(source, Files) and is_built_in(source):
                with self._ledger.in_bulk():
                    left = self._read_files(source, advance)
                self._take(source.copied_files(left, self._request), advance)
            else:
                self._take(source.offers(self._request), advance)

    def _read_files(self, source: Files, advance: Advance) -> dict[str, FileStatus]:
        """Has the workers copy and cut the files that are ready. Returns those that are left to this process."""
        ready, missed, unread, known = source.ready_files(self._request), {}, {}, self._ledger.known
        workers, seconds = self._context.workers, sum(cutting_seconds(status.bytes) for status in ready.values())
        same_sizes = all(name in known and known[name].bytes == status.bytes for name, status in ready.items())
        if not ready or (same_sizes and not workers.shares(seconds)):  # to find them only touched takes no Arrow
            return ready
        workers.expect(seconds, _TASKS)  # first, so that they import Arrow and DuckDB while this process does
        read_at = timestamp()
        for name, reading in zip(ready, self._reader.files(ready, self._ledger.forgotten_files), strict=True):
            if not reading.sha256:
                missed[name] = ready[name]
                continue
            delivery = Delivery(name, ready[name].stamp, read_at)
            with self._refusing(name):
                is_new = not self._ledger.recognises(delivery, reading.sha256, partial(getattr, reading, "content"))
                if is_new and (reading.stats or reading.refusal or reading.erased):
                    self._accept(delivery, reading)
                elif is_new:  # it has a forgotten file's content, but its folders give other values
                    unread[name] = ready[name]
            advance(1)
        if missed and workers.remote:
            self.notes.append(
                f"The workers could not read {listed(list(missed), 2)}, so the driver tried in their place."
            )
        return missed | unread

    def _take(self, offers: Iterable[Offer], advance: Advance = lambda count: None) -> None:
        """Stores the copies that are new, and has the workers cut them, many at a time."""
        context, stored, since = self._context, list[tuple[Delivery, "CutCopy"]](), time.monotonic()
        patience = _REMOTE_SECONDS if context.workers.remote else _LOCAL_SECONDS
        try:
            for offer in offers:
                with self._refusing(offer.name):
                    stored += self._store_copy(offer)
                offer.file.unlink(missing_ok=True)
                advance(1)
                if not is_built_in(context.source) or time.monotonic() - since > patience:
                    batch, stored = stored, []
                    self._cut_copies(batch)
                    since = time.monotonic()
        except ShardlineError:  # a lost connection loses none of the windows before it
            self._cut_copies(stored)
            raise
        self._cut_copies(stored)

    def _store_copy(self, offer: Offer) -> list[tuple[Delivery, "CutCopy"]]:
        context, sha256 = self._context, file_sha256(offer.file)
        delivery = Delivery(offer.name, offer.stamp, offer.read_at, offer.partition, offer.query)
        if self._ledger.recognises(delivery, sha256, partial(context.source.content_hash, offer.file)):
            return []
        return [(delivery, self._reader.keep(offer, sha256))]

    def _cut_copies(self, stored: list[tuple[Delivery, "CutCopy"]]) -> None:
        readings = self._reader.copies([task for _, task in stored]) if stored else ()
        with self._ledger.in_bulk():
            for (delivery, _), reading in zip(stored, readings, strict=True):
                with self._refusing(delivery.name):
                    self._accept(delivery, reading)

    def _read_outdated_copies(self, skipped: Collection[str] = ()) -> None:
        context = self._context
        drops = (drop for name, drop in (self._ledger.known | self._waiting).items() if name not in skipped)
        if context.source.mirrors:
            drops = (drop for drop in drops if not context.source.vanished(drop.name))
        self._read_again(_within_dates(context, outdated_drops(context.source, drops)))

    def _read_again(self, outdated: list[Drop]) -> None:
        if not outdated:
            return
        tasks = [self._reader.recut_task(drop) for drop in outdated]
        with self._context.progress.step("Reading stored copies again", len(outdated)) as advance:
            for drop, reading in zip(outdated, self._reader.copies(tasks), strict=True):
                with self._refusing(drop.name):
                    self._enter_when_ready(
                        drop.model_copy(update=self._fields(drop.name, drop.partition, reading) | {"images": None})
                    )
                advance(1)

    def _archived_files(self) -> Iterator[Offer]:
        """For a lookup, the stored copies of the files in its path that went after another table read them."""
        context, known = self._context, self._ledger.known
        if (
            not (context.lookup and isinstance(section := context.table_spec.source, FileSource))
            or context.source.mirrors
        ):
            return
        delivered = (drop for drop in context.catalog.ledger() if drop.query is None and not drop.is_history)
        newest = {drop.name: drop for drop in delivered if not (drop.lookup and drop.state == "replaced")}
        for name, drop in newest.items():
            is_known = (
                name in known
                and known[name].state != "replaced"
                and known[name].sha256 in (drop.sha256, drop.copy_sha256)
            )
            if drop.state != "active" or is_known:
                continue
            is_wanted = section.append or not drop.is_earlier_version
            if (
                is_wanted
                and context.source.vanished(name)
                and any(covers(one.path, file_of(name)) for one in section.places())
            ):
                with context.store.local(drop.copy_path) as stored:
                    shutil.copyfile(stored, file := self._request.scratch / new_id())
                yield Offer(name, file, "", drop.read_at)

    def _admit_lookup_drops(self) -> set[str]:
        """Enters a lookup's waiting drops that the gate lets pass. Returns the delivered ones that it refused."""
        context, known = self._context, self._ledger.known
        if not context.lookup:
            return set()
        waiting, self._waiting = self._waiting, {}
        refused = lookup_refusals(context, known, waiting, allow_shrink=self._allow_shrink)
        returning = self.changed.keys() & refused.keys()
        self.changed = {name: None for name in self.changed if name not in refused}
        with self._ledger.in_bulk():
            for name, drop in waiting.items():
                if name in refused:
                    self.refused.setdefault(name, refused[name].message)
                    if drop.spans and refused[name].kind == "conflict":
                        self.refused_times[name] = times_of([drop])
                    files = {path for path, _ in drop.batches_of(drop.fragments)}
                    context.store.delete(
                        {*files, paths.fragments(drop.fragment_file), paths.quarantine(drop.fragment_file)}
                    )
                else:
                    self._enter(drop)
        return returning

    def _note_predecessors(self) -> None:
        """On a lookup's first reading, warns of the drops that it leaves behind if it was renamed or moved."""
        ledger, others = self._context.catalog.ledger(), {None, *self._context.lookups} - {self._context.lookup}
        unread = [
            drop
            for drop in ledger
            if drop.state == "active" and drop.name not in self._ledger.known and not drop.is_history
        ]
        if left := [drop for drop in unread if drop.lookup not in others]:
            names = listed(sorted({drop.label for drop in left}), 2)
            self.notes.append(
                f"Warning: {names}, which the lookup {left[0].lookup} read, will not count here. "
                "If this lookup took that one's place and needs those rows, undo the edit."
            )

    def _index_images(self) -> None:
        from shardline.ingest.extract.images import index_drops

        indexed = index_drops(self._context, self._ledger.known, self._waiting)
        self.notes += indexed.notes
        for drop in indexed.drops:
            self._enter(drop)
            if drop.name not in self._waiting:
                self.changed[drop.name] = None

    @cached_property
    def _reader(self) -> "DropReader":
        from shardline.ingest.extract.reading import DropReader  # Arrow and DuckDB, which an idle run does without

        return DropReader(self._context, self._ledger.known)

    def _fields(self, name: str, partition: str | None, reading: "DropReading") -> dict[str, Any]:
        """Raises DataError if the drop is refused."""
        stats = self._reader.admitted(name, partition, reading)
        self.notes += [f"{name}: {note}" for note in stats.notes]
        if reading.found:
            self.claimed |= reading.found.claimed
            for column in reading.found.lacking if self._context.lookup and self._is_queried else ():
                self._lacking.setdefault(column, []).append(name)
        return self._reader.fields(name, reading, stats)

    def _accept(self, delivery: Delivery, reading: "DropReading") -> None:
        context = self._context
        if not (reading.stats or reading.refusal):
            self._only_erased += 1
            return
        drop = Drop(
            origin=context.origin,
            lookup=context.lookup,
            sha256=reading.sha256,
            content=reading.content,
            bytes=reading.bytes,
            run=context.run.id,
            **vars(delivery),
            **self._fields(delivery.name, delivery.partition, reading),
        )
        self.changed[drop.name] = None
        if drop.unassigned and not drop.lookup:
            self.notes.append(
                f"{drop.name}: {counted(drop.unassigned, 'row')} without a usable time went to quarantine."
            )
        if drop.erased and drop.erased.total:
            self.notes.append(f"{drop.name}: left out {counted(drop.erased.total, 'row')} with an erased value.")
        if not drop.rows and drop.query is None and not context.source.is_part(drop.name):
            self.notes.append(f"{drop.name} has no rows.")
        self._enter_when_ready(drop)

    @contextmanager
    def _refusing(self, name: str) -> Iterator[None]:
        """Refuses a drop that cannot be read. Its earlier rows, and all other drops, are left alone."""
        try:
            yield
        except DataError as error:
            self.refused.setdefault(name, str(error))

    def _enter_when_ready(self, drop: Drop) -> None:
        if self._context.lookup or self._context.table_spec.images:
            self._waiting[drop.name] = drop
        else:
            self._enter(drop)

    def _enter(self, drop: Drop) -> None:
        self._ledger.enter(drop, delivered=drop.name in self.changed)
