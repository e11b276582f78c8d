"""The tables as the newest migration leaves them. Names are prefixed, so a database can be shared."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import JSON, BigInteger, Boolean, Column, Integer, Text

REVISION = "0008"
VERSION_TABLE = "shardline_version"

metadata = sa.MetaData()


def _table(name: str, key: str, *columns: Column[Any], key_type: Any = Text) -> sa.Table:
    """A table whose rows each belong to one dataset."""
    keys = [
        Column("dataset", Text, primary_key=True),
        Column(key, key_type, primary_key=True, autoincrement=False),
    ]
    return sa.Table(f"shardline_{name}", metadata, *keys, *columns)


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


datasets = sa.Table(
    "shardline_datasets",
    metadata,
    Column("dataset", Text, primary_key=True),
    *_required(Text, "store_id", "catalog_id"),
    *_required(Boolean, "bound"),
    *_optional(Integer, "erasures"),
)

# What changes in place, such as clocks and approvals. The store's journal has each change.
state = _table("state", "kind", Column("key", Text, primary_key=True), *_required(JSON, "value"))
specs = _table("specs", "id", *_required(JSON, "document"))
runs = _table(
    "runs",
    "id",
    *_required(Text, "command", "spec", "status", "started_at"),
    *_optional(Text, "ended_at", "error", "dag_id", "dag_run_id", "outcome"),
    *_optional(JSON, "error_parts", "blocked"),
)
drops = _table(
    "drops",
    "id",
    *_required(Text, "name", "state", "origin", "sha256", "stamp", "settings", "fragment_file"),
    *_required(Text, "read_at", "recorded_at", "run"),
    *_required(BigInteger, "bytes", "rows", "unparsed", "unassigned"),
    *_required(JSON, "fragments"),
    *_optional(Text, "query", "partition", "example", "images", "content", "lookup"),
    *_optional(JSON, "erased"),
    Column("spans", JSON, nullable=False, server_default="{}"),
)
# The newest drop of each origin and name.
ledger = _table("newest_drops", "origin", Column("name", Text, primary_key=True), *_required(Text, "drop_id"))
stagings = _table(
    "stagings",
    "id",
    *_required(Text, "partition", "settings", "inputs", "fingerprint", "training", "created_at", "run"),
    *_required(JSON, "drops", "rows", "parts", "checks", "reasons"),
    Column("findings", JSON, nullable=False, server_default="[]"),
    Column("unended", Boolean, nullable=False, server_default=sa.false()),
    Column("lookups", JSON, nullable=False, server_default="{}"),
    Column("precise", JSON, nullable=False, server_default="[]"),
    Column("collapsed", JSON, nullable=False, server_default="{}"),
    *_required(BigInteger, "differing"),
    *_optional(Text, "reason"),
)
# Each partition's newest attempt, and its newest one that was not blocked.
partitions = _table("partitions", "partition", *_required(Text, "attempt"), *_optional(Text, "good"))
transforms = _table("transforms", "id", *_required(Text, "run"), *_required(Integer, "first_version"))
releases = _table(
    "releases",
    "version",
    *_required(Text, "created_at", "transform", "run"),
    *_required(JSON, "summary"),
    *_required(Boolean, "announced"),
    *_optional(Text, "unwritten"),  # the manifest, until it is in the store
    key_type=Integer,
)


def _membership(name: str, key: str, *columns: Column[Any]) -> sa.Table:
    """A table with one row for a range of releases, so that the catalog grows only with what changed."""
    first = Column("first_version", Integer, primary_key=True, autoincrement=False)
    return _table(name, key, first, Column("last_version", Integer), *columns)


released_stagings = _membership("released_stagings", "staging", *_required(Text, "partition"))
shards = _membership(
    "shards",
    "path",
    *_required(Text, "split", "sha256", "transform", "run"),
    *_required(JSON, "partitions"),
    *_required(BigInteger, "records", "bytes"),
)
