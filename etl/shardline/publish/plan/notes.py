"""Tells of features that give nothing to learn from, cannot be served, keep causing refits, or stop growing."""

from collections.abc import Mapping
from typing import Any

from shardline.formats.manifest import TARGETS
from shardline.formats.transform import Derivation, Recipe
from shardline.publish.plan.inputs import RECENT, PlanInputs, RefitRequest
from shardline.publish.plan.shards import ShardPlan
from shardline.wording import Control, Message, counted, listed

_GIVEN = "at serving the caller must give the value, since"
_AT_FIT = "when the transform was fitted"
_FLAT = f"the training rows held one value or none {_AT_FIT}"
_ZERO = f"{_FLAT}, so every row gets 0. Check the source and `split`, or set `role: ignore`."
_UNSCALED = Message(f"{_FLAT}, so any other value is written unscaled, however large. ", Control("refit"), ".")
_ONE_BUCKET = f"{_FLAT}, so the buckets tell little apart. Check the source and `split`, or set `role: ignore`."
_NO_TOKEN = (
    f"no token got an id {_AT_FIT}, so every value counts as unseen. "
    "Check the source, `split` and `min_count`, or set `role: ignore`."
)
_OFTEN = 3


def transform_notes(recipe: Recipe) -> list[str]:
    """One note for each kind of finding, with its columns."""
    found: dict[str, list[str]] = {}
    for name in recipe.written:
        if finding := _finding(recipe, name):
            found.setdefault(finding, []).append(name)
    notes = (Message(f"{listed(names, 8)}: ", finding) for finding, names in found.items())
    return [*notes, *serving_notes(recipe.columns, recipe.derivation)]


def rebuilding_notes(inputs: PlanInputs, shards: ShardPlan) -> list[str]:
    """Names `refit: grow` where refits are frequent, and this one converts older rows for new tokens alone."""
    refits, change = inputs.recent_refits + 1, inputs.change
    if (
        refits < _OFTEN
        or inputs.holds_erased
        or inputs.request != RefitRequest()
        or change is None
        or change.everywhere
    ):
        return []
    again = [shard for item, _ in shards.conversions for found in item.earlier.values() for shard in found]
    grown = [name for name, size in change.sizes.items() if size > change.last_sizes[name]]
    if not again or not grown or inputs.spec.refit == "grow":
        return []
    releases = min(inputs.last.version if inputs.last else 0, RECENT) + 1
    return [
        f"{refits} of the last {releases} releases were refitted. This one converts "
        f"{counted(sum(shard.records for shard in again), 'older row')} again, for new tokens of {listed(grown)}. "
        "With `refit: grow`, tokens get their ids and only new rows are converted. See docs/concepts/increments.md."
    ]


def full_notes(inputs: PlanInputs, recipe: Recipe) -> list[str]:
    """Under `refit: grow`, names the features whose vocabulary this release fills."""
    before = inputs.fitted.recipe.sizes if inputs.fitted else {}
    full = [
        name
        for name, vocabulary in recipe.numbered.items()
        if vocabulary.tokens == recipe.columns[name].get("top_k") and recipe.sizes[name] != before.get(name)
    ]
    note = (
        f"{listed(full)}: the vocabulary has reached `top_k`, so later tokens count as unseen. Raise it for more ids."
    )
    return [note] if full and inputs.spec.refit == "grow" else []


def extreme_notes(inputs: PlanInputs, recipe: Recipe) -> list[str]:
    """After an erasure, names the features whose graph holds a least or greatest value that no row has now."""
    moments = inputs.totals.moments() if inputs.totals and inputs.holds_erased else {}
    beyond = [
        name
        for name, now in moments.items()
        if recipe.columns[name].get("transform") == "minmax"
        and (recipe.scales[name].min < now.low or recipe.scales[name].max > now.high)
    ]
    note = Message(
        f"Warning: {listed(beyond)}: `minmax` keeps an extreme that may be an erased row's. To be rid of it, ",
        Control("refit"),
        ", which converts all shards, and then `shardline gc`.",
    )
    return [note] if beyond else []


def serving_notes(inputs: Mapping[str, Mapping[str, Any]], derivation: Derivation | None) -> list[str]:
    """Names the derived columns that a request must hold. `inputs` has the keys of each input of the graph."""
    wanted = [name for name, keys in inputs.items() if keys.get("role") not in TARGETS]
    if derivation is None:
        derived = [name for name in wanted if "expr" in inputs[name]]
        cause = f"{listed(derived, 8)}: {_GIVEN} the transform was fitted without the `expr`. "
        return [Message(cause, Control("refit"), ".")] if derived else []
    sources = derivation.sources(inputs)
    for name in wanted:
        wanted += [source for source in sources.get(name, []) if source not in wanted]
    return [
        f"{name}: {_GIVEN} its `expr` uses {part}, which is outside the subset that the graph computes. "
        "See docs/reference/expressions.md."
        for name, part in derivation.given.items()
        if name in wanted
    ]


def _finding(recipe: Recipe, name: str) -> str | None:
    transform = recipe.columns[name].get("transform")
    if transform == "vocabulary":
        return None if recipe.numbered[name].tokens else _NO_TOKEN
    scale = recipe.scales.get(name)
    if scale is None or scale.min != scale.max:
        return None
    if transform == "bucketize":
        return _ONE_BUCKET
    if transform not in ("zscore", "minmax") or scale.unit:
        return None
    return _UNSCALED if scale.unit is None else _ZERO
