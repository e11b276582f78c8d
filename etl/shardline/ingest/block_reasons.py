"""The reasons for which a partition is blocked, or a drop refused, in words. Each function gives None for no reason."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from shardline.formats.manifest import Rows
from shardline.results import Anomaly
from shardline.sources.base import Source
from shardline.spec import Spec
from shardline.store.records import Drop

_CORRECT = "Correct the source or the spec, or raise `max_quarantined`."


@dataclass(frozen=True)
class ShrinkBaseline:
    """The count of a partition's earlier rows that it may not lose over half of."""

    counted: Literal["read", "written"]
    rows: int


def too_many_unassigned(spec: Spec, unassigned: int, rows: int, example: str | None) -> str | None:
    if share := _excess(spec, unassigned, rows):
        return f"{share} have no usable time, such as {example}. {_CORRECT}"
    return None


def unreadable(source: Source, drops: Iterable[Drop], refused: Mapping[str, str]) -> str | None:
    for drop in drops:
        if drop.settings != source.settings(drop.name):
            cause = refused.get(drop.name, "correct either, or `forget` the file.")
            return f"{drop.name} cannot be read under the current spec: {cause}"
    return None


def too_many_quarantined(spec: Spec, drops: Iterable[Drop], rows: Rows, example: str | None) -> str | None:
    if share := _excess(spec, rows.quarantined, rows.read):
        return f"{share} were quarantined, such as {example}. {_CORRECT}"
    for drop in drops:
        if share := _excess(spec, drop.unparsed, drop.rows):
            return f"in {drop.name}, {share} do not parse, such as {drop.example}. {_CORRECT}"
    return None


def failed_suite(blocking: list[str]) -> str | None:
    return f"{'; '.join(blocking)}. Correct the source or the suite." if blocking else None


def shrunk(baseline: ShrinkBaseline | None, rows: Rows) -> str | None:
    """Guards against a delivery that was cut short."""
    if baseline is None:
        return None
    after = rows.read if baseline.counted == "read" else rows.written
    if 2 * after >= baseline.rows:
        return None
    return f"it would shrink from {baseline.rows:,} to {after:,} rows. Deliver it whole, or run with --allow-shrink."


def anomalous(anomalies: list[Anomaly]) -> str | None:
    if not (found := [anomaly for anomaly in anomalies if not anomaly.accepted]):
        return None
    partition = found[0].partition
    shown = " ".join(anomaly.message.removeprefix(f"{partition}: ") for anomaly in found[:3])
    more = f" It has {len(found):,} anomalies in all." if len(found) > 3 else ""
    return f"{shown}{more} Correct the source, or run with --accept {partition}."


def _excess(spec: Spec, bad: int, read: int) -> str | None:
    """Describes a share of bad rows that is over `max_quarantined`."""
    if not bad or bad / read <= spec.max_quarantined:
        return None
    return f"{bad:,} of {read:,} rows (the limit is {spec.max_quarantined * 100:g}%)"
