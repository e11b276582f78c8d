"""The reasons for which a partition is blocked, in words."""

from collections.abc import Mapping

from shardline.manifest import Rows
from shardline.pipeline.survey import Target
from shardline.records import Drop
from shardline.sources import Source
from shardline.spec import Spec

CORRECT = "Correct the source or the spec, or raise `max_quarantined`."


def excess(spec: Spec, bad: int, read: int) -> str | None:
    """Words a share of bad rows that is over the limit."""
    if not bad or bad / read <= spec.max_quarantined:
        return None
    return f"{bad:,} of {read:,} rows (the limit is {spec.max_quarantined * 100:g}%)"


def unreadable(source: Source, target: Target) -> str | None:
    for drop in target.drops:
        if drop.settings != source.settings(drop.name):
            return f"{drop.name} cannot be read under the current spec. Correct either, or `forget` the file."
    return None


def too_many_quarantined(spec: Spec, target: Target, rows: Rows, example: str | None) -> str | None:
    if share := excess(spec, rows.quarantined, rows.read):
        return f"{share} were quarantined, such as {example}. {CORRECT}"
    for drop in target.drops:
        if share := excess(spec, drop.unparsed, drop.rows):
            return f"in {drop.name}, {share} do not parse, such as {drop.example}. {CORRECT}"
    return None


def failed_suite(blocking: list[str]) -> str | None:
    return f"{'; '.join(blocking)}. Correct the source or the suite." if blocking else None


def shrunk(target: Target, rows: Rows, ledger: Mapping[str, Drop]) -> str | None:
    """Guards against a cut delivery. Rows that `forget` or an edit of the spec removes are meant to go."""
    good = target.good
    if good is None or target.withdrawn:
        return None
    before, after = good.rows.written, rows.written
    if good.settings != target.settings:
        if all(name not in ledger or ledger[name].id == drop_id for name, drop_id in good.drops.items()):
            return None
        before, after = good.rows.read, rows.read
    if 2 * after >= before:
        return None
    return f"it would shrink from {before:,} to {after:,} rows. Deliver it whole, or run with --allow-shrink."
