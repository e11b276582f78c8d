"""The guards on a drop. One that fails is refused, and the rows that its name had before stay."""

from collections.abc import Iterable, Mapping
from contextlib import closing

from shardline.dataset.ledger import counting_drops, readable_drops
from shardline.sources.base import Source
from shardline.spec.settings import TableSpec
from shardline.store import Store
from shardline.store.records import Check, Drop, Finding

RAISE_THE_LIMIT = "Correct the source or the spec, or raise `max_quarantined`."
EMPTIED_LOOKUP = Finding.of("empty", "it would leave the lookup empty, with no rows to match.", "Deliver it whole.")


def over_limit(bad: int, read: int, limit: float | None) -> str | None:
    """Describes a share of bad rows that is over a limit."""
    if limit is None or not bad or bad / read <= limit:
        return None
    return f"{bad:,} of {read:,} rows (the limit is {limit * 100:g}%)"


def too_many_unusable(
    table: TableSpec, limit: float, rows: int, unusable: int, reasons: Mapping[str, int], example: str | None
) -> Finding | None:
    """Counts the rows that reach no partition: those without a time, or a lookup's that do not parse."""
    if not (share := over_limit(unusable, rows, limit)):
        return None
    fault, remedy = "do not parse" if table.lookup else "have no usable time", RAISE_THE_LIMIT
    for key, ours in table.keys.items():
        if max(reasons, key=reasons.__getitem__).startswith(f"{key}: "):
            fault = f"have a key that cannot match our column {ours!r}, of type {table.columns[key].type}"
            remedy = f"Give {ours!r} a type that fits both, or match on a column derived from it."
    return Finding.of("quarantined", f"{share} {fault}, such as {example}.", remedy, seen=unusable / rows, limit=limit)


def too_few_rows(checks: Iterable[Check]) -> Finding | None:
    """A file without rows belongs to no partition, so the suite's row counts judge the file itself."""
    for check in checks:
        if check.failure and check.expectation.startswith("expect_table_row_count"):
            return Finding.of("suite", f"it has no rows, and {check.failure}.", "Deliver it again, or remove it.")
    return None


def lookup_refusals(
    store: Store, source: Source, known: Mapping[str, Drop], new: Mapping[str, Drop]
) -> dict[str, Finding]:
    """Judges a lookup's new drops together with those that it has: none may empty it, or give one key two rows."""
    refused: dict[str, Finding] = {}
    # A refusal brings back the drop's earlier rows, with which another may conflict.
    while accepted := {name: drop for name, drop in new.items() if name not in refused}:
        drops = [*_staying(source, known, accepted), *counting_drops(accepted.values())]
        if any(drop.fragments for drop in drops):
            found = _conflicts(store, source.spec, drops, accepted)
        else:
            found = dict.fromkeys(_emptied(source.spec, known, accepted), EMPTIED_LOOKUP)
        if not found:
            break
        refused |= found
    return refused


def _staying(source: Source, known: Mapping[str, Drop], new: Mapping[str, Drop]) -> list[Drop]:
    """The known drops that would still count. A corrected file takes its deleted copies along, a mirror all."""
    corrected = {known[name].identity for name in new.keys() & known.keys()}
    return [
        drop
        for name, drop in readable_drops(source, known).items()
        if name not in new and not ((source.mirrors or drop.identity in corrected) and source.vanished(name))
    ]


def _emptied(table: TableSpec, known: Mapping[str, Drop], new: Mapping[str, Drop]) -> list[str]:
    """A warehouse's window may well have no rows, unless it had some."""
    return [name for name in new if not table.partition or (name in known and known[name].fragments)]


def _conflicts(store: Store, table: TableSpec, drops: list[Drop], new: Mapping[str, Drop]) -> dict[str, Finding]:
    from shardline.lookups.database import LookupDatabase  # Arrow and DuckDB, which an idle run does without

    windows = {name for drop in new.values() for name in drop.fragments}
    with closing(LookupDatabase(store)) as database:
        rows = database.rows(table)
        rows.load((drop, [name for name in drop.fragments if name in windows]) for drop in drops)
        conflicts = [found for found in rows.conflicts(rows.name) if found.second.name in new]
    blamed = {found.second.name for found in conflicts}
    # One that conflicts only with a refused drop is judged again without it.
    return {
        found.second.name: found.finding(table)
        for found in conflicts
        if found.first.name == found.second.name or found.first.name not in blamed
    }
