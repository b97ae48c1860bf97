"""Shared settings."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    _shared_settings()


def _shared_settings() -> None:
    op.create_table(
        "shared_settings",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("value", sa.Text()),
    )
    op.add_column("decisions", sa.Column("old_value", sa.Text()))
    op.add_column("decisions", sa.Column("new_value", sa.Text()))
