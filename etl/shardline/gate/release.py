"""What the next release holds, and the guard on it: it may not lose over half of the last one's rows by accident."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from shardline.dataset.dataset import Dataset
from shardline.dataset.runs import RunContext
from shardline.dataset.status import DatasetStatus
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.formats.manifest import LookupEntry, Manifest, Partition, Rows
from shardline.gate.approvals import Approvals
from shardline.lookups.state import EVERYTHING, NOTHING, LookupState
from shardline.spec import Spec
from shardline.spec.base import SpecKeys
from shardline.spec.settings import TableSpec
from shardline.store.records import Drop, Finding, Part, Staging
from shardline.wording import Control, Message, counted, listed

# Chooses the staged partitions that the next release holds, and what it records of each lookup.


@dataclass(frozen=True)
class ReleasedLookup:
    spec: TableSpec
    drops: list[Drop]
    """Those from the first time that a partition reaches to the last."""
    table: str | None
    """The path of its embedded table. That is no part of the transform, so that a change of it converts nothing."""
    forgotten: frozenset[str]
    """The names of the drops that are forgotten."""

    def replaces(self, last: LookupEntry | None) -> bool:
        """Whether it calls for a release, even if no partition has changed."""
        if last is None:
            return self.table is not None
        return self.table != last.table or not self.forgotten.isdisjoint(last.drops)


def released_lookups(
    spec: Spec, states: Mapping[str, LookupState], stagings: Iterable[Staging]
) -> dict[str, ReleasedLookup]:
    reaches = dict.fromkeys(states, NOTHING)
    for name, join in (pair for staging in stagings for pair in staging.lookups.items()):
        reaches[name] = min(reaches[name][0], join.reach[0]), max(reaches[name][1], join.reach[1])
    released = {}
    for name, state in states.items():
        table_id = digest(state.table.parsing(), state.fingerprint(EVERYTHING))
        released[name] = ReleasedLookup(
            spec=state.table,
            drops=state.own_drops(reaches[name]),
            table=paths.embedded(table_id) if spec.lookups[name].embed else None,
            forgotten=frozenset(drop.name for drop in state.tombstones) - {drop.name for drop in state.drops},
        )
    return released


@dataclass(frozen=True)
class ReleaseContents:
    stagings: list[Staging]
    timeless: list[Drop]
    """The drops that hold rows without a usable time."""
    blocked: dict[str, str]
    """Each blocked partition's reason."""
    blocked_stagings: dict[str, str]
    """The id of each blocked partition's newest staging."""
    due: list[str]
    """The partitions whose last good rows may no longer be published, and that no ingest has seen to yet."""
    lookups_due: list[str]
    """The partitions that a change of a lookup may reach. Any one of either kind prevents publishing."""
    lookups: dict[str, ReleasedLookup]
    waiting: list[str] = field(default_factory=list)

    @property
    def parts(self) -> list[Part]:
        return [part for staging in self.stagings for part in staging.parts if part.splits]

    @property
    def publishable(self) -> bool:
        """A release without rows is never made: it could only break the jobs that read the newest."""
        embeddable = all(lookup.drops for lookup in self.lookups.values() if lookup.table)
        return not self.due and not self.lookups_due and embeddable and self.rows.written > 0

    @property
    def rows(self) -> Rows:
        return Rows.total(staging.rows for staging in self.stagings)

    @property
    def unassigned(self) -> int:
        return sum(drop.unassigned for drop in self.timeless)

    @property
    def partitions(self) -> dict[str, Partition]:
        return {
            staging.partition: Partition(staging.fingerprint, staging.rows, staging.id) for staging in self.stagings
        }

    def same_partitions(self, release: Manifest) -> bool:
        """Whether a release has the same rows and row counts, whichever run staged them.

        A row that is both filtered and a duplicate may count as either.
        """

        def figures(one: Partition | Staging) -> tuple[object, ...]:
            return one.fingerprint, one.rows.read, one.rows.written, one.rows.quarantined

        held = {name: figures(partition) for name, partition in release.partitions.items()}
        return held == {staging.partition: figures(staging) for staging in self.stagings}


