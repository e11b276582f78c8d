"""What changed between two releases, and whether a model trained on the first can read the second."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from shardline.audit.moves import Move, moves_between
from shardline.audit.releases import LoadedRelease
from shardline.dataset.split_columns import pinned_columns
from shardline.formats.manifest import SPLITS
from shardline.formats.meanings import OWN_FUNCTION, changed_meanings
from shardline.formats.transform import FittedTransform
from shardline.lookups.answers import same_answers
from shardline.profiles.profile import Profile, Summary
from shardline.profiles.stored import entry_of, load_columns
from shardline.profiles.totals import ColumnDrift, compare
from shardline.publish.plan.compatibility import FeatureChanges, compare_features, redefined_features, source_edits
from shardline.results import Anomaly, Result, gravest_first, optional
from shardline.spec import Column
from shardline.spec.base import SpecKeys
from shardline.store.records import SpecDocument

# The merged profiles of releases.


@dataclass(frozen=True)
class Statistics:
    profile: Profile
    texts: Mapping[str, Column]
    """The texts whose words are numbered."""

    def summary(self, name: str, split: str = "train") -> Summary:
        """A column's statistics. Those of a text whose words are numbered are of the words."""
        return self.profile.summary(entry_of(name, self.texts[name]) if name in self.texts else name, [split])


def load_statistics(release: LoadedRelease, names: Collection[str], since: str = "") -> Statistics:
    """Of some columns, in the partitions from `since` on."""
    texts = _texts(release, names)
    return Statistics(load_columns(release.dataset.store, list(_parts(release, since).elements()), names, texts), texts)


def load_both(
    old: LoadedRelease, new: LoadedRelease, names: Collection[str], since: str = ""
) -> tuple[Statistics, Statistics]:
    """Reads only once the parts that both hold."""
    store, texts = new.dataset.store, _texts(new, names)
    if old.dataset.name != new.dataset.name or _texts(old, names) != texts:
        return load_statistics(old, names, since), load_statistics(new, names, since)
    first, second = _parts(old, since), _parts(new, since)
    groups = (first & second, first - second, second - first)
    common, before, after = (load_columns(store, list(parts.elements()), names, texts) for parts in groups)
    return Statistics(Profile.merge([common, before]), texts), Statistics(Profile.merge([common, after]), texts)


def _parts(release: LoadedRelease, since: str) -> Counter[str]:
    stagings = (staging for name, staging in release.stagings.items() if name >= since)
    return Counter(part.fingerprint for staging in stagings for part in staging.parts)


def _texts(release: LoadedRelease, names: Collection[str]) -> dict[str, Column]:
    return {
        name: column
        for name, column in release.columns.items()
        if name in names and column.tokenize and column.transform == "vocabulary" and column.role != "ignore"
    }


Ids = dict[str, list[str | None]]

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
    rewritten: list[str]
    """Those of the unchanged whose shards differ, since the transform, `output` or a token's id does."""


@dataclass(frozen=True)
class VocabularyChange:
    size: tuple[int, int]
    added: list[str | None]
    """The first few new tokens."""
    removed: list[str | None]
    """The first few tokens that lost their ids, by `--reset-vocabulary` or `erase`."""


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
    anomalies: list[Anomaly]
    """Those that the later release has gained, or that block one of its partitions. The newest come first."""
    boundaries: dict[str, tuple[str | None, str | None]]
    """For each dated split that begins elsewhere, the first partition with rows of it."""
    rows: dict[str, tuple[int, int]]
    spec: list[str]
    """The keys that changed."""
    refit: list[str]
    """The reasons, if the transform changed."""
    moves: list[Move]
    """The largest in the added and changed partitions, each on its own."""
    drift: dict[str, ColumnDrift]
    """The column that moved most comes first. Across two datasets, it is of the partitions that both hold."""
    vocabularies: dict[str, VocabularyChange]
    model: ModelVerdict
    lookups: dict[str, list[str]] | None = optional()
    """For each lookup, the drops that were added, removed or changed."""


def compare_releases(old: LoadedRelease, new: LoadedRelease, *, with_drift: bool = True) -> DiffResult:
    """The drift is the only part that reads the profiles of all partitions."""
    old_ids, new_ids = old.ids(), new.ids()
    old_rows, new_rows = asdict(old.manifest.rows), asdict(new.manifest.rows)
    before, after = (release.dataset.catalog.history.spec(release.manifest.spec) for release in (old, new))
    specs = (before.spec, after.spec)
    if not all(specs):  # a transform's recipe holds most of a lost spec's columns
        specs = ({"columns": old.fitted.recipe.columns}, {"columns": new.fitted.recipe.columns})
    features = compare_features(old.manifest.features, new.manifest.features, old_ids, new_ids)
    hashed = pinned_columns(new.dataset, after.spec)
    return DiffResult(
        from_=old.name,
        to=new.name,
        partitions=_partition_changes(old, new),
        anomalies=_new_anomalies(old, new),
        boundaries=_moved_boundaries(old, new, after.spec),
        rows={key: (old_rows[key], new_rows[key]) for key in old_rows},
        spec=_spec_changes(before, after),
        refit=new.fitted.reasons if old.fitted.id != new.fitted.id else [],
        moves=moves_between(old, new),
        drift=_drift(old, new) if with_drift else {},
        vocabularies=_vocabulary_changes(old_ids, new_ids),
        model=_model_verdict(old.fitted, new.fitted, features, specs, hashed),
        lookups=_lookup_changes(old, new),
    )


def _lookup_changes(old: LoadedRelease, new: LoadedRelease) -> dict[str, list[str]] | None:
    shared = _shared_with_trial(old, new)
    before, after = old.lookup_drops(shared), new.lookup_drops(shared)
    changes = {name: before.get(name, set()) ^ after.get(name, set()) for name in before | after}
    return {name: sorted({drop for drop, _ in drops}) for name, drops in changes.items()} or None


