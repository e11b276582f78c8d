"""The content of `erasures.json`, which is part of the store's format, and the columns of a spec that it concerns.

It holds values only as salted hashes.
"""

import hashlib
import secrets
from collections.abc import Collection, Iterable

from pydantic import ConfigDict, Field, ValidationError

from shardline.errors import DataError, UsageError
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.spec import Spec
from shardline.spec.base import SpecKeys
from shardline.spec.column import source_names
from shardline.store import Store
from shardline.store.records import Record, timestamp
from shardline.wording import listed


class ErasedColumn(Record):
    name: str
    definitions: dict[str, SpecKeys]  # how it was read, and each column that its `expr` uses, in the spec's order

    @property
    def lookup(self) -> str | None:
        return self.definitions[self.name].get("lookup")


class Spellings(Record):
    """The ways in which a file may write some values."""

    lengths: list[int] = []  # in bytes
    hints: list[int] = []
    hashes: list[str] = []


class FollowedKey(Record):
    """The values that the erased rows have in the spec's `key`, or in the columns on which a lookup is matched."""

    columns: list[ErasedColumn]
    is_match: bool  # then it erases rows of the lookups, and only while no other row has the value
    partitioning: SpecKeys | None = None  # where a `key` names a row only within its partition
    is_shared: bool = False  # whether people tend to share such a value, so that a later row may claim it
    hints: dict[str, int] = {}  # by hash

    @property
    def id(self) -> str:
        return digest([column.model_dump() for column in self.columns], self.is_match, self.partitioning)


class Erasure(Record):
    """One request."""

    columns: list[ErasedColumn]
    hashes: list[str]
    erased_at: str = Field(default_factory=timestamp)
    purged_at: str | None = None
    rows: int = 0
    lookup_rows: dict[str, int] = {}
    hints: list[int] | None = None  # of the values. Without them, every value of a drop is hashed
    spellings: Spellings = Spellings()
    has_numbers: bool = False
    exact: bool = False
    blank: bool = False
    followed: list[FollowedKey] = []

    def repeats(self, other: "Erasure") -> bool:
        return (self.columns, self.hashes) == (other.columns, other.hashes)


class PendingPurge(Record):
    """What may still hold erased rows or values. A purge removes all of it."""

    releases: list[int] = []
    stagings: list[str] = []
    files: list[str] = []  # of drops
    analyzed: list[str] = []  # the ids of the transforms in which `preprocess` keeps tokens of those rows
    retiring: dict[str, list[str]] = {}  # by vocabulary, the hashes of the tokens that the next release retires
    own_tokens: dict[str, list[str]] = {}  # those that only the erased rows held. Version 0.1 left them to the purge
    rescaled: list[str] = []  # the columns whose extreme or bucket boundary was a value of those rows alone


class Erasures(Record):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    requests: list[Erasure] = []
    unfinished: bool = False  # whether the ledger may still count a copy that holds erased rows
    pending: PendingPurge = Field(PendingPurge(), alias="leftovers")

    def hash_of(self, value: str) -> str:
        return hashlib.sha256((self.salt + value).encode(errors="surrogatepass")).hexdigest()[:32]

    def among(self, values: Iterable[str], hashes: Collection[str]) -> list[str]:
        """Those of the values that have one of the hashes."""
        return [value for value in values if self.hash_of(value) in hashes] if hashes else []

    @property
    def hashes(self) -> frozenset[str]:
        return frozenset(one for request in self.requests for one in request.hashes)

    @property
    def hints(self) -> list[int] | None:
        if any(request.hints is None for request in self.requests):
            return None
        return [hint for request in self.requests for hint in request.hints or ()]

    @property
    def followed(self) -> list[FollowedKey]:
        """Each key once, with the values of all requests."""
        found: dict[str, FollowedKey] = {}
        for key in (key for request in self.requests for key in request.followed):
            found[key.id] = key.model_copy(update={"hints": found.get(key.id, key).hints | key.hints})
        return list(found.values())

    def without_keys(self, hashes: Collection[str]) -> "Erasures":
        """Lets lookups have the rows of these followed values again."""

        def kept(key: FollowedKey) -> FollowedKey:
            hints = {one: hint for one, hint in key.hints.items() if not (key.is_shared and one in hashes)}
            return key.model_copy(update={"hints": hints})

        requests = [one.model_copy(update={"followed": list(map(kept, one.followed))}) for one in self.requests]
        return self.model_copy(update={"requests": requests})

    def by_column(self) -> list[tuple[ErasedColumn, frozenset[str]]]:
        found: dict[str, tuple[ErasedColumn, set[str]]] = {}
        for request in self.requests:
            for column in request.columns:
                found.setdefault(column.model_dump_json(), (column, set()))[1].update(request.hashes)
        return [(column, frozenset(hashes)) for column, hashes in found.values()]


def load_erasures(store: Store) -> Erasures:
    if not store.exists(paths.ERASURES):
        return Erasures()
    try:
        return Erasures.model_validate_json(store.read(paths.ERASURES))
    except ValidationError:
        raise DataError(f"{store.url_of(paths.ERASURES)} is damaged. Restore it from a backup.") from None


# Finds the erased columns in a spec, which may have been edited since.


def declared_as(spec: Spec, erased: ErasedColumn) -> str | None:
    """The column of that name, or else one that is read from the same column of the same table."""
    keys = erased.definitions[erased.name]
    if erased.name in spec.columns:
        return erased.name
    given = set() if "expr" in keys else set(keys.get("from", [erased.name]))
    same_table = ((name, column) for name, column in spec.underived_columns.items() if column.lookup == erased.lookup)
    return next((name for name, column in same_table if given.intersection(source_names(name, column))), None)


def erased_columns(spec: Spec, erasures: Erasures) -> dict[str, frozenset[str]]:
    """By their names in the spec, each with the hashes of its erased values."""
    found: dict[str, frozenset[str]] = {}
    for erased, hashes in erasures.by_column():
        if name := declared_as(spec, erased):
            found[name] = found.get(name, frozenset()) | hashes
    return found


def erased_vocabularies(spec: Spec, erasures: Erasures) -> dict[str, frozenset[str]]:
    """The vocabularies of those columns, each with the hashes of the tokens that may have no id in it."""
    columns = erased_columns(spec, erasures)
    return {
        vocabulary: frozenset[str]().union(*(columns[name] for name in sharing if name in columns))
        for vocabulary, sharing in spec.vocabularies.items()
        if columns.keys() & sharing.keys()
    }


def check_declared(spec: Spec, erasures: Erasures) -> None:
    """A warehouse is asked only for the declared columns, and a lookup is matched only on them."""
    for erased, _ in erasures.by_column():
        name = declared_as(spec, erased)
        if not erased.lookup and (name is None or spec.columns[name].lookup):
            raise UsageError(
                f"{spec.file}: columns: rows have been erased by {erased.name!r}, and without that column they would "
                "come back. Declare it, with `role: ignore` if it is no feature."
            )


def lacking_fault(column: str, drops: list[str], lookup: str) -> str:
    """For a lookup on the source's rows whose copies have no value of an erased column, as a warehouse's may."""
    return (
        f"The lookup {lookup} has no value of {column} in {listed(drops, 2)}, so erased rows cannot be told from "
        f"others there. Declare a column of {lookup} that reads it, with `role: ignore`. Then run, and erase again."
    )
