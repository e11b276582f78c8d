"""What a rollback would restore, and why it may not. It writes nothing."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from shardline.dataset.dataset import Dataset
from shardline.dataset.ledger import newest_by_name
from shardline.dataset.revocations import Revocations, forgotten_images
from shardline.dataset.runs import erasures_of
from shardline.errors import DataError, UsageError, suggest
from shardline.formats.manifest import Manifest
from shardline.formats.transform import Tokens
from shardline.gate.rollbacks import Edits, edits_between, shaping
from shardline.spec import ALL
from shardline.store.records import Staging
from shardline.store.transforms import load_tokens
from shardline.wording import Control, Message, listed


@dataclass(frozen=True)
class RollbackPlan:
    target: Manifest
    newest: Manifest
    stagings: dict[str, Staging]
    """Those of the new release, in the order of time."""
    chosen: set[str]
    """The partitions that are to be as the target has them, which may be not at all."""
    is_whole: bool
    edited: Edits
    """What the newest release's spec has changed of the target's."""
    tokens: dict[str, Tokens]
    """The newest release's vocabularies, but the target's own where they were reset since."""
    reset: list[str]
    """The names of those."""

    @cached_property
    def changed(self) -> list[str]:
        """The partitions whose rows differ from the newest release's."""
        before = {name: partition.fingerprint for name, partition in self.newest.partitions.items()}
        after = {name: staging.fingerprint for name, staging in self.stagings.items()}
        return sorted(name for name in before | after if before.get(name) != after.get(name))

    @property
    def notes(self) -> list[str]:
        since, notes = f"since release {self.target.version}, so the whole of it is restored", list[str]()
        if self.edited:
            later = "Nothing more is published until you undo or correct the edit, or "
            notes.append(Message(f"The spec was edited {since}. {later}", Control("accept", ALL), "."))
        if self.reset:
            notes.append(f"The ids of {listed(self.reset)} were reset {since}, with its own ids.")
        return notes


def plan_rollback(dataset: Dataset, target: Manifest, partitions: Collection[str]) -> RollbackPlan:
    newest = dataset.newest() or target
    _check_unerased(dataset, target, newest)
    known = {*target.partitions, *newest.partitions, *newest.blocked}
    for name in sorted(set(partitions) - known):
        raise UsageError(
            f"Neither {dataset.name}@{target.version} nor the newest release has a partition {name!r}. "
            f"{suggest(name, sorted(known))}"
        )
    old, new = (dataset.fitted(manifest) for manifest in (target, newest))
    history = dataset.catalog.history
    shapes = [shaping(history.spec(m.spec), one.recipe.preprocess) for m, one in ((target, old), (newest, new))]
    own, tokens = load_tokens(dataset.store, old), load_tokens(dataset.store, new)
    reset = [
        name
        for name, vocabulary in old.recipe.vocabularies.items()
        if name not in tokens
        or vocabulary.reserved != new.recipe.vocabularies[name].reserved
        or not tokens[name].keeps_ids_of(own[name])
    ]
    edited = edits_between(*shapes)
    is_whole = bool(edited or reset or not partitions)
    chosen = known if is_whole else set(partitions)
    held = [one for one in dataset.stagings(target) if one.partition in chosen]
    held += [one for one in dataset.stagings(newest) if one.partition not in chosen]
    if not any(staging.rows.written for staging in held):
        raise DataError(f"{dataset.name} would have no rows left, so nothing was rolled back.")
    stagings = {staging.partition: staging for staging in sorted(held, key=lambda staging: staging.partition)}
    _check_unforgotten(dataset, target, chosen, stagings)
    tokens |= {name: own[name] for name in reset}
    return RollbackPlan(target, newest, stagings, chosen, is_whole, edited, tokens, reset)


def _check_unerased(dataset: Dataset, target: Manifest, newest: Manifest) -> None:
    holding = erasures_of(dataset, finished=True).pending.releases
    if newest.version in holding:
        raise DataError(f"{dataset.name}@{newest.version} holds erased rows. Run that `shardline erase` again first.")
    if target.version in holding:
        raise DataError(
            f"{dataset.name}@{target.version} holds erased rows, so nothing was rolled back. Choose a later release, "
            "or correct the source."
        )


def _check_unforgotten(dataset: Dataset, target: Manifest, chosen: set[str], stagings: Mapping[str, Staging]) -> None:
    revocations, ledger = Revocations.load(dataset), newest_by_name(dataset.catalog.ledger())
    for name, staging in stagings.items():
        tombstones = [one.tombstone for one in revocations.reaching(staging) if one.is_binding]
        found = [f"rows of {one.label}, which was forgotten" if one else "erased rows" for one in tombstones]
        found += [f"{path}, which was forgotten" for path in forgotten_images(dataset, staging, ledger)]
        for rows in found:
            if name not in chosen:
                fault = f"{name} of the newest release holds {rows}, so nothing was rolled back. "
                raise DataError(Message(fault, Control("run"), " first."))
            raise DataError(
                f"{name} of {dataset.name}@{target.version} holds {rows}, so nothing was rolled back. Choose a later "
                "release, or other partitions."
            )
