"""What the catalog knows of one dataset: its identity, runs, ledger and partitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from shardline.catalog import tables
from shardline.catalog.database import Database, DatasetScope, in_chunks
from shardline.catalog.history import History
from shardline.catalog.releases import Releases
from shardline.catalog.state import Changes, State
from shardline.formats.manifest import known_fields
from shardline.store.records import Drop, Run, SpecDocument, Staging, new_id


@dataclass(frozen=True)
class PartitionState:
    """A partition's newest staging, and its newest one that was not blocked."""

    attempt: Staging
    good: Staging | None
    confirmed: dict[str, str] = field(default_factory=dict)
    """For lookups that have changed since the attempt, a later state that is known to give it the same values."""


@dataclass(frozen=True)
class Swap:
    attempt: Staging
    expected: PartitionState | None
    """The state that its partition had when it was planned."""
    good: Staging | None = None
    """Beside a blocked attempt, the last good rows built anew."""

    @property
    def stagings(self) -> list[Staging]:
        return [self.good, self.attempt] if self.good else [self.attempt]


@dataclass(frozen=True)
class Registration:
    """The ids that tie a dataset's rows in the catalog to its store."""

    store_id: str
    catalog_id: str
    bound: bool
    """Whether the store is known to hold the same ids."""
    erasures: int | None
    """How many the store records. If it lost them, erased rows would come back."""


