"""Top-ups, their refunds, disputes and fees, and the inbox for Stripe's events."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    _topups()
    _card_refunds()
    _card_movements()
    _stripe_events()
    op.create_table(
        "reconciliations",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
    )


def _topups() -> None:
    op.create_table(
        "topups",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("owner_id", sa.Text(), nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("livemode", sa.Boolean(), nullable=False),
        sa.Column("session_id", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=True),
        sa.Column("payment_id", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("paid_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("compared_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint("amount > 0", name="topups_are_positive"),
        sa.CheckConstraint("(status = 'paid') = (paid_at IS NOT NULL)", name="topups_are_dated"),
    )
    op.create_index("topups_by_owner", "topups", ["owner_id", "id"])
    op.create_index("topups_once", "topups", ["owner_id", "idempotency_key"], unique=True)
    op.create_index("topups_by_session", "topups", ["session_id"], unique=True)
    op.create_index("topups_by_payment", "topups", ["payment_id"], unique=True)


def _card_refunds() -> None:
    op.create_table(
        "card_refunds",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("topup_id", sa.Text(), sa.ForeignKey("topups.id"), nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("stripe_id", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("sent_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint("amount > 0", name="card_refunds_are_positive"),
    )
    op.create_index(
        "card_refunds_once", "card_refunds", ["topup_id", "idempotency_key"], unique=True
    )
    op.create_index("card_refunds_by_stripe_id", "card_refunds", ["stripe_id"], unique=True)
    sending = sa.text("status = 'sending'")
    op.create_index("card_refunds_sending", "card_refunds", ["sent_at"], postgresql_where=sending)


def _card_movements() -> None:
    op.create_table(
        "card_movements",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("topup_id", sa.Text(), sa.ForeignKey("topups.id"), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.CheckConstraint("amount > 0", name="card_movements_are_positive"),
    )
    op.create_index("card_movements_by_topup", "card_movements", ["topup_id"])
    op.execute(
        "CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON card_movements "
        "EXECUTE FUNCTION refuse_change()"
    )


def _stripe_events() -> None:
    op.create_table(
        "stripe_events",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("livemode", sa.Boolean(), nullable=False),
        sa.Column("object_id", sa.Text(), nullable=True),
        sa.Column("payment_id", sa.Text(), nullable=True),
        sa.Column("account", sa.Text(), nullable=True),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
    )
    unhandled = sa.text("due_at IS NOT NULL")
    op.create_index("stripe_events_due", "stripe_events", ["due_at"], postgresql_where=unhandled)
    op.create_index("stripe_events_by_age", "stripe_events", ["received_at"])
