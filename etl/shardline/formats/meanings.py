"""Which features give a raw value another value in one release than in another. `plan`, `diff` and `since` ask here."""

from collections.abc import Mapping
from typing import Any

from shardline.formats.manifest import Manifest
from shardline.formats.transform import FittedTransform, Recipe
from shardline.formats.values import FLOATS, SCALED, TIMES, element_of

OWN_FUNCTION = "the outputs of `preprocess` are fitted anew"

# The keys of a recipe's column on which a value depends in any case. A manifest's `definitions` cover the others.
_DECISIVE = (
    *("null_values", "map", "expr", "aggregate", "over", "shape", "max_length", "tokenize"),
    *("mode", "max_side", "fill", "transform", "buckets"),
)
_FIGURES = {"zscore": ("mean", "std", "unit"), "minmax": ("min", "max", "unit"), "bucketize": ("boundaries",)}


def is_plain_float(keys: Mapping[str, Any]) -> bool:
    """Whether a column is a feature of floats without a transform, in which a null is the training mean."""
    return element_of(keys["type"]) in FLOATS and keys.keys().isdisjoint(("role", "transform", "fill"))


def is_quantity(keys: Mapping[str, Any]) -> bool:
    """Whether a `preprocess` function gets the training mean for a null. Bools and codes have no mean."""
    is_number = element_of(keys["type"]) in ("int", *FLOATS, *TIMES)
    return is_number and "fill" not in keys and keys.get("transform") not in ("vocabulary", "hash")


def figures(recipe: Recipe, name: str) -> list[Any]:
    """The statistics that decide the feature of a column's present values."""
    return [getattr(recipe.scales[name], key) for key in _FIGURES.get(recipe.columns[name].get("transform", ""), ())]


def null_value(recipe: Recipe, name: str) -> float | None:
    """The number that a column's built-in feature takes a null for, if that is the training mean."""
    keys = recipe.columns[name]
    is_scaled = keys.get("transform") in SCALED and "fill" not in keys
    return recipe.scales[name].mean if is_scaled or (recipe.rules and is_plain_float(keys)) else None


def is_corrected(old: Recipe, new: Recipe, name: str) -> bool:
    """Whether the graphs were built by other rules, and that shows in the column's rows."""
    return old.rules != new.rules and name in [*(old.corrected or ()), *(new.corrected or ())]


def changed_meanings(old: FittedTransform, new: Recipe) -> dict[str, str]:
    """For each feature of `old` that `new` computes otherwise, why. Vocabularies are left to `keeps_ids`."""
    found = {}
    for name in (name for name, feature in old.features.items() if feature.role != "id"):
        if name in old.recipe.written and name in new.written:
            found[name] = _why_other(old.recipe, new, name)
        if name not in old.recipe.written or name in (old.own or ()):
            found[name] = found.get(name) or (OWN_FUNCTION if _is_function_refitted(old, new, name) else None)
    return {name: why for name, why in found.items() if why}


def redefined_between(one: Manifest, other: Manifest) -> list[str]:
    """The features that an edit of the spec defines otherwise in two releases of a dataset."""
    earlier, later = sorted((one, other), key=lambda manifest: manifest.version)
    return [
        name
        for name, definitions in (later.definitions or {}).items()
        if max(found for found in definitions if found.since <= earlier.version).spec != definitions[-1].spec
    ]


def _why_other(old: Recipe, new: Recipe, name: str) -> str | None:
    before, after = old.columns[name], new.columns[name]
    keys = [*_DECISIVE, "cut"] if "max_length" in before else _DECISIVE
    if edited := [key for key in keys if before.get(key) != after.get(key)]:
        return f"`{edited[0]}` is edited"
    if figures(old, name) != figures(new, name):
        return "the scale or the buckets are fitted anew"
    if is_corrected(old, new, name):
        return "this version of Shardline corrects the nulls or the words"
    nulls = null_value(old, name), null_value(new, name)
    return "a null is taken for another training mean" if None not in nulls and nulls[0] != nulls[1] else None


def _is_function_refitted(old: FittedTransform, new: Recipe, feature: str) -> bool:
    def given(recipe: Recipe, name: str) -> object:
        keys = recipe.columns.get(name, {"type": ""})
        mean = recipe.scales[name].mean if recipe.rules and is_quantity(keys) else None
        return [keys.get(key) for key in _DECISIVE], mean

    if (old.recipe.preprocess, old.recipe.generation) != (new.preprocess, new.generation):
        return True
    if old.analyzed and old.recipe.training != new.training:
        return True
    return any(given(old.recipe, name) != given(new, name) for name in [*old.needs[feature], *old.analyzed])
