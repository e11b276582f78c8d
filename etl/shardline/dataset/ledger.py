"""The ledger: the newest entry of each drop that a dataset has read."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from shardline.dataset.runs import RunContext
from shardline.errors import DataError, UsageError, suggest
from shardline.formats import paths
from shardline.formats.values import PathValues, agree
from shardline.sources.base import Source
from shardline.spec import Spec
from shardline.spec.source import FileSource
from shardline.store.records import Drop, new_id, timestamp
from shardline.wording import listed


def known_drops(context: RunContext) -> dict[str, Drop]:
    """By name, the drops that were read under the source's present origin."""
    return entries_of(context, context.catalog.ledger())


def entries_of(context: RunContext, ledger: Iterable[Drop]) -> dict[str, Drop]:
    """As `known_drops`, of a `Catalog.ledger` that is at hand."""
    origin = context.origin
    return {drop.name: drop for drop in ledger if drop.origin == origin}


def newest_by_name(ledger: Iterable[Drop], lookup: str | None = None) -> dict[str, Drop]:
    """Of `Catalog.ledger`, one table's drop of each name that was read last, under whichever origin."""
    return {drop.name: drop for drop in ledger if drop.lookup == lookup}


def counting_drops(drops: Iterable[Drop]) -> list[Drop]:
    """The drops whose rows count: the active ones, and of copies the first whose name tells most of its place."""
    counting, places = [], dict[tuple[str, str | None], dict[tuple[str, ...], set[PathValues]]]()
    active = ((drop.place, drop) for drop in drops if drop.state == "active")
    for values, drop in sorted(active, key=lambda pair: (-len(pair[0]), pair[1].name)):
        by_keys = places.setdefault(drop.identity, {})
        # Thousands of folders may each hold the same empty file, so those with the same keys are looked up at once.
        alike = by_keys.setdefault(tuple(key for key, _ in values), set())
        others = (other for found in by_keys.values() if found is not alike for other in found)
        if values not in alike and not any(agree(values, other) for other in others):
            alike.add(values)
            counting.append(drop)
    return sorted(counting, key=lambda drop: drop.name)


def without_overwritten(table: Spec, drops: Iterable[Drop]) -> tuple[list[Drop], list[Drop]]:
    """The drops that count, and the earlier versions of files that would under `append: true`."""
    active = [drop for drop in drops if drop.state == "active"]
    if isinstance(table.source, FileSource) and table.source.append:
        return counting_drops(active), []
    present = counting_drops(drop for drop in active if not drop.is_earlier_version)
    return present, [drop for drop in active if drop.is_earlier_version]


def stored_content(context: RunContext, drop: Drop) -> str | None:
    """A drop's content hash, from its stored copy if the entry lacks it. It is None if gc has taken that."""
    if drop.content or drop.erased or not context.store.exists(paths.copy(drop.sha256)):
        return drop.content
    with context.store.local(paths.copy(drop.sha256)) as copy, suppress(DataError):
        return context.source.content_hash(copy) or drop.sha256
    return drop.sha256


def readable_drops(source: Source, ledger: Mapping[str, Drop]) -> dict[str, Drop]:
    """The active drops whose fragments were cut under the present spec."""
    return {
        name: drop for name, drop in ledger.items() if drop.state == "active" and drop.settings == source.settings(name)
    }


def record_drop(context: RunContext, drop: Drop, **changes: Any) -> Drop:
    """Enters a drop in the ledger as a new entry, with the given changes."""
    record_entries(context, [entry := new_entry(context, drop, **changes)])
    return entry


def new_entry(context: RunContext, drop: Drop, **changes: Any) -> Drop:
    return drop.model_copy(update={"id": new_id(), "recorded_at": timestamp(), "run": context.run.id} | changes)


def record_entries(context: RunContext, entries: Sequence[Drop]) -> None:
    """Other runs see all of them or none."""
    for entry in entries:
        context.writer.write(paths.drop(entry.id), entry)
    if entries:
        context.catalog.add_drops(entries)


def give_same_cells(source: Source, name: str, other: str) -> bool:
    """Whether the same content under these two names would give the declared columns the same values."""
    return agree(tuple(source.path_cells(name).items()), tuple(source.path_cells(other).items()))


def find_name(file: str, names: list[str], dataset: str) -> str:
    """The one of `names` that a user means by a name, the end of a name, or a longer path."""

    def tail(path: str) -> str:
        return "/" + "/".join(part for part in path.split("/") if part not in ("", ".", ".."))

    if file in names:
        return file
    if within := [name for name in names if tail(os.path.abspath(file)).endswith(tail(name))]:
        return sorted(within, key=len)[-1]
    matches = [name for name in names if tail(name).endswith(tail(file))]
    if len(matches) > 1:
        raise UsageError(f"{file} may be {listed(matches)}. Give its whole path.")
    if not matches:
        raise UsageError(f"{dataset} has no rows from {file}. {suggest(file, names)}")
    return matches[0]


def restamp(context: RunContext, drops: Iterable[Drop]) -> None:
    """Notes what a later look found of unchanged drops."""
    context.dataset.record(drops={drop.id: drop.model_dump(include={"stamp", "read_at", "content"}) for drop in drops})
