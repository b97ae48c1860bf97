"""Tables of what customers think of listings, and of the cases by which listings are tested."""

from sqlalchemy import BigInteger, Column, Index, Table

from piecework.server.db.tables.columns import key, metadata, moment

opinions = Table(
    "opinions",
    metadata,
    key("account_id"),
    key("listing_id"),
    key("capability_id"),
    #: How many paid tasks the customer has rated, and the sum of their stars.
    Column("ratings", BigInteger, nullable=False, server_default="0"),
    Column("stars", BigInteger, nullable=False, server_default="0"),
    #: When the last of the customer's complaints will have been forgotten.
    moment("forgiven_at", optional=True),
    Index("opinions_by_listing", "listing_id"),
)
