"""Drops gain their content's hash and stagings their anomalies, and the ledger keeps each origin's drops apart."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("shardline_drops", sa.Column("content", sa.Text))
    op.add_column("shardline_stagings", sa.Column("anomalies", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("shardline_stagings", sa.Column("unended", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("shardline_datasets", sa.Column("shrink_permit", sa.JSON))
    keys = (sa.Column(name, sa.Text, primary_key=True) for name in ("dataset", "origin", "name"))
    op.create_table("shardline_newest_drops", *keys, sa.Column("drop_id", sa.Text, nullable=False))
    op.execute(
        "INSERT INTO shardline_newest_drops (dataset, origin, name, drop_id) "
        "SELECT d.dataset, d.origin, d.name, d.id "
        "FROM shardline_ledger l JOIN shardline_drops d ON d.dataset = l.dataset AND d.id = l.drop_id"
    )
    op.drop_table("shardline_ledger")