def choose_contents(spec: Spec, status: DatasetStatus) -> ReleaseContents:
    """Takes the publishable rows of each partition within the spec's `window`."""
    within = [partition for partition in status.partitions if partition.in_window]
    stagings = [one.publishable for one in within if one.publishable and one.publishable.rows.read]
    lacking = {one.name for one in within if one.good and not one.publishable}
    blocked = {one.name: one.state.attempt for one in within if one.state and one.blocked}
    left_out = " Its earlier rows are stale, so it is left out."
    return ReleaseContents(
        stagings=stagings,
        timeless=[drop for drop in status.drops if drop.unassigned],
        blocked={name: Message(one.reason or "", left_out * (name in lacking)) for name, one in blocked.items()},
        blocked_stagings={name: attempt.id for name, attempt in blocked.items()},
        due=[one.name for one in within if one.due and one.name in lacking],
        lookups_due=[one.name for one in within if one.changed_lookups],
        lookups=released_lookups(spec, status.lookups, stagings),
        waiting=status.waiting,
    )


def with_restored_tables(
    dataset: Dataset, status: DatasetStatus, contents: ReleaseContents, last: Manifest | None
) -> ReleaseContents:
    """While a lookup's change is rolled back, serving keeps the table that the restored rows were made from."""
    undone = (one for one in status.partitions if one.state and one.state.attempt.rollback)
    joins = [pair for one in undone if one.publishable for pair in one.publishable.lookups.items()]
    changed = {name for name, join in joins if join.state != status.lookups[name].fingerprint(join.reach)}
    for_lookups = (one.attempt.rollback.numbers["lookups"] for one in status.states.values() if one.attempt.rollback)
    lookups = dict(contents.lookups)
    for name, entry in (last.lookups or {}).items() if last and any(for_lookups) else ():
        if name in changed and entry.table and lookups[name].table:
            drops = dataset.catalog.history.drops(entry.drops.values()).values()
            lookups[name] = replace(lookups[name], table=entry.table, drops=sorted(drops, key=lambda drop: drop.name))
    return replace(contents, lookups=lookups)


# The guard on a release: it may not lose over half of the last one's rows, unless they were removed on purpose.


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
    approval: Finding | None
    """What an ingest was allowed to leave of the release that was the newest then."""


def approve_losses(dataset: Dataset, status: DatasetStatus, approvals: Approvals) -> None:
    """Lets the publish that follows an ingest lose what that was allowed to. This ends with the next release."""
    if not (approvals.allow_shrink or approvals.accept):
        return
    goods = {one.name: one.publishable for one in status.partitions if one.in_window}
    losing = {name for name in goods if approvals.lets_shrink(name) or name in approvals.accept}
    if not losing or (last := dataset.newest()) is None:
        return
    rows = {name: good.rows.written if good else 0 for name, good in goods.items()}
    for name, partition in () if approvals.lets_shrink(None) else last.partitions.items():
        if name not in losing:
            rows[name] = max(rows.get(name, 0), partition.rows.written)
    finding = Finding.of("shrink", "", seen=sum(rows.values()), release=last.version)
    dataset.update_state("approvals", {"release": finding.model_copy(update={"accepted": True}).model_dump()})


