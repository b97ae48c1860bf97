"""Price rises and contests."""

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
