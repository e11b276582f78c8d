"""Drops, stagings and partitions gain what they know of lookups."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("shardline_drops", sa.Column("lookup", sa.Text))
    op.add_column("shardline_drops", sa.Column("spans", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("shardline_stagings", sa.Column("lookups", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("shardline_partitions", sa.Column("confirmed", sa.JSON))
