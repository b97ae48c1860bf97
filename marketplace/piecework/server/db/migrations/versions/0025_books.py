"""Shared settings, debits, periods that outlast a change of time zone, and recovery."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    _shared_settings()
    _debits()
    _kept_periods()
    _recovery()
    _reversals()


def _shared_settings() -> None:
    op.create_table(
        "shared_settings",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("value", sa.Text()),
    )
    op.create_table(
        "operator_keys",
        sa.Column("digest", sa.LargeBinary(), primary_key=True),
        sa.Column("is_current", sa.Boolean(), nullable=False, server_default=sa.false()),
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


def _recovery() -> None:
    op.create_table(
        "recovery",
        sa.Column("sole", sa.Boolean(), primary_key=True, server_default=sa.true()),
        sa.Column("restored_to", sa.DateTime(timezone=True), nullable=False),
        sa.Column("payouts_confirmed", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("keys_confirmed", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.CheckConstraint("sole", name="recovery_has_one_row"),
    )
    op.create_table(
        "unconfirmed_accounts",
        sa.Column("account_id", sa.Text(), sa.ForeignKey("accounts.id"), primary_key=True),
    )
    op.create_table(
        "recovery_log",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subjects", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("detail", sa.Text()),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("recovery_log_by_time", "recovery_log", ["at"])


def _reversals() -> None:
    """Late transfers that are booked already stay as they are: their sellers were told so."""
    op.add_column("payouts", sa.Column("next_reversal_at", sa.DateTime(timezone=True)))
    op.create_index(
        "payouts_to_reverse",
        "payouts",
        ["next_reversal_at"],
        postgresql_where=sa.text("next_reversal_at IS NOT NULL"),
    )
