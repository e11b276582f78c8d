"""The steps of an erasure in one dataset. Each can be repeated, so a killed one is finished by running it again."""

from dataclasses import dataclass, replace

from shardline.dataset.ledger import record_entries
from shardline.dataset.references import tags_of
from shardline.dataset.runs import RunContext, recorded
from shardline.erasures.records import Erasures
from shardline.errors import DataError, UsageError
from shardline.formats.manifest import ReleaseRows
from shardline.ingest.steps import restage
from shardline.maintain.erase.copies import entries_without
from shardline.maintain.erase.notes import foreseen_notes, same_key_notes
from shardline.maintain.erase.plan import ErasurePlan
from shardline.maintain.erase.purge import purge
from shardline.maintain.erase.result import DatasetErasure
from shardline.publish.plan.explain import ShardCounts
from shardline.publish.plan.inputs import RefitRequest
from shardline.publish.steps import publish
from shardline.results import Findings
from shardline.wording import listed


@dataclass(frozen=True)
class Erasing:
    context: RunContext
    """With the erasures that the store has now."""
    erasures: Erasures
    """Those that it is to have, with the plan's pending."""
    plan: ErasurePlan
    obstacle: str | None = None
    """Why a trial cannot be published again."""

    def foreseen(self) -> DatasetErasure:
        """The result before anything is done."""
        plan, newest = self.plan, self.context.dataset.newest()
        return DatasetErasure(
            dataset=self.context.dataset.name,
            erased=plan.rows,
            lookups=plan.lookup_rows,
            drops=sum(one.is_active and not one.is_clean for one in plan.drops),
            partitions=plan.partitions,
            retired=plan.retired,
            elsewhere=plan.elsewhere,
            version=newest.version if newest else None,
            published=False,
            shards=ShardCounts(0, 0),
            rows=newest.rows if newest else ReleaseRows(),
            holding=plan.pending.releases,
            removed=[],
            findings=Findings(foreseen_notes(self.context, plan, self.obstacle)),
        )

    def erase(self) -> DatasetErasure:
        """Publishes a release without the rows. Older releases and their files stay."""
        foreseen = self.foreseen()
        return recorded(self.context, lambda context: self._published(self._entered(context), foreseen))

    def purge(self, erased: DatasetErasure) -> DatasetErasure:
        """Unless the newest release holds the rows, which `erase` has said, or a tagged one does."""
        if erased.version in erased.holding or self.refusal():
            return self.with_refusal(erased)
        notes = [*erased.findings.notes, *purge(replace(self.context, erasures=self.erasures))]
        return replace(erased, holding=[], removed=erased.holding, findings=replace(erased.findings, notes=notes))

    def refusal(self) -> str | None:
        name, holding = self.context.dataset.name, self.plan.pending.releases
        tags = {tag: version for tag, version in tags_of(self.context.dataset).items() if version in holding}
        if not tags:
            return None
        named = listed([f"{name}@{tag} (release {version})" for tag, version in tags.items()], 20)
        return (
            f"{name} is not purged, since a tagged release holds erased rows or tokens: {named}. Move the tag to a "
            f"release without them, as `shardline tag {name} {next(iter(tags))}` does, and purge again."
        )

    def with_refusal(self, result: DatasetErasure) -> DatasetErasure:
        return replace(result, findings=replace(result.findings, held=result.findings.held or self.refusal()))

    def _entered(self, context: RunContext) -> RunContext:
        # Between the two writes, the store's erasures say that the ledger may still count the rows.
        if entries := entries_without(replace(context, erasures=self.erasures), self.plan.drops):
            context = context.with_erasures(self.erasures.model_copy(update={"unfinished": True}))
            record_entries(context, entries)
        return context.with_erasures(self.erasures)

    def _published(self, context: RunContext, result: DatasetErasure) -> DatasetErasure:
        findings, obstacle = result.findings, self.obstacle
        if obstacle and result.version not in result.holding:
            return result
        try:
            if obstacle is None:
                staged = restage(context).findings
                findings = findings.followed_by(replace(staged, notes=same_key_notes(context)))
            if obstacle is None and (result.holding or result.partitions):
                made = publish(context, RefitRequest())
                findings, obstacle = findings.followed_by(made.findings), made.findings.held
                shards = made.shards if made.published else result.shards
                result = replace(result, version=made.version, published=made.published, shards=shards, rows=made.rows)
        except (DataError, UsageError) as error:
            obstacle = str(error)
        if result.version in result.holding:
            cause = obstacle or "A release cannot be empty. To be rid of its rows, delete the dataset."
            obstacle = f"{result.dataset}@{result.version} is still the newest release, and holds the rows. {cause}"
        return replace(result, findings=replace(findings, held=obstacle))
