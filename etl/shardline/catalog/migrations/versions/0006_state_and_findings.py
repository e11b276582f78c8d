"""What changes in place moves to one table, and a staging's reason and anomalies become its findings."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from shardline.store.records import findings_from

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    keys = (sa.Column(name, sa.Text, primary_key=True) for name in ("dataset", "kind", "key"))
    state = op.create_table("shardline_state", *keys, sa.Column("value", sa.JSON, nullable=False))
    op.add_column("shardline_runs", sa.Column("error_parts", sa.JSON))
    op.add_column("shardline_stagings", sa.Column("findings", sa.JSON, nullable=False, server_default="[]"))

    connection, entries = op.get_bind(), list[tuple[str, str, str, Any]]()
    datasets, partitions, stagings = (
        sa.Table(f"shardline_{name}", sa.MetaData(), autoload_with=connection)
        for name in ("datasets", "partitions", "stagings")
    )
    for row in connection.execute(datasets.select()).all():
        permit = row.shrink_permit and {"release": row.shrink_permit["release"] or 0, "seen": row.shrink_permit["rows"]}
        entries += [
            (row.dataset, "clocks", "ingest", row.ingested_at),
            (row.dataset, "clocks", "schedule", row.scheduled_until),
            (row.dataset, "outcome", "refused", row.refused),
            (row.dataset, "outcome", "held", row.held),
            (row.dataset, "approvals", "release", permit and {"kind": "shrink", "text": "", "numbers": permit}),
        ]
    entries += [
        (row.dataset, "confirmed", row.attempt, row.confirmed) for row in connection.execute(partitions.select())
    ]
    op.bulk_insert(state, [dict(zip(state.c.keys(), entry, strict=True)) for entry in entries if entry[-1]])

    wanted = (stagings.c[name] for name in ("dataset", "id", "partition", "reason", "anomalies"))
    for row in connection.execute(sa.select(*wanted)).all():
        if findings := findings_from(row.partition, row.reason, row.anomalies):
            same = stagings.update().where(stagings.c.dataset == row.dataset, stagings.c.id == row.id)
            connection.execute(same.values(findings=findings))

    for column in ("ingested_at", "scheduled_until", "refused", "held", "shrink_permit"):
        op.drop_column("shardline_datasets", column)
    op.drop_column("shardline_partitions", "confirmed")
    op.drop_column("shardline_stagings", "anomalies")
