"""Decides whether to refit and which columns, and works out the next recipe. It works on the totals alone."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from shardline.errors import DataError
from shardline.formats.transform import RULES, FittedTransform, Recipe, Scale, Tokens, Vocabulary
from shardline.profiles.profile import Moments, Profile
from shardline.profiles.totals import PendingTokens, shift
from shardline.publish.derive.derivation import derivation_of
from shardline.publish.plan.vocabulary import GrownVocabulary, grow
from shardline.publish.recipe import Refit, changed_features, column_settings
from shardline.publish.transforms import BUILT_IN
from shardline.spec import Spec
from shardline.wording import Control, Message, counted, listed

_NOTABLE_SHIFT = 0.25  # in standard deviations


@dataclass(frozen=True)
class FitInputs:
    """The rows that a release would hold, and the transform of the last one."""

    moments: Mapping[str, Moments]
    waiting: Mapping[str, PendingTokens]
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
    rescaled: Collection[str] = ()
    """The columns whose extreme or bucket boundary was a value of those rows alone."""
    edited: bool = False
    """Whether an edit of the spec may have changed the last release's rows."""
    corrected: list[str] | None = None
    """Unless it is None, the graph is due under the present rules, which give these columns other values."""


@dataclass(frozen=True)
class DueRefit:
    reasons: list[str]
    numbers: list[str]
    """The columns that get new statistics."""
    vocabularies: dict[str, GrownVocabulary]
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
        numbers = {name: how for name, now in inputs.moments.items() if (how := _moved(spec, inputs, name, now))}
    numbers |= {name: f"{name}: an erased row had set its scale" for name in inputs.rescaled if name in inputs.moments}
    reasons = [*(reason for why in vocabularies.values() for reason in why), *numbers.values()]
    if inputs.erased:
        reasons.append("rows were erased")
    if inputs.corrected is not None:
        reasons.append("this version of Shardline has other rules for nulls, words and images")
        vocabularies |= {name: [] for name, columns in spec.vocabularies.items() if columns.keys() & inputs.corrected}
    due = DueRefit(reasons, list(numbers), {name: grown[name] for name in vocabularies}, whole=False)
    return due if reasons else None


def _new_labels(spec: Spec, grown: Mapping[str, GrownVocabulary], *, refitting: bool) -> dict[str, str]:
    reasons = {
        name: f"{name} has a new label: {listed([repr(token) for token in growth.added.tokens])}"
        for name, growth in grown.items()
        if growth.added.count and not growth.reserved
    }
    if reasons and spec.refit == "never" and not refitting:
        fault = f"{next(iter(reasons.values()))}, and `refit: never` forbids giving it an id. Nothing was published. "
        raise DataError(Message(fault, Control("refit"), ", correct the rows, or set `oov_buckets` on the label."))
    return reasons


def _gaining(spec: Spec, vocabulary: str, growth: GrownVocabulary) -> list[str]:
    if spec.refit == "grow":
        return [f"{vocabulary} has {counted(growth.added.count, 'new token')}"] if growth.added.count else []
    shares = {name: share for name, share in growth.gaining.items() if share > spec.drift.unseen}
    return [f"{name}: {share:.1%} of its values would gain an id" for name, share in shares.items()]


def _moved(spec: Spec, inputs: FitInputs, name: str, moments: Moments) -> str | None:
    """Why a number gets new statistics. An edit may have given it other values, which its scale does not suit."""
    assert inputs.last
    fitted, transform = inputs.last.recipe.scales.get(name), BUILT_IN[spec.columns[name].transform]
    if fitted is None:
        return None
    is_used = _is_fitted(spec, inputs.last, name)
    limit = spec.drift.shift or (_NOTABLE_SHIFT if inputs.edited or (is_used and not fitted.std) else None)
    if limit and (is_used or inputs.edited) and (moved := shift(fitted.mean, fitted.std, moments, limit)):
        return f"{name}: {moved}"
    if fitted.unit == 0 and transform.unit(spec.columns[name], spec.zone, moments) != 0:
        return f"{name}: it is no longer constant"
    return None


