"""Plan: from spec, staged partitions and last release to a list of work, each item with its reason."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from shardline.convert.item import Item, items_of
from shardline.digest import digest
from shardline.errors import DataError
from shardline.fit.recipe import Fitted, preprocess_fingerprint
from shardline.manifest import Manifest, Partition
from shardline.pipeline.survey import Survey
from shardline.pipeline.validate import take_survey
from shardline.pipeline.work import Work
from shardline.records import Drop, Staging
from shardline.spec import Spec

if TYPE_CHECKING:
    from shardline.fit.refit import Refit


@dataclass(frozen=True)
class Plan:
    last: Manifest | None
    stagings: list[Staging]
    """What the release is to hold."""
    timeless: list[Drop]
    """The drops that hold rows without a usable time."""
    blocked: dict[str, str]
    """Each blocked partition's reason."""
    blocking: dict[str, str]
    """And the id of its blocked staging."""
    stale: list[str]
    """Staged under other settings, and not tried since. Nothing is published before an ingest."""
    waiting: list[str]
    """Partitions whose newest drops are not validated yet."""
    refit: "Refit | None" = None
    transform: str | None = None
    items: list[Item] = field(default_factory=list)
    convert: dict[str, str] = field(default_factory=dict)
    """Each partition that has work, and why."""

    @property
    def unassigned(self) -> int:
        return sum(drop.unassigned for drop in self.timeless)

    @property
    def partitions(self) -> dict[str, Partition]:
        return {s.partition: Partition(s.fingerprint, s.rows, s.id) for s in self.stagings}

    @property
    def removed(self) -> list[str]:
        held = self.partitions
        return [name for name in self.last.partitions if name not in held] if self.last else []

    @property
    def publishes(self) -> bool:
        """A release without rows is never made: it could only break the jobs that read the newest."""
        if not self.items:
            return False
        if self.last is None or self.convert:
            return True
        return self.unassigned != self.last.unassigned or _contents(self.partitions) != _contents(self.last.partitions)


def make_plan(work: Work, *, refit: bool = False, reset_vocabulary: bool = False) -> Plan:
    # The release first: a plan that is older than it then loses the commit.
    last = work.dataset.newest()
    plan = _select(last, take_survey(work, work.catalog.ingested_at() or work.now)[0])
    if plan.stale or not any(staging.parts for staging in plan.stagings):
        return plan
    preprocess = preprocess_fingerprint(work.spec)
    fitted = work.dataset.fitted(last) if last else None
    decided = None
    if refit or reset_vocabulary or not (fitted and _settled(plan, fitted, work.run.spec, preprocess)):
        decided = _decide(work, plan, fitted, preprocess, forced=refit, reset=reset_vocabulary)
    return plan_conversion(work.spec, plan, decided)


def plan_conversion(spec: Spec, plan: Plan, refit: "Refit | None") -> Plan:
    last = plan.last
    transform = refit.recipe.id if refit else last.transform.id if last else ""
    items = [item for staging in plan.stagings for item in items_of(staging, transform, spec.output)]
    done = {shard.item for shard in last.shards} if last else set()
    now = plan.partitions

    def reason(name: str) -> str:
        if last is None or name not in last.partitions:
            return "it is new"
        if last.partitions[name].fingerprint != now[name].fingerprint:
            return "its rows or their splits changed"
        return "the transform changed" if refit else "`output` changed"

    convert = {item.partition: reason(item.partition) for item in items if item.id not in done}
    return replace(plan, refit=refit, transform=transform, items=items, convert=convert)


def _select(last: Manifest | None, found: Survey) -> Plan:
    targets = [target for target in found.targets if target.in_window]
    return Plan(
        last=last,
        stagings=[t.good for t in targets if t.good and t.good.rows.read and not t.stale],
        timeless=[drop for drop in found.drops if drop.unassigned],
        blocking={t.name: t.state.attempt.id for t in targets if t.state and t.blocked},
        blocked={
            t.name: t.blocked + (" Its earlier rows are stale, so it is left out." if t.stale else "")
            for t in targets
            if t.blocked
        },
        stale=[target.name for target in targets if target.stale and not target.attempted],
        waiting=[target.name for target in targets if not target.attempted and not target.stale],
    )


def _settled(plan: Plan, fitted: Fitted, spec_id: str, preprocess: str | None) -> bool:
    """Whether the last release has already answered the question of a refit, so no profile need be read."""
    return (
        plan.last is not None
        and (plan.last.spec, fitted.recipe.preprocess) == (spec_id, preprocess)
        and _contents(plan.partitions) == _contents(plan.last.partitions)
    )


def _decide(
    work: Work, plan: Plan, fitted: Fitted | None, preprocess: str | None, *, forced: bool, reset: bool
) -> "Refit | None":
    from shardline.fit.refit import Evidence, decide  # Arrow, which an idle run does without
    from shardline.profiles.stored import load_profile

    spec = work.spec
    training = [staging.training for staging in plan.stagings if staging.count("train")]
    evidence = Evidence(
        profile=load_profile(work.store, (part for s in plan.stagings for part in s.parts), spec.token_columns),
        training=digest(training),
        preprocess=preprocess,
        last=fitted,
        tokens=fitted.tokens(work.store) if fitted else {},
    )
    refit = decide(spec, evidence, forced=forced, reset=reset)
    learns = spec.preprocess or any(c.transform not in ("keep", "hash") for c in spec.written_columns.values())
    if refit and learns and not training:
        raise DataError(
            f"{spec.name} has no training rows to fit the transform on, so nothing was published. "
            "Ingest some, or check `split`."
        )
    return refit


def _contents(partitions: Mapping[str, Partition]) -> dict[str, object]:
    return {name: (partition.fingerprint, partition.rows) for name, partition in partitions.items()}
