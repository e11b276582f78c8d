"""The ledger: the newest entry of each drop that a dataset has read."""

import os
from collections.abc import Mapping
from typing import Any

from shardline.dataset.runs import RunContext
from shardline.errors import UsageError, suggest
from shardline.formats import paths
from shardline.sources.base import Source
from shardline.store.records import Drop, new_id, timestamp
from shardline.wording import listed


def known_drops(context: RunContext) -> dict[str, Drop]:
    """By name, the drops that were read under the source's present origin."""
    origin = context.source.origin
    return {name: drop for name, drop in context.catalog.ledger().items() if drop.origin == origin}


def readable_drops(source: Source, ledger: Mapping[str, Drop]) -> dict[str, Drop]:
    """The active drops whose fragments were cut under the present spec."""
    return {
        name: drop for name, drop in ledger.items() if drop.state == "active" and drop.settings == source.settings(name)
    }


def record_drop(context: RunContext, drop: Drop, **changes: Any) -> Drop:
    """Enters a drop in the ledger as a new entry, with the given changes."""
    drop = drop.model_copy(update={"id": new_id(), "recorded_at": timestamp(), "run": context.run.id} | changes)
    context.writer.write(paths.drop(drop.id), drop)
    context.catalog.add_drop(drop)
    return drop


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
