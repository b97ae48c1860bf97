"""Tables of what customers think of listings, and of the cases by which listings are tested."""

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from piecework.server.db.tables.columns import document, flag, key, link, metadata, moment, words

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
    #: The latest version that was sent the customer's cases unpaid, and how many it was sent.
    words("probed_version_id", optional=True),
    Column("probes", Integer, nullable=False, server_default="0"),
    Index("opinions_by_listing", "listing_id"),
)

#: The operator's are answer keys. Any other account's count for that account alone.
cases = Table(
    "cases",
    metadata,
    key(),
    link("account_id", "accounts.id"),
    words("capability_id"),
    #: Of its input.
    Column("digest", LargeBinary, nullable=False),
    #: The fields that it gives, and those that it judges.
    Column("inputs", ARRAY(Text), nullable=False),
    Column("outputs", ARRAY(Text), nullable=False),
    document("body"),
    moment("created_at"),
    UniqueConstraint("account_id", "capability_id", "digest"),
)

#: Each listing's latest answer to a case.
case_results = Table(
    "case_results",
    metadata,
    Column("case_id", Text, ForeignKey("cases.id", ondelete="CASCADE"), primary_key=True),
    key("listing_id"),
    words("version_id"),
    #: Null if this version has given no result.
    Column("is_right", Boolean),
    flag("was_paid"),
    #: The case's owner did not order the run, and is not shown its verdict.
    flag("is_hidden"),
    moment("asked_at"),
    #: For an answer key: how often this version was sent it, and whether an answer is due.
    Column("sendings", Integer, nullable=False, server_default="1"),
    flag("is_waiting"),
)

comparisons = Table(
    "comparisons",
    metadata,
    key(),
    link("account_id", "accounts.id"),
    words("key_id"),
    words("capability_id"),
    document("progress"),
    #: When a process may take it up, by the database's clock. Null once it has ended.
    moment("due_at", optional=True),
    Index("comparisons_by_account", "account_id", "capability_id", "id"),
    Index(
        "comparisons_running",
        "account_id",
        "capability_id",
        unique=True,
        postgresql_where=text("due_at IS NOT NULL"),
    ),
)
