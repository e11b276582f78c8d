"""Reads what a plan depends on, from the catalog and the store."""

from dataclasses import replace

from shardline.dataset.lookups import check_embeddable
from shardline.dataset.runs import RunContext
from shardline.dataset.status import DatasetStatus, load_status, stray_notes
from shardline.formats.manifest import Manifest
from shardline.publish.plan.contents import ReleaseContents, choose_contents
from shardline.publish.plan.inputs import RECENT, PlanInputs, RefitRequest
from shardline.publish.plan.shrink import ShrinkInputs, judge_shrink, shrinks
from shardline.publish.recipe import preprocess_fingerprint
from shardline.store.transforms import load_tokens


def load_inputs(
    context: RunContext, request: RefitRequest, *, allow_shrink: bool = False, save_profiles: bool = False
) -> PlanInputs:
    """Reads no more than the plan needs. It writes nothing, unless `save_profiles` keeps those that it completed."""
    spec = context.spec
    # The release first: a plan that is older than it then loses the commit.
    last = context.dataset.newest()
    status = load_status(context, context.catalog.ingested_at() or context.now)
    check_embeddable(spec, status.lookups)
    contents = choose_contents(spec, status)
    inputs = PlanInputs(spec, request, contents, last, notes=stray_notes(spec, status), erasures=context.erasures)
    if last and not contents.stale and shrinks(contents, last):
        verdict = judge_shrink(_shrink_inputs(context, status, contents, last), allow_shrink=allow_shrink)
        inputs = replace(inputs, shrink=verdict)
        if verdict.held:
            return inputs
    if not contents.publishable and not (contents.stale and last):
        return inputs
    fitted = context.dataset.fitted(last) if last else None
    inputs = replace(inputs, fitted=fitted, preprocess=preprocess_fingerprint(spec))
    if last and last.spec != context.run.spec:
        inputs = replace(inputs, last_spec=context.catalog.history.spec_of(last))
    if contents.publishable and _is_settled(inputs, context.run.spec):
        return inputs
    inputs = replace(inputs, tokens=load_tokens(context.store, fitted) if fitted else {})
    if last is None and context.trial:
        inputs = replace(inputs, inherited=context.trial.transform, tokens=context.trial.tokens)
    if not contents.publishable:
        return inputs
    from shardline.publish.plan.load_refit import with_refit  # Arrow, which an idle run does without

    inputs = with_refit(context.store, inputs, save_profiles=save_profiles)
    return replace(inputs, recent_refits=context.catalog.releases.refits(RECENT)) if inputs.refit else inputs


def _shrink_inputs(
    context: RunContext, status: DatasetStatus, contents: ReleaseContents, last: Manifest
) -> ShrinkInputs:
    history, permit = context.catalog.history, context.catalog.shrink_permit()
    released = context.dataset.stagings(last)
    forgotten = {s.partition: [s.drops[name] for name in status.forgotten.held_by(s)] for s in released}
    drops = history.drops(drop_id for ids in forgotten.values() for drop_id in ids)
    runs = history.runs(staging.run for staging in contents.stagings)
    by_forget = {run.id for run in runs.values() if run.command == "forget"}
    earlier = {staging.partition: staging for staging in released}
    released_at = last.created_at.rstrip("Z")  # in whole seconds, so that it sorts before any time within its second
    return ShrinkInputs(
        spec=context.spec,
        status=status,
        contents=contents,
        last=last,
        last_spec=history.spec_of(last),
        forgotten_rows={name: sum(drops[i].fragments[name].rows for i in ids) for name, ids in forgotten.items()},
        restaged_by_forget={
            new.partition
            for new in contents.stagings
            if new.run in by_forget and (old := earlier.get(new.partition)) and old.settings == new.settings
        },
        erased={s.partition for s in released if s.id in status.forgotten.erased},
        erased_rows=sum(one.rows for one in context.erasures.requests if one.erased_at >= released_at),
        dated=context.only is not None,
        permitted_rows=permit.rows if permit and permit.release == last.version else None,
    )


def _is_settled(inputs: PlanInputs, spec_id: str) -> bool:
    """Whether the last release has already answered the question of a refit, for the same spec and rows."""
    if inputs.request.refit or inputs.request.reset_vocabulary or inputs.last is None or inputs.fitted is None:
        return False
    same_spec = inputs.last.spec == spec_id and inputs.fitted.recipe.preprocess == inputs.preprocess
    return same_spec and not inputs.holds_erased and inputs.contents.same_partitions(inputs.last)
