"""Keeps each attempt's log for its seller."""

import sqlalchemy as sa
from alembic import op

revision = "0033"
down_revision = "0032"


def upgrade() -> None:
    op.add_column("attempts", sa.Column("log", sa.Text))
