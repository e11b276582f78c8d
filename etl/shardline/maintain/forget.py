"""Withdraws a drop, or one image, from later releases."""

from dataclasses import replace

from shardline.dataset.ledger import entries_of, find_name, give_same_cells, record_drop, stored_content
from shardline.dataset.runs import RunContext
from shardline.errors import UsageError
from shardline.ingest.extract.images import image_holders, withdraw_image
from shardline.ingest.steps import IngestResult, restage
from shardline.sources.delta import DeltaFiles
from shardline.store.records import Drop, timestamp


def forget_file(context: RunContext, file: str) -> IngestResult:
    """A drop goes from every table, with its copies under other names. The partitions it reached are staged again."""
    entries = [drop for drop in context.catalog.ledger() if drop.state in ("active", "forgotten")]
    own = entries_of(context, entries)
    drops = [*own.values(), *(drop for drop in entries if drop.lookup)]
    holders = image_holders(context, own)
    name = find_name(file, list(dict.fromkeys([*(drop.label for drop in drops), *holders])), context.spec.name)
    if chosen := [drop for drop in drops if drop.label == name or (drop.name == name and _is_own_table(context, drop))]:
        forgotten, notes = list(dict.fromkeys(label for drop in chosen for label in _withdraw_drop(context, drop))), []
    else:
        forgotten, notes = [name], withdraw_image(context, name, holders[name])
    restaged = restage(context, notes)
    return replace(restaged, ingest=replace(restaged.ingest, forgotten=forgotten))


def _is_own_table(context: RunContext, drop: Drop) -> bool:
    """Whether a lookup's drop was read from the dataset's own source, as a history's is."""
    lookup, place = context.spec.lookups.get(drop.lookup or ""), ("url", "connection", "table", "query")
    return lookup is not None and lookup.source.settings(*place) == context.spec.source.settings(*place)


def _withdraw_drop(context: RunContext, chosen: Drop) -> list[str]:
    """Marks every name with its content, earlier names too, since a partition may hold its rows under one of those."""
    tables = {table.lookup: table for table in context.tables}
    source = tables.get(chosen.lookup, context).source
    if isinstance(source, DeltaFiles) and chosen.origin.endswith(source.origin):
        raise UsageError(
            f"{chosen.name} is part of a Delta table, whose next compaction would bring its rows back in another "
            "file. Delete the rows in the table, and the next run follows."
        )

    def content_of(drop: Drop) -> str | None:
        return stored_content(tables[drop.lookup], drop) if drop.lookup in tables else drop.content

    content = content_of(chosen) or chosen.sha256

    def is_copy(drop: Drop) -> bool:
        same = drop.sha256 == chosen.sha256 or (drop.rows == chosen.rows and content_of(drop) == content)
        return same and give_same_cells(source, drop.name, chosen.name)

    copies = [drop for drop in context.catalog.ledger() if drop.partition == chosen.partition and is_copy(drop)]
    for drop in copies:
        if drop.state != "forgotten":
            record_drop(context, drop, state="forgotten", content=content, example=None, read_at=timestamp())
    return [drop.label for drop in copies if drop.origin == chosen.origin and drop.state != "renamed"]
