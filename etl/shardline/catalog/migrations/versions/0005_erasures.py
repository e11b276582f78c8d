"""Drops gain what was erased from their copies, and datasets how many erasures their store records."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("shardline_drops", sa.Column("erased", sa.JSON))
    op.add_column("shardline_datasets", sa.Column("erasures", sa.Integer))
