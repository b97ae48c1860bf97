"""Tables of oversight, shared settings, recovery after a restore and SQL function versions."""

from sqlalchemy import (
    ARRAY,
    Boolean,
    CheckConstraint,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    SmallInteger,
    Table,
    Text,
    true,
)

from piecework.server.db.tables.columns import flag, key, link, metadata, moment, words

decisions = Table(
    "decisions",
    metadata,
    key(),
    words("action"),
    #: The name of an account, a listing or a setting, or a capability's id.
    words("subject"),
    words("reason", optional=True),
    words("key_id"),
    moment("at"),
    words("old_value", optional=True),
    words("new_value", optional=True),
)

#: A setting that nobody has chosen has no value, and follows the release's default.
shared_settings = Table("shared_settings", metadata, key("name"), words("value", optional=True))

#: Every version of the operator's terms and privacy policy. The highest is in force.
terms = Table(
    "terms",
    metadata,
    Column("version", Integer, primary_key=True, autoincrement=False),
    words("terms", optional=True),
    words("privacy", optional=True),
    moment("published_at"),
)

consents = Table(
    "consents",
    metadata,
    link("account_id", "accounts.id", primary_key=True),
    Column("terms_version", Integer, ForeignKey("terms.version"), primary_key=True),
    key("member_id"),
    moment("accepted_at"),
    words("source"),
)

ratings = Table(
    "ratings",
    metadata,
    key("task_id"),
    Column("stars", SmallInteger, nullable=False),
    moment("rated_at"),
    CheckConstraint("stars BETWEEN 1 AND 5", name="ratings_have_one_to_five_stars"),
)

#: The digest of each key that has been the operator's. Every server accepts only the current one.
operator_keys = Table(
    "operator_keys", metadata, Column("digest", LargeBinary, primary_key=True), flag("is_current")
)
#: The latest restore, if there has been one.
recovery = Table(
    "recovery",
    metadata,
    Column("sole", Boolean, primary_key=True, server_default=true()),
    #: What happened after this moment is missing from the books.
    moment("restored_to"),
    flag("payouts_confirmed"),
    flag("keys_confirmed"),
    CheckConstraint("sole", name="recovery_has_one_row"),
)

#: Accounts that came back with a restore, until the operator has confirmed the keys.
unconfirmed_accounts = Table(
    "unconfirmed_accounts", metadata, link("account_id", "accounts.id", primary_key=True)
)

#: Revocations, erasures and payouts. Each server also copies them to its home.
recovery_log = Table(
    "recovery_log",
    metadata,
    key(),
    words("kind"),
    Column("subjects", ARRAY(Text), nullable=False),
    words("detail", optional=True),
    moment("at"),
    Index("recovery_log_by_time", "at"),
)
routines = Table(
    "routines",
    metadata,
    Column("sole", Boolean, primary_key=True),
    words("release"),
    words("digest"),
    CheckConstraint("sole", name="routines_has_one_row"),
)
