"""The tables of Stripe's webhook events, and of the mode that the books were kept in."""

from sqlalchemy import Boolean, CheckConstraint, Column, DateTime, Index, Integer, Table, Text, text

from piecework_metering.tables import metadata

#: Verified webhooks. One is handled when it has no `due_at`.
stripe_events = Table(
    "stripe_events",
    metadata,
    Column("id", Text, primary_key=True),
    Column("type", Text, nullable=False),
    Column("livemode", Boolean, nullable=False),
    Column("object_id", Text),
    Column("payment_id", Text),
    Column("account", Text),
    Column("received_at", DateTime(timezone=True), nullable=False),
    Column("tries", Integer, nullable=False),
    Column("due_at", DateTime(timezone=True)),
    Column("error", Text),
    Index("stripe_events_due", "due_at", postgresql_where=text("due_at IS NOT NULL")),
    Index("stripe_events_by_age", "received_at"),
)

#: Whether the last Stripe key was a live one.
stripe_mode = Table(
    "stripe_mode",
    metadata,
    Column("sole", Boolean, primary_key=True),
    Column("livemode", Boolean, nullable=False),
    CheckConstraint("sole", name="stripe_mode_has_one_row"),
)
