"""Imported listings, and their upstream credentials.

Both go by ACCOUNT/NAME, because a listing that waits for its fields has no id yet.
"""

from sqlalchemy import ARRAY, Column, Index, LargeBinary, Table, Text, text

from piecework.server.store.tables.columns import document, key, link, metadata, moment, words

#: Each listing's latest import.
imports = Table(
    "imports",
    metadata,
    key("listing"),
    link("account_id", "accounts.id"),
    words("version"),
    words("status"),
    words("problem", optional=True),
    #: The version that was current when it was imported.
    words("replaces_version_id", optional=True),
    #: These two are encrypted, since they hold the agent's address.
    document("manifest"),
    document("baseline"),
    #: What each field that it waits for must be.
    document("awaited"),
    moment("imported_at"),
    Index("imports_by_account", "account_id"),
    Index("imports_not_live", "listing", postgresql_where=text("status <> 'live'")),
)

upstream_credentials = Table(
    "upstream_credentials",
    metadata,
    key("listing"),
    key("origin"),
    Column("sealed", LargeBinary, nullable=False),
    moment("set_at"),
    #: Capabilities that overwrite or delete, and were imported before that needed --include.
    Column("withheld", ARRAY(Text), nullable=False, server_default=text("'{}'")),
)
