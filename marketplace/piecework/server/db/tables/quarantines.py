"""Quarantines of listings, and refunds of all of a listing's customers."""

from sqlalchemy import ARRAY, BigInteger, Column, Index, Table, Text, text

from piecework.server.db.tables.columns import document, flag, key, link, metadata, moment, words

#: A row changes only inside `cache.change()`, which puts all changes in one order.
quarantines = Table(
    "quarantines",
    metadata,
    key(),
    link("listing_id", "listings.id"),
    link("account_id", "accounts.id"),
    #: The work that was found wrong. The account's other listings are barred from it too.
    Column("capability_ids", ARRAY(Text), nullable=False),
    Column("inputs", ARRAY(Text), nullable=False),
    Column("outputs", ARRAY(Text), nullable=False),
    words("status"),
    flag("needs_decision"),
    document("history"),
    moment("started_at"),
    moment("wrong_since", optional=True),
    #: Set once the listing has requalified. What it earns after this is not frozen.
    moment("frozen_until", optional=True),
    Index("quarantines_by_account", "account_id", "id"),
    Index(
        "quarantines_once", "listing_id", unique=True, postgresql_where=text("status <> 'released'")
    ),
)

bulk_refunds = Table(
    "bulk_refunds",
    metadata,
    key(),
    link("listing_id", "listings.id"),
    link("seller_id", "accounts.id"),
    moment("since"),
    moment("until"),
    words("reason"),
    Column("request_key", Text, unique=True),
    words("request_digest"),
    #: What it found to refund when it began.
    document("planned"),
    Column("refunded", BigInteger, nullable=False, server_default="0"),
    #: The last charge that the current pass has reached.
    moment("reached_at"),
    words("reached_id"),
    #: Whether this pass has left out a task that was still running.
    flag("needs_another_pass"),
    moment("created_at"),
    #: Null once it is done.
    moment("due_at", optional=True),
    Index("bulk_refunds_due", "due_at", postgresql_where=text("due_at IS NOT NULL")),
)
