"""Payouts, what each is made of, their returns, their schedule, and where they go."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    _create_payouts()
    _index_payouts()
    _create_items()
    _create_returns()
    _create_periods()
    _create_recipients()


def _create_payouts() -> None:
    op.create_table(
        "payouts",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("owner_id", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("carried_in", sa.BigInteger(), nullable=False),
        sa.Column("earned", sa.BigInteger(), nullable=False),
        sa.Column("returned", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("earned_until", sa.DateTime(timezone=True), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("destination", sa.Text()),
        sa.Column("reference", sa.Text()),
        sa.Column("request_key", sa.Text()),
        sa.Column("period", sa.Text()),
        sa.Column("error", sa.Text()),
        sa.Column("unanswered", sa.Integer(), server_default="0", nullable=False),
        sa.Column("doubted_since", sa.DateTime(timezone=True)),
        sa.Column("next_try_at", sa.DateTime(timezone=True)),
        sa.CheckConstraint("amount > 0", name="payouts_are_positive"),
        sa.CheckConstraint("returned BETWEEN 0 AND amount", name="payouts_cover_their_returns"),
        sa.CheckConstraint(
            "(status = 'paid') = (reference IS NOT NULL)", name="payouts_name_their_payment"
        ),
        sa.CheckConstraint(
            "(status = 'pending') = (next_try_at IS NOT NULL)", name="payouts_are_followed_up"
        ),
    )


def _index_payouts() -> None:
    op.create_index("payouts_by_owner", "payouts", ["owner_id", "id"])
    op.create_index("payouts_once_a_payment", "payouts", ["reference", "owner_id"], unique=True)
    op.create_index("payouts_once_a_request", "payouts", ["request_key"], unique=True)
    op.create_index("payouts_once_a_period", "payouts", ["period", "owner_id"], unique=True)
    pending = sa.text("next_try_at IS NOT NULL")
    op.create_index("payouts_to_follow_up", "payouts", ["next_try_at"], postgresql_where=pending)


def _create_items() -> None:
    op.create_table(
        "payout_items",
        sa.Column("payout_id", sa.Text(), primary_key=True),
        sa.Column("position", sa.BigInteger(), primary_key=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("reference", sa.Text(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("posted_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("is_released", sa.Boolean(), server_default=sa.false(), nullable=False),
    )
    op.create_index(
        "payout_items_once",
        "payout_items",
        ["reference", "kind"],
        unique=True,
        postgresql_where=sa.text("NOT is_released"),
    )


def _create_returns() -> None:
    op.create_table(
        "payout_returns",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("payout_id", sa.Text(), nullable=False),
        sa.Column("owner_id", sa.Text(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("returned_at", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint("amount > 0", name="payout_returns_are_positive"),
    )
    op.create_index("payout_returns_by_owner", "payout_returns", ["owner_id"])
    op.execute(
        "CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON payout_returns "
        "EXECUTE FUNCTION refuse_change()"
    )


def _create_periods() -> None:
    op.create_table(
        "payout_periods",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("next_try_at", sa.DateTime(timezone=True)),
    )


def _create_recipients() -> None:
    op.create_table(
        "recipients",
        sa.Column("owner_id", sa.Text(), primary_key=True),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("email", sa.Text(), nullable=False),
        sa.Column("country", sa.Text(), nullable=False),
        sa.Column("stripe_id", sa.Text()),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("checked_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("recipients_by_stripe_id", "recipients", ["stripe_id"], unique=True)
