"""Passwords, and the sessions and links of the web app. Of a token, only its digest is kept."""

from sqlalchemy import Column, Index, Integer, LargeBinary, Table

from piecework.server.store.tables.columns import key, link, metadata, moment, words

logins = Table(
    "logins",
    metadata,
    link("account_id", "accounts.id", primary_key=True),
    words("password_hash", optional=True),
    words("email", optional=True),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    link("account_id", "accounts.id"),
    #: Until then it may set a password without knowing the old one, as it began with a link.
    moment("trusted_until", optional=True),
    moment("expires_at"),
    Index("sessions_by_account", "account_id"),
)

sign_in_links = Table(
    "sign_in_links",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    link("account_id", "accounts.id"),
    moment("expires_at"),
)

throttles = Table(
    "throttles",
    metadata,
    key("subject"),
    Column("tries", Integer, nullable=False),
    moment("resets_at"),
)
