"""A staging keeps what its floats lose in 32 bits."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("shardline_stagings", sa.Column("precise", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("shardline_stagings", sa.Column("collapsed", sa.JSON, nullable=False, server_default="{}"))
