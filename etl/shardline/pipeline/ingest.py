"""Ingest: from the source to staged partitions. It imports no TensorFlow."""

from collections import Counter
from dataclasses import asdict
from datetime import date, timedelta
from typing import Any

from shardline.errors import UsageError
from shardline.manifest import Rows
from shardline.pipeline.extract import extract, known_drops, record_drop
from shardline.pipeline.lineage import find_name
from shardline.pipeline.validate import validate
from shardline.pipeline.work import Work
from shardline.progress import counted, listed
from shardline.records import Drop, Staging, timestamp
from shardline.spec import ALL
from shardline.spec.windows import Window


def ingest(work: Work, windows: list[Window] | None, *, allow_shrink: bool = False) -> dict[str, Any]:
    return stage_drops(work, extract(work, windows), windows, allow_shrink=allow_shrink)


def stage_drops(
    work: Work, drops: list[str], windows: list[Window] | None, *, allow_shrink: bool = False
) -> dict[str, Any]:
    """The second half of ingest, and its report."""
    forced = set() if windows is None else {window.name for window in windows} if work.spec.partition else {ALL}
    staged = validate(work, forced, allow_shrink=allow_shrink)
    good = [staging for staging in staged if staging.reason is None]
    work.notes += _findings(good)
    return {
        "drops": drops,
        "staged": [staging.partition for staging in good],
        "rejected": [staging.partition for staging in staged if staging.reason],
        "rows": asdict(Rows.total(staging.rows for staging in good)),
        "differing": sum(staging.differing for staging in good),
    }


def windows_between(work: Work, start: date | None, end: date | None) -> list[Window] | None:
    """The partitions of the dates, both inclusive. An open end reaches as far as there can be rows."""
    partitioning = work.spec.partition
    if start is None and end is None:
        return None
    if start and end and start > end:
        raise UsageError(f"--start {start} is after --end {end}. Swap them.")
    if partitioning is None:
        return []
    for day in filter(None, (start, end)):
        if not 1000 <= day.year < 9000:
            raise UsageError(f"{day} is not between the years 1000 and 9000. Check --start and --end.")
    if start is None:
        names = (name for drop in known_drops(work).values() for name in drop.fragments)
        known = [window.start for name in names if (window := partitioning.window_named(name))]
        first = partitioning.midnight(partitioning.start) if partitioning.start else min(known, default=work.now)
    else:
        first = partitioning.midnight(start)
    last = partitioning.midnight(end + timedelta(1)) if end else partitioning.window_at(work.now).start
    return list(partitioning.windows(first, last))


def forget(work: Work, file: str) -> dict[str, Any]:
    """Withdraws a drop, and its copies under other names, or else one image. It restages what held them."""
    ledger = {name: drop for name, drop in known_drops(work).items() if drop.state != "renamed"}
    holders = _image_holders(work, ledger)
    name = find_name(file, [*ledger, *holders], work.spec.name)
    if name not in ledger:
        return {"forgotten": [name]} | _forget_image(work, name, holders[name])
    chosen = ledger[name]
    twins = [drop for drop in ledger.values() if (drop.sha256, drop.partition) == (chosen.sha256, chosen.partition)]
    for drop in twins:
        if drop.state == "active":
            record_drop(work, drop, state="forgotten", read_at=timestamp())
    return {"forgotten": [drop.name for drop in twins]} | stage_drops(work, [], None)


def _image_holders(work: Work, ledger: dict[str, Drop]) -> dict[str, list[Drop]]:
    """The drops that name each image."""
    holders: dict[str, list[Drop]] = {}
    if work.spec.images:
        from shardline.images.index import load_index
        from shardline.pipeline.images import readable

        for drop in readable(work, ledger).values():
            for path in {entry.path for entry in load_index(work.store, drop).values()}:
                holders.setdefault(path, []).append(drop)
    return holders


def _forget_image(work: Work, path: str, drops: list[Drop]) -> dict[str, Any]:
    from shardline.pipeline.images import Images

    images = Images(work)
    indexes = images.apply({drop.name: images.update(drop, drop, forget=[path]) for drop in drops})
    for drop in drops:
        record_drop(work, drop, images=indexes[drop.name])
    return stage_drops(work, [], None)


def _findings(stagings: list[Staging]) -> list[str]:
    reasons = sum((Counter(staging.reasons) for staging in stagings), Counter[str]())
    notes = [f"{counted(count, 'row')} quarantined: {reason}" for reason, count in reasons.most_common(5)]
    if duplicates := sum(staging.rows.duplicate for staging in stagings):
        differing = sum(staging.differing for staging in stagings)
        notes.append(f"{counted(duplicates, 'duplicate')} dropped, of which {differing:,} differed from the row kept.")
    warnings: dict[str, list[str]] = {}
    for staging in stagings:
        for check in staging.checks:
            if not check.success:
                warnings.setdefault(check.expectation, []).append(f"{staging.partition} ({check.detail})")
    return notes + [f"Warning: {name} failed in {listed(places, 1)}." for name, places in warnings.items()]