def _new_anomalies(old: LoadedRelease, new: LoadedRelease) -> list[Anomaly]:
    known = {anomaly for staging in old.stagings.values() for anomaly in staging.anomalies}
    stagings = [*new.stagings.values(), *new.dataset.catalog.history.stagings(new.manifest.blocked.values()).values()]
    return gravest_first(anomaly for staging in stagings for anomaly in staging.anomalies if anomaly not in known)


def _vocabulary_changes(old_ids: Ids, new_ids: Ids) -> dict[str, VocabularyChange]:
    def only_in(ids: list[str | None], others: list[str | None]) -> list[str | None]:
        known = {None, *others}
        return [token for token in ids if token not in known][:_SHOWN_TOKENS]

    changes = {}
    for name, new in new_ids.items():
        old = old_ids.get(name, new)
        if old != new:
            changes[name] = VocabularyChange((len(old), len(new)), only_in(new, old), only_in(old, new))
    return changes


def _moved_boundaries(
    old: LoadedRelease, new: LoadedRelease, spec: SpecKeys
) -> dict[str, tuple[str | None, str | None]]:
    def first_partition(release: LoadedRelease, split: str) -> str | None:
        return min((name for name, staging in release.stagings.items() if staging.count(split)), default=None)

    dated = spec.get("split", {}).get("dates", {})
    starts = {split: (first_partition(old, split), first_partition(new, split)) for split in SPLITS if split in dated}
    return {split: (before, after) for split, (before, after) in starts.items() if before != after}


def _partition_changes(old: LoadedRelease, new: LoadedRelease) -> PartitionChanges:
    before, after = old.manifest.partitions, new.manifest.partitions
    shared = [name for name in after if name in before]
    changed = [name for name in shared if before[name].fingerprint != after[name].fingerprint]
    old_drops, new_drops = old.drops_of(changed), new.drops_of(changed)

    def differing(name: str) -> list[str]:
        """Without the files of a lookup that gave the partition the same values."""
        was, now = (
            {(drop.lookup, drop.label, drop.sha256) for drop in drops[name]} for drops in (old_drops, new_drops)
        )
        lookups = {lookup for lookup, _, _ in was ^ now if lookup}
        idle = {one for one in lookups if same_answers(new.dataset.store, one, old.stagings[name], new.stagings[name])}
        return sorted({label for lookup, label, _ in was ^ now if lookup not in idle})

    other_shards = {name for name, _ in _hashes(old) ^ _hashes(new)}
    return PartitionChanges(
        added=[name for name in after if name not in before],
        removed=[name for name in before if name not in after],
        changed={
            name: ChangedPartition(
                written=(before[name].rows.written, after[name].rows.written),
                drops=differing(name),
            )
            for name in changed
        },
        blocked=list(new.manifest.blocked),
        unchanged=len(shared) - len(changed),
        rewritten=sorted(other_shards.intersection(shared).difference(changed)),
    )


def _hashes(release: LoadedRelease) -> set[tuple[str, str]]:
    return {(name, shard.sha256) for shard in release.manifest.shards for name in shard.partitions}


def _shared_with_trial(old: LoadedRelease, new: LoadedRelease) -> list[str]:
    """Across two datasets, the partitions that both hold, since a trial may have other dates. Else none."""
    return sorted(old.stagings.keys() & new.stagings.keys()) if old.dataset.name != new.dataset.name else []


def _drift(old: LoadedRelease, new: LoadedRelease) -> dict[str, ColumnDrift]:
    if shared := _shared_with_trial(old, new):
        old, new = old.within(set(shared)), new.within(set(shared))
    before, after = load_both(old, new, new.columns)
    held = set(before.profile.columns) & new.columns.keys()
    drift = {name: compare(before.summary(name), after.summary(name)) for name in after.profile.columns if name in held}
    return dict(sorted(drift.items(), key=lambda item: -item[1].distance))


def _spec_changes(before: SpecDocument, after: SpecDocument) -> list[str]:
    changes = [key for key in _changed_keys(before.spec, after.spec) if key != "name"]
    if before.suite != after.suite:
        changes.append("the suite")
    return changes


def _changed_keys(old: Any, new: Any, key: str = "") -> list[str]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [key] if old != new else []
    keys = (_changed_keys(old.get(name), new.get(name), f"{key}.{name}".lstrip(".")) for name in old | new)
    return [found for below in keys for found in below]


def _model_verdict(
    old: FittedTransform,
    new: FittedTransform,
    found: FeatureChanges,
    specs: tuple[SpecKeys, SpecKeys],
    hashed: list[str],
) -> ModelVerdict:
    reshaped = any(
        name not in new.features
        or (feature.dtype, feature.shape) != (new.features[name].dtype, new.features[name].shape)
        for name, feature in old.features.items()
        if feature.role != "id"
    )
    refitted = changed_meanings(old, new.recipe)
    found = found.with_meanings(refitted, specs, old.needs, hashed)
    has_other_values = set(refitted.values()) - {OWN_FUNCTION} or redefined_features(*specs, old.needs)
    if reshaped or found.ids_change or has_other_values:
        answer = "no: its features have changed"
    elif found.ids_added:
        answer = "after its embeddings have grown: old ids stay, and there are new ones"
    elif source_edits(*specs):
        answer = "only if the source, which is read in another way, gives values that mean the same"
    elif refitted:
        answer = "only if the outputs of `preprocess` keep their meaning"
    else:
        answer = "yes"
    return ModelVerdict(**vars(found), compatible=answer == "yes", can_read=answer)
