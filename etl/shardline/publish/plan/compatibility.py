"""What a model that was trained on one release would notice in another."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from shardline.formats.manifest import Feature
from shardline.formats.transform import keeps_ids
from shardline.publish.plan.meanings import redefined_features, source_edits
from shardline.spec.base import SpecKeys


@dataclass(frozen=True)
class FeatureChanges:
    shapes_change: bool = False
    ids_change: bool = False
    ids_added: bool = False
    changes: list[str] = field(default_factory=list)
    """Each change, in words."""
    meanings_change: bool = False
    """Whether an edit of the spec gives a feature other values for the same source row."""

    def with_edits(self, old: SpecKeys, new: SpecKeys, needs: Mapping[str, list[str]]) -> "FeatureChanges":
        """Adds what two spec documents show. `needs` has the columns of each feature that the model knows."""
        redefined = redefined_features(old, new, needs)
        changes = [*self.changes, *redefined, *source_edits(old, new)]
        return replace(self, meanings_change=bool(redefined), changes=changes)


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
        elif name in old_ids and not keeps_ids(old_ids[name], new_ids[name]):
            renumbered.append(f"{name} is numbered anew")
        elif before.vocabulary_size != feature.vocabulary_size:
            change = f"{name} goes from {before.vocabulary_size} to {feature.vocabulary_size} ids"
            if name in old_ids:
                grown.append(change)
            else:
                renumbered.append(change)
    return FeatureChanges(bool(shapes), bool(renumbered), bool(grown), shapes + renumbered + grown)
