"""The content of `erasures.json`, which is part of the store's format, and the columns of a spec that it concerns.

It holds values only as salted hashes.
"""

import hashlib
import secrets
from collections.abc import Collection, Iterable

from pydantic import ConfigDict, Field, ValidationError

from shardline.errors import DataError, UsageError
from shardline.formats import paths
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


class Erasure(Record):
    """One request."""

    columns: list[ErasedColumn]
    hashes: list[str]
    erased_at: str = Field(default_factory=timestamp)
    purged_at: str | None = None
    rows: int = 0
    lookup_rows: dict[str, int] = {}

    def repeats(self, other: "Erasure") -> bool:
        return (self.columns, self.hashes) == (other.columns, other.hashes)


class PendingPurge(Record):
    """What may still hold erased rows or values. A purge removes all of it."""

    releases: list[int] = []
    stagings: list[str] = []
    files: list[str] = []  # of drops
    analyzed: list[str] = []  # the ids of the transforms in which `preprocess` keeps tokens of those rows
    retiring: dict[str, list[str]] = {}  # by vocabulary, the hashes of the tokens that the next release retires
    own_tokens: dict[str, list[str]] = {}  # likewise, those that only the erased rows held. A purge retires them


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


def lacking_note(column: str, drops: list[str], lookup: str | None) -> str:
    """For drops in which no row has a value of an erased column."""
    cure = (
        f"Declare a column of {lookup} that reads it, with `role: ignore`"
        if lookup
        else "If it has another name there, add that to `from`"
    )
    place = f"the lookup {lookup} has" if lookup else "there is"
    return (
        f"Warning: {place} no value of {column} in {listed(drops, 2)}, so erased rows cannot be "
        f"told from others there, and stay. {cure}. Then run, and erase again."
    )
