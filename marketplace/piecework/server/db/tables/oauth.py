"""OAuth's clients, grants and access tokens. Of a secret, only its digest is kept."""

from sqlalchemy import ARRAY, Column, Index, LargeBinary, Table, Text

from piecework.server.db.tables.columns import flag, key, link, metadata, moment, words

oauth_clients = Table(
    "oauth_clients",
    metadata,
    #: An id that registration gave it, or the URL of its metadata document.
    key(),
    words("name"),
    Column("redirect_uris", ARRAY(Text), nullable=False),
    Column("secret_digest", LargeBinary),
    #: Until then its metadata document is not fetched again.
    moment("fresh_until", optional=True),
    #: Whether any account has ever connected it.
    flag("is_approved"),
    #: After this it is deleted, once it has no grant.
    moment("expires_at"),
    Index("oauth_clients_by_expiry", "is_approved", "expires_at"),
)

#: An account's consent to one app. Its rights, budget and revocation are those of its key.
oauth_grants = Table(
    "oauth_grants",
    metadata,
    link("key_id", "api_keys.id", primary_key=True),
    link("client_id", "oauth_clients.id"),
    Column("code_digest", LargeBinary, nullable=False, unique=True),
    words("code_challenge"),
    words("redirect_uri"),
    #: Of the newest refresh token. Null until the code has been exchanged.
    Column("refresh_digest", LargeBinary),
    moment("refreshed_at", optional=True),
    #: When the code, or else the newest refresh token, expires.
    moment("expires_at"),
    Index("oauth_grants_by_client", "client_id"),
    Index("oauth_grants_by_expiry", "expires_at"),
)

access_tokens = Table(
    "access_tokens",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    link("key_id", "api_keys.id"),
    moment("expires_at"),
)
