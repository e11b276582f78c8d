"""Works out the recipe of a refit that is due. What is not due keeps its statistics and its tokens."""

from dataclasses import replace

from shardline.formats.transform import Recipe, Scale, Tokens, Vocabulary
from shardline.profiles.profile import Moments, Profile
from shardline.publish.derive.derivation import derivation_of
from shardline.publish.plan.refit import DueRefit, FitInputs, unit_of
from shardline.publish.recipe import Refit, column_settings
from shardline.spec import Spec
from shardline.spec.column import FITTED


def bucketized(spec: Spec, due: DueRefit) -> list[str]:
    """The columns whose quantiles the refit needs."""
    return [name for name in due.numbers if spec.columns[name].transform == "bucketize"]


def next_refit(spec: Spec, inputs: FitInputs, due: DueRefit, sketches: Profile) -> Refit | None:
    """None if it comes to the last transform. `sketches` has the `bucketized` columns."""
    last, kept = inputs.last, inputs.kept
    tokens = dict(inputs.tokens if kept else {})
    tokens |= {name: Tokens.of(growth.tokens) for name, growth in due.vocabularies.items()}
    reserved = {name: vocabulary.reserved for name, vocabulary in kept.vocabularies.items()} if kept else {}
    reserved |= {name: growth.reserved for name, growth in due.vocabularies.items()}
    vocabularies = {
        name: Vocabulary(f"vocabularies/{index}.json", reserved[name], len(tokens[name].tokens), tokens[name].sha256)
        for index, name in enumerate(sorted(tokens))
    }
    old_scales = _kept_scales(last.recipe, inputs) if last and not due.whole else {}
    if last and not due.whole and not due.numbers:
        recipe = replace(last.recipe, vocabularies=vocabularies, scales=old_scales)
        return None if recipe.id == last.id else Refit(recipe, tokens, due.reasons, last, inputs.erased)

    # A new graph runs all the analyzers of `preprocess` again, so drift counts from here for their inputs.
    fresh = [name for name in inputs.moments if name in due.numbers or spec.columns[name].transform not in FITTED]
    scales = {name: _scale(spec, name, inputs.moments[name], sketches) for name in fresh}
    generation = last.recipe.generation if last else None
    recipe = Recipe(
        columns=column_settings(spec),
        timezone=spec.zone.key,
        preprocess=inputs.preprocess,
        training=inputs.training,
        scales=old_scales | scales,
        vocabularies=vocabularies,
        numbering=(kept.numbering if kept else {})
        | {column: name for name, columns in spec.vocabularies.items() for column in columns},
        derivation=derivation_of(spec),
        generation=(generation or 0) + 1 if due.forced and spec.preprocess else generation,
    )
    return None if last and recipe.id == last.id else Refit(recipe, tokens, due.reasons, retires=inputs.erased)


def _kept_scales(last: Recipe, inputs: FitInputs) -> dict[str, Scale]:
    """An extreme is one row's value. After an erasure, those that the graph does not use come from the present rows."""
    scales = dict(last.scales)
    for name, now in inputs.moments.items() if inputs.erased else ():
        if last.columns[name].get("transform") != "minmax" and now.count:
            old = scales[name]
            scales[name] = replace(old, min=max(old.min, now.low), max=min(old.max, now.high))
    return scales


def _scale(spec: Spec, name: str, moments: Moments, sketches: Profile) -> Scale:
    column, boundaries = spec.columns[name], []
    if column.transform == "bucketize" and column.buckets:
        shares = (index / column.buckets for index in range(1, column.buckets))
        boundaries = sorted(set(sketches.summary(name).quantiles(shares)))
    return Scale(moments.mean, moments.std, moments.low, moments.high, boundaries, unit_of(spec, name, moments))
