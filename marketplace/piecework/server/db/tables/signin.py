"""Passwords, and the sessions and links of the web app. Of a token, only its digest is kept."""

from sqlalchemy import Column, Index, Integer, LargeBinary, Table

from piecework.server.db.tables.columns import flag, key, link, metadata, moment, words

logins = Table(
    "logins",
    metadata,
    link("account_id", "accounts.id", primary_key=True),
    words("password_hash", optional=True),
    words("email", optional=True),
    flag("email_confirmed"),
    #: For the operator's own login, the operator key with which it ends.
    words("key_id", optional=True),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    link("account_id", "accounts.id"),
    #: The key with which it ends, if it came from one.
    words("key_id", optional=True),
    #: Until then it may set a password without knowing the old one, as a reset link began it.
    moment("trusted_until", optional=True),
    moment("expires_at"),
    Index("sessions_by_account", "account_id"),
)

sign_in_links = Table(
    "sign_in_links",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    link("account_id", "accounts.id"),
    #: "sign_in", "reset" or "confirm".
    words("purpose"),
    #: The key that made it, and with which it ends. Null for a link that was mailed.
    words("key_id", optional=True),
    moment("expires_at"),
)

throttles = Table(
    "throttles",
    metadata,
    key("subject"),
    Column("tries", Integer, nullable=False),
    moment("resets_at"),
)
