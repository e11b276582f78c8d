"""What changed between two releases, and whether a model trained on the first can read the second."""

from typing import Any

from shardline.fit.recipe import Fitted
from shardline.manifest import Manifest
from shardline.pipeline.dataset import Dataset, Location
from shardline.pipeline.explain import compare_features
from shardline.pipeline.look import open_named, release_of
from shardline.profiles.drift import compare
from shardline.profiles.profile import Profile
from shardline.profiles.stored import load_profile
from shardline.progress import listed


def diff(first: str, second: str, location: Location) -> dict[str, Any]:
    """`second` may be a bare number or tag of the first's dataset."""
    name = first.partition("@")[0]
    if "@" not in second and second != name:
        second = f"{name}@{second}"
    with open_named(first, location) as one, open_named(second, location) as other:
        old, new = release_of(one, first), release_of(other, second)
        return differences(one, old, other, new, profile_of(one, old), profile_of(other, new))


def profile_of(dataset: Dataset, manifest: Manifest) -> Profile:
    stagings = dataset.catalog.history.stagings(partition.staging for partition in manifest.partitions.values())
    ordered = sorted(stagings.values(), key=lambda staging: staging.partition)
    return load_profile(dataset.store, (part for staging in ordered for part in staging.parts))


def differences(
    one: Dataset, old: Manifest, other: Dataset, new: Manifest, old_profile: Profile, new_profile: Profile
) -> dict[str, Any]:
    fitted = one.fitted(old), other.fitted(new)
    old_ids, new_ids = (f.recipe.ids(f.tokens(d.store)) for f, d in zip(fitted, (one, other), strict=True))
    compared = fitted[1].inputs.keys() - fitted[1].images  # an image is staged as its path, which has no distribution
    shared = [name for name in new_profile.columns if name in old_profile.columns and name in compared]
    drift = {name: compare(old_profile.summary([name]), new_profile.summary([name])) for name in shared}
    specs = [dataset.catalog.history.spec(manifest.spec) for dataset, manifest in ((one, old), (other, new))]
    rows = old.row_counts(), new.row_counts()
    return {
        "from": f"{old.dataset}@{old.version}",
        "to": f"{new.dataset}@{new.version}",
        "partitions": _partitions(one, old, other, new),
        "rows": {key: [rows[0][key], rows[1][key]] for key in rows[0]},
        "spec": _changed_keys(specs[0]["spec"], specs[1]["spec"])
        + ["the suite"] * (specs[0]["suite"] != specs[1]["suite"]),
        "refit": fitted[1].reasons if old.transform.id != new.transform.id else [],
        "drift": dict(sorted(drift.items(), key=lambda item: -item[1]["distance"])),
        "vocabularies": {
            name: {"size": [len(old_ids[name]), len(ids)], "added": ids[len(old_ids[name]) :][:20]}
            for name, ids in new_ids.items()
            if name in old_ids and len(ids) != len(old_ids[name])
        },
        "model": _model(fitted[0], fitted[1], compare_features(old.features, new.features, old_ids, new_ids)),
    }


def _partitions(one: Dataset, old: Manifest, other: Dataset, new: Manifest) -> dict[str, Any]:
    shared = [name for name in new.partitions if name in old.partitions]
    changed = [name for name in shared if old.partitions[name].fingerprint != new.partitions[name].fingerprint]
    before, after = _contents(one, old, changed), _contents(other, new, changed)
    return {
        "added": [name for name in new.partitions if name not in old.partitions],
        "removed": [name for name in old.partitions if name not in new.partitions],
        "changed": {
            name: {
                "written": [old.partitions[name].rows.written, new.partitions[name].rows.written],
                "drops": sorted({drop for drop, _ in before[name] ^ after[name]}),
            }
            for name in changed
        },
        "blocked": list(new.blocked),
        "unchanged": len(shared) - len(changed),
    }


def _contents(dataset: Dataset, manifest: Manifest, names: list[str]) -> dict[str, set[tuple[str, str]]]:
    """The name and hash of each drop of these partitions."""
    stagings = dataset.catalog.history.stagings(manifest.partitions[name].staging for name in names).values()
    drops = dataset.catalog.history.drops(drop for staging in stagings for drop in staging.drops.values())
    return {s.partition: {(name, drops[drop].sha256) for name, drop in s.drops.items()} for s in stagings}


def _changed_keys(old: Any, new: Any, key: str = "") -> list[str]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [key] if old != new else []
    keys = (_changed_keys(old.get(name), new.get(name), f"{key}.{name}".lstrip(".")) for name in old | new)
    return [found for below in keys for found in below]


def _model(old: Fitted, new: Fitted, found: dict[str, Any]) -> dict[str, Any]:
    reshaped = any(
        name not in new.features
        or (feature.dtype, feature.shape) != (new.features[name].dtype, new.features[name].shape)
        for name, feature in old.features.items()
    )
    kept = [name for name in old.recipe.written if name in new.recipe.written]
    redefined = [name for name in kept if _meaning(old, name) != _meaning(new, name)]
    rescaled = [name for name in kept if old.recipe.scales.get(name) != new.recipe.scales.get(name)]
    own = old.id != new.id and (old.recipe.preprocess != new.recipe.preprocess or new.analyzed)
    changes = found["changes"] + [f"{name} is computed in another way" for name in redefined]
    changes += [f"{listed(rescaled)} fitted to new statistics"] * bool(rescaled)
    changes += ["the outputs of `preprocess` were fitted anew"] * bool(own)
    if reshaped or found["ids_change"] or redefined:
        verdict = "no: its features have changed"
    elif found["ids_added"]:
        verdict = "after its embeddings have grown: old ids stay, and there are new ones"
    elif own:
        verdict = "only if the outputs of `preprocess` keep their meaning"
    else:
        verdict = "yes"
    return found | {"changes": changes, "compatible": verdict == "yes", "can_read": verdict}


def _meaning(fitted: Fitted, name: str) -> list[Any]:
    return [fitted.recipe.columns[name].get(key) for key in ("transform", "expr")]
