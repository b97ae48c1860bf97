"""The tables of payouts, their items and returns, and sellers' accounts at Stripe."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Index,
    Integer,
    Table,
    Text,
    false,
    text,
)

from piecework_metering.tables import metadata

#: A payout's amount leaves the earnings in the commit that makes its row, before anything is sent.
payouts = Table(
    "payouts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", Text, nullable=False),
    #: pending, then paid or failed.
    Column("status", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    #: What earlier payouts left over, and the sum of its own items.
    Column("carried_in", BigInteger, nullable=False),
    Column("earned", BigInteger, nullable=False),
    #: What came back after it was paid.
    Column("returned", BigInteger, nullable=False, server_default="0"),
    #: Later earnings were still waiting.
    Column("earned_until", DateTime(timezone=True), nullable=False),
    Column("created_at", DateTime(timezone=True), nullable=False),
    #: The account at Stripe. A manual payout has none.
    Column("destination", Text),
    #: Stripe's transfer, or the operator's reference.
    Column("reference", Text),
    Column("request_key", Text),
    #: The period of the schedule that made it.
    Column("period", Text),
    Column("error", Text),
    #: How many requests for its transfer have no certain answer, and since when there are any.
    Column("unanswered", Integer, nullable=False, server_default="0"),
    Column("doubted_since", DateTime(timezone=True)),
    Column("next_try_at", DateTime(timezone=True)),
    #: Set on a transfer that came late, for as long as its seller may have been overpaid by it.
    Column("next_reversal_at", DateTime(timezone=True)),
    Index(
        "payouts_to_reverse",
        "next_reversal_at",
        postgresql_where=text("next_reversal_at IS NOT NULL"),
    ),
    Index("payouts_by_owner", "owner_id", "id"),
    Index("payouts_once_a_payment", "reference", "owner_id", unique=True),
    Index("payouts_once_a_request", "request_key", unique=True),
    Index("payouts_once_a_period", "period", "owner_id", unique=True),
    Index("payouts_to_follow_up", "next_try_at", postgresql_where=text("next_try_at IS NOT NULL")),
    CheckConstraint("amount > 0", name="payouts_are_positive"),
    CheckConstraint("returned BETWEEN 0 AND amount", name="payouts_cover_their_returns"),
    CheckConstraint(
        "(status = 'paid') = (reference IS NOT NULL)", name="payouts_name_their_payment"
    ),
    CheckConstraint(
        "(status = 'pending') = (next_try_at IS NOT NULL)", name="payouts_are_followed_up"
    ),
)

#: The entries that a payout settles. A span of time could not say which: a charge may be
#: committed after the payout, with a time before it.
payout_items = Table(
    "payout_items",
    metadata,
    Column("payout_id", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("reference", Text, nullable=False),
    #: Negative for what was taken from the earnings.
    Column("amount", BigInteger, nullable=False),
    Column("posted_at", DateTime(timezone=True), nullable=False),
    #: Its payout failed, so a later one takes it.
    Column("is_released", Boolean, nullable=False, server_default=false()),
    Index(
        "payout_items_once",
        "reference",
        "kind",
        unique=True,
        postgresql_where=text("NOT is_released"),
    ),
)

#: Money that was paid out and came back.
payout_returns = Table(
    "payout_returns",
    metadata,
    Column("id", Text, primary_key=True),
    Column("payout_id", Text, nullable=False),
    Column("owner_id", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
    Column("returned_at", DateTime(timezone=True), nullable=False),
    Index("payout_returns_by_owner", "owner_id"),
    CheckConstraint("amount > 0", name="payout_returns_are_positive"),
)

#: Each day, week or month whose scheduled run has begun. One that is done has no next try.
payout_periods = Table(
    "payout_periods",
    metadata,
    Column("name", Text, primary_key=True),
    Column("next_try_at", DateTime(timezone=True)),
)

#: A seller's account at Stripe. The row is committed before Stripe is asked to make one.
recipients = Table(
    "recipients",
    metadata,
    Column("owner_id", Text, primary_key=True),
    #: The idempotency key of the request, and a mark on the account by which to find it again.
    Column("id", Text, nullable=False),
    Column("email", Text, nullable=False),
    Column("country", Text, nullable=False),
    Column("stripe_id", Text),
    Column("status", Text, nullable=False),
    Column("checked_at", DateTime(timezone=True), nullable=False),
    Index("recipients_by_stripe_id", "stripe_id", unique=True),
)
