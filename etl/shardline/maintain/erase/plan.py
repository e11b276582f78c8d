"""Finds all that an erasure reaches in one dataset. It only reads, so a dry run and a real one cannot differ."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from shardline.columns.expression_syntax import lookups_behind
from shardline.dataset.ledger import counting_drops, known_drops
from shardline.dataset.runs import RunContext
from shardline.erasures.mentions import cells_in, redactor_of
from shardline.erasures.records import Erasure, Erasures, PendingPurge
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.formats.transform import FittedTransform
from shardline.maintain.erase.copies import Copies, SearchedDrop
from shardline.maintain.erase.stagings import StagedSearch, holding_stagings, lookups_by_person
from shardline.maintain.erase.tasks import CopyFindings, FindRows
from shardline.maintain.erase.tokens import StagedParts, TokenSearch, TokenSets, feeding_columns, own_figures
from shardline.maintain.gc import records_in_use
from shardline.publish import id_table
from shardline.spec.dataset import Spec
from shardline.store.records import SpecDocument, new_id
from shardline.store.transforms import load_tokens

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


def _has_values(
    context: RunContext, fitted: FittedTransform, retiring: TokenSets, figures: Mapping[str, set[float]]
) -> bool:
    """Whether a transform has one of the tokens or figures, or was made from a spec that named an erased value."""
    if _rescaled(fitted, figures):
        return True
    tokens = load_tokens(context.store, fitted)
    if any(name in tokens and not gone.isdisjoint(tokens[name].tokens) for name, gone in retiring.items()):
        return True
    columns = fitted.recipe.columns | (fitted.recipe.derivation.columns if fitted.recipe.derivation else {})
    return bool(redactor_of(context.spec, context.erasures).places(SpecDocument(spec={"columns": columns})))


def _rescaled(fitted: FittedTransform, figures: Mapping[str, set[float]]) -> list[str]:
    return [name for name in fitted.recipe.written if figures.get(name, set()) & set(own_figures(fitted.recipe, name))]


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
    requests: list[Erasure]
    """The new one, and those that are not purged yet."""
    drops: list[SearchedDrop]
    pending: PendingPurge
    rows: int
    lookup_rows: dict[str, int]
    values: set[str]
    """The hashes of the erased values that some stored row has."""
    partitions: list[str]
    """Those whose staged rows, or quarantine, hold erased rows."""
    retired: dict[str, int]
    """For each vocabulary, how many tokens lose their ids."""


def find_rows(copies: Copies, spec: Spec, erasures: Erasures, loose: Mapping[str, int]) -> dict[str, CopyFindings]:
    feeding = feeding_columns(spec)
    tasks = (FindRows(drop, new_id(), list(feeding.get(drop.lookup, ())), loose) for drop in copies.drops)
    return copies.read(erasures, "Searching the stored copies", tasks)


def stored_copies(context: RunContext) -> Copies:
    return Copies(context, context.catalog.history.drops(records_in_use(context.dataset).drops).values())


def plan_erasure(
    context: RunContext,
    new: Erasure,
    copies: Copies,
    findings: Mapping[str, CopyFindings],
    suspects: Mapping[str, list[str]],
) -> ErasurePlan:
    """The context's erasures include the new one. `suspects` has the tokens that another dataset retires for it."""
    dataset, known, in_use = context.dataset, context.erasures.pending, records_in_use(context.dataset)
    requests = [one for one in context.erasures.requests if one.repeats(new) or not one.purged_at]
    searched = copies.searched(context.erasures, requests, findings)
    stagings = context.catalog.history.stagings(in_use.stagings).values()
    holding, by_id = holding_stagings(context, stagings, searched), {one.drop.id: one for one in searched}
    used, with_rows = {}, set()
    for release in map(dataset.manifest, dataset.versions()):
        used[release.version] = dataset.fitted(release)
        if has_rows(context, release, holding, by_id):
            with_rows.add(release.version)
    transforms = {fitted.id: fitted for fitted in used.values()}.values()

    parts = StagedParts.of(stagings, holding)
    search = TokenSearch(context, transforms, parts, copies, searched, _rejoined_columns(context, searched))
    retiring, figures = search.retiring(_joined(suspects, known.own_tokens, known.retiring)), search.figures()
    analyzed = _analyzed_rows(context, transforms, {used[version].id for version in with_rows})
    analyzed |= {fitted.id for fitted in transforms if fitted.id in known.analyzed}
    with_values = analyzed | {fitted.id for fitted in transforms if _has_values(context, fitted, retiring, figures)}
    files = {*known.files, *(path for one in searched for path in one.files(context.store))}
    pending = PendingPurge(
        releases=[v for v, fitted in used.items() if v in with_rows or fitted.id in with_values or v in known.releases],
        stagings=sorted(holding),
        files=sorted(files & in_use.files),
        analyzed=sorted(analyzed),
        retiring={name: sorted(map(context.erasures.hash_of, some)) for name, some in retiring.items()},
        rescaled=_rescaled(used[max(used)], figures) if used else [],
    )
    rows, states = _counted_rows(context, by_id), context.catalog.partitions()
    return ErasurePlan(
        requests=requests,
        drops=searched,
        pending=pending,
        rows=rows.pop(None, 0),
        lookup_rows={name: count for name, count in rows.items() if name and count},
        values={value for one in searched if one.found for value in one.found.values},
        partitions=sorted(n for n, s in states.items() if s.attempt.id in holding or (s.good and s.good.id in holding)),
        retired={name: len(some) for name, some in retiring.items()},
    )


def _rejoined_columns(context: RunContext, searched: list[SearchedDrop]) -> list[str]:
    changing = {one.drop.lookup for one in searched if one.found and one.found.reaches_others}
    changing |= context.spec.lookups.keys() - context.lookups.keys() - lookups_by_person(context)
    return [name for name in context.spec.columns if changing.intersection(lookups_behind(context.spec, name))]


def _joined(*tokens: Mapping[str, list[str]]) -> dict[str, list[str]]:
    return {name: [one for some in tokens for one in some.get(name, ())] for name in set[str]().union(*tokens)}


def _counted_rows(context: RunContext, searched: Mapping[str, SearchedDrop]) -> Counter[str | None]:
    """By lookup, and under None those of the source. Copies of one delivery count once."""
    rows = Counter[str | None]()
    for table in context.tables:
        rows[table.lookup] = sum(searched[drop.id].rows for drop in counting_drops(known_drops(table).values()))
    return rows
