"""Syncs the dataset's own table and each lookup's, or tells what that would read."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from shardline.dataset.ledger import counting_drops, entries_of, known_drops, new_entry, record_entries
from shardline.dataset.runs import RunContext
from shardline.dataset.status import load_status
from shardline.errors import RetryableError
from shardline.ingest.extract.ledger import gone_drops
from shardline.ingest.extract.sync import TableSync, Wanted, outdated_drops
from shardline.lookups.state import EVERYTHING, Reach, times_in
from shardline.results import Findings, RunResult
from shardline.sources import open_source
from shardline.spec import Partitioning
from shardline.spec.durations import earlier_by
from shardline.spec.source import SqlSource
from shardline.spec.windows import Window
from shardline.store.records import drop_label, timestamp
from shardline.wording import Message

# Which windows of a lookup's warehouse a run asks for. The dataset's own partitions decide that.


def _windows_of_lookup(context: RunContext, name: str, dated: list[Window] | None) -> list[Window] | None:
    """Of the windows that rows can reach: those not read whole yet, those of the dates, and those within `lookback`.

    None means that the lookup is not read by windows.
    """
    table, lookup, ours = context.of_lookup(name), context.spec.lookups[name], context.spec.partition
    theirs = table.table_spec.partition
    if ours is None or theirs is None or lookup.timing is None:
        return None
    within = timedelta(microseconds=context.spec.reach_of(name) or 0)
    delay = timedelta(microseconds=lookup.as_of.delay_micros) if lookup.as_of else -within
    if lookup.as_of and lookup.has_dates_at_their_end:
        within += timedelta(1)
    held = {key for drop in counting_drops(known_drops(context).values()) for key in drop.fragments}
    held = held if context.only is None else held & context.only
    partitions = {*filter(None, map(ours.window_named, held)), *(dated or ())}
    reached = _windows(theirs, ((p.start - delay - within, min(p.end - delay, context.now)) for p in partitions))
    whole = {
        window
        for key, drop in known_drops(table).items()
        if drop.rows and drop.state != "replaced" and (window := theirs.window_named(key))
        if not window.ends_after(drop.read_at)
    }
    if not (dated or whole):
        return sorted(reached)
    # The rows of a window that has just ended are often not all there yet, so one is always read again.
    first, last = (dated[0].start - max(delay, timedelta()), dated[-1].end) if dated else (max(whole).end,) * 2
    earlier = [*theirs.before(theirs.window_at(first), 1), *ours.before(ours.window_at(first), ours.lookback or 0)]
    again = _windows(theirs, [(min(earlier).start, last)])
    return sorted((reached - whole) | (reached & again))


def _windows(partitioning: Partitioning, spans: Iterable[tuple[datetime, datetime]]) -> set[Window]:
    found: list[Window] = []
    for start, end in sorted(spans):
        found += partitioning.windows(max(start, found[-1].end) if found else start, end)
    return set(found)


# Extracts the dataset's own table and each lookup's, or tells what that would read.

_MOST_READINGS = 10


@dataclass(frozen=True, kw_only=True)
class ExtractResult(RunResult):
    partitions: list[str] | None
    """The partitions that the run was given dates for. None stands for whatever is new."""
    drops: list[str]
    """The drops that were new or changed."""


@dataclass(frozen=True)
class PendingDrops:
    table: RunContext
    reasons: dict[str, str]
    """Why each drop would be read, by its name."""

    @property
    def labelled(self) -> dict[str, str]:
        return {_label(self.table, name): reason for name, reason in self.reasons.items()}


def sync_tables(context: RunContext, wanted: Wanted) -> ExtractResult:
    """Reads what each table's source offers, and the stored copies that were cut under other settings."""
    changed: list[str] = []
    findings, unread = Findings(), dict[str, dict[str, Reach]]()
    for table, sync in _all_syncs(context, wanted):
        changed += [_label(table, name) for name in sync.changed]
        notes = [f"Lookup {table.lookup}: {note}" if table.lookup else note for note in sync.notes]
        prefix = f"in the lookup {table.lookup}, " if table.lookup else ""
        refused = {_label(table, name): Message(prefix, reason) for name, reason in sync.refused.items()}
        findings = Findings(findings.notes + notes, findings.refused | refused | findings.refused)
        unread |= _unread(table, sync)
    context.dataset.update_state("outcome", {"unread": json.loads(json.dumps(unread)) or None})
    _retire_second_copies(context)
    return ExtractResult(
        dataset=context.spec.name,
        partitions=None if wanted.windows is None else [window.name for window in wanted.windows],
        drops=list(dict.fromkeys(changed)),
        findings=findings,
    )


def recut(tables: Iterable[RunContext]) -> None:
    """Brings their stored drops under the present rules."""
    for table in tables:
        with table.store.scratch() as scratch:
            TableSync(table, Wanted([]), scratch).recut()


