"""Finds the partitions that a change of a plain lookup does not reach, and tells of those that it does."""

from contextlib import closing

from shardline.dataset.runs import RunContext
from shardline.dataset.status import DatasetStatus, PartitionStatus
from shardline.lookups.state import LookupState, forgotten_within
from shardline.spec import Spec
from shardline.spec.settings import lookup_table
from shardline.wording import counted


def skip_unaffected_partitions(context: RunContext, current: DatasetStatus) -> bool:
    """Records the lookups' present states as good for such partitions. Returns whether there were any."""
    confirmed: dict[str, dict[str, str]] = {}
    for name, lookup in current.lookups.items():
        doubtful = {p.name: p.state for p in current.partitions if p.state and _may_be_spared(p, name, lookup)}
        if not doubtful:
            continue
        # These import Arrow and DuckDB, which an idle run does without.
        from shardline.lookups.answers import unreached
        from shardline.lookups.database import LookupDatabase

        with (
            context.progress.step(f"Finding what the change of {name} reaches"),
            closing(LookupDatabase(context.store)) as database,
        ):
            rows = database.rows(lookup_table(context.spec, name))
            spared = unreached(rows, lookup, {partition: state.attempt.id for partition, state in doubtful.items()})
        for state in map(doubtful.__getitem__, spared):
            known = confirmed.setdefault(state.attempt.id, dict(state.confirmed))
            known[name] = lookup.fingerprint(state.attempt.lookups[name].reach)
    context.dataset.record(confirmed=confirmed)
    return bool(confirmed)


def history_notes(spec: Spec, due: list[PartitionStatus]) -> list[str]:
    """Says that earlier partitions get a plain lookup's present values, which leaks if those change with time."""
    notes = []
    for name, lookup in spec.lookups.items():
        reached = [status.name for status in due if status.publishable and name in status.changed_lookups]
        if reached and spec.partition and not lookup.as_of:
            notes.append(
                f"Lookup {name}: its change reaches {counted(len(reached), 'earlier partition')}, from {reached[0]} "
                "on. If its values change with time, use `as_of`, or old rows will see the future."
            )
    return notes


def _may_be_spared(status: PartitionStatus, name: str, lookup: LookupState) -> bool:
    if not (status.state and status.in_window and name in status.changed_lookups):
        return False
    join = status.state.attempt.lookups[name]
    usable = lookup.rows > 0 and not lookup.unreadable
    # After `forget`, no staging may go on naming the drop.
    unforgotten = forgotten_within(lookup.tombstones, join.reach) <= join.forgotten
    return status.state.attempt.inputs == status.key.drops and join.answers and usable and unforgotten
