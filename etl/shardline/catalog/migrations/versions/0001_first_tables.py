"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_TYPES = {"text": sa.Text, "int": sa.Integer, "big": sa.BigInteger, "bool": sa.Boolean, "json": sa.JSON}

# name:type, where * marks the primary key and ? a nullable column. The default type is text.
_TABLES = {
    "datasets": "store_id catalog_id bound:bool ?ingested_at",
    "specs": "*id document:json",
    "runs": "*id command spec status started_at ?ended_at ?error ?dag_id ?dag_run_id",
    "drops": "*id name state origin sha256 stamp settings fragment_file read_at recorded_at run bytes:big "
    "rows:big unparsed:big unassigned:big fragments:json ?query ?partition ?example ?images",
    "ledger": "*name drop_id",
    "stagings": "*id partition settings inputs fingerprint training created_at run drops:json rows:json "
    "parts:json checks:json reasons:json differing:big ?reason",
    "partitions": "*partition attempt ?good",
    "transforms": "*id run first_version:int",
    "releases": "*version:int created_at transform run summary:json announced:bool ?unwritten",
    "released_stagings": "*staging *first_version:int ?last_version:int partition",
    "shards": "*path *first_version:int ?last_version:int split sha256 transform run partitions:json "
    "records:big bytes:big",
}


def upgrade() -> None:
    for table, layout in _TABLES.items():
        columns: list[sa.Column[object]] = []
        for entry in ["*dataset", *layout.split()]:
            name, _, kind = entry.lstrip("*?").partition(":")
            flags = {"primary_key": entry[0] == "*", "nullable": entry[0] == "?", "autoincrement": False}
            columns.append(sa.Column(name, _TYPES[kind or "text"], **flags))  # type: ignore[arg-type]
        op.create_table(f"shardline_{table}", *columns)
