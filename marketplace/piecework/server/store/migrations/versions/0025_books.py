"""Shared settings, debits, and periods that outlast a change of time zone."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    _shared_settings()
    _debits()
    _kept_periods()


def _shared_settings() -> None:
    op.create_table(
        "shared_settings",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("value", sa.Text()),
    )
    op.add_column("decisions", sa.Column("old_value", sa.Text()))
    op.add_column("decisions", sa.Column("new_value", sa.Text()))


def _debits() -> None:
    op.create_table(
        "debits",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("owner_id", sa.Text(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("taken_at", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint("amount > 0", name="debits_are_positive"),
    )
    op.execute(
        "CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON debits "
        "EXECUTE FUNCTION refuse_change()"
    )


def _kept_periods() -> None:
    op.create_table(
        "kept_periods",
        sa.Column("key_id", sa.Text(), primary_key=True),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("ends_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "kept_months",
        sa.Column("owner_id", sa.Text(), primary_key=True),
        sa.Column("month", sa.Text(), primary_key=True),
        sa.Column("time_zone", sa.Text(), nullable=False),
    )
