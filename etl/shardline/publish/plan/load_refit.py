"""Reads the statistics that a refit depends on. Each pure step in between says what more must be read."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.formats.manifest import SPLITS
from shardline.formats.meanings import is_plain_float, is_quantity
from shardline.formats.transform import RULES, Recipe, Tokens
from shardline.formats.values import NUMBERS
from shardline.profiles.stored import entry_of, load_sketches, profile_batches, token_counts
from shardline.profiles.totals import TotalsScope, load_totals
from shardline.publish.id_table import forms
from shardline.publish.plan.inputs import PlanInputs
from shardline.publish.plan.refit import FitInputs, bucketized, decide_refit, drift_notes, next_refit
from shardline.publish.plan.reuse import AffectedValues, TransformChange, transform_change
from shardline.publish.plan.staged_values import corrected_columns, nulls_in
from shardline.publish.plan.vocabulary import inherited, without_erased, without_retired
from shardline.publish.recipe import column_settings, input_columns
from shardline.publish.transforms import BUILT_IN
from shardline.spec import Spec
from shardline.spec.base import FIT
from shardline.store import Store


def with_refit(store: Store, inputs: PlanInputs, *, save_profiles: bool) -> PlanInputs:
    """Adds the totals, the refit that is due, and what becomes of the last release's values."""
    spec, request, parts = inputs.spec, inputs.request, inputs.contents.parts
    numbered, known = inputs.fitted or inputs.inherited, without_retired(inputs)
    kept = numbered.recipe if numbered and not request.reset_vocabulary else None
    totals = load_totals(store, _scope(spec, kept, known), (p.fingerprint for p in parts), save=save_profiles)
    training = [staging.training for staging in inputs.contents.stagings if staging.count("train")]
    fit = FitInputs(
        moments=totals.moments(),
        waiting=without_erased(totals.waiting, spec, inputs.erasures),
        training=digest(training),
        preprocess=inputs.preprocess,
        last=inputs.fitted,
        kept=kept,
        tokens=known,
        erased=inputs.holds_erased,
        analyzed_erased=bool(inputs.fitted and inputs.fitted.id in inputs.erasures.pending.analyzed),
        rescaled=inputs.erasures.pending.rescaled if inputs.holds_erased else (),
        edited=inputs.edited and _has_other_rows(inputs),
    )
    fit = replace(fit, corrected=_corrections(store, inputs, fit))
    refit = None
    if due := decide_refit(spec, fit, forced=request.refit):
        columns = bucketized(spec, due)
        refit = next_refit(spec, fit, due, load_sketches(store, parts if columns else [], columns))
    learns = spec.preprocess or any(
        column.transform not in ("keep", "hash") for column in spec.written_columns.values()
    )
    if refit and learns and not training:
        raise DataError(
            f"{spec.name} has no training rows to fit the transform on, so nothing was published. "
            "Ingest some, or check `split`."
        )
    last = inputs.fitted
    drift = drift_notes(spec, last, refit.recipe if refit else last.recipe, fit.moments) if last else []
    inputs = replace(inputs, totals=totals, refit=refit, notes=[*inputs.notes, *drift])
    if inputs.last is None or inputs.fitted is None:
        return inputs
    catch_up = spec.refit != "grow" or request.refit or request.reset_vocabulary
    change = transform_change(inputs.fitted.recipe, inputs.tokens, refit, catch_up=catch_up)
    if (first_ids := change.first_new_ids(inputs.last.shards)) or change.nulls or change.retired:
        recipe, tokens = (refit.recipe, refit.tokens) if refit else (inputs.fitted.recipe, inputs.tokens)
        gained = {name: _ids_from(first, recipe, tokens, name) for name, first in first_ids.items()}
        change = replace(change, affected=_affected_values(store, inputs, gained, change, save=save_profiles))
    if request.refit:
        stored = {file.path for file in store.walk(paths.SHARDS)}
        change = replace(change, lost=frozenset(shard.path for shard in inputs.last.shards) - stored)
    return replace(inputs, change=change)


def after_refit(inputs: PlanInputs) -> PlanInputs:
    """Leaves out of the totals the tokens that the refit gives ids."""
    if not (inputs.totals and inputs.refit):
        return inputs
    numbered = _scope(inputs.spec, inputs.refit.recipe, inputs.refit.tokens).numbered
    return replace(inputs, totals=inputs.totals.after_numbering(numbered))