def _unread(table: RunContext, sync: TableSync) -> dict[str, dict[str, Reach]]:
    """For each lookup, the refused drops whose rows it lacks, with the times that each may hold."""
    if table.lookup:
        times = {_label(table, name): sync.refused_times.get(name, EVERYTHING) for name in sync.refused}
        return {table.lookup: times} if times else {}
    own, partitioning = table.spec.lookups.keys() - table.lookups.keys(), table.spec.partition
    known = known_drops(table) if own and sync.refused else {}
    # A lookup of the dataset's own rows has a file's last good rows, as the dataset does.
    lacking = (name for name in sync.refused if name not in known or known[name].state != "active")
    times = {name: times_in(partitioning.window_named(name) if partitioning else None) for name in lacking}
    return dict.fromkeys(own, times) if times else {}


def _all_syncs(context: RunContext, wanted: Wanted) -> Iterator[tuple[RunContext, TableSync]]:
    began = timestamp()
    for table, windows in _tables(context, wanted.windows):
        for read, sync in _syncs(replace(table, erasures=context.erasures), replace(wanted, windows=windows)):
            yield read, sync
            context = _with_keys_claimed(context, sync.claimed)
        if not table.lookup and context.spec.wait and isinstance(context.spec.source, SqlSource):
            yield from _read_settled(context, began)


def _with_keys_claimed(context: RunContext, hashes: set[str]) -> RunContext:
    """A lookup's row that went with an erased person, such as their town's, is read again once another row needs it."""
    if not hashes or (erasures := context.erasures.without_keys(hashes)) == context.erasures:
        return context
    drops = (
        drop for drop in context.catalog.ledger() if drop.lookup and drop.state == "active" and not drop.is_history
    )
    lacking = (drop for drop in drops if drop.erased and drop.erased.total)
    record_entries(context, [new_entry(context, one, stamp="", sha256=one.copy_sha256, run=one.run) for one in lacking])
    return context.with_erasures(erasures)


def _read_settled(context: RunContext, began: str) -> Iterator[tuple[RunContext, TableSync]]:
    """Reads again the warehouse's partitions whose wait has ended, since their labels have come meanwhile."""
    spec, clock = context.spec, context.catalog.state.clock("settled")
    if spec.partition is None or (newest := load_status(context, context.now).anchor.settled(spec)) is None:
        return
    stored = (
        drop for drop in known_drops(context).values() if drop.state == "active" and drop.rows and drop.read_at < began
    )
    due = [
        window
        for drop in stored
        if (window := spec.partition.window_named(drop.name)) and window <= newest
        if (clock and window.end > clock)
        or datetime.fromisoformat(drop.read_at) < earlier_by(window.end, -spec.wait, spec.zone)
    ]
    is_done = True
    for table, sync in _syncs(context, Wanted([], backfill=True, settled=sorted(due))) if due else ():
        is_done = not sync.refused
        yield table, sync
    context.dataset.update_state("clocks", {"settled": newest.end.isoformat()} if is_done else {})


def _retire_second_copies(context: RunContext) -> None:
    """Lets gc have what version 0.1, or an earlier spec, stored for a lookup that now takes the dataset's own rows."""
    if own := context.spec.lookups.keys() - context.lookups.keys():
        ledger = context.catalog.ledger()
        names = entries_of(context, ledger)
        copies = (drop for drop in ledger if drop.lookup in own and drop.state == "active" and drop.name in names)
        record_entries(context, [new_entry(context, drop, state="replaced", stamp="") for drop in copies])


def pending_drops(context: RunContext, windows: list[Window] | None) -> list[PendingDrops]:
    """What an extract would read of each table, as far as that can be told without reading."""
    found = []
    for table, wanted in _tables(context, windows):
        known = known_drops(table)
        pending = table.source.wanted_drops(known, wanted, context.now)
        pending |= dict.fromkeys(table.source.strays(table.all_sources), "it lies among the source's files")
        if table.table_spec.images:
            from shardline.ingest.extract.images import touched_drops

            pending |= touched_drops(table, {name: drop for name, drop in known.items() if name not in pending})
        if table.source.mirrors:
            pending |= {drop.name: "it has gone, and takes its rows along" for drop in gone_drops(table.source, known)}
        for drop in outdated_drops(table.source, known.values()):
            pending.setdefault(drop.name, "the spec reads its stored copy in another way")
        found.append(PendingDrops(table, pending))
    return found


def _syncs(table: RunContext, wanted: Wanted) -> Iterator[tuple[RunContext, TableSync]]:
    """Reads one table. A mirror is listed and read again for as long as other runs change its ledger meanwhile."""
    for _ in range(_MOST_READINGS):
        with table.store.scratch() as scratch:
            sync = TableSync(table, wanted, scratch)
            sync.read()
            sync.finish()
        yield table, sync
        if not sync.overtaken:
            return
        table = replace(table, source=open_source(table.table_spec))
    raise RetryableError("Other runs keep reading the same source. Check that all use one spec, and run again.")


def _tables(context: RunContext, windows: list[Window] | None) -> Iterator[tuple[RunContext, list[Window] | None]]:
    yield context, windows
    for name in context.lookups:
        yield context.of_lookup(name), _windows_of_lookup(context, name, windows)


def _label(table: RunContext, name: str) -> str:
    return drop_label(table.lookup, name, queried=isinstance(table.table_spec.source, SqlSource))
