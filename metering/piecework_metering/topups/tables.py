"""The tables of top-ups, their refunds, disputes and fees, and scheduled reconciliations."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    ForeignKey,
    Index,
    LargeBinary,
    Table,
    Text,
    text,
)

from piecework_metering.tables import metadata

#: One payment each. Its row's lock guards its refunds and movements too.
topups = Table(
    "topups",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", Text, nullable=False),
    Column("idempotency_key", Text),
    Column("amount", BigInteger, nullable=False),
    Column("currency", Text, nullable=False),
    Column("livemode", Boolean, nullable=False),
    #: Its Checkout session. An automatic top-up has none.
    Column("session_id", Text),
    Column("url", Text),
    #: The payment intent. Refunds and disputes name that, and not the session.
    Column("payment_id", Text),
    Column("status", Text, nullable=False),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("paid_at", DateTime(timezone=True)),
    #: When a reconciliation or the payer's return last compared it with Stripe.
    Column("compared_at", DateTime(timezone=True)),
    Index("topups_by_owner", "owner_id", "id"),
    Index("topups_once", "owner_id", "idempotency_key", unique=True),
    Index("topups_by_session", "session_id", unique=True),
    Index("topups_by_payment", "payment_id", unique=True),
    Index(
        "topups_one_automatic_at_a_time",
        "owner_id",
        unique=True,
        postgresql_where=text("session_id IS NULL AND status = 'open'"),
    ),
    CheckConstraint("amount > 0", name="topups_are_positive"),
    CheckConstraint("(status = 'paid') = (paid_at IS NOT NULL)", name="topups_are_dated"),
)

#: It has no foreign key, because after a restore a number is known again before its top-up is.
topup_receipts = Table(
    "topup_receipts",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("topup_id", Text, nullable=False, unique=True),
    Column("paid_at", DateTime(timezone=True), nullable=False),
    #: Null until it is issued. After that a trigger refuses every change.
    Column("parties", LargeBinary),
)

#: Each has left the wallet, and one that has failed has come back.
card_refunds = Table(
    "card_refunds",
    metadata,
    Column("id", Text, primary_key=True),
    Column("topup_id", Text, ForeignKey("topups.id"), nullable=False),
    Column("idempotency_key", Text),
    Column("amount", BigInteger, nullable=False),
    Column("status", Text, nullable=False),
    Column("stripe_id", Text),
    Column("created_at", DateTime(timezone=True), nullable=False),
    #: When a process last began to send it. Null for a refund that was made at Stripe.
    Column("sent_at", DateTime(timezone=True)),
    Index("card_refunds_once", "topup_id", "idempotency_key", unique=True),
    Index("card_refunds_by_stripe_id", "stripe_id", unique=True),
    Index("card_refunds_sending", "sent_at", postgresql_where=text("status = 'sending'")),
    CheckConstraint("amount > 0", name="card_refunds_are_positive"),
)

#: What disputes and fees took and gave back. The id is that of Stripe's balance transaction.
card_movements = Table(
    "card_movements",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("topup_id", Text, ForeignKey("topups.id"), nullable=False),
    Column("amount", BigInteger, nullable=False),
    Index("card_movements_by_topup", "topup_id"),
    CheckConstraint("amount > 0", name="card_movements_are_positive"),
)


#: When each timed reconciliation is next due, so that one process runs it.
reconciliations = Table(
    "reconciliations",
    metadata,
    Column("name", Text, primary_key=True),
    Column("due_at", DateTime(timezone=True), nullable=False),
)