def release_finding(
    context: RunContext, status: DatasetStatus, contents: ReleaseContents, last: Manifest, approvals: Approvals
) -> Finding | None:
    """Reads what `admit_release` needs, if there is anything to judge."""
    if contents.due or 2 * contents.rows.written >= last.rows.written:
        return None
    history, revocations = context.catalog.history, status.revocations
    released = {staging.partition: staging for staging in context.dataset.stagings(last)}
    forgotten = {
        name: [staging.drops[drop] for drop, one in revocations.of_drops(staging).items() if one.cause == "forget"]
        for name, staging in released.items()
    }
    drops = history.drops(drop_id for ids in forgotten.values() for drop_id in ids)
    runs = history.runs(staging.run for staging in contents.stagings)
    by_forget = {run.id for run in runs.values() if run.command == "forget"}
    released_at = last.created_at.rstrip("Z")  # in whole seconds, so that it sorts before any time within its second
    approval = context.catalog.state.of("approvals").get("release")
    inputs = ShrinkInputs(
        spec=context.spec,
        status=status,
        contents=contents,
        last=last,
        last_spec=history.spec_of(last),
        forgotten_rows={name: sum(drops[i].fragments[name].rows for i in ids) for name, ids in forgotten.items()},
        restaged_by_forget={
            new.partition
            for new in contents.stagings
            if new.run in by_forget and (old := released.get(new.partition)) and old.settings == new.settings
        },
        erased={name for name, staging in released.items() if "erase" in revocations.causes(staging)},
        erased_rows=sum(one.rows for one in context.erasures.requests if one.erased_at >= released_at),
        dated=context.only is not None,
        approval=Finding(**approval) if approval else None,
    )
    return admit_release(inputs, approvals)


def admit_release(inputs: ShrinkInputs, approvals: Approvals) -> Finding:
    """Judges contents that have under half of the last release's rows."""
    before, after, earlier = inputs.last.rows.written, inputs.contents.rows.written, inputs.approval
    sizes = f"{counted(after, 'row')}, where release {inputs.last.version} has {before:,}"
    text = Message(f"Nothing was published: the release would have {sizes}. ", _cause(inputs))
    finding = Finding.of(
        "shrink", text, "If the loss is meant, ", Control("publish_allowing_shrink"), ".", seen=after, usual=before
    )
    meant = {cause: rows for cause, rows in _removed_on_purpose(inputs).items() if rows > 0}
    was_approved = (
        earlier and earlier.numbers["release"] == inputs.last.version and 2 * after >= earlier.numbers["seen"]
    )
    if 2 * after >= before - sum(meant.values()):
        why = Message(f"because of {' and '.join(meant)}")
    elif was_approved or approvals.covers(finding):
        why = Message("and that loss was accepted")
    else:
        return finding
    passed = {"text": Message(f"This release has {sizes}, ", why, "."), "remedy": Message(), "blocks": False}
    return finding.model_copy(update=passed)


def _removed_on_purpose(inputs: ShrinkInputs) -> dict[str, int]:
    last, present = inputs.last.partitions, inputs.contents.partitions
    within = {status.name for status in inputs.status.partitions if status.in_window}
    left = last.keys() - within if inputs.spec.window or inputs.spec.wait or inputs.dated else set()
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
    gap = sum(staging.passed - staging.rows.written for staging in inputs.contents.stagings)
    span = "the dates" if inputs.dated else "`window`" if inputs.spec.window else "the wait"
    return {
        "`split.gap`": gap if inputs.last_spec.get("split") != spec.get("split") else 0,
        span: sum(last[name].rows.written for name in left) - entering,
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
        left_out = f"{counted(len(blocked), 'partition')} {are} left out as blocked, such as {blocked[0]}: "
        return Message(left_out, contents.blocked[blocked[0]])
    old, new = last.rows, contents.rows
    quarantined = Message(f"{new.quarantined:,} rows are quarantined. ", Control("quarantine"), ".")
    losses = {
        f"{new.read:,} rows are read, in place of {old.read:,}. Check `source` and `partition`.": old.read - new.read,
        quarantined: new.quarantined - old.quarantined,
        f"{new.filtered:,} rows are filtered, by `where` or `on_null: drop`.": new.filtered - old.filtered,
        f"{new.duplicate:,} rows are duplicates under `key`.": new.duplicate - old.duplicate,
    }
    gone = [name for name in last.partitions if name not in present]
    return Message(max(losses, key=losses.__getitem__), f" It would lack {listed(gone, 2)}." if gone else "")
