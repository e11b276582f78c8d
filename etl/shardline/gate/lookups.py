"""The guards on a lookup's new drops. One that fails is refused, and the rows that its name had before stay."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING

from shardline.dataset.ledger import counting_drops, known_drops, readable_drops
from shardline.dataset.lookups import label_columns
from shardline.dataset.runs import RunContext
from shardline.formats.names import natural_order
from shardline.lookups.state import LookupState, times_of
from shardline.sources.base import Source
from shardline.sources.kinds import open_source
from shardline.spec.settings import TableSpec
from shardline.spec.source import FileSource
from shardline.store.records import Drop, Finding
from shardline.wording import Control, counted

if TYPE_CHECKING:
    from shardline.lookups.rows import LookupRows

EMPTIED_LOOKUP = Finding.of("empty", "it would leave the lookup empty, with no rows to match.", "Deliver it whole.")


def lookup_refusals(
    context: RunContext, known: Mapping[str, Drop], new: Mapping[str, Drop], *, allow_shrink: bool
) -> dict[str, Finding]:
    """Judges a lookup's new drops together with those that it has."""
    source, refused = context.source, _of_doubtful_zone(context, new)
    # A refusal brings back the drop's earlier rows, with which another may conflict.
    while accepted := {name: drop for name, drop in new.items() if name not in refused}:
        drops = [*_staying(source, known, accepted), *counting_drops(accepted.values())]
        if any(drop.fragments for drop in drops):
            with _loading(context, drops) as rows:
                found = _conflicts(rows, accepted) or _losses(context, rows, known, accepted, allow_shrink=allow_shrink)
        else:
            found = dict.fromkeys(_emptied(source.spec, known, accepted), EMPTIED_LOOKUP)
        if not found:
            break
        refused |= found
    return refused


@contextmanager
def _loading(context: RunContext, drops: list[Drop]) -> Iterator["LookupRows"]:
    # These import Arrow and DuckDB, which an idle run does without.
    from shardline.lookups.database import LookupDatabase
    from shardline.lookups.rows import LookupRows

    with closing(LookupDatabase(context.store)) as database:
        yield LookupRows(database, LookupState(context.table_spec, drops, ordered=context.source.ordered))


def _staying(source: Source, known: Mapping[str, Drop], new: Mapping[str, Drop]) -> list[Drop]:
    """The known drops that would still count. A corrected file takes its deleted copies along, a mirror all."""
    corrected = {known[name].identity for name in new.keys() & known.keys()}
    return [
        drop
        for name, drop in readable_drops(source, known).items()
        if name not in new and not ((source.mirrors or drop.identity in corrected) and source.vanished(name))
    ]


def _emptied(table: TableSpec, known: Mapping[str, Drop], new: Mapping[str, Drop]) -> list[str]:
    """A warehouse's window may well have no rows, unless it had some."""
    return [name for name in new if not table.partition or (name in known and known[name].fragments)]


def _conflicts(rows: "LookupRows", new: Mapping[str, Drop]) -> dict[str, Finding]:
    rows.load_windows({name for drop in new.values() for name in drop.fragments})
    if corrections := {name: count for name, count in rows.corrections().items() if name in new}:
        name = max(corrections, key=natural_order)  # the others are judged again without it
        text = f"the key and time of {counted(corrections[name], 'row')} are those of other rows, so both would count."
        remedy = "If they are corrections, give the lookup `key` and `order_by`. If not, set `ties: keep` or a `key`."
        return {name: Finding.of("conflict", text, remedy)}
    conflicts = [found for found in rows.conflicts(rows.name) if found.second.name in new]
    blamed = {found.second.name for found in conflicts}
    # One that conflicts only with a refused drop is judged again without it.
    return {
        found.second.name: found.finding(rows.table)
        for found in conflicts
        if found.first.name == found.second.name or found.first.name not in blamed
    }


def _losses(
    context: RunContext, rows: "LookupRows", known: Mapping[str, Drop], new: Mapping[str, Drop], *, allow_shrink: bool
) -> dict[str, Finding]:
    """Finds the files whose new version would take away rows that ours have matched."""
    section, found = context.table_spec.source, {}
    if allow_shrink or context.source.transactional or getattr(section, "append", None):
        return {}
    is_undecided = isinstance(section, FileSource) and section.append is None and not section.mirror
    for name, drop in new.items():
        if (old := known.get(name)) is None or old.state != "active" or not old.spans or old.sha256 == drop.sha256:
            continue
        has_grown = bool(rows.table.times and drop.spans) and times_of([drop])[1] > times_of([old])[1]
        has_shrunk, may_have_moved_on = 2 * drop.rows < old.rows, is_undecided and (has_grown or _gives_labels(context))
        if not (has_shrunk or may_have_moved_on):
            continue
        lost = rows.lost_from(old) if old.settings == context.source.settings(name) else None
        if lost and may_have_moved_on and (lost.outdated if has_grown else 2 * lost.rows > old.rows):
            text = f"its new version lacks {counted(lost.rows, 'row')} that it had, and has newer ones."
            remedy = (
                "If each version adds to the last, set `append: true` in the lookup's source, or else `append: false`."
            )
            found[name] = Finding.of("overwritten", text, remedy)
        elif has_shrunk and (lost is None or lost.rows):
            text = f"it would shrink from {old.rows:,} to {drop.rows:,} rows."
            found[name] = Finding.of(
                "shrink", text, "Deliver it whole. If the loss is meant, use ", Control("allow_shrink"), "."
            )
    return found


def _gives_labels(context: RunContext) -> bool:
    """Without a time. Labels take the newest rows, so nothing remembers for them a key that has gone."""
    return not context.table_spec.times and bool(label_columns(context.spec, context.table_spec.lookup))


def _of_doubtful_zone(context: RunContext, new: Mapping[str, Drop]) -> dict[str, Finding]:
    """Where our own times state their zone, nothing says that the lookup's, which do not, are local ones."""
    spec, name = context.spec, context.table_spec.lookup
    doubtful = [key for key, drop in new.items() if any(span.zoneless for span in drop.spans.values())]
    if not doubtful or spec.lookups[name].timezone or spec.zone.key == "UTC" or not _states_its_zone(context, name):
        return {}
    text = f"its times have no zone, while the dataset's own have one, so they may be in UTC or in {spec.zone.key}."
    remedy = f"Give the lookup `timezone: UTC` or `timezone: {spec.zone.key}`."
    return dict.fromkeys(doubtful, Finding.of("unreadable", text, remedy))


def _states_its_zone(context: RunContext, lookup: str) -> bool:
    """Goes by the first rows of the source's newest drop."""
    # These import Arrow, which an idle run does without.
    from shardline.columns.arrays import combined
    from shardline.columns.expression_syntax import columns_behind
    from shardline.lookups.times import written_forms

    spec, own = context.spec, replace(context, source=open_source(context.spec))
    behind = columns_behind(spec, [spec.time_of(lookup) or ""])
    times = [name for name in behind if name in spec.read_columns and spec.columns[name].type == "timestamp"]
    drops = [drop for drop in readable_drops(own.source, known_drops(own)).values() if drop.rows]
    if not (times and drops):
        return False
    drop = max(drops, key=attrgetter("read_at"))
    with context.store.local(drop.copy_path) as copy:
        cells = next((table for table in own.source.read_copy(drop.name, copy) if len(table)), None)
    if cells is None or times[0] not in cells.column_names:
        return False
    is_date, is_zoneless, _ = written_forms(combined(cells[times[0]]), spec.columns[times[0]].format, "UTC")
    return bool(2 * (is_date | is_zoneless).sum() < len(cells))
