"""Decides whether to refit and which columns, and works out the next recipe. It works on the totals alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from shardline.errors import DataError
from shardline.formats.transform import FittedTransform, Recipe, Scale, Tokens, Vocabulary
from shardline.profiles.profile import Moments, Profile
from shardline.profiles.totals import Waiting, shift
from shardline.publish.derive.derivation import derivation_of
from shardline.publish.plan.vocabulary import Growth, grow
from shardline.publish.recipe import Refit, changed_features, column_settings
from shardline.spec import Spec
from shardline.spec.column import FITTED
from shardline.wording import Control, Message, counted, listed

# Decides whether to refit, and which columns. It works on the totals alone.


@dataclass(frozen=True)
class FitInputs:
    """The rows that a release would hold, and the transform of the last one."""

    moments: Mapping[str, Moments]
    waiting: Mapping[str, Waiting]
    training: str
    preprocess: str | None
    last: FittedTransform | None
    kept: Recipe | None
    """The last recipe, unless its ids are to be reset."""
    tokens: Mapping[str, Tokens]
    """The last recipe's vocabularies, without the tokens that are retired."""
    erased: bool = False
    """Whether the last release holds erased rows or values."""
    analyzed_erased: bool = False
    """Whether the analyzers of `preprocess` have kept tokens of those rows."""


@dataclass(frozen=True)
class DueRefit:
    reasons: list[str]
    numbers: list[str]
    """The columns that get new statistics."""
    vocabularies: dict[str, Growth]
    """Those that get new tokens."""
    whole: bool
    """Whether it takes nothing over from the last transform but ids."""
    forced: bool = False


def decide_refit(spec: Spec, inputs: FitInputs, *, forced: bool) -> DueRefit | None:
    """The refit that is due, or None if the last transform stays."""
    grown = grow(spec, inputs.waiting, inputs.kept, inputs.tokens)
    if (last := inputs.last) is None:
        return DueRefit(
            ["this trial has no transform yet" if inputs.kept else "there is no transform yet"],
            list(inputs.moments),
            grown,
            whole=True,
        )
    reasons = changed_features(spec, inputs.preprocess, last.recipe)
    if inputs.kept is None:
        reasons.append("a reset of the vocabularies was asked for")
    if forced:
        reasons.append("a refit was asked for")
    if inputs.analyzed_erased:
        reasons.append("the analyzers of `preprocess` had seen erased rows")
    forced |= inputs.analyzed_erased
    labels = _new_labels(spec, grown, refitting=bool(reasons))
    if spec.refit == "always" and inputs.training != last.recipe.training:
        reasons.append("the training rows changed, under `refit: always`")
    if reasons:
        return DueRefit([*reasons, *labels.values()], list(inputs.moments), grown, whole=True, forced=forced)

    vocabularies = {name: [reason] for name, reason in labels.items()}
    numbers = {}
    if spec.refit in ("drift", "grow"):
        vocabularies = {name: why for name in grown if (why := _gaining(spec, name, grown[name]))} | vocabularies
        numbers = {name: how for name, now in inputs.moments.items() if (how := _moved(spec, last, name, now))}
    reasons = [*(reason for why in vocabularies.values() for reason in why), *numbers.values()]
    if inputs.erased:
        reasons.append("rows were erased")
    due = DueRefit(reasons, list(numbers), {name: grown[name] for name in vocabularies}, whole=False)
    return due if reasons else None


def unit_of(spec: Spec, name: str, moments: Moments) -> float | None:
    """The unit of a scaled column whose present training values have no spread, and None for any other."""
    column = spec.columns[name]
    if column.transform not in ("zscore", "minmax") or moments.low != moments.high:
        return None
    # A column of 1 or blank, with `fill: 0`, does vary. A profile does not count the nulls inside lists.
    if column.fill is None or not moments.count or not (moments.nulls or column.is_list):
        return 0.0
    fill = column.raw_value(column.fill, spec.zone)
    return abs(float(np.float32(fill) if column.element == "float" else fill) - moments.mean)


def _new_labels(spec: Spec, grown: Mapping[str, Growth], *, refitting: bool) -> dict[str, str]:
    reasons = {
        name: f"{name} has a new label: {listed([repr(token) for token in growth.added])}"
        for name, growth in grown.items()
        if growth.added and not growth.reserved
    }
    if reasons and spec.refit == "never" and not refitting:
        fault = f"{next(iter(reasons.values()))}, and `refit: never` forbids giving it an id. Nothing was published. "
        raise DataError(Message(fault, Control("refit"), ", correct the rows, or set `oov_buckets` on the label."))
    return reasons


def _gaining(spec: Spec, vocabulary: str, growth: Growth) -> list[str]:
    if spec.refit == "grow":
        return [f"{vocabulary} has {counted(len(growth.added), 'new token')}"] if growth.added else []
    shares = {name: share for name, share in growth.gaining.items() if share > spec.drift.unseen}
    return [f"{name}: {share:.1%} of its values would gain an id" for name, share in shares.items()]


def _moved(spec: Spec, last: FittedTransform, name: str, moments: Moments) -> str | None:
    fitted = last.recipe.scales[name]
    matters = name in last.analyzed or spec.columns[name].transform in FITTED
    if matters and (moved := shift(fitted.mean, fitted.std, moments, spec.drift.shift)):
        return f"{name}: {moved}"
    if fitted.unit == 0 and unit_of(spec, name, moments) != 0:
        return f"{name}: it is no longer constant"
    return None


# Works out the recipe of a refit that is due. What is not due keeps its statistics and its tokens.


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