class Catalog(DatasetScope):
    def __init__(self, database: Database, dataset: str) -> None:
        super().__init__(database, dataset)
        self.releases = Releases(database, dataset)
        self.history = History(database, dataset)
        self.state = State(database, dataset)
        # A run looks many times, so it parses each drop once.
        self._drops: dict[str, Drop] = {}

    def registration(self) -> Registration | None:
        rows = self.fetch(self.select(tables.datasets))
        return known_fields(Registration, rows[0]) if rows else None

    def register(self) -> None:
        with self.writing() as connection:
            if not connection.execute(self.select(tables.datasets)).first():
                self.insert(
                    connection,
                    tables.datasets,
                    {"store_id": new_id(), "catalog_id": new_id(), "bound": False},
                )

    def mark_bound(self) -> None:
        with self.writing() as connection:
            connection.execute(self.update(tables.datasets).values(bound=True))

    def count_erasures(self, count: int) -> None:
        with self.writing() as connection:
            connection.execute(self.update(tables.datasets).values(erasures=count))

    def save_run(self, run: Run, spec: SpecDocument | None = None) -> None:
        with self.writing() as connection:
            self.upsert(connection, tables.runs, run.model_dump())
            if spec is not None:
                self.upsert(connection, tables.specs, {"id": run.spec, "document": spec.model_dump()})

    def ledger(self) -> list[Drop]:
        """The newest drop of each origin and name, the lookups' too, by name and then by the time of reading."""
        # Only these columns of an entry ever change.
        changing = (tables.drops.c[name] for name in ("id", "stamp", "read_at", "content", "example"))
        rows = self.fetch(self._newest_drops().with_only_columns(*changing))
        self._drops |= self.history.drops(row["id"] for row in rows if row["id"] not in self._drops)
        for row in rows:
            if not row.items() <= vars(self._drops[row["id"]]).items():
                self._drops[row["id"]] = self._drops[row["id"]].model_copy(update=row)
        return sorted((self._drops[row["id"]] for row in rows), key=lambda drop: (drop.name, drop.read_at))

    def tombstones(self) -> list[Drop]:
        """Every entry that marks a drop as forgotten, oldest first, even if its name has other content by now."""
        query = self.select(tables.drops, tables.drops.c.state == "forgotten").order_by(tables.drops.c.recorded_at)
        return [Drop(**row) for row in self.fetch(query)]

    def add_drops(self, drops: Sequence[Drop]) -> None:
        """Enters all of them, and points the ledger at each that supersedes what its name had."""
        ledger = tables.ledger.c
        with self.writing() as connection:
            before = {
                (row["origin"], row["name"]): Drop(**row)
                for names in in_chunks({drop.name for drop in drops})
                for row in connection.execute(self._newest_drops(ledger.name.in_(names))).mappings()
            }
            newest = dict(before)
            for drop in drops:
                if (key := (drop.origin, drop.name)) not in newest or drop.supersedes(newest[key]):
                    newest[key] = drop
            self.insert(connection, tables.drops, *(drop.model_dump() for drop in drops))
            changed = (drop for key, drop in newest.items() if drop is not before.get(key))
            entries = [{"origin": drop.origin, "name": drop.name, "drop_id": drop.id} for drop in changed]
            self.overwrite(connection, tables.ledger, entries)

    def partitions(self) -> dict[str, PartitionState]:
        rows, confirmed = self.fetch(self.select(tables.partitions)), self.state.of("confirmed")
        found = self.history.stagings({row[key] for row in rows for key in ("attempt", "good")})
        return {
            row["partition"]: PartitionState(
                found[row["attempt"]], found.get(row["good"]), confirmed.get(row["attempt"], {})
            )
            for row in rows
        }

    def apply(self, changes: Changes) -> None:
        with self.writing() as connection:
            self.state.apply(connection, changes)
        for staging_id in changes.get("stagings", ()):
            self.history.parsed.pop(staging_id, None)

    def swap_partitions(self, swaps: Sequence[Swap]) -> set[str]:
        """Compare-and-set, of each partition by itself. Returns those that no other run has staged meanwhile."""
        pointers = tables.partitions
        with self.writing() as connection:
            attempts, goods = {}, {}
            for names in in_chunks([swap.attempt.partition for swap in swaps]):
                for row in connection.execute(self.select(pointers, pointers.c.partition.in_(names))):
                    attempts[row.partition], goods[row.partition] = row.attempt, row.good
            won = [
                one
                for one in swaps
                if attempts.get(one.attempt.partition) == (one.expected and one.expected.attempt.id)
            ]
            stagings = [staging for swap in won for staging in swap.stagings]
            self.insert(connection, tables.stagings, *(staging.model_dump() for staging in stagings))
            goods |= {staging.partition: staging.id for staging in stagings if not staging.reason}
            new = {swap.attempt.partition: swap.attempt.id for swap in won}
            rows = [{"partition": name, "attempt": attempt, "good": goods.get(name)} for name, attempt in new.items()]
            self.overwrite(connection, pointers, rows)
        return set(new)

    def reset_partitions(self, states: Mapping[str, PartitionState | None], new: Sequence[Staging] = ()) -> None:
        """Points partitions at other stagings, which may be `new`, or at none. Only safe under the exclusive lease."""
        with self.writing() as connection:
            self.insert(connection, tables.stagings, *(staging.model_dump() for staging in new))
            for name, state in states.items():
                connection.execute(self.delete(tables.partitions, tables.partitions.c.partition == name))
                if state:
                    pointers = {"attempt": state.attempt.id, "good": state.good and state.good.id}
                    self.insert(connection, tables.partitions, {"partition": name, **pointers})

    def copy_to(self, database: Database) -> "Catalog":
        """A copy of all that ingest and planning read. It lacks the lists of what each release holds."""
        copy = Catalog(database, self.dataset)
        copy._drops, copy.history.parsed = dict(self._drops), dict(self.history.parsed)
        # Rows that point to others come first, so that a run meanwhile leaves no dead link in the copy.
        pointing = (tables.datasets, tables.state, tables.releases, tables.partitions, tables.ledger)
        with copy.writing() as connection:
            for table in (*pointing, tables.stagings, tables.drops, tables.runs, tables.specs):
                for rows in self.stream(self.select(table)):
                    copy.insert(connection, table, *rows)
        return copy

    def _newest_drops(self, *conditions: Any) -> sa.Select[Any]:
        ids = self.select(tables.ledger, *conditions).with_only_columns(tables.ledger.c.drop_id)
        return self.select(tables.drops, tables.drops.c.id.in_(ids))