def _is_fitted(spec: Spec, last: FittedTransform, name: str) -> bool:
    return name in last.analyzed or BUILT_IN[spec.columns[name].transform].is_fitted


def drift_notes(spec: Spec, last: FittedTransform, recipe: Recipe, moments: Mapping[str, Moments]) -> list[str]:
    """Names the numbers that have moved away from the statistics which the next `recipe` keeps."""
    if spec.refit == "never" or spec.drift.shift:
        return []
    moves = [
        f"{name} ({moved})"
        for name, now in moments.items()
        if _is_fitted(spec, last, name) and (scale := recipe.scales[name])
        if (moved := shift(scale.mean, scale.std, now, _NOTABLE_SHIFT))
    ]
    kept = f"Drift: {listed(moves)}. Scales and buckets stay, so a trained model still holds. Before training anew, "
    return [Message(kept, Control("refit"), ".")] if moves else []


# Works out the recipe of a refit that is due. What is not due keeps its statistics and its tokens.


def bucketized(spec: Spec, due: DueRefit) -> list[str]:
    """The columns whose quantiles the refit needs."""
    return [name for name in due.numbers if BUILT_IN[spec.columns[name].transform].needs_quantiles]


def next_refit(spec: Spec, inputs: FitInputs, due: DueRefit, sketches: Profile) -> Refit | None:
    """None if it comes to the last transform. `sketches` has the `bucketized` columns."""
    last, kept = inputs.last, inputs.kept
    tokens = dict(inputs.tokens if kept else {})
    tokens |= {name: growth.tokens for name, growth in due.vocabularies.items()}
    reserved = {name: vocabulary.reserved for name, vocabulary in kept.vocabularies.items()} if kept else {}
    reserved |= {name: growth.reserved for name, growth in due.vocabularies.items()}
    vocabularies = vocabularies_of(tokens, reserved)
    old_scales = _kept_scales(last.recipe, inputs) if last and not due.whole else {}
    if last and not due.whole and not due.numbers and inputs.corrected is None:
        recipe = replace(last.recipe, vocabularies=vocabularies, scales=old_scales)
        return None if recipe.id == last.id else Refit(recipe, tokens, due.reasons, last, inputs.erased)

    # A new graph runs all the analyzers of `preprocess` again, so drift counts from here for their inputs.
    scales = {
        name: BUILT_IN[spec.columns[name].transform].fit(name, spec.columns[name], spec.zone, moments, sketches)
        for name, moments in inputs.moments.items()
        if name in due.numbers
        or name not in old_scales
        or (spec.preprocess and not BUILT_IN[spec.columns[name].transform].is_fitted)
    }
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
        rules=RULES,
        corrected=inputs.corrected or (last.recipe.corrected if last else None),
    )
    return None if last and recipe.id == last.id else Refit(recipe, tokens, due.reasons, retires=inputs.erased)


def vocabularies_of(tokens: Mapping[str, Tokens], reserved: Mapping[str, int]) -> dict[str, Vocabulary]:
    return {
        name: Vocabulary(f"vocabularies/{index}.json", reserved[name], tokens[name].count, tokens[name].sha256)
        for index, name in enumerate(sorted(tokens))
    }


def _kept_scales(last: Recipe, inputs: FitInputs) -> dict[str, Scale]:
    """An extreme is one row's value. After an erasure, those that the graph does not use come from the present rows."""
    scales = dict(last.scales)
    for name, now in inputs.moments.items() if inputs.erased else ():
        if name in scales and last.columns[name].get("transform") != "minmax" and now.count:
            old = scales[name]
            scales[name] = replace(old, min=max(old.min, now.low), max=min(old.max, now.high))
    return scales
