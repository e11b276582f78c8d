"""What changed between two releases, and whether a model trained on the first can read the second."""

from dataclasses import asdict, dataclass
from typing import Any

from shardline.audit.loaded_release import LoadedRelease
from shardline.formats.transform import FittedTransform
from shardline.profiles.drift import ColumnDrift, compare
from shardline.publish.plan.compatibility import FeatureChanges, compare_features
from shardline.results import Result
from shardline.wording import listed

_SHOWN_TOKENS = 20


@dataclass(frozen=True)
class ChangedPartition:
    written: tuple[int, int]
    drops: list[str]
    """The drops that were added, removed or changed."""


@dataclass(frozen=True)
class PartitionChanges:
    added: list[str]
    removed: list[str]
    changed: dict[str, ChangedPartition]
    blocked: list[str]
    unchanged: int


@dataclass(frozen=True)
class VocabularyChange:
    size: tuple[int, int]
    added: list[str | None]
    """The first few new tokens."""


@dataclass(frozen=True, kw_only=True)
class ModelVerdict(FeatureChanges):
    compatible: bool
    can_read: str
    """The answer in words."""


@dataclass(frozen=True)
class DiffResult(Result):
    """The differences between two releases. Each pair is the old figure and the new."""

    from_: str
    to: str
    partitions: PartitionChanges
    rows: dict[str, tuple[int, int]]
    spec: list[str]
    """The keys that changed."""
    refit: list[str]
    """The reasons, if the transform changed."""
    drift: dict[str, ColumnDrift]
    """The column that moved most comes first."""
    vocabularies: dict[str, VocabularyChange]
    model: ModelVerdict


def compare_releases(old: LoadedRelease, new: LoadedRelease) -> DiffResult:
    old_ids, new_ids = old.ids(), new.ids()
    old_rows, new_rows = asdict(old.manifest.rows), asdict(new.manifest.rows)
    features = compare_features(old.manifest.features, new.manifest.features, old_ids, new_ids)
    return DiffResult(
        from_=old.name,
        to=new.name,
        partitions=_partition_changes(old, new),
        rows={key: (old_rows[key], new_rows[key]) for key in old_rows},
        spec=_spec_changes(old, new),
        refit=new.fitted.reasons if old.fitted.id != new.fitted.id else [],
        drift=_drift(old, new),
        vocabularies={
            name: VocabularyChange((len(old_ids[name]), len(ids)), ids[len(old_ids[name]) :][:_SHOWN_TOKENS])
            for name, ids in new_ids.items()
            if name in old_ids and len(ids) != len(old_ids[name])
        },
        model=_model_verdict(old.fitted, new.fitted, features),
    )


def _partition_changes(old: LoadedRelease, new: LoadedRelease) -> PartitionChanges:
    before, after = old.manifest.partitions, new.manifest.partitions
    shared = [name for name in after if name in before]
    changed = [name for name in shared if before[name].fingerprint != after[name].fingerprint]
    old_drops, new_drops = old.drops_of(changed), new.drops_of(changed)
    return PartitionChanges(
        added=[name for name in after if name not in before],
        removed=[name for name in before if name not in after],
        changed={
            name: ChangedPartition(
                written=(before[name].rows.written, after[name].rows.written),
                drops=sorted({drop for drop, _ in old_drops[name] ^ new_drops[name]}),
            )
            for name in changed
        },
        blocked=list(new.manifest.blocked),
        unchanged=len(shared) - len(changed),
    )


def _drift(old: LoadedRelease, new: LoadedRelease) -> dict[str, ColumnDrift]:
    # A file is staged as its path, which has no distribution.
    compared = new.fitted.inputs.keys() - new.fitted.file_inputs
    shared = [name for name in new.profile.columns if name in old.profile.columns and name in compared]
    drift = {name: compare(old.profile.summary([name]), new.profile.summary([name])) for name in shared}
    return dict(sorted(drift.items(), key=lambda item: -item[1].distance))


def _spec_changes(old: LoadedRelease, new: LoadedRelease) -> list[str]:
    before, after = (release.dataset.catalog.history.spec(release.manifest.spec) for release in (old, new))
    changes = _changed_keys(before.spec, after.spec)
    if before.suite != after.suite:
        changes.append("the suite")
    return changes


def _changed_keys(old: Any, new: Any, key: str = "") -> list[str]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [key] if old != new else []
    keys = (_changed_keys(old.get(name), new.get(name), f"{key}.{name}".lstrip(".")) for name in old | new)
    return [found for below in keys for found in below]


def _meaning(fitted: FittedTransform, name: str) -> list[Any]:
    return [fitted.recipe.columns[name].get(key) for key in ("transform", "expr")]


def _model_verdict(old: FittedTransform, new: FittedTransform, found: FeatureChanges) -> ModelVerdict:
    reshaped = any(
        name not in new.features
        or (feature.dtype, feature.shape) != (new.features[name].dtype, new.features[name].shape)
        for name, feature in old.features.items()
    )
    kept = [name for name in old.recipe.written if name in new.recipe.written]
    redefined = [name for name in kept if _meaning(old, name) != _meaning(new, name)]
    rescaled = [name for name in kept if old.recipe.scales.get(name) != new.recipe.scales.get(name)]
    preprocess_changed = old.id != new.id and (old.recipe.preprocess != new.recipe.preprocess or new.analyzed)
    changes = found.changes + [f"{name} is computed in another way" for name in redefined]
    if rescaled:
        changes.append(f"{listed(rescaled)} fitted to new statistics")
    if preprocess_changed:
        changes.append("the outputs of `preprocess` were fitted anew")
    if reshaped or found.ids_change or redefined:
        answer = "no: its features have changed"
    elif found.ids_added:
        answer = "after its embeddings have grown: old ids stay, and there are new ones"
    elif preprocess_changed:
        answer = "only if the outputs of `preprocess` keep their meaning"
    else:
        answer = "yes"
    return ModelVerdict(
        found.shapes_change, found.ids_change, found.ids_added, changes, compatible=answer == "yes", can_read=answer
    )
