"""Divides the next release's shards into those that are reused and those that are to be written."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from shardline.formats.manifest import Manifest
from shardline.formats.transform import Recipe
from shardline.publish.convert.item import ShardsBySplit, WorkItem, grouped, item_id, shards_by_item
from shardline.publish.plan.inputs import PlanInputs
from shardline.store.records import Staging

_FEW_PARTS = 100
_MANY_TOKENS = 50_000
_BYTES_A_TOKEN = 10  # with fewer staged bytes for each token, loading all tokens would outlast the conversion


class Conversion(NamedTuple):
    item: WorkItem
    reason: str


@dataclass(frozen=True)
class ShardPlan:
    reused: dict[str, ShardsBySplit] = field(default_factory=dict)
    """For each of the release's items in their order, by id, the entries of the shards that it has already."""
    conversions: list[Conversion] = field(default_factory=list)


def plan_shards(inputs: PlanInputs, recipe: Recipe, transform: str) -> ShardPlan:
    last, output, change = inputs.last, inputs.spec.output, inputs.change
    made = shards_by_item(last) if last else {}
    reused, conversions = {}, []
    # An erasure changes a few rows, so most splits of a changed item come to the same bytes, and keep their paths.
    forerunners = _by_partition(made) if inputs.holds_erased else {}
    for staging in inputs.contents.stagings:
        name = staging.partition
        groups = grouped(staging.parts, output)
        for parts, forerunner in zip_longest(groups, forerunners.get(name, [])[: len(groups)]):
            new_id = item_id(name, parts, transform, output)
            old_id = item_id(name, parts, last.transform.id, output) if last and inputs.refit else new_id
            earlier = made.get(old_id, {})
            reasons = change.outdated(earlier, parts) if change else {}
            kept = {split: shards for split, shards in earlier.items() if split not in reasons}
            reused[new_id] = change.carried_over(kept, new_id) if change else kept
            if reasons or not earlier:
                outdated = {split: earlier[split] for split in reasons} if earlier else forerunner or {}
                item = WorkItem.of(name, parts, transform, output, reused=list(kept), earlier=outdated)
                conversions.append(Conversion(item, next(iter(reasons.values()), _why_new(staging, last))))
    return ShardPlan(reused, _narrowed(conversions, recipe))


def _by_partition(made: Mapping[str, ShardsBySplit]) -> dict[str, list[ShardsBySplit]]:
    found: dict[str, list[ShardsBySplit]] = {}
    for shards in made.values():
        found.setdefault(next(iter(shards.values()))[0].partitions[0], []).append(shards)
    return found


def _narrowed(conversions: list[Conversion], recipe: Recipe) -> list[Conversion]:
    """Has the graph load only the tokens of these rows, where that pays."""
    parts = [part for item, _ in conversions for part in item.parts]
    tokens = sum(vocabulary.tokens for vocabulary in set(recipe.numbered.values()))
    if len(parts) > _FEW_PARTS or tokens <= max(_MANY_TOKENS, sum(part.bytes for part in parts) / _BYTES_A_TOKEN):
        return conversions
    among = {"among": [part.fingerprint for part in parts]}
    return [Conversion(item.model_copy(update=among), reason) for item, reason in conversions]


def _why_new(staging: Staging, last: Manifest | None) -> str:
    if last is None or staging.partition not in last.partitions:
        return "it is new"
    if last.partitions[staging.partition].fingerprint != staging.fingerprint:
        return "its rows or their splits changed"
    return "`output` changed"
