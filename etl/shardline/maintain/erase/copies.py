"""Searches every stored copy for the erased rows, and has those that still count stored again without them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby

from shardline.dataset.ledger import new_entry, stored_content
from shardline.dataset.revocations import tombstone
from shardline.dataset.runs import RunContext
from shardline.erasures.names import is_named_after
from shardline.erasures.records import Erasure, Erasures, PendingPurge
from shardline.errors import DataError, UsageError
from shardline.formats import paths
from shardline.ingest.eraser import RowEraser
from shardline.ingest.extract.fragments import ParseContext
from shardline.ingest.extract.images import image_files, index_drops
from shardline.ingest.extract.reading import DropReader
from shardline.ingest.row_search import FoundRows
from shardline.maintain.erase.tasks import CopyFindings, CopyTask, FindMentions
from shardline.sources.header import loose_name
from shardline.sources.kinds import is_built_in
from shardline.spec.column import source_names
from shardline.spec.load import restore_spec
from shardline.store import Store
from shardline.store.records import Drop, new_id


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
    """Whether its copy holds more than its rows."""
    holds_only_erased_rows: bool = False
    """Whether it is named after an erased value, and has no other rows."""
    is_suspect: bool = False
    """Whether it lacks an erased column or has a value elsewhere, and a later reading of it has erased rows."""
    tokens: Mapping[str, set[str]] = field(default_factory=dict)
    """By column, the hashes of the tokens that its erased rows have."""
    forms: Collection[str] = ()
    """The other spellings of the values that its erased columns have."""
    mentions: Mapping[str, int] = field(default_factory=dict)
    """By the source's column, how many cells of its other rows have a value that is not to be blanked."""
    is_blanked: bool = False

    @property
    def rows(self) -> int:
        return len(self.found.numbers) if self.found else 0

    @property
    def holds_rows(self) -> bool:
        return self.rows > 0 or self.is_suspect or self.is_blanked

    @property
    def is_clean(self) -> bool:
        return self.found is not None and not self.holds_rows and not self.has_more

    def files(self, store: Store) -> list[str]:
        """Those that may hold erased rows."""
        if self.is_clean:
            return []
        spared = paths.quarantine(self.drop.fragment_file) if self.found and not self.found.rejected else None
        return [path for path in (*self.drop.files, *image_files(store, self.drop)) if path != spared]


class Copies:
    """The stored copies of some drops, each with the run under the spec that it is read with."""

    def __init__(self, context: RunContext, drops: Collection[Drop]) -> None:
        """Raises DataError if a drop that counts cannot be read."""
        self._context, readers = context, _Readers(context)
        self._active = {drop.id for drop in context.catalog.ledger() if drop.state == "active"}
        self._counting = {table.origin for table in context.tables}
        self.drops = sorted(drops, key=lambda one: (one.id not in self._active, one.origin, one.settings, one.name))
        self.tables: dict[str, RunContext] = {}
        for drop in self.drops:
            if table := readers.table_of(drop):
                self.tables[drop.id] = table
            else:
                self._give_up(
                    drop, "the spec that it was read with is not known. Run with one under which it can be read."
                )

    def read(self, erasures: Erasures, title: str, tasks: Iterable[CopyTask]) -> dict[str, CopyFindings]:
        """By the id of each drop that could be read. The workers read a copy once, however many entries name it."""
        context, by_table = self._context, dict[int, dict[object, list[CopyTask]]]()
        for task in (task for task in tasks if task.drop.id in self.tables):
            key = task.drop.copy_sha256, task.drop.name, task.drop.settings
            by_table.setdefault(id(self.tables[task.drop.id]), {}).setdefault(key, []).append(task)
        found = {}
        with context.progress.step(title, sum(map(len, by_table.values()))) as advance:
            for groups in (list(groups.values()) for groups in by_table.values()):
                table, firsts = self.tables[groups[0][0].drop.id], [group[0] for group in groups]
                eraser = RowEraser(erasures.model_copy(update={"pending": PendingPurge()}), table.spec, follows=True)
                tools = ParseContext(table.table_spec, frozenset(), eraser, table.source)
                here = (task.run(context.store, tools) for task in firsts)
                outcomes = context.workers.perform(firsts, tools) if is_built_in(table.source) else here
                for group, outcome in zip(groups, outcomes, strict=True):
                    for task in group:
                        if outcome.fault:
                            self._give_up(task.drop, outcome.fault)
                        else:
                            found[task.drop.id] = outcome
                    advance(1)
        return found

    def searched(
        self, erasures: Erasures, requests: list[Erasure], findings: Mapping[str, CopyFindings]
    ) -> list[SearchedDrop]:
        """Adds the mentions of the `requests` to the findings of `FindRows`."""

        def mentions_of(*, blank: bool) -> dict[str, dict[str, int]]:
            some = erasures.model_copy(update={"requests": [one for one in requests if one.blank == blank]})
            tasks = [FindMentions(d, new_id(), findings[d.id].found.numbers) for d in self.drops if d.id in findings]
            found = self.read(some, "Searching their other rows", tasks) if some.requests else {}
            return {drop: one.mentions for drop, one in found.items()}

        staying, blanked, searched = mentions_of(blank=False), mentions_of(blank=True), []
        for drop in self.drops:
            one = SearchedDrop(drop, drop.id in self._active)
            if drop.id in findings and drop.id in self.tables:
                first = findings[drop.id]
                is_all = 0 < first.found.total == len(first.found.numbers)
                one = replace(
                    one,
                    found=first.found,
                    table=replace(self.tables[drop.id], erasures=erasures),
                    has_more=first.has_more,
                    holds_only_erased_rows=is_all and not drop.query and is_named_after(drop.name, erasures),
                    tokens=first.tokens,
                    forms=first.forms,
                    mentions=staying.get(drop.id, {}),
                )
            searched.append(_blanked(one, blanked[drop.id]) if one.found and blanked.get(drop.id) else one)
        holders = {(one.drop.lookup, one.drop.name) for one in searched if one.is_active and _had_rows(one)}
        return [_suspected(one) if (one.drop.lookup, one.drop.name) in holders else one for one in searched]

    def _give_up(self, drop: Drop, fault: str) -> None:
        if drop.id in self._active and drop.origin in self._counting:
            raise DataError(
                f"The stored copy of {drop.label} cannot be searched, so nothing was erased: {fault} Or `forget` it."
            )
        self.tables.pop(drop.id, None)


