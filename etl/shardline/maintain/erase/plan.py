"""Finds all that an erasure reaches in one dataset. It only reads, so a dry run and a real one cannot differ."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from shardline.columns.order import lookups_behind
from shardline.dataset.ledger import counting_drops, known_drops
from shardline.dataset.runs import RunContext
from shardline.erasures.records import PendingPurge
from shardline.ingest.eraser import RowEraser
from shardline.maintain.erase.copies import SearchedDrop, search_copies
from shardline.maintain.erase.releases import analyzed_rows, has_rows, has_values
from shardline.maintain.erase.stagings import holding_stagings
from shardline.maintain.erase.tokens import StagedParts, TokenSets, erased_tokens, values_elsewhere
from shardline.maintain.in_use import records_in_use


@dataclass(frozen=True)
class ErasurePlan:
    drops: list[SearchedDrop]
    pending: PendingPurge
    rows: int
    lookup_rows: dict[str, int]
    values: set[str]
    """The erased values that some stored row has."""
    partitions: list[str]
    """Those whose staged rows, or quarantine, hold erased rows."""
    retired: dict[str, int]
    """For each vocabulary, how many tokens lose their ids."""
    elsewhere: dict[str, int]
    unreached: list[str]
    """The lookups in which no column tells whose row it is."""


def plan_erasure(
    context: RunContext, values: set[str], suspects: Mapping[str, list[str]], *, purge: bool
) -> ErasurePlan:
    """The context's erasures include the new one, whose `values` these are. `suspects` is another's `own_tokens`."""
    dataset, history, known = context.dataset, context.catalog.history, context.erasures.pending
    in_use = records_in_use(dataset)
    searched = search_copies(context, history.drops(in_use.drops).values())
    stagings = history.stagings(in_use.stagings).values()
    holding = holding_stagings(context, stagings, searched)
    states = context.catalog.partitions()
    parts = StagedParts.of(stagings, holding, {state.good.id for state in states.values() if state.good})

    by_id, used, with_rows = {one.drop.id: one for one in searched}, {}, set()
    for release in map(dataset.manifest, dataset.versions()):
        used[release.version] = dataset.fitted(release)
        if has_rows(context, release, holding, by_id):
            with_rows.add(release.version)
    transforms = {fitted.id: fitted for fitted in used.values()}.values()
    suspects = {
        name: [*suspects.get(name, ()), *known.own_tokens.get(name, ())] for name in {*suspects, *known.own_tokens}
    }
    tokens = erased_tokens(context, transforms, parts, suspects)
    retiring = _joined(tokens.values, tokens.own) if purge else tokens.values
    analyzed = analyzed_rows(context, transforms, {used[version].id for version in with_rows})
    analyzed |= {fitted.id for fitted in transforms if fitted.id in known.analyzed}
    with_values = analyzed | {fitted.id for fitted in transforms if has_values(context, fitted, retiring)}
    releases = [v for v, fitted in used.items() if v in with_rows or fitted.id in with_values or v in known.releases]

    def hashed(found: TokenSets) -> dict[str, list[str]]:
        return {name: sorted(map(context.erasures.hash_of, some)) for name, some in found.items()}

    files = {*known.files, *(path for one in searched for path in one.files(context.store))}
    pending = PendingPurge(
        releases=releases,
        stagings=sorted(holding),
        files=sorted(files & in_use.files),
        analyzed=sorted(analyzed),
        retiring=hashed(retiring),
        own_tokens=hashed(tokens.own),
    )
    rows = _counted_rows(context, by_id)
    changing = {one.drop.lookup for one in searched if one.is_active and one.found and one.found.reaches_others}
    cleaned = [name for name in context.spec.columns if changing.intersection(lookups_behind(context.spec, name))]
    return ErasurePlan(
        drops=searched,
        pending=pending,
        rows=rows.pop(None, 0),
        lookup_rows={name: count for name, count in rows.items() if name and count},
        values={value for one in searched if one.found for value in one.found.values},
        partitions=sorted(n for n, s in states.items() if s.attempt.id in holding or (s.good and s.good.id in holding)),
        retired={name: len(some) for name, some in retiring.items()},
        elsewhere=values_elsewhere(context, parts, values, cleaned),
        unreached=_unreached_lookups(context),
    )


def _joined(one: TokenSets, other: TokenSets) -> TokenSets:
    return {name: one.get(name, set()) | other.get(name, set()) for name in one | other}


def _counted_rows(context: RunContext, searched: Mapping[str, SearchedDrop]) -> Counter[str | None]:
    """By lookup, and under None those of the source. Copies of one delivery count once."""
    rows = Counter[str | None]()
    for table in context.tables:
        rows[table.lookup] = sum(searched[drop.id].rows for drop in counting_drops(known_drops(table).values()))
    return rows


def _unreached_lookups(context: RunContext) -> list[str]:
    eraser = RowEraser(context.erasures, context.spec)
    return [
        table.lookup
        for table in context.tables
        if table.lookup and not all(eraser.markers(table.table_spec, name) for name in known_drops(table))
    ]
