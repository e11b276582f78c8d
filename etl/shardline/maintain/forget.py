"""Withdraws a drop, or one image, from later releases."""

from dataclasses import replace

from shardline.dataset.ledger import find_name, known_drops, record_drop, stored_content
from shardline.dataset.runs import RunContext
from shardline.ingest.extract.drops import ExtractResult
from shardline.ingest.extract.images import image_holders, withdraw_image
from shardline.ingest.steps import IngestResult, validate
from shardline.ingest.waivers import Waivers
from shardline.results import Findings
from shardline.store.records import Drop, timestamp


def forget_file(context: RunContext, file: str) -> IngestResult:
    """A drop's copies under other names go with it. The partitions that held its rows are staged again."""
    ledger = {name: drop for name, drop in known_drops(context).items() if drop.state in ("active", "forgotten")}
    holders = image_holders(context, ledger)
    name = find_name(file, [*ledger, *holders], context.spec.name)
    if name in ledger:
        forgotten, notes = _withdraw_drop(context, ledger[name]), []
    else:
        forgotten, notes = [name], withdraw_image(context, name, holders[name])
    nothing_new = ExtractResult(dataset=context.spec.name, partitions=None, drops=[], findings=Findings(notes))
    restaged = validate(context, nothing_new, Waivers())
    return replace(restaged, ingest=replace(restaged.ingest, forgotten=forgotten))


def _withdraw_drop(context: RunContext, chosen: Drop) -> list[str]:
    """Marks every name with its content, earlier names too, since a partition may hold its rows under one of those."""
    content = stored_content(context, chosen) or chosen.sha256

    def is_copy(drop: Drop) -> bool:
        return drop.sha256 == chosen.sha256 or (drop.rows == chosen.rows and stored_content(context, drop) == content)

    copies = [drop for drop in context.catalog.ledger() if drop.partition == chosen.partition and is_copy(drop)]
    for drop in copies:
        if drop.state != "forgotten":
            record_drop(context, drop, state="forgotten", content=content, example=None, read_at=timestamp())
    return [drop.name for drop in copies if drop.origin == chosen.origin and drop.state != "renamed"]
