"""Webhook endpoints, and the outboxes of webhooks and of mail."""

from sqlalchemy import ARRAY, Column, Index, Integer, Table, Text, text

from piecework.server.db.tables.columns import document, key, link, metadata, moment, sealed, words

_PENDING = text("due_at IS NOT NULL")

webhooks = Table(
    "webhooks",
    metadata,
    key(),
    link("account_id", "accounts.id"),
    sealed("url"),
    #: Null for all of them.
    Column("events", ARRAY(Text)),
    sealed("secret"),
    #: The key that made it, by itself or through a web session.
    words("made_by", optional=True),
    #: The member who added it, and with whom it ends.
    link("member_id", "members.id"),
    moment("created_at"),
    Index("webhooks_by_account", "account_id", "id"),
)

#: It has no foreign key, so that deleting an endpoint cannot fail a commit that tells it of news.
deliveries = Table(
    "deliveries",
    metadata,
    key("webhook_id"),
    key(),
    words("event"),
    #: Dropped once there is nothing more to send.
    document("body", optional=True),
    words("status"),
    #: Counts claims, so that a process whose claim has run out records nothing.
    Column("tries", Integer, nullable=False),
    Column("http_status", Integer),
    words("error", optional=True),
    moment("created_at"),
    #: The time of the next try. During a try, the end of its claim.
    moment("due_at", optional=True),
    Index("deliveries_due", "due_at", postgresql_where=_PENDING),
    Index("deliveries_due_by_webhook", "webhook_id", "due_at", postgresql_where=_PENDING),
    Index("deliveries_by_age", "created_at"),
)

#: A row is deleted once its mail has been sent.
mails = Table(
    "mails",
    metadata,
    key(),
    words("account_id"),
    words("recipient"),
    words("subject"),
    document("body"),
    Column("tries", Integer, nullable=False),
    moment("created_at"),
    #: The time of the next try. During a try, the end of its claim.
    moment("due_at"),
    Index("mails_due", "due_at"),
)
