"""Reads what a plan depends on, from the catalog and the store."""

from dataclasses import replace

from shardline.dataset.runs import RunContext
from shardline.dataset.status import load_status
from shardline.publish.plan.contents import choose_contents
from shardline.publish.plan.inputs import PlanInputs, RefitRequest
from shardline.publish.recipe import preprocess_fingerprint
from shardline.store.transforms import load_tokens


def load_inputs(context: RunContext, request: RefitRequest, *, save_profiles: bool = False) -> PlanInputs:
    """Reads no more than the plan needs. It writes nothing, unless `save_profiles` keeps those that it completed."""
    spec = context.spec
    # The release first: a plan that is older than it then loses the commit.
    last = context.dataset.newest()
    contents = choose_contents(load_status(context, context.catalog.ingested_at() or context.now))
    inputs = PlanInputs(spec, request, contents, last)
    if not contents.publishable and not (contents.stale and last):
        return inputs
    fitted = context.dataset.fitted(last) if last else None
    inputs = replace(inputs, fitted=fitted, preprocess=preprocess_fingerprint(spec))
    if contents.publishable and _is_settled(inputs, context.run.spec):
        return inputs
    inputs = replace(inputs, tokens=load_tokens(context.store, fitted) if fitted else {})
    if not contents.publishable:
        return inputs
    from shardline.profiles.stored import load_profile  # Arrow, which an idle run does without

    return replace(inputs, profile=load_profile(context.store, contents.parts, spec.token_columns, save=save_profiles))


def _is_settled(inputs: PlanInputs, spec_id: str) -> bool:
    """Whether the last release has already answered the question of a refit, for the same spec and rows."""
    if inputs.request.refit or inputs.request.reset_vocabulary or inputs.last is None or inputs.fitted is None:
        return False
    same_spec = inputs.last.spec == spec_id and inputs.fitted.recipe.preprocess == inputs.preprocess
    return same_spec and inputs.contents.same_partitions(inputs.last)
