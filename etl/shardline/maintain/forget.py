"""Withdraws a drop, or one image, from later releases."""

from collections.abc import Mapping
from dataclasses import replace

from shardline.dataset.ledger import find_name, known_drops, record_drop
from shardline.dataset.runs import RunContext
from shardline.ingest.extract.drops import ExtractResult
from shardline.ingest.extract.images import image_holders, withdraw_image
from shardline.ingest.steps import IngestResult, validate
from shardline.results import Findings
from shardline.store.records import Drop, timestamp


def forget_file(context: RunContext, file: str) -> IngestResult:
    """A drop's copies under other names go with it. The partitions that held its rows are staged again."""
    ledger = {name: drop for name, drop in known_drops(context).items() if drop.state != "renamed"}
    holders = image_holders(context, ledger)
    name = find_name(file, [*ledger, *holders], context.spec.name)
    if name in ledger:
        forgotten, notes = _withdraw_drop(context, ledger[name], ledger), []
    else:
        forgotten, notes = [name], withdraw_image(context, name, holders[name])
    nothing_new = ExtractResult(dataset=context.spec.name, partitions=None, drops=[], findings=Findings(notes))
    restaged = validate(context, nothing_new)
    return replace(restaged, ingest=replace(restaged.ingest, forgotten=forgotten))


def _withdraw_drop(context: RunContext, chosen: Drop, ledger: Mapping[str, Drop]) -> list[str]:
    copies = [drop for drop in ledger.values() if (drop.sha256, drop.partition) == (chosen.sha256, chosen.partition)]
    for drop in copies:
        if drop.state == "active":
            record_drop(context, drop, state="forgotten", read_at=timestamp())
    return [drop.name for drop in copies]
