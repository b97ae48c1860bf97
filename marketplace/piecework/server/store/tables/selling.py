"""What a seller's pages need kept: sums of attempts, and imports under review."""

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Index,
    LargeBinary,
    SmallInteger,
    Table,
    Text,
)

from piecework.server.store.tables.columns import document, key, link, metadata, moment, words

#: A listing's attempts by the hour in which they began.
attempt_sums = Table(
    "attempt_sums",
    metadata,
    key("listing_id"),
    Column("starts_at", DateTime(timezone=True), primary_key=True),
    key("outcome"),
    #: Verified attempts that took about as long share a band. All others are in band 0.
    Column("band", SmallInteger, primary_key=True),
    Column("attempts", BigInteger, nullable=False),
    Column("elapsed_ms", BigInteger, nullable=False),
    #: Where to look for them among the seller's attempts, which have no index by listing.
    words("first_id"),
    words("last_id"),
)

#: The sums hold the attempts of every task up to `through`, but for those in `unfinished`.
attempts_summed = Table(
    "attempts_summed",
    metadata,
    Column("sole", Boolean, primary_key=True),
    words("through"),
    Column("unfinished", ARRAY(Text), nullable=False),
    CheckConstraint("sole", name="attempts_summed_has_one_row"),
)

import_reviews = Table(
    "import_reviews",
    metadata,
    key(),
    link("account_id", "accounts.id"),
    #: Without its document and its credential, which are the next two. All four are encrypted.
    document("request"),
    document("document", optional=True),
    Column("sealed", LargeBinary),
    document("draft"),
    moment("expires_at"),
    Index("import_reviews_by_account", "account_id", "id"),
)
