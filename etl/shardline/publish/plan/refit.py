"""Decides whether to refit, and to what. It works on profiles alone."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from shardline.errors import DataError
from shardline.formats.transform import FittedTransform, Recipe, Scale, Vocabulary, dump_tokens
from shardline.formats.values import NUMBERS
from shardline.profiles.drift import shift
from shardline.profiles.profile import Profile, Summary
from shardline.publish.derive.derivation import derivation_of
from shardline.publish.plan.vocabulary import Growth, grow
from shardline.publish.recipe import Refit, changed_features, column_settings, input_columns
from shardline.spec import Spec
from shardline.spec.column import SCALED
from shardline.wording import listed


@dataclass(frozen=True)
class FitInputs:
    """The rows that a release would hold, and the transform of the last one."""

    profile: Profile
    training: str
    preprocess: str | None
    last: FittedTransform | None
    tokens: Mapping[str, list[str]]


def decide_refit(spec: Spec, inputs: FitInputs, *, forced: bool, reset: bool) -> Refit | None:
    """The refit that is due, or None if the last transform stays."""
    last = inputs.last
    kept = None if reset or last is None else last.recipe
    grown = grow(spec, inputs.profile, kept, inputs.tokens if kept else {})
    summaries = {
        name: inputs.profile.summary([name])
        for name, column in input_columns(spec).items()
        if column.element in NUMBERS and (spec.preprocess or column.transform in (*SCALED, "bucketize"))
    }
    if last is None:
        reasons = ["there is no transform yet"]
    else:
        reasons = changed_features(spec, inputs.preprocess, last.recipe)
        if reset:
            reasons.append("--reset-vocabulary was given")
        if forced:
            reasons.append("--refit was given")
        reasons += _new_labels(spec, grown, refitting=bool(reasons))
        if spec.refit == "always" and inputs.training != last.recipe.training:
            reasons.append("the training rows changed, under `refit: always`")
        if spec.refit == "drift" and not reasons:
            reasons = _drifted(spec, last, grown, summaries)
    if not reasons:
        return None
    refit = _refit(spec, inputs, kept, grown, summaries, reasons)
    return None if last and refit.recipe.id == last.id else refit


def _new_labels(spec: Spec, grown: Mapping[str, Growth], *, refitting: bool) -> list[str]:
    reasons = [
        f"{name} has a new label: {listed([repr(token) for token in growth.added])}"
        for name, growth in grown.items()
        if growth.added and not growth.reserved
    ]
    if reasons and spec.refit == "never" and not refitting:
        raise DataError(
            f"{reasons[0]}, and `refit: never` forbids giving it an id. Nothing was published. Run once "
            "with --refit, correct the rows, or set `oov_buckets` on the label."
        )
    return reasons


def _drifted(
    spec: Spec, last: FittedTransform, grown: Mapping[str, Growth], summaries: Mapping[str, Summary]
) -> list[str]:
    reasons = [
        f"{name}: {share:.1%} of its values would gain an id"
        for growth in grown.values()
        for name, share in growth.gaining.items()
        if share > spec.drift.unseen
    ]
    for name, summary in summaries.items():
        fitted = last.recipe.scales[name]
        matters = name in last.analyzed or spec.columns[name].transform in (*SCALED, "bucketize")
        if matters and (moved := shift(fitted.mean, fitted.std, summary, spec.drift.shift)):
            reasons.append(f"{name}: {moved}")
        elif fitted.unit == 0 and _unit(spec, name, summary) != 0:
            reasons.append(f"{name}: it is no longer constant")
    return reasons


def _refit(
    spec: Spec,
    inputs: FitInputs,
    kept: Recipe | None,
    grown: Mapping[str, Growth],
    summaries: Mapping[str, Summary],
    reasons: list[str],
) -> Refit:
    tokens = dict(inputs.tokens if kept else {}) | {name: growth.tokens for name, growth in grown.items()}
    reserved = {name: v.reserved for name, v in kept.vocabularies.items()} if kept else {}
    reserved |= {name: growth.reserved for name, growth in grown.items()}
    recipe = Recipe(
        columns=column_settings(spec),
        timezone=spec.zone.key,
        preprocess=inputs.preprocess,
        training=inputs.training,
        scales={name: _scale(spec, name, summary) for name, summary in summaries.items()},
        vocabularies={
            name: Vocabulary(
                file=f"vocabularies/{index}.json",
                reserved=reserved[name],
                tokens=len(tokens[name]),
                sha256=hashlib.sha256(dump_tokens(tokens[name])).hexdigest(),
            )
            for index, name in enumerate(sorted(tokens))
        },
        numbering=(kept.numbering if kept else {})
        | {column: name for name, columns in spec.vocabularies.items() for column in columns},
        derivation=derivation_of(spec),
    )
    return Refit(recipe, tokens, reasons)


def _scale(spec: Spec, name: str, summary: Summary) -> Scale:
    column = spec.columns[name]
    low, high = summary.quantiles([0, 1]) or (0.0, 0.0)
    buckets = (column.buckets or 0) if column.transform == "bucketize" else 0
    boundaries = sorted(set(summary.quantiles(index / buckets for index in range(1, buckets))))
    return Scale(summary.mean, summary.std, low, high, boundaries, _unit(spec, name, summary))


def _unit(spec: Spec, name: str, summary: Summary) -> float | None:
    """The unit of a scaled column whose present training values have no spread, and None for any other."""
    column = spec.columns[name]
    if column.transform not in ("zscore", "minmax") or len(summary.points) > 1:
        return None
    # A column of 1 or blank, with `fill: 0`, does vary. A profile does not count the nulls inside lists.
    if column.fill is None or not summary.count or not (summary.nulls or column.is_list):
        return 0.0
    fill = column.raw_value(column.fill, spec.zone)
    return abs(float(np.float32(fill) if column.element == "float" else fill) - summary.mean)
