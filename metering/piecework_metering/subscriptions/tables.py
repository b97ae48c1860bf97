"""The tables of plans, subscriptions and billing periods, guarded by the customer's wallet lock."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    UniqueConstraint,
    false,
    text,
)

from piecework_metering.tables import metadata

_LIVE = text("status <> 'ended'")

plans = Table(
    "plans",
    metadata,
    Column("id", Text, primary_key=True),
    Column("seller_id", Text, nullable=False),
    Column("listing_id", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("price", BigInteger, nullable=False),
    Column("included_calls", BigInteger, nullable=False),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("retired_at", DateTime(timezone=True)),
    Index("plans_by_listing", "listing_id", "id"),
    CheckConstraint("price >= 0 AND included_calls > 0", name="plans_sell_something"),
)

subscriptions = Table(
    "subscriptions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", Text, nullable=False),
    Column("listing_id", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("reason", Text),
    Column("is_cancelled", Boolean, nullable=False, server_default=false()),
    #: What its next renewal buys.
    Column("plan_id", Text, ForeignKey("plans.id"), nullable=False),
    #: Its months are counted from here, so that a short one does not move the later ones.
    Column("anchor_at", DateTime(timezone=True), nullable=False),
    Column("time_zone", Text, nullable=False),
    #: Its latest period, and when that ends.
    Column("period_id", Text, nullable=False),
    Column("paid_until", DateTime(timezone=True), nullable=False),
    #: When its listing was last seen to be down. Null once it has been seen up again.
    Column("away_at", DateTime(timezone=True)),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Index("subscriptions_by_owner", "owner_id", "id"),
    Index("subscriptions_once", "owner_id", "listing_id", unique=True, postgresql_where=_LIVE),
    Index("subscriptions_by_end", "paid_until", postgresql_where=_LIVE),
)

#: Each has a waiver with the same id, which counts its calls and may end before it was to.
periods = Table(
    "periods",
    metadata,
    Column("id", Text, primary_key=True),
    Column("subscription_id", Text, ForeignKey("subscriptions.id"), nullable=False),
    Column("plan_id", Text, ForeignKey("plans.id"), nullable=False),
    Column("payer_id", Text, nullable=False),
    Column("payee_id", Text, nullable=False),
    Column("price", BigInteger, nullable=False),
    Column("take_basis_points", Integer, nullable=False),
    Column("cut", BigInteger, nullable=False),
    Column("starts_at", DateTime(timezone=True), nullable=False),
    Column("ends_at", DateTime(timezone=True), nullable=False),
    UniqueConstraint("subscription_id", "starts_at"),
    CheckConstraint(
        "cut = div(price::numeric * take_basis_points, 10000)",
        name="periods_are_split_by_their_rate",
    ),
)

period_refunds = Table(
    "period_refunds",
    metadata,
    Column("id", Text, primary_key=True),
    Column("period_id", Text, ForeignKey("periods.id"), nullable=False),
    #: What was left of the period's price. No two of its refunds can start from the same.
    Column("left_before", BigInteger, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("cut", BigInteger, nullable=False),
    Column("refunded_at", DateTime(timezone=True), nullable=False),
    UniqueConstraint("period_id", "left_before"),
    CheckConstraint("amount BETWEEN 1 AND left_before", name="period_refunds_fit"),
)

#: How long a period's listing was down on each of its days, which are counted from 0.
absences = Table(
    "absences",
    metadata,
    Column("period_id", Text, ForeignKey("periods.id"), primary_key=True),
    Column("day", Integer, primary_key=True),
    Column("seconds", Integer, nullable=False),
)
