"""Says what an erasure does not reach, and what else goes with it."""

from collections.abc import Iterator

from shardline.dataset.runs import RunContext
from shardline.erasures.columns import lacking_note
from shardline.maintain.erase.plan import ErasurePlan
from shardline.maintain.erase.stagings import rows_with_erased_keys
from shardline.wording import counted, listed


def foreseen_notes(context: RunContext, plan: ErasurePlan, obstacle: str | None) -> list[str]:
    """Those that a dry run has too. `obstacle` is why a trial cannot be published again."""
    notes = [
        f"Warning: {name} has an erased value in {counted(rows, 'row')} that stay{'s' * (rows == 1)}. To erase "
        f"{'it' if rows == 1 else 'them'} too, add --column {name}."
        for name, rows in plan.elsewhere.items()
    ]
    notes += _of_drops(plan)
    pending = plan.pending
    if kept := [name for name, own in pending.own_tokens.items() if own[0] not in pending.retiring.get(name, ())]:
        notes.append(f"Tokens of {listed(kept)} that only these rows had keep their ids until --purge.")
    if plan.unreached:
        notes.append(f"No column tells whose rows they are in the lookup {listed(plan.unreached)}, so all stay.")
    states = context.catalog.partitions().items()
    if blocked := [n for n, s in states if s.attempt.reason and s.good and s.good.id in pending.stagings]:
        notes.append(
            f"The newest delivery of {listed(sorted(blocked))} is blocked, and the last good rows hold erased ones. "
            "Releases lack all those rows until a delivery passes."
        )
    if obstacle and context.catalog.releases.newest() in pending.releases:
        notes.append(f"It cannot be published without the rows, so --purge removes it whole. {obstacle}")
    return notes


def same_key_notes(context: RunContext) -> list[str]:
    """Once the partitions are staged again. An erased row no longer wins over the other rows of its key."""
    counts = rows_with_erased_keys(context)
    note = (
        f"Warning: {counted(counts.total(), 'row')} with the `key` of an erased row, in {listed(sorted(counts))}, "
        f"can be an earlier version of it, and is kept. If so, erase by {listed(context.spec.key)} too."
    )
    return [note] if counts else []


def _of_drops(plan: ErasurePlan) -> Iterator[str]:
    active = [one for one in plan.drops if one.is_active]
    lacking: dict[tuple[str, str | None], list[str]] = {}
    for one in active:
        for column in sorted(one.found.lacking) if one.found else ():
            lacking.setdefault((column, one.drop.lookup), []).append(one.drop.name)
    yield from (lacking_note(column, names, lookup) for (column, lookup), names in lacking.items())
    if merged := [one.drop.label for one in active if one.found and one.found.has_merged_lines]:
        yield (
            f"Warning: in {listed(merged, 2)}, quotes make one row of lines that look like several. Such lines stay or "
            "go together, by the first one's value. If the quotes are text, first run with `quote: none`."
        )
    if unread := [one.drop.label for one in active if one.found is None]:
        yield f"{listed(unread, 2)}, which the spec no longer reads, cannot be searched, and is given up."