def entries_without(context: RunContext, searched: list[SearchedDrop]) -> list[Drop]:
    """Stores the copies, fragments and packs that lack the erased rows. They count once the ledger has the entries."""
    due = [one for one in searched if one.is_active and not one.is_clean]
    entries = [new_entry(context, one.drop, state="replaced", stamp="", example=None) for one in due if not one.table]
    entries += [tombstone(context, one.drop, "erase") for one in due if one.holds_only_erased_rows]
    rewritten = [(one.table, one.drop) for one in due if one.table and not one.holds_only_erased_rows]
    for _, group in groupby(rewritten, lambda pair: id(pair[0].source)):
        tables, drops = zip(*group, strict=True)
        # Each entry goes on naming the run that read the drop, whose spec is the one to read its copy with.
        entries += [new_entry(context, drop, run=drop.run) for drop in _cut_again(tables[0], drops)]
    return entries


def _had_rows(one: SearchedDrop) -> bool:
    return bool(one.rows or (one.drop.erased and one.drop.erased.total))


def _suspected(one: SearchedDrop) -> SearchedDrop:
    """An earlier reading that could not tell whose rows it has may have the erased ones anywhere."""
    if one.is_active or not (one.found and (one.found.lacking or one.mentions)):
        return one
    return replace(_anywhere(one), is_suspect=True, mentions={})


def _blanked(one: SearchedDrop, columns: Collection[str]) -> SearchedDrop:
    """If a declared column is blanked, any of the drop's partitions may have had the value."""
    assert one.table

    def steps(names: Iterable[str]) -> set[str]:
        return {step for name in names for step in loose_name(name).split(".")}

    declared = steps(own for item in one.table.table_spec.read_columns.items() for own in source_names(*item))
    is_staged = "" in columns or one.drop.unparsed or declared & steps(columns)
    return replace(_anywhere(one) if is_staged else one, is_blanked=True)


def _anywhere(one: SearchedDrop) -> SearchedDrop:
    assert one.found
    found = replace(one.found, partitions=dict.fromkeys(one.drop.fragments, 1), rejected=True, reaches_others=True)
    return replace(one, found=found)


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

    def table_of(self, drop: Drop) -> RunContext | None:
        for table in self._tables(drop):
            if table.origin == drop.origin and table.source.settings(drop.name) == drop.settings:
                return table
        # An earlier version cut it by other rules. Its own run's spec still tells how to read its cells.
        return next((table for table in self._tables_of_its_run(drop) if table.origin == drop.origin), None)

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
