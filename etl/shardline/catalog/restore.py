"""Replaces a dataset's rows with what its store records."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from shardline.catalog import tables
from shardline.catalog.dataset import Catalog
from shardline.formats.manifest import Manifest
from shardline.store.records import Drop, Run, Staging


@dataclass(frozen=True)
class StoredRecords:
    store_id: str
    catalog_id: str
    erasures: int
    specs: Mapping[str, Any]
    runs: list[Run]
    drops: list[Drop]
    stagings: list[Staging]
    manifests: Iterable[Manifest]
    """The releases' manifests, oldest first."""


def restore(catalog: Catalog, records: StoredRecords | None) -> None:
    """Replaces the dataset's rows in one transaction. Without records, it only removes them."""
    with catalog.writing() as connection:
        for table in tables.metadata.sorted_tables:
            connection.execute(catalog.delete(table))
        if records is None:
            return
        identity = {"store_id": records.store_id, "catalog_id": records.catalog_id, "bound": True}
        drops = sorted(records.drops, key=lambda drop: (drop.read_at, drop.recorded_at))
        newest = {(drop.origin, drop.name): drop.id for drop in drops}
        stagings = sorted(records.stagings, key=lambda staging: staging.created_at)
        attempts = {staging.partition: staging.id for staging in stagings}
        good = {staging.partition: staging.id for staging in stagings if staging.reason is None}
        rows: dict[Any, Iterable[Mapping[str, Any]]] = {
            tables.datasets: [identity | {"erasures": records.erasures}],
            tables.specs: ({"id": spec_id, "document": document} for spec_id, document in records.specs.items()),
            tables.runs: (run.model_dump() for run in records.runs),
            tables.drops: (drop.model_dump() for drop in drops),
            tables.ledger: ({"origin": origin, "name": name, "drop_id": id_} for (origin, name), id_ in newest.items()),
            tables.stagings: (staging.model_dump() for staging in stagings),
            tables.partitions: ({"partition": n, "attempt": a, "good": good.get(n)} for n, a in attempts.items()),
        }
        for table, found in rows.items():
            catalog.insert(connection, table, *found)
        for manifest in records.manifests:
            catalog.releases.record(connection, manifest, unwritten=None)
