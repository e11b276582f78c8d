"""Judges a lookup's new drops together with those that it has, before they enter the ledger."""

from collections.abc import Mapping
from contextlib import closing

from shardline.dataset.ledger import counting_drops, readable_drops
from shardline.ingest import block_reasons
from shardline.sources.base import Source
from shardline.spec.lookup_table import LookupTable
from shardline.store import Store
from shardline.store.records import Drop
from shardline.wording import counted


def refusals(
    store: Store, table: LookupTable, source: Source, known: Mapping[str, Drop], new: Mapping[str, Drop]
) -> dict[str, str]:
    """Why each new drop is refused that would empty the lookup, or give one key two rows."""
    refused: dict[str, str] = {}
    # A refusal brings back the drop's earlier rows, with which another may conflict.
    while accepted := {name: drop for name, drop in new.items() if name not in refused}:
        drops = [*_staying(source, known, accepted), *counting_drops(accepted.values())]
        if any(drop.fragments for drop in drops):
            found = _conflicts(store, table, drops, accepted)
        else:
            found = dict.fromkeys(_emptied(table, known, accepted), block_reasons.EMPTY_LOOKUP)
        if not found:
            break
        refused |= found
    return refused


def shrink_note(old: Drop | None, new: Drop) -> list[str]:
    if old is None or old.state != "active" or not old.fragments or 2 * new.rows >= old.rows:
        return []
    return [
        f"Warning: {new.name} has {counted(new.rows, 'row')}, against {old.rows:,} before. If it was cut short, "
        "deliver it again. `max_unmatched` blocks the partitions that lose their matches."
    ]


def _staying(source: Source, known: Mapping[str, Drop], new: Mapping[str, Drop]) -> list[Drop]:
    """The known drops that would still count. A corrected file takes its deleted copies along, a mirror all."""
    corrected = {known[name].identity for name in new.keys() & known.keys()}
    return [
        drop
        for name, drop in readable_drops(source, known).items()
        if name not in new and not ((source.mirrors or drop.identity in corrected) and source.vanished(name))
    ]


def _emptied(table: LookupTable, known: Mapping[str, Drop], new: Mapping[str, Drop]) -> list[str]:
    """A warehouse's window may well have no rows, unless it had some."""
    return [name for name in new if not table.partition or (name in known and known[name].fragments)]


def _conflicts(store: Store, table: LookupTable, drops: list[Drop], new: Mapping[str, Drop]) -> dict[str, str]:
    from shardline.lookups.database import LookupDatabase  # Arrow and DuckDB, which an idle run does without

    windows = {name for drop in new.values() for name in drop.fragments}
    with closing(LookupDatabase(store)) as database:
        rows = database.rows(table)
        rows.load((drop, [name for name in drop.fragments if name in windows]) for drop in drops)
        conflicts = [found for found in rows.conflicts(rows.name) if found.second.name in new]
    blamed = {found.second.name for found in conflicts}
    # One that conflicts only with a refused drop is judged again without it.
    return {
        found.second.name: block_reasons.conflicting(table, found)
        for found in conflicts
        if found.first.name == found.second.name or found.first.name not in blamed
    }
