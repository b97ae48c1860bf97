"""Rejected and deprecated fields, and the dictionary's audit trail."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("fields", sa.Column("reason", sa.Text(), nullable=True))
    op.add_column("fields", sa.Column("replaced_by", sa.Text(), nullable=True))
    op.create_table(
        "field_events",
        sa.Column("field", sa.Text(), sa.ForeignKey("fields.name"), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("private_to", sa.Text(), nullable=True),
        sa.Column("event", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("field", "id"),
    )
