"""A run keeps what it blocked, and why it made no release, after gc has taken its stagings."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("shardline_runs", sa.Column("blocked", sa.JSON))
    op.add_column("shardline_runs", sa.Column("outcome", sa.Text))
