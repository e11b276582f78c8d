"""A plan as people read it: each piece of work with its reason, and what a served model would notice."""

from collections.abc import Mapping
from typing import Any

from shardline.fit.recipe import builtin_features, preprocess_fingerprint
from shardline.manifest import Feature
from shardline.pipeline.extract import known_drops
from shardline.pipeline.plan import Plan
from shardline.pipeline.work import Work


def explain(work: Work, plan: Plan) -> dict[str, Any]:
    reasons, model = _transform(work, plan)
    known = known_drops(work)
    pending = work.source.pending(known)
    steps = [("read", name, "it is new, or has been touched") for name in pending]
    if work.spec.images:
        from shardline.pipeline.images import Images, readable

        images, drops = Images(work), [drop for name, drop in readable(work, known).items() if name not in pending]
        steps += [("read", d.name, "its images have been touched") for d in drops if images.update(d, d).changes]
    steps += [("validate", name, "its drops changed") for name in plan.waiting]
    steps += [("validate", name, "the spec, the suite or a split's date changed") for name in plan.stale]
    steps += [("fit", "transform", reason) for reason in reasons]
    steps += [("convert", name, reason) for name, reason in plan.convert.items()]
    removed = [name for name in plan.removed if name not in plan.stale] if plan.items else []
    steps += [("remove", name, "it is outside `window`, withdrawn or blocked") for name in removed]
    version = plan.last.version if plan.last else None
    if plan.publishes:
        steps.append(
            (
                "commit",
                f"release {(version or 0) + 1}",
                "its shards or row counts differ" if version else "it is the first",
            )
        )
    work.blocked = plan.blocked
    return {
        "version": version,
        "publish": plan.publishes,
        "refit": bool(reasons),
        "work": [dict(zip(("action", "subject", "reason"), step, strict=True)) for step in steps],
        "partitions": {
            "converted": len(plan.convert),
            "reused": len(plan.stagings) - len(plan.convert),
            "blocked": list(plan.blocked),
        },
        "model": model,
    }


def compare_features(
    old: Mapping[str, Feature],
    new: Mapping[str, Feature],
    old_ids: Mapping[str, list[str | None]],
    new_ids: Mapping[str, list[str | None]],
) -> dict[str, Any]:
    """What a model trained on `old` would notice. The ids are lists whose index is the id."""
    shapes = [f"{name} is removed" for name in old if name not in new]
    grown: list[str] = []
    renumbered: list[str] = []
    for name, feature in new.items():
        before = old.get(name)
        if before is None:
            shapes.append(f"{name} is added")
        elif (before.dtype, before.shape) != (feature.dtype, feature.shape):
            shapes.append(f"{name} changes from {before.dtype}{before.shape} to {feature.dtype}{feature.shape}")
        elif (name in old_ids) != (name in new_ids):
            renumbered.append(f"{name} changes its transform")
        elif name in old_ids and new_ids[name][: len(old_ids[name])] != old_ids[name]:
            renumbered.append(f"{name} is numbered anew")
        elif before.vocabulary_size != feature.vocabulary_size:
            change = f"{name} goes from {before.vocabulary_size} to {feature.vocabulary_size} ids"
            (grown if name in old_ids else renumbered).append(change)
    return {
        "shapes_change": bool(shapes),
        "ids_change": bool(renumbered),
        "ids_added": bool(grown),
        "changes": shapes + renumbered + grown,
    }


def _transform(work: Work, plan: Plan) -> tuple[list[str], dict[str, Any]]:
    from shardline.fit.refit import changed_features

    unchanged = compare_features({}, {}, {}, {})
    if plan.last is None:
        return plan.refit.reasons if plan.refit else [], unchanged
    fitted = work.dataset.fitted(plan.last)
    reasons = changed_features(work.spec, preprocess_fingerprint(work.spec), fitted.recipe) if plan.stale else []
    if plan.refit is None and not reasons:
        return [], unchanged
    # Until stale partitions are staged again, the vocabularies are taken as they are.
    tokens = fitted.tokens(work.store)
    recipe, new_tokens = (plan.refit.recipe, plan.refit.tokens) if plan.refit else (fitted.recipe, tokens)
    own = {name: f for name, f in fitted.features.items() if work.spec.preprocess and name not in fitted.recipe.written}
    new_ids = {name: ids for name, ids in recipe.ids(new_tokens).items() if name in work.spec.token_columns}
    model = compare_features(
        fitted.features, builtin_features(work.spec, recipe) | own, fitted.recipe.ids(tokens), new_ids
    )
    if work.spec.preprocess:
        model["changes"].append("the outputs of `preprocess` are fitted anew, so their ids may change")
    return plan.refit.reasons if plan.refit else reasons, model
