"""Price rises, contests, billing details and automatic top-ups."""

from sqlalchemy import BigInteger, Column, Index, Table, Text, text

from piecework.server.db.tables.columns import document, flag, key, link, metadata, moment, words

price_rises = Table(
    "price_rises",
    metadata,
    key(),
    link("listing_id", "listings.id"),
    words("capability_id"),
    document("old_price"),
    document("new_price"),
    moment("effective_at"),
    #: Whether the catalog still has the old price.
    flag("is_pending"),
    flag("is_announced"),
    document("old_limits", optional=True),
    document("new_limits", optional=True),
    flag("unpinned_only"),
    words("replaces", optional=True),
    Index(
        "price_rises_pending",
        "listing_id",
        "capability_id",
        unique=True,
        postgresql_where=text("is_pending"),
    ),
    Index("price_rises_unannounced", "id", postgresql_where=text("NOT is_announced")),
)

#: Who has been told of each rise.
price_notices = Table(
    "price_notices",
    metadata,
    key("account_id"),
    link("rise_id", "price_rises.id", primary_key=True),
)

contests = Table(
    "contests",
    metadata,
    key(),
    Column("task_id", Text, nullable=False, unique=True),
    link("account_id", "accounts.id"),
    words("reason"),
    Column("charged", BigInteger, nullable=False),
    words("status"),
    moment("opened_at"),
    words("decision", optional=True),
    Column("refunded", BigInteger),
    moment("decided_at", optional=True),
    Index("contests_by_account", "account_id", "id"),
)

billing_details = Table(
    "billing_details",
    metadata,
    link("account_id", "accounts.id", primary_key=True),
    words("legal_name", optional=True),
    words("address", optional=True),
    words("tax_id", optional=True),
)

auto_topups = Table(
    "auto_topups",
    metadata,
    link("account_id", "accounts.id", primary_key=True),
    words("status"),
    words("reason", optional=True),
    Column("threshold", BigInteger, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("monthly_limit", BigInteger, nullable=False),
    #: When the account agreed to these terms, and with which key.
    moment("consented_at"),
    words("consented_by"),
    words("stripe_customer", optional=True),
    #: The Checkout session in which a card is being saved.
    Column("session_id", Text, unique=True),
    words("url", optional=True),
    #: Stripe's id of the saved card, and its brand and last digits.
    words("payment_method", optional=True),
    words("card", optional=True),
    #: No process looks at it before then: another is at work, or the month's limit is reached.
    moment("due_at"),
)
