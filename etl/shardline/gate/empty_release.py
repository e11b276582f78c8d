"""The guards against a release, or a split of one, that the spec's own rules leave without rows."""

from datetime import UTC, datetime

from shardline.dataset.status import DatasetStatus
from shardline.formats.manifest import SPLITS
from shardline.gate.release import ReleaseContents
from shardline.spec.dataset import Spec
from shardline.store.records import Finding
from shardline.wording import counted


def all_filtered(spec: Spec, contents: ReleaseContents) -> Finding | None:
    """A release without rows is never made, so a rule that leaves none must not pass in silence."""
    rules = ["`where`"] if spec.where else []
    rules += [f"`on_null: drop` of {name}" for name, column in spec.columns.items() if column.on_null == "drop"]
    if contents.due or contents.rows.written or not (rules and contents.rows.filtered):
        return None
    text = (
        f"Nothing was published: no row is left, and {contents.rows.filtered:,} are filtered by {' or '.join(rules)}."
    )
    return Finding.of("empty", text, "Correct the spec, or the source.")


def emptied_split(spec: Spec, status: DatasetStatus, contents: ReleaseContents) -> Finding | None:
    """A split that has rows in the source, all of which wait or lie in a gap. Training could only fail on that."""
    if contents.due or not (spec.wait or (spec.split and spec.split.gap)):
        return None
    in_gap = {staging.partition for staging in contents.stagings if staging.passed > staging.rows.written}
    for name, partitions in _without_wait_or_gap(spec, status).items():
        has_rows = (
            any(staging.count(name) for staging in contents.stagings)
            if spec.split and spec.split.dates
            else contents.stagings
        )
        if has_rows or not partitions.isdisjoint(contents.blocked):
            continue
        if partitions & in_gap:
            text = f"Nothing was published: `split.gap` leaves the {name} split no rows."
            return Finding.of("empty", text, "Shorten it, or move `split.dates`.")
        if partitions.intersection(contents.waiting):
            waiting = f"{counted(len(contents.waiting), 'partition')} waiting, from {contents.waiting[0]} on"
            text = f"Nothing was published: the {name} split has no rows, with {waiting}."
            return Finding.of("empty", text, "Deliver more data, or shorten `partition.wait` or `after.within`.")
    return None


def _without_wait_or_gap(spec: Spec, status: DatasetStatus) -> dict[str, set[str]]:
    """The partitions that would fill each split. Under relative dates, those that wait would push rows into any."""
    windows = [
        one.window for one in status.partitions if one.window and one.delivered and (one.in_window or one.waiting)
    ]
    if not (spec.split and spec.split.dates and spec.partition):
        return {"train": {window.name for window in windows}}
    settled, pushing = status.anchor.settled(spec), set(status.waiting if spec.split.is_relative else ())
    boundaries = spec.split.boundaries(spec.partition, settled.end if settled else None)
    starts = {"train": datetime.min.replace(tzinfo=UTC)} | {
        name: at for name, at in boundaries.items() if name in SPLITS
    }
    ends = [*list(starts.values())[1:], datetime.max.replace(tzinfo=UTC)]
    return {
        name: pushing | {window.name for window in windows if window.end > start and window.start < end}
        for (name, start), end in zip(starts.items(), ends, strict=True)
    }