def _has_other_rows(inputs: PlanInputs) -> bool:
    released = inputs.last.partitions if inputs.last else {}
    kept = [staging for staging in inputs.contents.stagings if staging.partition in released]
    return not kept or any(released[staging.partition].fingerprint != staging.fingerprint for staging in kept)


def _corrections(store: Store, inputs: PlanInputs, fit: FitInputs) -> list[str] | None:
    """The columns that the present rules correct, or None if the last graph need not be built again under those.

    That waits for a release that comes anyway. A user's function is run again only if it may gain by it.
    """
    spec, last = inputs.spec, inputs.fitted
    if last is None or inputs.last is None or last.recipe.rules == RULES:
        return None
    same = {
        name: spec.columns[name]
        for name, keys in column_settings(spec).items()
        if last.recipe.columns.get(name) == keys
    }
    built_in = {
        name: column
        for name, column in same.items()
        if is_plain_float(last.recipe.columns[name]) or (column.tokenize and column.role != "ignore")
    }
    own = [n for n in same if spec.preprocess and is_quantity(last.recipe.columns[n]) and fit.moments[n].nulls]
    has_images = any(column.type == "image" and column.role != "ignore" for column in same.values())
    gains = own or has_images or any(column.tokenize or not spec.preprocess for column in built_in.values())
    if not gains or spec.refit == "never" or inputs.contents.same_partitions(inputs.last):
        return None
    return sorted({*own, *corrected_columns(store, inputs.contents.parts, built_in)})


def _scope(spec: Spec, recipe: Recipe | None, tokens: Mapping[str, Tokens]) -> TotalsScope:
    numbers = [
        name
        for name, column in input_columns(spec).items()
        if column.element in NUMBERS
        and (spec.preprocess or BUILT_IN[column.transform].is_fitted or is_plain_float(column.settings_of(FIT)))
    ]
    known = inherited(spec, recipe, tokens)
    counted = {name: column for name, column in spec.token_columns.items() if column.count}
    return TotalsScope(numbers, counted, {name: known[column.vocabulary or name] for name, column in counted.items()})


def _ids_from(first: int, recipe: Recipe, tokens: Mapping[str, Tokens], column: str) -> tuple[pa.Array, pa.Array]:
    """The texts to which the graph gives an id from `first` on, and those ids."""
    name = recipe.numbering[column]
    texts, ids = zip(*forms(tokens[name].after(first - recipe.vocabularies[name].reserved), first), strict=True)
    return pa.array(texts, pa.large_string()), pa.array(ids)


def _affected_values(
    store: Store,
    inputs: PlanInputs,
    gained: Mapping[str, tuple[pa.Array, pa.Array]],
    change: TransformChange,
    *,
    save: bool,
) -> Mapping[str, Mapping[str, AffectedValues]]:
    """Finds the tokens that gain or lose an id, and the nulls that change, in the profiles of the release's parts."""
    parts, counted = [part.fingerprint for part in inputs.contents.parts], inputs.spec.token_columns
    found: dict[str, dict[str, AffectedValues]] = {}

    def affected(batch: pa.Table, row: int) -> AffectedValues:
        of_part = found.setdefault(parts[batch["part"][row].as_py()], {})
        return of_part.setdefault(batch["split"][row].as_py(), AffectedValues())

    lists = {name: column for name in change.nulls if (column := inputs.spec.columns[name]).is_list}
    for part, split, name in nulls_in(store, inputs.contents.parts, lists):
        found.setdefault(part.fingerprint, {}).setdefault(split, AffectedValues()).nulls.add(name)
    for batch in profile_batches(store, parts, counted, save=save):
        has_nulls = pc.and_(
            pc.is_in(batch["column"], pa.array(change.nulls, pa.string())), pc.greater(batch["nulls"], 0)
        )
        for row in pc.indices_nonzero(has_nulls).to_pylist():
            affected(batch, row).nulls.add(batch["column"][row].as_py())
        for name, (texts, ids) in gained.items():
            held = token_counts(batch, entry_of(name, counted[name]), SPLITS)
            held = pa.table({"row": held["row"], "id": ids.take(pc.index_in(held["token"], texts))}).drop_null()
            for highest in held.group_by("row", use_threads=False).aggregate([("id", "max")]).to_pylist():
                affected(batch, highest["row"]).highest_ids[name] = highest["id_max"]
        for name, retired in change.retired.items():
            held = token_counts(batch, entry_of(name, counted[name]), SPLITS)
            for row in held["row"].filter(pc.is_in(held["token"], pa.array(retired, pa.large_string()))).to_pylist():
                affected(batch, row).retired.add(name)
    return found
