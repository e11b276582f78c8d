"""Reads what a plan depends on, from the catalog and the store."""

from dataclasses import replace

from shardline.dataset.lookups import check_embeddable
from shardline.dataset.runs import RunContext
from shardline.dataset.status import load_status, stray_notes
from shardline.formats.transform import FittedTransform
from shardline.gate.approvals import Approvals
from shardline.gate.empty_release import all_filtered, emptied_split
from shardline.gate.precision import narrowed_since
from shardline.gate.release import choose_contents, release_finding, with_restored_tables
from shardline.gate.rollbacks import edits_between, rollback_hold, shaping
from shardline.publish.plan.inputs import RECENT, PlanInputs, RefitRequest
from shardline.publish.recipe import preprocess_hashes
from shardline.runtime import freeing_at_once
from shardline.store.transforms import load_tokens


def load_inputs(
    context: RunContext, request: RefitRequest, *, allow_shrink: bool = False, save_profiles: bool = False
) -> PlanInputs:
    """Reads no more than the plan needs. It writes nothing, unless `save_profiles` keeps those that it completed."""
    spec = context.spec
    # The release first: a plan that is older than it then loses the commit.
    last = context.dataset.newest()
    status = load_status(context, context.catalog.state.clock("ingest") or context.now)
    check_embeddable(spec, status.lookups)
    contents = with_restored_tables(context.dataset, status, choose_contents(spec, status), last)
    inputs = PlanInputs(
        spec,
        request,
        contents,
        last,
        notes=stray_notes(spec, status),
        erasures=context.erasures,
        hashed=status.settings.hashed,
    )
    fitted = context.dataset.fitted(last) if last else None
    preprocess = preprocess_key(context, fitted, save=save_profiles)
    verdict = rollback_hold(context, preprocess)
    if last and verdict is None:
        verdict = release_finding(context, status, contents, last, Approvals(allow_shrink))
    if not (inputs.holds_erased or (verdict and verdict.blocks)):
        emptied = emptied_split(spec, status, contents) or all_filtered(spec, contents)
        verdict = emptied or narrowed_since(spec, contents.stagings) or verdict
    inputs = replace(inputs, verdict=verdict)
    if (verdict and verdict.blocks) or not (contents.publishable or (contents.due and last)):
        return inputs
    inputs = replace(inputs, fitted=fitted, preprocess=preprocess)
    if last and last.spec != context.run.spec:
        documents = context.catalog.history.spec(last.spec), context.writer.document
        edits = edits_between(*(shaping(document, None) for document in documents))
        inputs = replace(inputs, last_spec=documents[0].spec, edited=bool(documents[0].spec and edits))
    if contents.publishable and _is_settled(inputs, context.run.spec):
        return inputs
    inputs = replace(inputs, tokens=load_tokens(context.store, fitted) if fitted else {})
    if last is None and context.trial:
        inputs = replace(inputs, inherited=context.trial.transform, tokens=context.trial.tokens)
    if not contents.publishable:
        return inputs
    from shardline.publish.plan.load_refit import with_refit  # Arrow, which an idle run does without

    with freeing_at_once():
        inputs = with_refit(context.store, inputs, save_profiles=save_profiles)
    return replace(inputs, recent_refits=context.catalog.releases.refits(RECENT)) if inputs.refit else inputs


def preprocess_key(context: RunContext, fitted: FittedTransform | None, *, save: bool = False) -> str | None:
    """A hash of the user's `preprocess` function and of the modules beside it that it imports.

    A transform of version 0.1 has a hash of the one file. It stands for the modules as the next publish found them.
    """
    if (hashes := preprocess_hashes(context.spec)) is None:
        return None
    alone, whole = hashes
    if whole == alone or fitted is None or fitted.recipe.preprocess != alone:
        return whole
    adopted = context.catalog.state.of("preprocess").get(alone)
    if adopted is None and save:
        context.dataset.record(preprocess={alone: whole})
    return alone if adopted in (None, whole) else whole


def _is_settled(inputs: PlanInputs, spec_id: str) -> bool:
    """Whether the last release has already answered the question of a refit, for the same spec and rows."""
    if inputs.request.refit or inputs.request.reset_vocabulary or inputs.last is None or inputs.fitted is None:
        return False
    same_spec = inputs.last.spec == spec_id and inputs.fitted.recipe.preprocess == inputs.preprocess
    return same_spec and not inputs.holds_erased and inputs.contents.same_partitions(inputs.last)
