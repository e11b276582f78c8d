"""Holds back a release that would lose over half of the last one's rows, unless they were removed on purpose."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from shardline.dataset.status import DatasetStatus
from shardline.formats.manifest import Manifest, Rows
from shardline.publish.plan.contents import ReleaseContents
from shardline.spec import Spec
from shardline.spec.base import SpecKeys
from shardline.wording import counted, listed


@dataclass(frozen=True)
class ShrinkInputs:
    spec: Spec
    status: DatasetStatus
    contents: ReleaseContents
    last: Manifest
    last_spec: SpecKeys
    """Empty if it is not known."""
    forgotten_rows: Mapping[str, int]
    """For each partition of the last release, how many of its rows read came from drops that are forgotten now."""
    restaged_by_forget: Collection[str]
    """The partitions whose present rows `forget` staged, as it does after withdrawing an image."""
    erased: Collection[str]
    """The partitions of the last release that hold erased rows."""
    erased_rows: int
    """How many rows have been erased since. Those partitions may have lost others too."""
    dated: bool
    """Whether it is a trial's, which keeps to some dates."""
    permitted_rows: int | None
    """The rows that an ingest with --allow-shrink has staged since the last release."""


@dataclass(frozen=True)
class ShrinkVerdict:
    held: str | None = None
    """Why the release is not published."""
    note: str | None = None
    """Why a release of under half the rows is published."""


def shrinks(contents: ReleaseContents, last: Manifest) -> bool:
    return 2 * contents.rows.written < last.rows.written


def judge_shrink(inputs: ShrinkInputs, *, allow_shrink: bool) -> ShrinkVerdict:
    """Judges contents that have under half of the last release's rows."""
    before, after = inputs.last.rows.written, inputs.contents.rows.written
    sizes = f"{counted(after, 'row')}, where release {inputs.last.version} has {before:,}"
    meant = {cause: rows for cause, rows in _removed_on_purpose(inputs).items() if rows > 0}
    if 2 * after >= before - sum(meant.values()):
        return ShrinkVerdict(note=f"This release has {sizes}, because of {' and '.join(meant)}.")
    if allow_shrink or (inputs.permitted_rows is not None and 2 * after >= inputs.permitted_rows):
        return ShrinkVerdict(note=f"This release has {sizes}, as --allow-shrink lets it.")
    return ShrinkVerdict(
        held=f"Nothing was published: the release would have {sizes}. {_cause(inputs)} "
        "If the loss is meant, run with --allow-shrink."
    )


def _removed_on_purpose(inputs: ShrinkInputs) -> dict[str, int]:
    last, present = inputs.last.partitions, inputs.contents.partitions
    within = {status.name for status in inputs.status.partitions if status.in_window}
    left = last.keys() - within if inputs.spec.window or inputs.dated else set()
    staying = {name: partition.rows for name, partition in last.items() if name not in left}
    # The window's advance is ordinary only as far as the partitions that enter it can be published.
    entering = sum(
        status.delivered
        for status in inputs.status.partitions
        if status.name in inputs.contents.blocked and status.name not in last and status.name not in present
    )
    forgotten = 0
    for name, rows in staying.items():
        if name in inputs.restaged_by_forget:
            forgotten += max(rows.written - present[name].rows.written, 0)
        else:
            forgotten += inputs.forgotten_rows.get(name, 0) * rows.written // max(rows.read, 1)
    erased = sum(
        max(rows.written - (present[name].rows.written if name in present else 0), 0)
        for name, rows in staying.items()
        if name in inputs.erased and (name in present or name not in inputs.contents.blocked)
    )
    old, new = Rows.total(staying.values()), inputs.contents.rows
    spec = inputs.spec.describe()
    edited = {key for key in ("where", "key") if inputs.last_spec and inputs.last_spec.get(key) != spec.get(key)}
    return {
        "the dates" if inputs.dated else "`window`": sum(last[name].rows.written for name in left) - entering,
        "`erase`": min(erased, inputs.erased_rows),
        "`forget`": forgotten,
        "the edit of `where`": new.filtered - old.filtered if "where" in edited else 0,
        "the edit of `key`": new.duplicate - old.duplicate if "key" in edited else 0,
    }


def _cause(inputs: ShrinkInputs) -> str:
    contents, last = inputs.contents, inputs.last
    present = contents.partitions
    if blocked := [name for name in contents.blocked if name not in present]:
        are = "is" if len(blocked) == 1 else "are"
        return (
            f"{counted(len(blocked), 'partition')} {are} left out as blocked, such as {blocked[0]}: "
            f"{inputs.contents.blocked[blocked[0]]}"
        )
    old, new = last.rows, contents.rows
    losses = {
        f"{new.read:,} rows are read, in place of {old.read:,}. Check `source` and `partition`.": old.read - new.read,
        f"{new.quarantined:,} rows are quarantined. See `shardline quarantine`.": new.quarantined - old.quarantined,
        f"{new.filtered:,} rows are filtered, by `where` or `on_null: drop`.": new.filtered - old.filtered,
        f"{new.duplicate:,} rows are duplicates under `key`.": new.duplicate - old.duplicate,
    }
    gone = [name for name in last.partitions if name not in present]
    return max(losses, key=losses.__getitem__) + (f" It would lack {listed(gone, 2)}." if gone else "")
