"""From the spec, the staged partitions and the last release to a list of work. It does no I/O."""

from dataclasses import dataclass, field

from shardline.formats.manifest import Manifest
from shardline.gate.contents import ReleaseContents
from shardline.publish.plan.inputs import PlanInputs
from shardline.publish.plan.notes import extreme_notes, full_notes, rebuilding_notes, transform_notes
from shardline.publish.plan.shards import ShardPlan, plan_shards
from shardline.publish.recipe import Refit
from shardline.results import Anomaly


@dataclass(frozen=True)
class Plan:
    last: Manifest | None
    contents: ReleaseContents
    refit: Refit | None = None
    transform: str = ""
    """The id of the release's transform."""
    shards: ShardPlan = field(default_factory=ShardPlan)
    notes: list[str] = field(default_factory=list)
    held: str | None = None
    """Why a release that is due is not made."""
    supersedes: bool = False
    """Whether the last release may not stay the newest, even if nothing else has changed."""

    @property
    def has_rows(self) -> bool:
        return bool(self.shards.reused)

    @property
    def convert(self) -> dict[str, str]:
        """Each partition that has work, and why."""
        return {item.partition: reason for item, reason in self.shards.conversions}

    @property
    def anomalies(self) -> list[Anomaly]:
        """Those of the partitions that the release adds or changes."""
        released = self.last.partitions if self.last else {}
        return [
            anomaly
            for staging in self.contents.stagings
            if staging.partition not in released or released[staging.partition].fingerprint != staging.fingerprint
            for anomaly in staging.anomalies
        ]

    @property
    def removed(self) -> list[str]:
        held = self.contents.partitions
        return [name for name in self.last.partitions if name not in held] if self.last else []

    @property
    def changed_lookups(self) -> list[str]:
        """Those whose embedded table is new, or of which the last release names a forgotten drop."""
        last = (self.last.lookups if self.last else None) or {}
        return [name for name, lookup in self.contents.lookups.items() if lookup.replaces(last.get(name))]

    @property
    def publishes(self) -> bool:
        if not self.has_rows:
            return False
        if self.last is None or self.refit or self.convert or self.changed_lookups or self.supersedes:
            return True
        return self.contents.unassigned != self.last.unassigned or not self.contents.same_partitions(self.last)


def build_plan(inputs: PlanInputs) -> Plan:
    """A pure function, so `plan` and `publish` cannot differ."""
    last, contents = inputs.last, inputs.contents
    held = inputs.shrink.message if inputs.shrink and inputs.shrink.blocks else None
    if held or not contents.publishable:
        return Plan(last, contents, notes=inputs.notes, held=held)
    if refit := inputs.refit:
        transform, recipe = refit.recipe.id, refit.recipe
    else:
        assert inputs.fitted, "a first release is always fitted"
        transform, recipe = inputs.fitted.id, inputs.fitted.recipe
    shards = plan_shards(inputs, recipe, transform)
    notes = [*inputs.notes, *([inputs.shrink.message] if inputs.shrink else []), *transform_notes(recipe)]
    notes += rebuilding_notes(inputs, shards) + full_notes(inputs, recipe) + extreme_notes(inputs, recipe)
    return Plan(last, contents, refit, transform, shards, notes, supersedes=inputs.holds_erased)
