"""Finds all that an erasure reaches in one dataset. It only reads, so a dry run and a real one cannot differ."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from shardline.columns.expression_syntax import lookups_behind
from shardline.dataset.ledger import counting_drops, known_drops
from shardline.dataset.runs import RunContext
from shardline.erasures.mentions import cells_in, redactor_of
from shardline.erasures.records import PendingPurge, lacking_note
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.formats.transform import FittedTransform
from shardline.ingest.eraser import RowEraser
from shardline.maintain.erase.copies import SearchedDrop, search_copies
from shardline.maintain.erase.stagings import StagedSearch, holding_stagings, lookups_by_person, rows_with_erased_keys
from shardline.maintain.erase.tokens import StagedParts, TokenSets, erased_tokens, values_elsewhere
from shardline.maintain.gc import records_in_use
from shardline.publish import id_table
from shardline.store.records import SpecDocument
from shardline.store.transforms import load_tokens
from shardline.wording import counted, listed

# Tells which releases hold erased rows or values.


def has_rows(
    context: RunContext, release: Manifest, stagings: Collection[str], drops: Mapping[str, SearchedDrop]
) -> bool:
    """Whether its shards, its quarantine or an embedded table may have any. `stagings` are those that hold some."""

    def is_reached(drop_id: str, *, embedded: bool) -> bool:
        if (one := drops.get(drop_id)) is None:
            return False
        if one.found is None:
            return (embedded or one.drop.unassigned > 0) and context.store.exists(one.drop.copy_path)
        return one.found.rejected or one.holds_only_erased_rows or (embedded and one.holds_rows)

    held = {*(partition.staging for partition in release.partitions.values()), *release.blocked.values()}
    lookups = (release.lookups or {}).values()
    return (
        not held.isdisjoint(stagings)
        or any(is_reached(drop, embedded=False) for drop in release.unassigned_in)
        or any(is_reached(drop, embedded=bool(lookup.table)) for lookup in lookups for drop in lookup.drops.values())
    )


def _has_values(context: RunContext, fitted: FittedTransform, retiring: TokenSets) -> bool:
    """Whether a transform has one of the tokens, or was made from a spec that named an erased value."""
    tokens = load_tokens(context.store, fitted)
    if any(name in tokens and not gone.isdisjoint(tokens[name].tokens) for name, gone in retiring.items()):
        return True
    columns = fitted.recipe.columns | (fitted.recipe.derivation.columns if fitted.recipe.derivation else {})
    return bool(redactor_of(context.spec, context.erasures).places(SpecDocument(spec={"columns": columns})))


def _analyzed_rows(
    context: RunContext, transforms: Collection[FittedTransform], of_holders: Collection[str]
) -> set[str]:
    """The ids of the transforms whose `preprocess` keeps tokens in files, and may have met the erased rows.

    What a user's function makes of a token cannot be known. So any graph counts that a release with those rows has.
    """
    store, erasures, erased = context.store, context.erasures, StagedSearch(context).columns

    graphs, found = {fitted.recipe.graph.id for fitted in transforms if fitted.id in of_holders}, set()
    for fitted in (fitted for fitted in transforms if fitted.analyzed):
        stored = store.walk(f"{paths.transform(fitted.id)}/{paths.TRANSFORM_FN}/assets")
        files = [file.path for file in stored if not file.path.endswith(id_table.ASSET)]
        searched = files if erased.keys() & set(fitted.analyzed) else []
        lines = (line for file in searched for line in store.read(file).decode(errors="replace").splitlines())
        cells = (cell for line in lines for cell in cells_in(line))
        if files and (fitted.recipe.graph.id in graphs or erasures.among(cells, erasures.hashes)):
            found.add(fitted.id)
    return found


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
    analyzed = _analyzed_rows(context, transforms, {used[version].id for version in with_rows})
    analyzed |= {fitted.id for fitted in transforms if fitted.id in known.analyzed}
    with_values = analyzed | {fitted.id for fitted in transforms if _has_values(context, fitted, retiring)}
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
    changing |= context.spec.lookups.keys() - context.lookups.keys() - lookups_by_person(context)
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
        if table.lookup and not all(eraser.columns_of(table.table_spec, name) for name in known_drops(table))
    ]


# Says what an erasure does not reach, and what else goes with it.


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
