"""The content of `erasures.json`. It is part of the store's format, and holds values only as salted hashes."""

import hashlib
import secrets
from collections.abc import Collection, Iterable

from pydantic import ConfigDict, Field, ValidationError

from shardline.errors import DataError
from shardline.formats import paths
from shardline.spec.base import SpecKeys
from shardline.store import Store
from shardline.store.records import Record, timestamp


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
