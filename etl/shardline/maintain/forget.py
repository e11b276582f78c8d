"""Withdraws a drop, or one image, from later releases."""

from dataclasses import replace

from shardline.dataset.ledger import entries_of, find_name, record_entries, without_overwritten
from shardline.dataset.revocations import drops_called, forget_content, tombstone
from shardline.dataset.runs import RunContext
from shardline.errors import UsageError
from shardline.formats.names import file_of, history_parts
from shardline.ingest.extract.images import image_holders, withdraw_image
from shardline.ingest.steps import IngestResult, restage
from shardline.store.records import Drop, drop_label


def forget_file(context: RunContext, file: str) -> IngestResult:
    """A drop goes from every table, with its copies under other names. The partitions it reached are staged again."""
    entries = [drop for drop in context.catalog.ledger() if drop.state in ("active", "forgotten")]
    own = entries_of(context, entries)
    labels = [drop.label for drop in (*own.values(), *(drop for drop in entries if drop.lookup))]
    holders = image_holders(context, own)
    name = find_name(file, list(dict.fromkeys([*labels, *holders])), context.spec.name)
    if chosen := drops_called(context, name, entries):
        chosen += [drop for drop in without_overwritten(context.spec, own.values())[1] if file_of(drop.name) == name]
        delivered = [drop for drop in chosen if not drop.is_history]
        labels = [label for drop in delivered for label in _forget_drop(context, drop)]
        forgotten, notes = list(dict.fromkeys([*labels, *_forget_history(context, name, labels, entries)])), []
    else:
        forgotten, notes = [name], withdraw_image(context, name, holders[name])
    restaged = restage(context, notes)
    return replace(restaged, ingest=replace(restaged.ingest, forgotten=forgotten))


def _forget_drop(context: RunContext, chosen: Drop) -> list[str]:
    source = context.lookups.get(chosen.lookup or "", context.source)
    if source.transactional and chosen.origin.endswith(source.origin):
        raise UsageError(
            f"{chosen.name} is part of a Delta table, whose next compaction would bring its rows back in another "
            "file. Delete the rows in the table, and the next run follows."
        )
    copies = forget_content(context, chosen)
    return [drop.label for drop in copies if drop.origin == chosen.origin and drop.state != "renamed"]


def _forget_history(context: RunContext, name: str, files: list[str], entries: list[Drop]) -> list[str]:
    """Withdraws what lookups remember of the files, or the one reading that has this name. Returns their labels."""

    def is_meant(drop: Drop) -> bool:
        file = history_parts(drop.name)[2]
        return drop.label == name or file in files or drop_label(drop.lookup, file, queried=True) in files

    earlier = [drop for drop in entries if drop.is_history and is_meant(drop)]
    record_entries(context, [tombstone(context, drop, "forget") for drop in earlier if drop.state == "active"])
    return [drop.label for drop in earlier]
