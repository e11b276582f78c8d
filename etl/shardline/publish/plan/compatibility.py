"""What a model that was trained on one release would notice in another."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from shardline.formats.manifest import Feature


@dataclass(frozen=True)
class FeatureChanges:
    shapes_change: bool = False
    ids_change: bool = False
    ids_added: bool = False
    changes: list[str] = field(default_factory=list)
    """Each change, in words."""


def compare_features(
    old: Mapping[str, Feature],
    new: Mapping[str, Feature],
    old_ids: Mapping[str, list[str | None]],
    new_ids: Mapping[str, list[str | None]],
) -> FeatureChanges:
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
            if name in old_ids:
                grown.append(change)
            else:
                renumbered.append(change)
    return FeatureChanges(bool(shapes), bool(renumbered), bool(grown), shapes + renumbered + grown)
