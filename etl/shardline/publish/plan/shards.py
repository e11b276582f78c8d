"""Divides the next release's shards into those that are reused and those that are to be written."""

from dataclasses import dataclass, field
from typing import NamedTuple

from shardline.formats.manifest import Manifest
from shardline.formats.transform import Recipe
from shardline.publish.convert.item import ShardsBySplit, WorkItem, items_of, shards_by_item
from shardline.publish.plan.inputs import PlanInputs
from shardline.publish.plan.reuse import TransformChange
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
    last, plan = inputs.last, ShardPlan()
    made = shards_by_item(last) if last else {}
    for staging in inputs.contents.stagings:
        for item in items_of(staging, transform, inputs.spec.output):
            item_id = item.id
            earlier = made.get(item.id_under(last.transform.id) if last and inputs.refit else item_id, {})
            plan.reused[item_id], reasons = _reusable(item, item_id, earlier, inputs.change)
            if reasons or not earlier:
                rest = {split: shards for split, shards in earlier.items() if split not in plan.reused[item_id]}
                item = item.model_copy(update={"reused": list(plan.reused[item_id]), "earlier": rest})
                plan.conversions.append(Conversion(item, reasons[0] if reasons else _why_new(staging, last)))
    parts = [part for item, _ in plan.conversions for part in item.parts]
    tokens = sum(vocabulary.tokens for vocabulary in set(recipe.numbered.values()))
    if tokens > max(_MANY_TOKENS, sum(part.bytes for part in parts) / _BYTES_A_TOKEN) and len(parts) <= _FEW_PARTS:
        among = {"among": [part.fingerprint for part in parts]}
        return ShardPlan(
            plan.reused, [Conversion(item.model_copy(update=among), why) for item, why in plan.conversions]
        )
    return plan


def _reusable(
    item: WorkItem, item_id: str, earlier: ShardsBySplit, change: TransformChange | None
) -> tuple[ShardsBySplit, list[str]]:
    """The item's shards that stay, and for each of its other splits, why it does not."""
    if change is None:
        return earlier, []
    kept, reasons = {}, []
    for split, shards in earlier.items():
        if reason := change.outdates(shards[0], item.parts, split):
            reasons.append(reason)
        else:
            kept[split] = [change.carried_over(shard, item_id) for shard in shards]
    return kept, reasons


def _why_new(staging: Staging, last: Manifest | None) -> str:
    if last is None or staging.partition not in last.partitions:
        return "it is new"
    if last.partitions[staging.partition].fingerprint != staging.fingerprint:
        return "its rows or their splits changed"
    return "`output` changed"
