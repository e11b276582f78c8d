"""The manifest's model: what a release holds. It mirrors the JSON in `releases/`."""

import json
import math
from collections.abc import Iterable, KeysView, Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cache
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Self, TypeVar, cast, get_args

from shardline.errors import DataError

FORMAT = 1
SplitName = Literal["train", "validation", "test"]
SPLITS: tuple[SplitName, ...] = get_args(SplitName)
Layout = Literal["examples", "packed"]
Compression = Literal["gzip", "zlib", "none"]
Content = Literal["image", "pixel_values", "boxes", "per_box"]
Role = Literal["feature", "label", "weight", "id"]
TARGETS: tuple[Role, ...] = ("label", "weight")
"""The roles that go to the loss, and are no input of the model."""


@dataclass(frozen=True)
class Rows:
    """Where the rows of a partition went. `read` is the sum of the others."""

    read: int = 0
    written: int = 0
    quarantined: int = 0
    filtered: int = 0
    duplicate: int = 0

    @classmethod
    def total(cls, counts: Iterable["Rows"]) -> Self:
        columns = zip(*map(attrgetter(*_names(cast(Any, cls))), counts), strict=True)
        return cls(*(sum(column) for column in columns))


@dataclass(frozen=True)
class ReleaseRows(Rows):
    """Where the rows of a release went. Rows without a usable time are in no partition, and so not in `read`."""

    unassigned: int = 0


@dataclass(frozen=True)
class Feature:
    dtype: Literal["int64", "float32", "string"]
    shape: list[int | None]
    role: Role
    vocabulary_size: int | None = None
    content: Content | None = None  # an encoded image, one of ids or depths, its boxes, or a value for each box
    cut: Literal["start"] | None = None  # if a list that is too long loses its first values, and not its last

    @property
    def ragged(self) -> bool:
        return None in self.shape

    @property
    def size(self) -> int:
        """How many values a row has, unless it is ragged."""
        return math.prod(filter(None, self.shape))

    @property
    def is_encoded_file(self) -> bool:
        """Whether its values are whole files, which are compressed already."""
        return self.content in ("image", "pixel_values")


@dataclass(frozen=True)
class Shard:
    path: str
    partitions: list[str]
    records: int
    bytes: int
    sha256: str
    item: str | None = None  # the work item that gives it
    # Under `refit: grow`, the size that each feature's vocabulary had when it was written, if it has grown since.
    vocabulary_sizes: dict[str, int] | None = None


@dataclass(frozen=True)
class Split:
    records: int
    shards: list[Shard]


@dataclass(frozen=True)
class Partition:
    fingerprint: str
    rows: Rows
    staging: str | None = None


@dataclass(frozen=True)
class Transform:
    id: str
    path: str


@dataclass(frozen=True)
class LookupEntry:
    drops: dict[str, str]  # the name and id of each drop that the partitions reach
    table: str | None = None  # the path of an embedded table
    sha256: str | None = None


class Definition(NamedTuple):
    since: int
    spec: str


@dataclass(frozen=True)
class Rollback:
    to: int  # the release that it restores
    partitions: list[str]  # those that it changes
    by: str


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: int = FORMAT
    dataset: str
    version: int
    parent: int | None
    created_at: str
    layout: Layout
    compression: Compression
    transform: Transform
    features: dict[str, Feature]
    splits: dict[str, Split]
    partitions: dict[str, Partition]
    unassigned: int = 0
    unassigned_in: list[str] = field(default_factory=list)  # the ids of the drops that hold those rows
    blocked: dict[str, str] = field(default_factory=dict)  # partition to the id of its blocked staging
    trim: bool = False  # whether the source's text was trimmed, as a request's then is
    null_values: dict[str, list[str]] | None = None  # by column, the cells that meant null, as a request's then do
    precise: list[str] | None = None  # the `float` columns of which expressions have read more digits than 32 bits hold
    # For each feature that an edit has redefined: from which release on it has the meaning that which spec gave it.
    definitions: dict[str, list[Definition]] | None = None
    lookups: dict[str, LookupEntry] | None = None
    spec: str | None = None
    run: str | None = None
    rollback: Rollback | None = None

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def rows(self) -> ReleaseRows:
        total = Rows.total(partition.rows for partition in self.partitions.values())
        return ReleaseRows(**asdict(total), unassigned=self.unassigned)

    def dumps(self) -> str:
        return json.dumps(self, default=_members, ensure_ascii=False) + "\n"

    @classmethod
    def loads(cls, text: str | bytes, origin: str) -> "Manifest":
        """Parses a manifest. `origin` names it in errors."""
        try:
            raw = json.loads(text)
            _check_readable(raw, origin)
            return known_fields(
                cls,
                raw,
                transform=known_fields(Transform, raw["transform"]),
                features={name: known_fields(Feature, value) for name, value in raw["features"].items()},
                splits={
                    name: Split(value["records"], [known_fields(Shard, shard) for shard in value["shards"]])
                    for name, value in raw["splits"].items()
                },
                partitions={
                    name: known_fields(Partition, value, rows=known_fields(Rows, value["rows"]))
                    for name, value in raw["partitions"].items()
                },
                lookups={name: known_fields(LookupEntry, value) for name, value in raw.get("lookups", {}).items()}
                or None,
                definitions={
                    name: [Definition(*one) for one in found] for name, found in raw.get("definitions", {}).items()
                }
                or None,
                rollback=known_fields(Rollback, raw["rollback"]) if "rollback" in raw else None,
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(
                f"{origin} is not a whole manifest ({type(error).__name__}: {error}). "
                "Restore it from a backup, or open another release."
            ) from None


T = TypeVar("T")


def known_fields(cls: type[T], raw: Mapping[str, Any], **parsed: Any) -> T:
    """Builds `cls` from JSON, ignoring the keys that later versions add."""
    names = _names(cast(Any, cls))
    known = raw if raw.keys() <= names else {name: raw[name] for name in names if name in raw}
    return cls(**{**known, **parsed})


@cache
def _names(cls: Any) -> KeysView[str]:
    return dict.fromkeys(key.name for key in fields(cls)).keys()


def _members(value: Any) -> dict[str, Any]:
    return {key: member for key, member in vars(value).items() if member is not None or key == "parent"}


def _check_readable(raw: Mapping[str, Any], origin: str) -> None:
    upgrade = "which this version of Shardline cannot read. Upgrade Shardline."
    if raw["format"] > FORMAT:
        raise DataError(f"{origin} has format {raw['format']}, {upgrade}")
    for key, choices in (("layout", Layout), ("compression", Compression)):
        if raw[key] not in get_args(choices):
            raise DataError(f"{origin} has {key} {raw[key]!r}, {upgrade}")
