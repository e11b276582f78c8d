"""What a spec says about its transform's recipe. It needs no TensorFlow, so that a plan can use it."""

import hashlib
from dataclasses import dataclass
from typing import Any, cast

from shardline.columns.lookup_tables import lookup_table
from shardline.errors import UsageError
from shardline.formats.digest import digest
from shardline.formats.manifest import Feature, Role
from shardline.formats.transform import FittedTransform, Recipe, Tokens
from shardline.publish.transforms import BUILT_IN
from shardline.publish.user_code import source_files
from shardline.spec import Column, Spec
from shardline.spec.base import FIT, SERVE
from shardline.wording import listed


@dataclass(frozen=True)
class Refit:
    """A new transform to build, with its vocabularies' tokens and the reasons for it."""

    recipe: Recipe
    tokens: dict[str, Tokens]
    reasons: list[str]
    extends: FittedTransform | None = None
    """The transform whose graph it takes over, if it only adds or retires tokens."""
    retires: bool = False
    """Whether it may lack tokens that the last one has, or figures of erased rows."""


def input_columns(spec: Spec) -> dict[str, Column]:
    """The columns that the graph takes. A `preprocess` function may read ignored ones too."""
    return spec.columns if spec.preprocess else spec.written_columns


def column_settings(spec: Spec) -> dict[str, dict[str, Any]]:
    return {name: column.settings_of(FIT) for name, column in input_columns(spec).items()}


def request_settings(column: Column) -> dict[str, Any]:
    """The keys that decide what an expression gets from a column that is no input of the graph."""
    return column.settings_of(SERVE)


def embedded_keys(spec: Spec) -> dict[str, list[str]]:
    """For each lookup with `embed`, our columns in the order of its keys."""
    embedded = (name for name, lookup in spec.lookups.items() if lookup.embed)
    return {name: list(lookup_table(spec, name).keys.values()) for name in embedded}


def preprocess_target(spec: Spec) -> tuple[str, str]:
    """The file, relative to the spec, and the function's name."""
    file, _, function = (spec.preprocess or "").rpartition(":")
    return (file, function) if file else (function, "preprocessing_fn")


def preprocess_hashes(spec: Spec) -> tuple[str, str] | None:
    """That of the function's file alone, and that of all its code."""
    if spec.preprocess is None:
        return None
    file, function = preprocess_target(spec)
    try:
        hashes = {name: hashlib.sha256(code).hexdigest() for name, code in source_files(spec.path_of(file)).items()}
        alone = digest(hashes.pop(spec.path_of(file).name), function)
        return alone, digest(alone, hashes) if hashes else alone
    except OSError as error:
        raise UsageError(
            f"{spec.file}: preprocess: cannot read {spec.path_of(file)} ({error.strerror}). "
            "Give file.py:function, with the file relative to the spec."
        ) from None


def builtin_features(spec: Spec, recipe: Recipe) -> dict[str, Feature]:
    features, contents = {}, spec.contents
    for name, column in spec.written_columns.items():
        vocabulary = recipe.vocabularies.get(recipe.numbering.get(name, ""))
        dtype, size = BUILT_IN[column.transform].output(column, vocabulary.tokens if vocabulary else 0)
        features[name] = Feature(dtype, column.feature_shape, cast(Role, column.role), size, contents.get(name))
    return features


def changed_features(spec: Spec, preprocess: str | None, last: Recipe) -> list[str]:
    """The reasons for a refit that lie in the spec."""
    columns = column_settings(spec)
    names = [name for name in columns | last.columns if columns.get(name) != last.columns.get(name)]
    for name, settings in last.derivation.columns.items() if last.derivation else ():
        if name not in names and (name not in spec.columns or request_settings(spec.columns[name]) != settings):
            names.append(name)
    reasons = [f"the spec of {listed(names)} changed"] if names else []
    if embedded_keys(spec) != ((last.derivation and last.derivation.embedded) or {}):
        reasons.append("a lookup's `embed` or `match` changed")
    if preprocess != last.preprocess:
        reasons.append("`preprocess` changed")
    if spec.zone.key != last.timezone:
        reasons.append("the time zone changed")
    return reasons
