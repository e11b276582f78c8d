"""Searches every stored copy for the erased rows, and has those that still count stored again without them."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

from shardline.dataset.ledger import new_entry, stored_content
from shardline.dataset.revocations import tombstone
from shardline.dataset.runs import RunContext
from shardline.errors import DataError, UsageError
from shardline.formats import paths
from shardline.ingest.eraser import FoundRows, RowEraser
from shardline.ingest.extract.images import image_files, index_drops
from shardline.ingest.extract.reading import DropReader
from shardline.spec.load import restore_spec
from shardline.store import Store
from shardline.store.records import Drop


@dataclass(frozen=True)
class SearchedDrop:
    drop: Drop
    is_active: bool
    """Whether it is the ledger's newest entry of its name, and its rows may count."""
    found: FoundRows | None = None
    """None if its copy is gone, or cannot be read."""
    table: RunContext | None = None
    """The run under the spec that it was read with."""
    has_more: bool = False
    """Whether its copy has tables that were not searched."""
    holds_only_erased_rows: bool = False
    """Whether it is named after an erased value, and has no other rows."""
    is_suspect: bool = False
    """Whether it lacks an erased column, and a later reading of it has erased rows."""

    @property
    def rows(self) -> int:
        return len(self.found.numbers) if self.found else 0

    @property
    def holds_rows(self) -> bool:
        return self.rows > 0 or self.is_suspect

    @property
    def is_clean(self) -> bool:
        return self.found is not None and not self.holds_rows and not self.has_more

    def files(self, store: Store) -> list[str]:
        """Those that may hold erased rows."""
        if self.is_clean:
            return []
        spared = paths.quarantine(self.drop.fragment_file) if self.found and not self.found.rejected else None
        return [path for path in (*self.drop.files, *image_files(store, self.drop)) if path != spared]


def search_copies(context: RunContext, drops: Collection[Drop]) -> list[SearchedDrop]:
    """Raises DataError if a drop that counts cannot be searched."""
    active = {drop.id for drop in context.catalog.ledger() if drop.state == "active"}
    counting, readers = {table.origin for table in context.tables}, _Readers(context)
    searched, seen = [], dict[tuple[str, ...], SearchedDrop]()
    with context.progress.step("Searching the stored copies", len(drops)) as advance:
        for drop in sorted(drops, key=lambda drop: (drop.id not in active, drop.origin, drop.settings, drop.name)):
            key = drop.copy_sha256, drop.origin, drop.name, drop.settings
            try:
                seen[key] = seen.get(key) or _search(drop, readers.table_of(drop))
                searched.append(replace(seen[key], drop=drop, is_active=drop.id in active))
            except DataError as error:
                if drop.id in active and drop.origin in counting:
                    raise DataError(
                        f"The stored copy of {drop.label} cannot be searched, so nothing was erased: {error} Or "
                        "`forget` it."
                    ) from None
                searched.append(SearchedDrop(drop, drop.id in active))
            advance(1)
    holders = {(one.drop.lookup, one.drop.name) for one in searched if one.is_active and _had_rows(one)}
    return [_suspected(one) if (one.drop.lookup, one.drop.name) in holders else one for one in searched]


def entries_without(context: RunContext, searched: list[SearchedDrop]) -> list[Drop]:
    """Stores the copies, fragments and packs that lack the erased rows. They count once the ledger has the entries."""
    due = [one for one in searched if one.is_active and not one.is_clean]
    entries = [new_entry(context, one.drop, state="replaced", stamp="", example=None) for one in due if not one.table]
    entries += [tombstone(context, one.drop, "erase") for one in due if one.holds_only_erased_rows]
    rewritten = [(one.table, one.drop) for one in due if one.table and not one.holds_only_erased_rows]
    for _, group in groupby(rewritten, lambda pair: id(pair[0])):
        tables, drops = zip(*group, strict=True)
        # Each entry goes on naming the run that read the drop, whose spec is the one to read its copy with.
        entries += [new_entry(context, drop, run=drop.run) for drop in _cut_again(tables[0], drops)]
    return entries


def _search(drop: Drop, table: RunContext) -> SearchedDrop:
    eraser = RowEraser(table.erasures, table.spec)
    with table.store.local(drop.copy_path) as copy:
        found, has_more = eraser.find(table.source, drop.name, copy), table.source.has_unread_tables(copy)
    holds_only_erased_rows = (
        0 < found.total == len(found.numbers) and not drop.query and eraser.is_named_after(drop.name)
    )
    return SearchedDrop(drop, False, found, table, has_more, holds_only_erased_rows)


def _had_rows(one: SearchedDrop) -> bool:
    return bool(one.rows or (one.drop.erased and one.drop.erased.total))


def _suspected(one: SearchedDrop) -> SearchedDrop:
    """An earlier reading that could not tell whose rows it has may have the erased ones anywhere."""
    if one.is_active or not (one.found and one.found.lacking):
        return one
    anywhere = replace(one.found, partitions=Counter(one.drop.fragments.keys()), rejected=True, reaches_others=True)
    return replace(one, found=anywhere, is_suspect=True)


def _cut_again(table: RunContext, drops: Collection[Drop]) -> list[Drop]:
    known = {drop.name: drop for drop in drops}
    reader, cut = DropReader(table, known), {}
    tasks = list(map(reader.recut_task, drops))
    with table.progress.step("Storing copies without those rows", len(tasks)) as advance:
        for drop, reading in zip(drops, reader.copies(tasks), strict=True):
            try:
                stats = reader.admitted(drop.name, drop.partition, reading, limited=False)
                fields = reader.fields(drop.name, reading, stats) | {"content": stored_content(table, drop)}
            except DataError as error:
                raise DataError(f"{drop.label}: {error} Or `forget` it. Nothing was erased.") from None
            # A history keeps its span even without rows, so that to forget it reaches the stagings.
            cut[drop.name] = drop.model_copy(update=fields | ({"spans": drop.spans} if drop.is_history else {}))
            advance(1)
    return index_drops(table, known, cut).drops if table.table_spec.images else list(cut.values())


class _Readers:
    """Finds the spec under which a drop was read. That of an older drop, or of another origin, may be an older one."""

    def __init__(self, context: RunContext) -> None:
        self._context, self._present = context, [*context.tables, *context.histories]
        self._tables_under = cache(self._restored)

    def table_of(self, drop: Drop) -> RunContext:
        for table in self._tables(drop):
            if table.origin == drop.origin and table.source.settings(drop.name) == drop.settings:
                return table
        # An earlier version cut it by other rules. Its own run's spec still tells how to read its cells.
        for table in self._tables_of_its_run(drop) if drop.lookup else ():
            if table.origin == drop.origin:
                return table
        raise DataError("the spec that it was read with is not known. Run with a spec under which it can be read.")

    def _tables(self, drop: Drop) -> Iterator[RunContext]:
        yield from self._present
        yield from self._tables_of_its_run(drop)
        for name in self._context.store.names(paths.SPECS):
            yield from self._tables_under(name.removesuffix(".json"))

    def _tables_of_its_run(self, drop: Drop) -> Iterator[RunContext]:
        for run in self._context.catalog.history.runs([drop.run]).values():
            yield from self._tables_under(run.spec)

    def _restored(self, spec_id: str) -> list[RunContext]:
        context = self._context
        with suppress(UsageError):  # as when its plug-in is no longer installed
            earlier = context.under(restore_spec(context.catalog.history.spec(spec_id).spec, context.spec))
            return [*earlier.tables, *earlier.histories]
        return []
