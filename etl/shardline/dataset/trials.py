"""Trials: datasets that are built from the stored drops of another, which is their original."""

import json
from dataclasses import dataclass, field

from shardline.dataset.dataset import Location
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.transform import FittedTransform, Tokens
from shardline.spec.dataset import NAME
from shardline.store import Store, open_store
from shardline.store.records import Record


class TrialRecord(Record):
    """The content of `trial.json`."""

    original: str
    partitions: list[str] | None = None  # those of the last run's dates
    discarded: bool = False  # its files are being deleted


@dataclass(frozen=True)
class Trial:
    """What a run of a trial goes by, besides its spec."""

    partitions: frozenset[str] | None = None
    """It keeps to these, in place of `window`."""
    transform: FittedTransform | None = None
    """The original's, whose ids its first release takes over."""
    tokens: dict[str, Tokens] = field(default_factory=dict)

    def covers(self, partition: str) -> bool:
        return self.partitions is None or partition in self.partitions


def load_trial(store: Store) -> TrialRecord | None:
    if not store.exists(paths.TRIAL):
        return None
    try:
        return TrialRecord.model_validate(json.loads(store.read(paths.TRIAL)))
    except ValueError:
        raise DataError(f"{store.url_of(paths.TRIAL)} is damaged. Restore it, or delete its folder.") from None


def save_trial(store: Store, record: TrialRecord) -> None:
    store.write(paths.TRIAL, record.model_dump_json().encode())


def trials_of(name: str, location: Location) -> dict[str, TrialRecord]:
    names = (found for found in open_store(location.root_url).names("") if NAME.fullmatch(found))
    records = {found: load_trial(location.store(found)) for found in sorted(names)}
    return {found: record for found, record in records.items() if record and record.original == name}
