"""Tells which releases hold erased rows or values."""

from collections.abc import Collection, Mapping

from shardline.dataset.runs import RunContext
from shardline.erasures.mentions import cells_in, redactor_of
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.formats.transform import FittedTransform
from shardline.maintain.erase.copies import SearchedDrop
from shardline.maintain.erase.stagings import StagedSearch
from shardline.maintain.erase.tokens import TokenSets
from shardline.publish import id_table
from shardline.store.records import SpecDocument
from shardline.store.transforms import load_tokens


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


def has_values(context: RunContext, fitted: FittedTransform, retiring: TokenSets) -> bool:
    """Whether a transform has one of the tokens, or was made from a spec that named an erased value."""
    tokens = load_tokens(context.store, fitted)
    if any(name in tokens and not gone.isdisjoint(tokens[name].tokens) for name, gone in retiring.items()):
        return True
    columns = fitted.recipe.columns | (fitted.recipe.derivation.columns if fitted.recipe.derivation else {})
    return bool(redactor_of(context.spec, context.erasures).places(SpecDocument(spec={"columns": columns})))


def analyzed_rows(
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
