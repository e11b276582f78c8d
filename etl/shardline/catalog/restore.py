"""Rebuilds a dataset's rows from its store, and gives the checkpoint that the store needs for that."""

from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from shardline.catalog import tables
from shardline.catalog.dataset import Catalog
from shardline.catalog.state import Changes
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.store.records import Drop, Record, Run, SpecDocument, Staging

_STAMP = ("stamp", "read_at", "content")


class JournalEntry(Record):
    """The content of a file in `journal/`."""

    changes: Changes


class Checkpoint(Record):
    """The content of `checkpoint.json`: all that the catalog knew, and that no other file of the store holds."""

    folded: list[str] = []  # the entries of the journal that it includes
    changes: Changes = {}
    # The records whose files gc has taken, or that never had one.
    specs: dict[str, SpecDocument] = {}
    runs: list[Run] = []
    drops: list[Drop] = []
    releases: list[dict[str, Any]] = []
    newest: int = 0
    holdings: list[dict[str, Any]] = []  # which stagings each release up to the newest held, be it kept or not
    superseded: list[str] = []  # the stagings that no partition points at


@dataclass(frozen=True)
class StoredRecords:
    store_id: str
    catalog_id: str
    erasures: int
    specs: Mapping[str, SpecDocument]
    runs: list[Run]
    drops: list[Drop]
    stagings: list[Staging]
    manifests: Iterable[Manifest]
    """The releases' manifests, oldest first."""
    checkpoint: Checkpoint | None
    """A store has none until this version has written to it."""
    journal: list[Changes]
    """The changes since the checkpoint, oldest first."""


def checkpoint_of(catalog: Catalog, stored: Container[str], versions: Collection[int]) -> Checkpoint:
    """`stored` has the paths of the records that have a file, and `versions` the releases that have one."""

    def rows(table: sa.Table, *columns: str) -> list[dict[str, Any]]:
        query = catalog.select(table).order_by(*table.primary_key)
        return catalog.fetch(query.with_only_columns(*(table.c[name] for name in columns)) if columns else query)

    states, history = catalog.partitions().values(), catalog.history
    pointed = {staging.id: staging for state in states for staging in (state.attempt, state.good) if staging}
    changes: Changes = {}
    for row in rows(tables.state):
        if row["kind"] != "confirmed" or row["key"] in pointed:
            changes.setdefault(row["kind"], {})[row["key"]] = row["value"]
    releases = rows(tables.releases, "version", "created_at", "transform", "run", "summary", "announced")
    newest = max(versions, default=0)  # another run may be publishing the next
    changes["releases"] = {str(row["version"]): {"announced": row["announced"]} for row in releases}
    changes["drops"] = {row.pop("id"): row for row in rows(tables.drops, "id", *_STAMP)}
    changes["stagings"] = {row.pop("id"): row for row in rows(tables.stagings, "id", "settings", "inputs")}
    return Checkpoint(
        changes=changes,
        specs={row["id"]: row["document"] for row in rows(tables.specs) if paths.spec(row["id"]) not in stored},
        runs=[Run(**row) for row in rows(tables.runs) if paths.run(row["id"]) not in stored],
        drops=list(history.drops(one for one in changes["drops"] if paths.drop(one) not in stored).values()),
        releases=[row for row in releases if row["version"] < newest and row["version"] not in versions],
        newest=newest,
        holdings=[
            row | {"last_version": None if (row["last_version"] or newest) >= newest else row["last_version"]}
            for row in rows(tables.released_stagings, "staging", "partition", "first_version", "last_version")
            if row["first_version"] <= newest
        ],
        superseded=[one for one in changes["stagings"] if one not in pointed],
    )


def restore(catalog: Catalog, records: StoredRecords | None) -> None:
    """Replaces the dataset's rows in one transaction. Without records, it only removes them."""
    with catalog.writing() as connection:
        for table in tables.metadata.sorted_tables:
            connection.execute(catalog.delete(table))
        if records is None:
            return
        saved = records.checkpoint or Checkpoint()
        journal = [saved.changes, *records.journal]
        for table, found in _rows(records, saved, journal).items():
            catalog.insert(connection, table, *found)
        kept = set()
        for manifest in records.manifests:
            # Without a checkpoint nothing tells which were announced, and a second event would start training again.
            catalog.releases.record(connection, manifest, unwritten=None, announced=records.checkpoint is None)
            kept.add(manifest.version)
            if manifest.version == saved.newest:
                connection.execute(catalog.delete(tables.released_stagings))
                catalog.insert(connection, tables.released_stagings, *saved.holdings)
        catalog.insert(connection, tables.releases, *(row for row in saved.releases if row["version"] not in kept))
        for changes in journal:
            catalog.state.apply(connection, {kind: values for kind, values in changes.items() if kind != "drops"})


def _rows(records: StoredRecords, saved: Checkpoint, journal: list[Changes]) -> dict[sa.Table, list[dict[str, Any]]]:
    # A later reading of a drop decides which entry is its name's newest, so the stamps come first.
    stamps = {key: fields for changes in journal for key, fields in changes.get("drops", {}).items()}
    by_id = {drop.id: drop.model_copy(update=stamps.get(drop.id)) for drop in (*saved.drops, *records.drops)}
    drops = sorted(by_id.values(), key=lambda drop: (drop.read_at, drop.recorded_at))
    newest = {(drop.origin, drop.name): drop.id for drop in drops}
    superseded = set(saved.superseded)
    stagings = sorted((one for one in records.stagings if one.id not in superseded), key=lambda one: one.created_at)
    attempts = {staging.partition: staging.id for staging in stagings}
    good = {staging.partition: staging.id for staging in stagings if staging.reason is None}
    identity = {"store_id": records.store_id, "catalog_id": records.catalog_id, "bound": True}
    return {
        tables.datasets: [identity | {"erasures": records.erasures}],
        tables.specs: [
            {"id": key, "document": one.model_dump()} for key, one in {**saved.specs, **records.specs}.items()
        ],
        tables.runs: list({run.id: run.model_dump() for run in (*saved.runs, *records.runs)}.values()),
        tables.drops: [drop.model_dump() for drop in drops],
        tables.ledger: [{"origin": origin, "name": name, "drop_id": id_} for (origin, name), id_ in newest.items()],
        tables.stagings: [staging.model_dump() for staging in records.stagings],
        tables.partitions: [
            {"partition": name, "attempt": one, "good": good.get(name)} for name, one in attempts.items()
        ],
    }
