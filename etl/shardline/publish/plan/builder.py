"""From the spec, the staged partitions and the last release to a list of work. It does no I/O."""

from dataclasses import dataclass, field

from shardline.errors import DataError
from shardline.formats.digest import digest
from shardline.formats.manifest import Manifest
from shardline.publish.convert.item import WorkItem, items_of
from shardline.publish.plan.contents import ReleaseContents
from shardline.publish.plan.inputs import PlanInputs
from shardline.publish.plan.notes import transform_notes
from shardline.publish.recipe import Refit
from shardline.results import Anomaly
from shardline.store.records import Staging


@dataclass(frozen=True)
class Plan:
    last: Manifest | None
    contents: ReleaseContents
    refit: Refit | None = None
    transform: str = ""
    """The id of the release's transform."""
    items: list[WorkItem] = field(default_factory=list)
    """The work items of all the release's shards, with those that the last release has already."""
    convert: dict[str, str] = field(default_factory=dict)
    """Each partition that has work, and why."""
    notes: list[str] = field(default_factory=list)
    held: str | None = None
    """Why a release that is due is not made."""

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
        if not self.items:
            return False
        if self.last is None or self.convert or self.changed_lookups:
            return True
        return self.contents.unassigned != self.last.unassigned or not self.contents.same_partitions(self.last)


def build_plan(inputs: PlanInputs) -> Plan:
    """A pure function, so `plan` and `publish` cannot differ."""
    last, contents = inputs.last, inputs.contents
    if inputs.shrink.held or not contents.publishable:
        return Plan(last, contents, notes=inputs.notes, held=inputs.shrink.held)
    refit = _refit(inputs)
    if refit:
        transform, recipe = refit.recipe.id, refit.recipe
    else:
        assert inputs.fitted, "a first release is always fitted"
        transform, recipe = inputs.fitted.id, inputs.fitted.recipe
    done = {shard.item for shard in last.shards} if last else set()
    items, convert = [], {}
    for staging in contents.stagings:
        for item in items_of(staging, transform, inputs.spec.output):
            items.append(item)
            if item.id not in done:
                convert[staging.partition] = _conversion_reason(staging, last, refit)
    notes = [*inputs.notes, *filter(None, [inputs.shrink.note]), *transform_notes(recipe)]
    return Plan(last, contents, refit, transform, items, convert, notes)


def _refit(inputs: PlanInputs) -> Refit | None:
    if inputs.profile is None:
        return None
    from shardline.publish.plan.refit import FitInputs, decide_refit  # Arrow, which an idle run does without

    spec, request = inputs.spec, inputs.request
    training = [staging.training for staging in inputs.contents.stagings if staging.count("train")]
    fit_inputs = FitInputs(inputs.profile, digest(training), inputs.preprocess, inputs.fitted, inputs.tokens)
    refit = decide_refit(spec, fit_inputs, forced=request.refit, reset=request.reset_vocabulary)
    learns = spec.preprocess or any(
        column.transform not in ("keep", "hash") for column in spec.written_columns.values()
    )
    if refit and learns and not training:
        raise DataError(
            f"{spec.name} has no training rows to fit the transform on, so nothing was published. "
            "Ingest some, or check `split`."
        )
    return refit


def _conversion_reason(staging: Staging, last: Manifest | None, refit: Refit | None) -> str:
    if last is None or staging.partition not in last.partitions:
        return "it is new"
    if last.partitions[staging.partition].fingerprint != staging.fingerprint:
        return "its rows or their splits changed"
    return "the transform changed" if refit else "`output` changed"
