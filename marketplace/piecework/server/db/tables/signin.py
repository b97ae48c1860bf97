"""Members, their credentials, and their sessions and links. Of a token, only its digest is kept."""

from sqlalchemy import ARRAY, BigInteger, Column, Index, Integer, LargeBinary, Table, text

from piecework.server.db.tables.columns import flag, key, link, metadata, moment, sealed, words

members = Table(
    "members",
    metadata,
    #: The member who opened the account has the account's id, and its name.
    key(),
    link("account_id", "accounts.id"),
    words("name"),
    words("role"),
    moment("created_at"),
    #: The row stays, so that usage still says who acted.
    moment("removed_at", optional=True),
    Index("members_by_account", "account_id"),
    Index("members_by_name", "name", unique=True, postgresql_where=text("removed_at IS NULL")),
)

invitations = Table(
    "invitations",
    metadata,
    key(),
    Column("digest", LargeBinary, nullable=False, unique=True),
    link("account_id", "accounts.id"),
    link("invited_by", "members.id"),
    words("role"),
    #: Where it was mailed. Null for a link that the inviter passes on.
    words("email", optional=True),
    #: The key with which its inviter's session ends, and so does it.
    words("key_id", optional=True),
    moment("expires_at"),
    Index("invitations_by_account", "account_id"),
)

logins = Table(
    "logins",
    metadata,
    link("member_id", "members.id", primary_key=True),
    words("password_hash", optional=True),
    words("email", optional=True),
    flag("email_confirmed"),
    #: In the operator's account, the operator key with which it ends.
    words("key_id", optional=True),
    Index("logins_by_email", text("lower(email)")),
)

second_factors = Table(
    "second_factors",
    metadata,
    link("member_id", "members.id", primary_key=True),
    sealed("secret"),
    #: The time step of the last code that was accepted. Only later ones are.
    Column("last_step", BigInteger, nullable=False),
    #: Of the recovery codes that are still unused.
    Column("recovery_digests", ARRAY(LargeBinary), nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    link("member_id", "members.id"),
    #: The key with which it ends, if it came from one.
    words("key_id", optional=True),
    #: Until then it may set a password without knowing the old one, as a reset link began it.
    moment("trusted_until", optional=True),
    #: Without this, the session of a member who has a second factor can only ask for its code.
    flag("passed_second_factor"),
    moment("expires_at"),
    Index("sessions_by_member", "member_id"),
)

sign_in_links = Table(
    "sign_in_links",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    link("member_id", "members.id"),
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
