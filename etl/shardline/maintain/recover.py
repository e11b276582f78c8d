"""Rebuilds a dataset's catalog rows from its store alone."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from pydantic import ValidationError

from shardline.catalog.restore import Checkpoint, JournalEntry, StoredRecords, restore
from shardline.dataset.dataset import Dataset, Location, StoreIdentity, open_dataset
from shardline.dataset.releases import unknown_dataset
from shardline.dataset.trials import trials_of
from shardline.erasures.records import load_erasures
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.results import Result
from shardline.spec.dataset import NAME
from shardline.store import Store
from shardline.store.records import Drop, Record, Run, SpecDocument, Staging, new_id

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class RecoverResult(Result):
    dataset: str
    releases: int
    partitions: int
    drops: int
    trials: list[str]
    """Its trials, each of which is recovered by its own name."""


def recover_catalog(name: str, location: Location) -> RecoverResult:
    if not NAME.fullmatch(name):
        raise unknown_dataset(name, location)
    with open_dataset(name, location, "read", check=False) as dataset:
        if not (dataset.store.exists(paths.IDENTITY) or dataset.versions() or dataset.catalog.registration()):
            raise unknown_dataset(name, location)
    with open_dataset(name, location, "exclusive", check=False) as dataset:
        records = _records(dataset)
        restore(dataset.catalog, records)
        if records:
            # A new catalog id, so that the catalog this one replaces is refused if it turns up again.
            dataset.store.write(
                paths.IDENTITY, StoreIdentity(store=records.store_id, catalog=records.catalog_id).dumps()
            )
        catalog = dataset.catalog
        counts = len(dataset.versions()), len(catalog.partitions()), len(catalog.ledger())
        return RecoverResult(name, *counts, trials=list(trials_of(name, location)))


def _records(dataset: Dataset) -> StoredRecords | None:
    store, known = dataset.store, dataset.catalog.registration()
    identity = None
    with suppress(DataError):
        identity = dataset.store_identity()
    if identity and known and identity.catalog == known.catalog_id:
        with suppress(DataError):
            dataset.write_manifests()  # the one thing that only the catalog has
    drops = list(_load(store, paths.LEDGER, Drop))
    if not (identity or drops or dataset.versions()):
        return None
    spec_ids = [name.removesuffix(".json") for name in _json(store, paths.SPECS)]
    checkpoint = next(_parsed(store, [paths.CHECKPOINT], Checkpoint)) if store.exists(paths.CHECKPOINT) else None
    journal = sorted(set(dataset.journal()).difference(checkpoint.folded if checkpoint else ()))
    return StoredRecords(
        store_id=identity.store if identity else new_id(),
        catalog_id=new_id(),
        erasures=len(load_erasures(store).requests),
        specs=dict(zip(spec_ids, _parsed(store, [paths.spec(one) for one in spec_ids], SpecDocument), strict=True)),
        checkpoint=checkpoint,
        journal=[entry.changes for entry in _parsed(store, journal, JournalEntry)],
        runs=list(_load(store, paths.RUNS, Run)),
        drops=drops,
        stagings=list(_load(store, paths.STAGINGS, Staging)),
        manifests=(Manifest.loads(store.read(p), store.url_of(p)) for p in map(paths.manifest, dataset.versions())),
    )


def _load(store: Store, folder: str, kind: type[R]) -> Iterator[R]:
    return _parsed(store, [f"{folder}/{name}" for name in _json(store, folder)], kind)


def _parsed(store: Store, files: list[str], kind: type[R]) -> Iterator[R]:
    for path, content in zip(files, store.read_all(files), strict=True):
        try:
            yield kind.model_validate_json(content)
        except ValidationError:
            raise DataError(f"{store.url_of(path)} is damaged. Restore it from a backup, or remove it.") from None


def _json(store: Store, folder: str) -> list[str]:
    return [name for name in store.names(folder) if name.endswith(".json") and not name.startswith(".")]
